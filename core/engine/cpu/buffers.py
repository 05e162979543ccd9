"""The arrays that a pass goes through. Each is made when a step first asks for it, and all layers share it."""

import numpy as np

from llmchat.core.engine.cpu.kernels.matmul import BATCH
from llmchat.core.engine.cpu.kernels.rounding import TILE, Rounding
from llmchat.core.engine.rows import Rows
from llmchat.core.system import memory
from llmchat.core.weights.spec import Bytes, Floats

SMALL = 8 << 20  # bytes that are not worth asking the system about


class Buffers:
    def __init__(self) -> None:
        self.damaged = np.zeros(1, np.int64)  # set by a pass whose logits are not all numbers
        self._bytes: dict[tuple[str, int], Bytes] = {}
        self._floats: dict[Rows, Floats] = {}

    def __getitem__(self, rows: Rows) -> Floats:
        """Return the rows as an array of (tokens, width)."""
        if rows not in self._floats:
            whole = self.bytes(rows.name, 4 * BATCH * rows.stride).view(np.float32).reshape(BATCH, rows.stride)
            self._floats[rows] = whole[:, rows.start : rows.start + rows.width]
        return self._floats[rows]

    def bytes(self, name: str, size: int) -> Bytes:
        """Return the byte buffer of this name and size."""
        if (name, size) not in self._bytes:
            if size > SMALL:
                memory.require(size, "A batch of tokens", "Close other programs, or use a smaller model.")
            self._bytes[name, size] = memory.allocate(size, np.uint8, huge=True)  # a product writes to many rows
        return self._bytes[name, size]

    def rounded(self, form: Rounding, columns: int) -> Bytes:
        """Return room for a product's input in this form."""
        return self.bytes(form.name, (BATCH + TILE) * (columns // form.columns) * form.size)
