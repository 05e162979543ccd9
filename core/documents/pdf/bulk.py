"""Calling a function of PDFium for many characters or objects at once.

A page needs thousands of calls. Through pypdfium2's typed pointers they would take several times as long as PDFium's
own work. So here every pointer is a plain address, ctypes checks no types, and the results go straight into arrays.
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

_WORD = 4  # bytes
# PDFium writes here. Like PDFium itself, this is for one thread.
_SCRATCH = ctypes.create_string_buffer(2**15)
_SCRATCH_WORDS = [ctypes.byref(_SCRATCH, offset) for offset in range(0, len(_SCRATCH), _WORD)]


def address(handle: Any) -> int:
    return ctypes.cast(handle, ctypes.c_void_p).value or 0


def call(name: str, *arguments: int) -> Any:
    """Return the result of one call. The arguments are integers and addresses."""
    return each(name, [arguments[0]], *arguments[1:])[0]


def each(name: str, *arguments: int | Iterable[int]) -> list[Any]:
    """Return the result of each call. An argument has a value for each call, or is one integer for all."""
    return list(map(_function(name)[0], *_converted(name, arguments)))


def outputs(name: str, owner: int | None, items: Sequence[int], kind: type, count: int, pointers: int = 0) -> Any:
    """Return a row for each item, of the `count` numbers that the function writes.

    The items are indices into `owner`, or objects if that is None. The function takes a pointer for each number, or
    `pointers` if that is given: a struct takes one.
    """
    rows: NDArray[Any] = np.empty((len(items), count), kind)
    words = rows.itemsize // _WORD
    at_once = len(_SCRATCH_WORDS) // (words * count)
    for start in range(0, len(items), at_once):
        some = items[start : start + at_once]
        end = len(some) * words * count
        places = [_SCRATCH_WORDS[at * words : end : words * count] for at in range(pointers or count)]
        ctypes.memset(_SCRATCH, 0, end * _WORD)  # a call that fails writes nothing
        list(map(_function(name)[0], *_converted(name, [some] if owner is None else [owner, some]), *places))
        rows[start : start + at_once] = np.frombuffer(memoryview(_SCRATCH), kind, len(some) * count).reshape(-1, count)
    return rows


@cache
def _function(name: str) -> tuple[Callable[..., Any], list[bool]]:
    """Return PDFium's function without the types of its arguments, and which of those are pointers."""
    typed = getattr(raw, name)
    result = ctypes.c_size_t if hasattr(typed.restype, "contents") else typed.restype
    untyped: Any = ctypes.PYFUNCTYPE(result)(address(typed))
    untyped.argtypes = None
    return untyped, [hasattr(kind, "contents") for kind in typed.argtypes]


def _converted(name: str, arguments: Sequence[int | Iterable[int]]) -> list[Iterable[Any]]:
    """Return the values of each argument. Passed as it is, an address would be cut to 32 bits."""
    as_pointer = ctypes.c_void_p.from_param
    converted: list[Iterable[Any]] = []
    for argument, is_pointer in zip(arguments, _function(name)[1], strict=False):
        if isinstance(argument, int):
            converted.append(repeat(as_pointer(argument) if is_pointer else argument))
        else:
            converted.append(map(as_pointer, argument) if is_pointer else argument)
    return converted
