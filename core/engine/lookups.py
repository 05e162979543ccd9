"""What a pass starts from: a row for each token, by its id or by its position.

A pass leaves nothing of Python or NumPy in the CPU's caches, so making one row takes as long as a layer of a small
model. Rows that were made lately are therefore kept.
"""

from collections.abc import Sequence
from functools import lru_cache, partial

import numpy as np
from gguf import quants
from numpy.typing import NDArray

from llmchat.core.engine.embedded import Axes, Embedded
from llmchat.core.weights.spec import Floats, Matrix, Rope

KEPT_BYTES = 4 << 20  # of each table
STRETCH = 64  # positions whose angles are made together
KEPT_STRETCHES = 32


class Embeddings:
    """Rows of a table that stays in its file, and so takes no memory."""

    def __init__(self, table: Matrix, out: Floats, stand_in: int | None) -> None:
        """An `Embedded` token gets the row of `stand_in`; without one, its own vector."""
        self._table, self.out, self._stand_in = table, out, stand_in
        self._kept: dict[int, Floats] = {}

    def fill(self, tokens: Sequence[int]) -> None:
        if self._stand_in is not None:
            tokens = [self._stand_in if isinstance(token, Embedded) else token for token in tokens]
        if len(self._kept) * self.out.strides[0] > KEPT_BYTES:
            self._kept.clear()
        if missing := {token for token in tokens if token not in self._kept and not isinstance(token, Embedded)}:
            stored = np.concatenate([self._table.read(token, token + 1) for token in missing])
            with np.errstate(all="ignore"):  # damage is reported once, from the logits
                self._kept.update(zip(missing, quants.dequantize(stored, self._table.kind), strict=True))
        for row, token in enumerate(tokens):
            self.out[row] = token.vector() if isinstance(token, Embedded) else self._kept[token]


class Turns:
    """For each token, the cosine of every pair's angle, then the sines, then the factor of its queries."""

    def __init__(self, rope: Rope, out: Floats) -> None:
        self._rope, self.out = rope, out
        self._stretch = lru_cache(KEPT_STRETCHES)(partial(_stretch, rope))

    def fill(self, positions: Sequence[int | Axes]) -> None:
        for row, position in enumerate(positions):
            if isinstance(position, tuple):
                self.out[row] = turns(self._rope, np.array([position]))[0]
            else:
                self.out[row] = self._stretch(position // STRETCH)[position % STRETCH]


def _stretch(rope: Rope, number: int) -> Floats:
    return turns(rope, np.arange(number * STRETCH, (number + 1) * STRETCH)[:, None])


def turns(rope: Rope, positions: NDArray[np.int64]) -> Floats:
    """Rows as `Turns` has them. A token has a position for each axis, or one for all."""
    first = positions[:, :1]
    with np.errstate(all="ignore"):
        angles = (positions[:, rope.axes] if rope.axes and positions.shape[1] > 1 else first) * rope.frequencies
        growth = 1 + rope.query_growth * np.log1p(first // rope.growth_period)
        return np.hstack([np.cos(angles) * rope.magnitude, np.sin(angles) * rope.magnitude, growth], dtype=np.float32)
