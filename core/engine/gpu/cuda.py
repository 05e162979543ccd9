"""NVIDIA's cards, through the driver's own library. A pass is one launch of a CUDA graph."""

import ctypes
import sys
import threading
import weakref
from collections import defaultdict
from collections.abc import Callable, Sequence
from ctypes import byref, c_int, c_size_t, c_uint, c_uint64, c_void_p
from functools import cache
from itertools import accumulate
from typing import Any

import llvmlite
import numpy as np
from numpy.typing import NDArray

from llmchat.core.engine.gpu.driver import Region, failure, out_of_memory
from llmchat.core.engine.gpu.kernels.calls import Buffer, Call
from llmchat.core.engine.gpu.kernels.ptx import OVERLAPS_FROM, Ptx
from llmchat.core.engine.gpu.kernels.target import Target
from llmchat.core.weights.spec import Bytes

LIBRARY = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
OLDEST_ARCHITECTURE = 80  # the first whose tensor cores take our shapes; older cards go through wgpu
OLDEST_DRIVER, DRIVER_FOR_OVERLAPS = 12000, 12030  # CUDA's versions 12.0 and 12.3
SPARE_BLOCKS = 4  # of each size of page-locked memory, which takes milliseconds to get
# From cuda.h.
OUT_OF_MEMORY, NON_BLOCKING, RELAXED_CAPTURE, OVERLAP_ATTRIBUTE = 2, 1, 2, 6
CAPABILITY_MAJOR, CAPABILITY_MINOR = 75, 76


class LaunchAttribute(ctypes.Structure):
    _fields_ = (("id", c_uint64), ("value", c_int * 16))


class LaunchConfig(ctypes.Structure):
    _fields_ = (
        ("grid", c_uint * 3),
        ("threads", c_uint * 3),
        ("shared_bytes", c_uint),
        ("stream", c_void_p),
        ("attributes", ctypes.POINTER(LaunchAttribute)),
        ("attribute_count", c_uint),
    )


class Library:
    """The driver's functions, with their errors as ours."""

    def __init__(self) -> None:
        self._functions, self.card = ctypes.CDLL(LIBRARY), "NVIDIA's driver"
        self("cuInit", 0)
        self.version: int = self.ask(c_int, "cuDriverGetVersion").value

    def __call__(self, name: str, *arguments: Any) -> None:
        code = getattr(self._functions, name)(*arguments)
        if code == OUT_OF_MEMORY:
            raise out_of_memory(self.card)
        if code:
            text = ctypes.c_char_p(b"an unknown error")
            self._functions.cuGetErrorString(code, byref(text))
            raise failure(self.card, (text.value or b"").decode())

    def ask(self, kind: Any, name: str, *arguments: Any) -> Any:
        """Call a function whose first parameter receives a result."""
        result = kind()
        self(name, byref(result), *arguments)
        return result

    def release(self, context: c_void_p, name: str, handle: c_void_p) -> None:
        """Give something back, from any thread. A card that has failed refuses that too, and nobody needs to know."""
        self._functions.cuCtxSetCurrent(context)
        getattr(self._functions, name)(handle)

    def describe(self, index: int) -> tuple[str, int, int]:
        """Return a card's name, its architecture, such as 86, and its memory."""
        card = self.ask(c_int, "cuDeviceGet", index)
        name = self.ask(ctypes.c_char * 256, "cuDeviceGetName", 256, card).value.decode()
        major, minor = (
            self.ask(c_int, "cuDeviceGetAttribute", i, card).value for i in (CAPABILITY_MAJOR, CAPABILITY_MINOR)
        )
        return name, 10 * major + minor, self.ask(c_size_t, "cuDeviceTotalMem_v2", card).value


class Cuda:
    tensor_cores = True
    largest_buffer = 1 << 33  # kernels count a buffer's words in 31 bits

    def __init__(self, index: int) -> None:
        self._cuda = Library()
        self.name, architecture, _ = self._cuda.describe(index)
        self._cuda.card = self.name
        # The driver compiles PTX for any later architecture too.
        self._overlaps = architecture >= OVERLAPS_FROM and self._cuda.version >= DRIVER_FOR_OVERLAPS
        self._architecture = OVERLAPS_FROM if self._overlaps else OLDEST_ARCHITECTURE
        self.language = f"PTX for {self._architecture} by llvmlite {llvmlite.__version__}"
        self.identity = f"{self.name}, CUDA {self._cuda.version}, {self.language}"
        self._context = self._cuda.ask(
            c_void_p, "cuDevicePrimaryCtxRetain", self._cuda.ask(c_int, "cuDeviceGet", index)
        )
        self._stream, self._capturing = (self._new("cuStreamCreate", NON_BLOCKING) for _ in range(2))
        self._recording = threading.Lock()  # a server's models share the card, and each has its own thread
        self._kernels: dict[str, c_void_p] = {}  # by their source
        self._spare_blocks: dict[int, list[c_void_p]] = defaultdict(list)

    def free(self) -> int:
        free, total = c_size_t(), c_size_t()
        self._do("cuMemGetInfo_v2", byref(free), byref(total))
        return free.value

    def allocate(self, size: int, *, constant: bool = False) -> Buffer:
        buffer = Buffer(size, self._new("cuMemAlloc_v2", c_size_t(size)), constant=constant)
        self._release_with(buffer, "cuMemFree_v2", buffer.handle)
        self._do("cuMemsetD8Async", buffer.handle, 0, c_size_t(size), self._stream)
        return buffer

    def write(self, buffer: Buffer, start: int, data: NDArray[Any]) -> None:
        self._do(
            "cuMemcpyHtoDAsync_v2", _at(buffer, start), c_void_p(data.ctypes.data), c_size_t(data.nbytes), self._stream
        )

    def copy(self, source: Region, target: Buffer, start: int) -> None:
        self._do(
            "cuMemcpyDtoDAsync_v2",
            _at(target, start),
            _at(source.buffer, source.start),
            c_size_t(source.size),
            self._stream,
        )

    def read(self, regions: Sequence[Region]) -> list[Bytes]:
        *starts, size = accumulate((region.size for region in regions), initial=0)
        block = self._locked_block(size)
        try:
            for region, start in zip(regions, starts, strict=True):
                target = c_void_p(block.ctypes.data + start)
                self._do(
                    "cuMemcpyDtoHAsync_v2",
                    target,
                    _at(region.buffer, region.start),
                    c_size_t(region.size),
                    self._stream,
                )
        finally:  # even on Ctrl-C: the card must not still be writing when the block is used again
            self._do("cuStreamSynchronize", self._stream)
        return [block[start : start + region.size] for region, start in zip(regions, starts, strict=True)]

    def target(self, threads: int) -> Target:
        return Ptx(threads, self._architecture)

    def compile(self, source: str) -> c_void_p:
        if source not in self._kernels:
            module = self._new("cuModuleLoadData", source.encode())
            self._kernels[source] = self._new("cuModuleGetFunction", module, b"main")
        return self._kernels[source]

    def record(self, calls: Sequence[tuple[Call, Any]], *, long: bool) -> Callable[[], None]:
        with self._recording:
            graph = self._captured(calls)
        runnable = self._new("cuGraphInstantiateWithFlags", graph, c_uint64(0))
        self._do("cuGraphDestroy", graph)

        def start(buffers: object = calls) -> None:  # the graph has only their addresses
            self._do("cuGraphLaunch", runnable, self._stream)

        self._release_with(start, "cuGraphExecDestroy", runnable)
        return start

    def _captured(self, calls: Sequence[tuple[Call, Any]]) -> c_void_p:
        """A kernel may start while the one before it is running, and fetch its weights meanwhile."""
        overlap, graph = LaunchAttribute(OVERLAP_ATTRIBUTE, (1,)), c_void_p()
        self._do("cuStreamBeginCapture_v2", self._capturing, RELAXED_CAPTURE)
        try:
            for call, kernel in calls:
                shape = ((*call.grid, 1), (call.program.threads, 1, 1))
                config = LaunchConfig(*shape, 0, self._capturing, ctypes.pointer(overlap), self._overlaps)
                parameters = (c_void_p * len(call.buffers))(*(ctypes.addressof(each.handle) for each in call.buffers))
                self._do("cuLaunchKernelEx", byref(config), kernel, parameters, None)
        finally:
            self._do("cuStreamEndCapture", self._capturing, byref(graph))
        return graph

    def _locked_block(self, size: int) -> Bytes:
        """Return memory that the card can write directly. It is used again once no array refers to it."""
        size = 1 << max(16, (size - 1).bit_length())
        spare = self._spare_blocks[size]
        address = spare.pop() if spare else self._new("cuMemAllocHost_v2", c_size_t(size))
        block = (ctypes.c_uint8 * size).from_address(address.value or 0)
        weakref.finalize(block, self._take_back, address, size).atexit = False
        return np.frombuffer(memoryview(block), np.uint8)

    def _take_back(self, address: c_void_p, size: int) -> None:
        if len(self._spare_blocks[size]) < SPARE_BLOCKS:
            self._spare_blocks[size].append(address)
        else:
            self._cuda.release(self._context, "cuMemFreeHost", address)

    def _release_with(self, owner: object, name: str, handle: c_void_p) -> None:
        weakref.finalize(owner, self._cuda.release, self._context, name, handle).atexit = False

    def _do(self, name: str, *arguments: Any) -> None:
        self._cuda("cuCtxSetCurrent", self._context)  # each thread has its own
        self._cuda(name, *arguments)

    def _new(self, name: str, *arguments: Any) -> c_void_p:
        handle = c_void_p()
        self._do(name, byref(handle), *arguments)
        return handle


def _at(buffer: Buffer, start: int) -> c_void_p:
    return c_void_p(buffer.handle.value + start)


@cache
def driver_of(index: int) -> Cuda:
    """Open a card once for the process: its context and its streams serve every model that is loaded."""
    return Cuda(index)


def usable_cards() -> list[tuple[int, str, int]]:
    """List the index, the name and the memory of each card that our PTX runs on."""
    library = Library()
    count = library.ask(c_int, "cuDeviceGetCount").value if library.version >= OLDEST_DRIVER else 0
    cards = enumerate(map(library.describe, range(count)))
    return [(index, name, size) for index, (name, architecture, size) in cards if architecture >= OLDEST_ARCHITECTURE]
