"""The arrays that a pass goes through. Each has a row for every token, and is made when a step first asks for it."""

from collections.abc import Sequence

import numpy as np
from gguf import quants
from numpy.typing import NDArray

from llmchat.core.base import memory
from llmchat.core.engine.kernels.matmul import BATCH
from llmchat.core.engine.kernels.rounding import TILE, Rounding
from llmchat.core.weights.spec import Bytes, Floats, Matrix, Rope


def _bytes(size: int) -> Bytes:
    memory.require(size, "A batch of tokens", "Close other programs, or use a smaller model.")
    return memory.allocate(size, np.uint8)


def _floats(size: int) -> Floats:
    return _bytes(4 * BATCH * size).view(np.float32).reshape(BATCH, size)


class Buffers:
    def __init__(self) -> None:
        self._floats: dict[tuple[str, int], Floats] = {}
        self._rounded: dict[tuple[Rounding, int], Bytes] = {}
        self._looked_up: dict[Matrix, Floats] = {}
        self._turns: dict[Rope, Floats] = {}
        self._growth: dict[Rope, Floats] = {}

    def floats(self, name: str, size: int) -> Floats:
        """Layers that ask for the same name and size get the same array."""
        if (name, size) not in self._floats:
            self._floats[name, size] = _floats(size)
        return self._floats[name, size]

    def rounded(self, form: Rounding, columns: int) -> Bytes:
        """Room for a product's input in this form."""
        if (form, columns) not in self._rounded:
            self._rounded[form, columns] = _bytes((BATCH + TILE) * (columns // form.columns) * form.size)
        return self._rounded[form, columns]

    def looked_up(self, table: Matrix) -> Floats:
        """Each token's row of the table. They come from the file, so the table takes no memory."""
        if table not in self._looked_up:
            self._looked_up[table] = _floats(table.columns)
        return self._looked_up[table]

    def turns(self, rope: Rope) -> Floats:
        """For each token, the cosine of every pair's angle, then the sines."""
        if rope not in self._turns:
            self._turns[rope] = _floats(2 * len(rope.frequencies))
        return self._turns[rope]

    def query_growth(self, rope: Rope) -> Floats:
        return self._growth.setdefault(rope, np.zeros((BATCH, 1), np.float32))

    def begin(self, tokens: Sequence[int], positions: NDArray[np.int64]) -> None:
        """Fill in what a pass starts from."""
        count = len(tokens)
        with np.errstate(all="ignore"):  # damage is reported once, from the logits
            for table, rows in self._looked_up.items():
                stored = np.concatenate([table.read(token, token + 1) for token in tokens])
                rows[:count] = quants.dequantize(stored, table.kind)
            for rope, turns in self._turns.items():
                angles = positions[:, None] * rope.frequencies
                turns[:count] = np.concatenate([np.cos(angles), np.sin(angles)], axis=1) * rope.magnitude
            for rope, growth in self._growth.items():
                growth[:count, 0] = 1 + rope.query_growth * np.log1p(positions // rope.growth_period)
