"""The arrays that one batch passes through."""

from collections.abc import Sequence

import numpy as np
from gguf import quants

from llmchat.core.base import memory
from llmchat.core.engine.kernels.matmul import BATCH
from llmchat.core.engine.kernels.rounding import TILE, Rounding
from llmchat.core.weights.spec import Bytes, Floats, Network

LOGIT_ROWS = 32  # the most in one pass: a row can be a megabyte


def _floats(rows: int, size: int) -> Floats:
    return memory.allocate(rows * size, np.float32).reshape(rows, size)


class Buffers:
    def __init__(self, net: Network) -> None:
        self._net = net
        width, hidden, queries = net.embedding.columns, net.layers[0].gate.rows, net.heads * net.head_size
        sizes = (width, width, queries + 2 * net.kv_heads * net.head_size, queries, hidden, hidden)
        memory.require(4 * BATCH * sum(sizes), "A batch of tokens", "Close other programs, or use a smaller model.")
        self._activations = [_floats(BATCH, size) for size in sizes]
        self._widest = max(sizes)
        self._rounded: dict[Rounding, Bytes] = {}
        self.logits = _floats(LOGIT_ROWS, net.output.rows)
        self.position = np.zeros(1, np.int64)
        self.turns = {rope: _floats(BATCH, 2 * len(rope.frequencies)) for rope in {n.rope for n in net.layers} if rope}

    def first(self, tokens: int) -> list[Floats]:
        """The residual stream, a copy to work on, queries with keys and values, attention's output, gate and up."""
        return [array[:tokens] for array in self._activations]

    def rounded(self, form: Rounding) -> Bytes:
        """Room for any product's input in this form."""
        if form not in self._rounded:
            self._rounded[form] = memory.allocate((BATCH + TILE) * (self._widest // form.columns) * form.size, np.uint8)
        return self._rounded[form]

    def begin(self, tokens: Sequence[int], position: int) -> None:
        """Fill in what a pass starts from. Embeddings come from the file, so an untied table takes no memory."""
        rows = np.concatenate([self._net.embedding.read(token, token + 1) for token in tokens])
        with np.errstate(all="ignore"):  # damage is reported once, from the logits
            embeddings = quants.dequantize(rows, self._net.embedding.kind)
            self._activations[0][: len(tokens)] = embeddings * np.float32(self._net.embedding_scale)
            for rope, turns in self.turns.items():
                angles = np.arange(position, position + len(tokens))[:, None] * rope.frequencies
                turns[: len(tokens)] = np.hstack([np.cos(angles), np.sin(angles)]) * rope.magnitude
        self.position[0] = position
