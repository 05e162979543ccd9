"""A network's weights on a card. They stay quantised, with the rows of each strip interleaved."""

from collections.abc import Iterable

import numpy as np

from llmchat.core.engine.gpu.driver import Driver
from llmchat.core.engine.gpu.kernels.calls import Buffer
from llmchat.core.engine.gpu.kernels.tiles import STRIP
from llmchat.core.engine.kernels.formats import FORMATS, Format
from llmchat.core.engine.strips import load_all, read_strips, size_in_strips
from llmchat.core.system.limits import default_threads
from llmchat.core.values.events import Report
from llmchat.core.weights.spec import Bytes, Floats, Matrix

PIECE = 4 << 20  # bytes that are read, arranged and sent at once


class CardWeights:
    def __init__(self, driver: Driver, matrices: Iterable[Matrix]) -> None:
        self._driver = driver
        self._matrices = {each: driver.allocate(size_in_strips(each, STRIP), constant=True) for each in matrices}
        self._vectors: dict[int, tuple[Floats, Buffer]] = {}  # by id; keeping the array keeps its id

    def __getitem__(self, matrix: Matrix) -> Buffer:
        return self._matrices[matrix]

    def vector(self, numbers: Floats | None) -> Buffer | None:
        """Return the buffer with these numbers, such as a bias, which is made when it is first asked for."""
        if numbers is None:
            return None
        if id(numbers) not in self._vectors:
            buffer = self._driver.allocate(numbers.nbytes, constant=True)
            self._driver.write(buffer, 0, np.ascontiguousarray(numbers))
            self._vectors[id(numbers)] = numbers, buffer
        return self._vectors[id(numbers)][1]

    def fill(self, report: Report) -> None:
        load_all(self._matrices, self._fill, default_threads(), report)

    def _fill(self, matrix: Matrix) -> None:
        for start, rows in read_strips(matrix, STRIP, PIECE):
            self._driver.write(self._matrices[matrix], start, interleaved(rows, FORMATS[matrix.kind]))


def interleaved(rows: Bytes, format: Format) -> Bytes:
    """Arrange whole strips of a file's rows as kernels/block.py describes."""
    blocks = rows.reshape(len(rows) // STRIP, STRIP, -1, format.size)
    out, start = np.empty((len(blocks), blocks.shape[2], format.size * STRIP), np.uint8), 0
    for size in format.layout.values():
        piece = f"u{min(size, format.piece)}"
        field = blocks[..., start : start + size].view(piece).transpose(0, 2, 3, 1)
        out[..., start * STRIP : (start + size) * STRIP].view(piece).reshape(field.shape)[...] = field
        start += size
    return out
