"""Memory for the kernels: aligned, zeroed, and refused with the sizes when there is too little."""

import contextlib
import mmap
import sys
from typing import Any

import numpy as np
import psutil
from numpy.typing import DTypeLike, NDArray

from llmchat.core.errors import OutOfMemoryError
from llmchat.core.system.limits import container_memory

HUGE_PAGE = 2 << 20


def free() -> int:
    """Return the bytes that this process may still take. The system would hand out more, and kill us on first use."""
    system = psutil.virtual_memory()
    if sys.platform == "darwin":  # whatever is not wired makes room by being compressed, which `available` ignores
        return int(system.total - system.wired - psutil.Process().memory_info().rss)
    swap = 0
    with contextlib.suppress(OSError, RuntimeError):  # Windows needs performance counters for it, which may be off
        swap = psutil.swap_memory().free
    return int(min(system.available + swap, container_memory()))


def shortage(size: int, room: int, purpose: str) -> str:
    return f"{purpose} needs {size / 1e6:,.0f} MB of memory, but {room / 1e6:,.0f} MB is free."


def require(size: int, purpose: str, advice: str) -> None:
    """Raise unless `size` more bytes fit."""
    if size > (room := free()):
        raise OutOfMemoryError(f"{shortage(size, room, purpose)} {advice}")


def allocate(count: int, dtype: DTypeLike, *, huge: bool = False) -> NDArray[Any]:
    """Return zeros that take up memory only once they are used, and give it back to the system when dropped.

    `huge` asks for pages of 2 MiB, which save address translation and page faults.
    """
    size = count * np.dtype(dtype).itemsize
    alignment = HUGE_PAGE if huge and size >= HUGE_PAGE else 1
    try:
        if sys.platform == "win32":
            region = mmap.mmap(-1, size + alignment)
        else:
            region = mmap.mmap(-1, size + alignment, flags=mmap.MAP_PRIVATE)
    except OSError as error:
        problem = f"The system refused {size / 1e6:,.0f} MB of memory."
        raise OutOfMemoryError(f"{problem} Close other programs, or use a smaller model.") from error
    everything = np.frombuffer(region, np.uint8)
    start = -everything.ctypes.data % alignment
    if sys.platform == "linux" and alignment > 1:
        with contextlib.suppress(OSError):  # not every kernel has them
            # The end gets small pages, or a KV page of just over 4 MiB would take up 6.
            region.madvise(mmap.MADV_NOHUGEPAGE)
            region.madvise(mmap.MADV_HUGEPAGE, start, size - size % HUGE_PAGE)
    return everything[start : start + size].view(dtype)
