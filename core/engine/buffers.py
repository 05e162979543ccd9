"""The arrays that a pass goes through. Each has a row for every token, and is made when a step first asks for it."""

from collections.abc import Sequence
from typing import cast

import numpy as np

from llmchat.core.base import memory
from llmchat.core.engine.embedded import Axes, Embedded
from llmchat.core.engine.kernels.matmul import BATCH
from llmchat.core.engine.kernels.rounding import TILE, Rounding
from llmchat.core.engine.lookups import Embeddings, Turns
from llmchat.core.weights.spec import Bytes, Floats, Matrix, Rope

SMALL = 8 << 20  # bytes that are not worth asking the system about


def _bytes(size: int) -> Bytes:
    if size > SMALL:
        memory.require(size, "A batch of tokens", "Close other programs, or use a smaller model.")
    return memory.allocate(size, np.uint8)


def _floats(size: int) -> Floats:
    return _bytes(4 * BATCH * size).view(np.float32).reshape(BATCH, size)


class Buffers:
    def __init__(self) -> None:
        self.damaged = np.zeros(1, np.int64)  # set by a pass whose logits are not all numbers
        self._floats: dict[tuple[str, int], Floats] = {}
        self._rooms: dict[tuple[str, int], Bytes] = {}
        self._embeddings: dict[Matrix, Embeddings] = {}
        self._brought: Floats | None = None
        self._turns: dict[Rope, Turns] = {}

    def floats(self, name: str, size: int) -> Floats:
        """Layers that ask for the same name and size get the same array."""
        if (name, size) not in self._floats:
            self._floats[name, size] = _floats(size)
        return self._floats[name, size]

    def room(self, name: str, size: int) -> Bytes:
        """Likewise, but this many bytes in all."""
        if (name, size) not in self._rooms:
            self._rooms[name, size] = _bytes(size)
        return self._rooms[name, size]

    def rounded(self, form: Rounding, columns: int) -> Bytes:
        """Room for a product's input in this form."""
        return self.room(form.name, (BATCH + TILE) * (columns // form.columns) * form.size)

    def looked_up(self, table: Matrix, *, stand_in: int | None = None) -> Floats:
        """Each token's row of the table, as `Embeddings` has it."""
        if table not in self._embeddings:
            self._embeddings[table] = Embeddings(table, _floats(table.columns), stand_in)
        return self._embeddings[table].out

    def brought(self, size: int) -> Floats:
        """Each token's own vector, for a network all of whose tokens are `Embedded`."""
        self._brought = _floats(size)
        return self._brought

    def turns(self, rope: Rope) -> Floats:
        """Each token's rotation, as `Turns` has it."""
        if rope not in self._turns:
            self._turns[rope] = Turns(rope, _floats(2 * len(rope.frequencies) + 1))
        return self._turns[rope].out

    def query_growth(self, rope: Rope) -> Floats:
        return self.turns(rope)[:, -1:]

    def begin(self, tokens: Sequence[int], positions: Sequence[int | Axes]) -> None:
        """Fill in what a pass starts from."""
        self.damaged[0] = 0
        for embeddings in self._embeddings.values():
            embeddings.fill(tokens)
        if self._brought is not None:
            self._brought[: len(tokens)] = [cast(Embedded, token).vector() for token in tokens]
        for turns in self._turns.values():
            turns.fill(positions)
