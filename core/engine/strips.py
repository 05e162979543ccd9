"""Reading a matrix in strips: runs of rows that a device interleaves. The last strip is filled up with zeros."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from llmchat.core.errors import LlmchatError
from llmchat.core.values.events import Progress, Report
from llmchat.core.weights.spec import Bytes, Matrix
from llmchat.core.weights.tensors import row_bytes


def size_in_strips(matrix: Matrix, strip: int) -> int:
    return -(-matrix.rows // strip) * strip * row_bytes(matrix.kind, matrix.columns)


def read_strips(matrix: Matrix, strip: int, piece: int) -> Iterator[tuple[int, Bytes]]:
    """Yield whole strips, about `piece` bytes at a time, each time with the number of bytes before them."""
    width = row_bytes(matrix.kind, matrix.columns)
    step = max(1, piece // (strip * width)) * strip
    for start in range(0, matrix.rows, step):
        count = min(step, matrix.rows - start)
        rows = np.ascontiguousarray(matrix.read(start, start + count))
        if rows.nbytes != count * width:
            raise LlmchatError("The model file is damaged: a tensor is cut short. Download it again.")
        yield start * width, np.pad(rows, ((0, -count % strip), (0, 0))) if count % strip else rows


def load_all(matrices: Iterable[Matrix], load: Callable[[Matrix], None], threads: int, report: Report) -> None:
    """Load each matrix, on several threads, and report the progress in bytes."""
    sizes = {matrix: size_in_strips(matrix, 1) for matrix in matrices}
    done, total, pool = 0, sum(sizes.values()), ThreadPoolExecutor(threads)
    try:
        for size, _ in zip(sizes.values(), pool.map(load, sizes), strict=True):
            done += size
            report(Progress("load", done, total))
    finally:
        pool.shutdown(cancel_futures=True)
