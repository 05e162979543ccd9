"""Calling a function of PDFium for many characters or objects at once.

A page needs thousands of calls. Through pypdfium2's typed pointers they would take several times as long as PDFium's
own work, so here every pointer is a plain address, and the results go straight into arrays.
"""

import ctypes
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from itertools import repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pypdfium2 import raw

Floats = NDArray[np.floating[Any]]
Integers = NDArray[np.integer[Any]]
Flags = NDArray[np.bool_]


def address(handle: Any) -> int:
    return ctypes.cast(handle, ctypes.c_void_p).value or 0


@cache
def function(name: str) -> Callable[..., Any]:
    """Return PDFium's function of this name, with addresses in place of its pointers."""

    def untyped(kind: Any) -> Any:
        return ctypes.c_void_p if hasattr(kind, "contents") else kind

    typed = getattr(raw, name)
    return ctypes.PYFUNCTYPE(untyped(typed.restype), *map(untyped, typed.argtypes))(address(typed))


def each(name: str, *arguments: Iterable[Any]) -> list[Any]:
    """Return the function's result for each set of arguments."""
    return list(map(function(name), *arguments))


def outputs(name: str, owner: int | None, items: Sequence[int], kind: type, count: int, pointers: int = 0) -> Any:
    """Return a row for each item, of the `count` numbers that the function writes.

    The items are indices into `owner`, or objects if that is None. The function takes a pointer for each number, or
    `pointers` if that is given: a struct takes one.
    """
    rows: NDArray[Any] = np.zeros((len(items), count), kind)
    start, size = rows.ctypes.data, rows.itemsize
    places = [range(start + at * size, start + rows.nbytes, count * size) for at in range(pointers or count)]
    each(name, *([] if owner is None else [repeat(owner)]), items, *places)
    return rows
