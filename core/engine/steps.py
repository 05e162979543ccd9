"""The operations that the forward pass is written in. Each adds kernel calls to a plan, and computes nothing."""

from typing import Any

import numpy as np

from llmchat.core.engine import recurrent
from llmchat.core.engine.batch import BLOCKS, LOGIT_BLOCKS, LOGIT_TOKENS, LOGITS, SPANS, TOKENS, Batch
from llmchat.core.engine.buffers import Buffers
from llmchat.core.engine.kernels import attention, ops
from llmchat.core.engine.kernels.formats import FORMATS
from llmchat.core.engine.kernels.jit import Kernel
from llmchat.core.engine.kernels.matmul import product_kernel
from llmchat.core.engine.kernels.rounding import Rounding, rounding_kernel
from llmchat.core.engine.kernels.tables import LAST_SEEN, POSITION
from llmchat.core.engine.layout import Layout
from llmchat.core.engine.plan import Count, Plan
from llmchat.core.engine.weights import Weights, strips
from llmchat.core.weights.spec import Activation, Attention, Floats, Matrix, Mixer, Network

EVERYTHING = 1 << 30  # a window that no context reaches


def _step(array: Floats) -> int:
    """Floats from one token's row to the next. A lone vector serves every token."""
    return array.strides[0] // 4 if array.ndim == 2 else 0


def heads_together(layer: Attention, threads: int) -> int:
    """Query heads in one unit share their reading of the cache; but there should be a unit for every thread."""
    group = layer.heads // layer.kv_heads
    most = max(1, min(attention.QUERIES, layer.heads // threads))
    return max(count for count in range(1, most + 1) if group % count == 0)


class Steps:
    """Arrays are (tokens, size). Steps that go token by token, or head by head, are fused with their neighbours.

    A step that is given None for its weights does nothing.
    """

    def __init__(
        self, net: Network, weights: Weights, buffers: Buffers, layout: Layout, batch: Batch, threads: int
    ) -> None:
        self.net, self.weights, self.buffers, self.layout, self.batch = net, weights, buffers, layout, batch
        self.threads, self.plan, self.norm_epsilon = threads, Plan(), net.norm_epsilon
        self.tokens, self._blocks = TOKENS, BLOCKS

    def done_with_past(self, mixer: Mixer) -> None:
        """The mixer has stored all that later tokens need. If it is the last, only those that give logits go on."""
        if mixer is self.layout.last_writer:
            self.plan.end_unless(LOGIT_TOKENS)
            self.tokens, self._blocks = LOGIT_TOKENS, LOGIT_BLOCKS

    def each_token(self, kernel: Kernel, *arguments: Any) -> None:
        self.plan.fuse(kernel, self.tokens, *arguments)

    def each_head(self, kernel: Kernel, layer: Attention, *arguments: Any) -> None:
        """A unit is a key/value head, or its query heads, for all the tokens: they share lines of the cache."""
        self.plan.fuse(kernel, layer.kv_heads, self.tokens, layer.kv_heads, *arguments)

    def norm(self, x: Floats, weight: Floats | None, *, out: Floats | None = None) -> None:
        """RMSNorm of each row, or of each of its pieces that is as wide as `weight`."""
        if weight is not None:
            count, target = x.shape[1] // len(weight), x if out is None else out
            whole_rows = (1, 1)  # for the kernel's `tokens` and `parts`
            self.each_token(ops.rms_norm, *whole_rows, x, weight, target, count, len(weight), self.norm_epsilon)

    def norm_heads(self, x: Floats, weight: Floats | None, layer: Attention) -> None:
        if weight is not None:
            count = x.shape[1] // len(weight) // layer.kv_heads
            self.each_head(ops.rms_norm, layer, x, weight, x, count, len(weight), self.norm_epsilon)

    def add(self, x: Floats, other: Floats | None) -> None:
        if other is not None:
            self.each_token(ops.add, x, other, x.shape[1], _step(other))

    def scale(self, x: Floats, factor: float | Floats) -> None:
        """By one number, or by one for each token."""
        if isinstance(factor, np.ndarray):
            self.each_token(ops.scale, x, x.shape[1], factor, _step(factor))
        elif factor != 1:
            self.scale(x, np.array([factor], np.float32))

    def activate(self, gate: Floats, up: Floats, activation: Activation | None = None) -> None:
        """gate = activation(gate) * up, with the network's own unless another is given."""
        self.each_token(
            ops.activate, gate, up, gate.shape[1], _step(up), *ops.ACTIVATIONS[activation or self.net.activation]
        )

    def sigmoid_gate(self, x: Floats, gate: Floats) -> None:
        self.each_token(ops.sigmoid_gate, x, gate, x.shape[1])

    def multiply(self, x: Floats, *products: tuple[Matrix | None, Floats]) -> None:
        """out = x @ matrix.T for each (matrix, out) that has a matrix."""
        self._multiply(x, [(matrix, out, _step(out)) for matrix, out in products if matrix])

    def logits(self, x: Floats) -> None:
        """Straight into the caller's array."""
        size = attention.padded(self.net.output.rows)
        self._multiply(x, [(self.net.output, LOGITS, size)])
        self.each_token(ops.check_finite, LOGITS, self.net.output.rows, size, self.buffers.damaged)
        if self.net.logit_cap:
            self.each_token(ops.soft_cap, LOGITS, size, self.net.logit_cap)

    def rotate(self, x: Floats, layer: Attention) -> None:
        if rope := layer.rope:
            count, turns = x.shape[1] // layer.head_size // layer.kv_heads, self.buffers.turns(rope)
            pairs = (len(rope.frequencies), rope.neighbours)
            self.each_head(ops.rotate, layer, x, count, layer.head_size, turns, _step(turns), *pairs)

    def store(self, k: Floats, v: Floats, layer: Attention) -> None:
        room = attention.padded(layer.head_size)
        self.each_head(attention.store, layer, k, v, layer.head_size, room, *self._cache_of(layer))

    def attend(self, q: Floats, layer: Attention, *, out: Floats) -> None:
        together, size = heads_together(layer, self.threads), layer.head_size
        sinks = np.full(layer.heads, attention.NOTHING, np.float32) if layer.sinks is None else layer.sinks
        shape = (layer.heads, layer.heads // layer.kv_heads, together, size, attention.padded(size))
        window, horizon = min(layer.window or EVERYTHING, EVERYTHING), LAST_SEEN if layer.two_way else POSITION
        reach = (window, horizon, self.batch.blocks, self._blocks, self.batch.paths)
        units = self._blocks * (layer.heads // together)
        self.plan.add(attention.attend, units, q, out, *shape, layer.scale, sinks, *reach, *self._cache_of(layer))

    def recur(self, mixer: recurrent.Recurrent) -> Floats:
        """Move each span's state through its tokens, which are in `recurrent.inputs`. Returns their outputs."""
        kernel, units, arguments = recurrent.step(mixer, self.buffers)
        out = self.buffers.floats("mixed", mixer.output.columns)
        self.plan.add(
            kernel, SPANS * units, self.batch.moves, self.batch.runs, *self.layout.states[mixer], *arguments, out
        )
        return out

    def settle(self) -> None:
        """Move what a path of guesses left behind to where the tokens of a sequence keep theirs."""
        with self.plan.together():
            for layer in self.layout.writers:
                room = attention.padded(layer.head_size)
                self.plan.add(attention.settle, layer.kv_heads, TOKENS, room, *self._cache_of(layer))
            for mixer in self.layout.states:
                self.recur(mixer)

    def _multiply(self, x: Floats, products: list[tuple[Matrix, Floats | Count, int]]) -> None:
        columns = x.shape[1]
        forms = [Rounding.of(FORMATS[matrix.kind]) for matrix, _, _ in products]
        for form in dict.fromkeys(forms):
            self.each_token(rounding_kernel(form), x, self.buffers.rounded(form, columns), columns // form.columns)
        with self.plan.together():
            for (matrix, out, step), form in zip(products, forms, strict=True):
                arguments = (matrix.rows, columns, self.buffers.rounded(form, columns), self.tokens, out, step)
                self.plan.add(product_kernel(matrix.kind), strips(matrix), self.weights[matrix], *arguments)

    def _cache_of(self, layer: Attention) -> tuple[object, ...]:
        return self.batch.tokens, *self.layout.pages[layer]
