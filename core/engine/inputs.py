"""What a pass starts from: a row for each token, by its id or by its position. The host makes these rows.

A pass leaves nothing of Python or NumPy in the CPU's caches, so making one row takes as long as a layer of a small
model. Rows that were made lately are therefore kept.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import cast

import numpy as np
from numpy.typing import NDArray

from llmchat.core.engine.embedded import Axes, Embedded
from llmchat.core.engine.rows import Rows
from llmchat.core.weights.spec import Bytes, Floats, Matrix, Rope
from llmchat.core.weights.tensor_types import TensorType, dequantize

KEPT_BYTES = 4 << 20  # of each table
STRETCH = 64  # positions whose angles are made together
KEPT_STRETCHES = 32

Decode = Callable[[Bytes, TensorType], Floats]  # turns stored rows into floats


def decode_with_numpy(stored: Bytes, kind: TensorType) -> Floats:
    with np.errstate(all="ignore"):  # damage is reported once, from the logits
        return dequantize(stored, kind)


class Inputs:
    """A forward pass asks for the rows that it needs, and the device has them filled in before each pass."""

    def __init__(self, decode: Decode = decode_with_numpy) -> None:
        self._decode = decode
        self._embeddings: dict[Matrix, tuple[Rows, Embeddings]] = {}
        self._ropes: dict[Rope, tuple[Rows, RopeTable]] = {}
        self._own: Rows | None = None
        self._deepstack: Rows | None = None

    @property
    def tables(self) -> list[Matrix]:
        """The tables of embeddings that were asked for."""
        return list(self._embeddings)

    def embeddings(self, table: Matrix, *, stand_in: int | None = None) -> Rows:
        """Each token's row of the table. An `Embedded` token gets the row of `stand_in`, or else its own vector."""
        rows = Rows.named(f"embedding {len(self._embeddings)}", table.columns)
        return self._embeddings.setdefault(table, (rows, Embeddings(table, stand_in, self._decode)))[0]

    def own_vectors(self, width: int) -> Rows:
        """Each token's own vector, for a network all of whose tokens are `Embedded`."""
        self._own = Rows.named("own vector", width)
        return self._own

    def deepstack(self, layers: int, width: int) -> list[Rows]:
        """For each of these layers, the vector that follows in an `Embedded` token's own; zeros for other tokens."""
        self._deepstack = Rows.named("DeepStack", layers * width)
        return [self._deepstack.columns(layer * width, width) for layer in range(layers)]

    def rope_table(self, rope: Rope) -> Rows:
        """Each token's row of `rope_rows`."""
        if rope not in self._ropes:
            self._ropes[rope] = Rows.named(f"RoPE {len(self._ropes)}", 2 * len(rope.frequencies) + 1), RopeTable(rope)
        return self._ropes[rope][0]

    def query_growth(self, rope: Rope) -> Rows:
        return self.rope_table(rope).columns(2 * len(rope.frequencies), 1)

    def fill(self, tokens: Sequence[int], positions: Sequence[int | Axes], array: Callable[[Rows], Floats]) -> None:
        """Write all the rows that were asked for. `array` says where each kind goes."""
        for rows, embeddings in self._embeddings.values():
            embeddings.fill(tokens, array(rows))
        for rows, table in self._ropes.values():
            table.fill(positions, array(rows))
        if self._own:
            array(self._own)[: len(tokens)] = [cast(Embedded, token).vector() for token in tokens]
        if self._deepstack:
            out = array(self._deepstack)
            for row, token in enumerate(tokens):
                out[row] = token.vector()[-self._deepstack.width :] if isinstance(token, Embedded) else 0


class Embeddings:
    """Rows of a table that stays in its file, and so takes no memory."""

    def __init__(self, table: Matrix, stand_in: int | None, decode: Decode = decode_with_numpy) -> None:
        self._table, self._stand_in, self._decode = table, stand_in, decode
        self._kept: dict[int, Floats] = {}

    def fill(self, tokens: Sequence[int], out: Floats) -> None:
        if self._stand_in is not None:
            tokens = [self._stand_in if isinstance(token, Embedded) else token for token in tokens]
        if len(self._kept) * out.strides[0] > KEPT_BYTES:
            self._kept.clear()
        if missing := {token for token in tokens if token not in self._kept and not isinstance(token, Embedded)}:
            stored = np.concatenate([self._table.read(token, token + 1) for token in missing])
            self._kept.update(zip(missing, self._decode(stored, self._table.kind), strict=True))
        for row, token in enumerate(tokens):
            out[row] = token.vector()[: self._table.columns] if isinstance(token, Embedded) else self._kept[token]


class RopeTable:
    def __init__(self, rope: Rope) -> None:
        self._rope = rope
        self._stretch = lru_cache(KEPT_STRETCHES)(partial(_stretch, rope))

    def fill(self, positions: Sequence[int | Axes], out: Floats) -> None:
        for row, position in enumerate(positions):
            if isinstance(position, tuple):
                out[row] = rope_rows(self._rope, np.array([position]))[0]
            else:
                out[row] = self._stretch(position // STRETCH)[position % STRETCH]


def _stretch(rope: Rope, number: int) -> Floats:
    return rope_rows(rope, np.arange(number * STRETCH, (number + 1) * STRETCH)[:, None])


def rope_rows(rope: Rope, positions: NDArray[np.int64]) -> Floats:
    """Return a row for each token: the cosine of every pair's angle, then the sines, then the factor of its queries.

    A token has a position for each axis, or one for all.
    """
    first = positions[:, :1]
    with np.errstate(all="ignore"):
        angles = (positions[:, rope.axes] if rope.axes and positions.shape[1] > 1 else first) * rope.frequencies
        growth = 1 + rope.query_growth * np.log1p(first // rope.growth_period)
        return np.hstack([np.cos(angles) * rope.magnitude, np.sin(angles) * rope.magnitude, growth], dtype=np.float32)
