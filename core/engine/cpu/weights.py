"""Reading a network's matrices into the arrangement that the kernels use. They stay quantised."""

import math
import mmap
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

from llmchat.core.engine.cpu.kernels.decoding import DECODED, decoding_kernel
from llmchat.core.engine.cpu.kernels.interleaving import interleaving_kernel
from llmchat.core.engine.cpu.kernels.jit import Kernel
from llmchat.core.engine.cpu.kernels.matmul import ROWS
from llmchat.core.engine.cpu.thread_pool import call
from llmchat.core.engine.inputs import decode_with_numpy
from llmchat.core.engine.kernels.formats import FORMATS
from llmchat.core.engine.kernels.value import CACHE_LINE
from llmchat.core.engine.strips import load_all, read_strips, size_in_strips
from llmchat.core.system import memory
from llmchat.core.values.events import Report
from llmchat.core.weights.spec import Bytes, Floats, Matrix
from llmchat.core.weights.tensor_types import TensorType

PIECE = 1 << 18  # bytes read at once: few enough to be in the CPU's cache when they are rearranged
TOUCHED = 1 << 30  # the most bytes that `touch` takes from the system; a tokenizer has loaded by then
TOUCH_PIECE = 1 << 26  # bytes between two waits for the GIL


def strips(matrix: Matrix) -> int:
    """Count the strips of `ROWS` interleaved rows. The last one is filled up with zeros."""
    return math.ceil(matrix.rows / ROWS)


def _whole_lines(size: int) -> int:
    return math.ceil(size / CACHE_LINE) * CACHE_LINE


def _require(size: int) -> None:
    memory.require(size, "The model", "Close other programs, or use a smaller model or quantisation.")


def _touch(piece: Bytes) -> int:
    piece[:: mmap.PAGESIZE] = 0
    return piece.size


def decode(stored: Bytes, kind: TensorType) -> Floats:
    """Turn a file's rows into floats, with a kernel if their type has one."""
    if kind not in DECODED or stored.shape[1] % FORMATS[kind].size:  # a row of floats may have any length
        return decode_with_numpy(stored, kind)
    blocks = stored.size // FORMATS[kind].size
    out = np.empty((len(stored), blocks // len(stored) * FORMATS[kind].columns), np.float32)
    call(decoding_kernel(kind), np.ascontiguousarray(stored), blocks, out)
    return out


class Weights:
    """Room for all the matrices, one after the other in the order of their use."""

    def __init__(self, matrices: Iterable[Matrix]) -> None:
        sizes = {matrix: size_in_strips(matrix, ROWS) for matrix in matrices}
        self.size = sum(map(_whole_lines, sizes.values()))
        _require(self.size)
        self._room = room = memory.allocate(self.size, np.uint8, huge=True)
        self._touches: list[Future[int]] = []
        self._places: dict[Matrix, Bytes] = {}
        for matrix, size in sizes.items():
            self._places[matrix], room = room[:size], room[_whole_lines(size) :]

    def __getitem__(self, matrix: Matrix) -> Bytes:
        return self._places[matrix]

    @property
    def kernels(self) -> list[Kernel]:
        """The kernels that `fill` calls."""
        return [interleaving_kernel(matrix.kind) for matrix in self._places]

    def touch(self, threads: int) -> None:
        """Have other threads take the memory from the system, until `fill` is called.

        Page faults are half of the loading or more, and the only part that can go on while Python holds the GIL.
        """
        pool, starts = ThreadPoolExecutor(threads), range(0, min(self.size, TOUCHED), TOUCH_PIECE)
        self._touches = [pool.submit(_touch, self._room[start : start + TOUCH_PIECE]) for start in starts]
        pool.shutdown(wait=False)

    def fill(self, threads: int, report: Report) -> None:
        """Read the matrices from their files."""
        if self._touches:
            begun = [touch for touch in self._touches if not touch.cancel()]
            _require(self.size - sum(touch.result() for touch in begun))  # a draft model may have loaded since
        load_all(self._places, self._fill, threads, report)

    def _fill(self, matrix: Matrix) -> None:
        kernel, blocks = interleaving_kernel(matrix.kind), matrix.columns // FORMATS[matrix.kind].columns
        for start, rows in read_strips(matrix, ROWS, PIECE):
            call(kernel, rows, len(rows) // ROWS, blocks, self._places[matrix][start:])
