"""The CPU's steps. Each adds kernel calls to a plan; those that go token by token, or head by head, are fused."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from llmchat.core.engine.batch import Batch
from llmchat.core.engine.cpu import recurrent
from llmchat.core.engine.cpu.buffers import Buffers
from llmchat.core.engine.cpu.cache_memory import PagePlace
from llmchat.core.engine.cpu.experts import ExpertCalls
from llmchat.core.engine.cpu.kernels import attention, experts, ops, vision
from llmchat.core.engine.cpu.kernels.jit import Kernel
from llmchat.core.engine.cpu.kernels.kv_store import settle_kernel, store_kernel
from llmchat.core.engine.cpu.kernels.matmul import product_kernel
from llmchat.core.engine.cpu.kernels.rounding import Rounding, rounding_kernel
from llmchat.core.engine.cpu.plan import Count, Plan
from llmchat.core.engine.cpu.weights import Weights, strips
from llmchat.core.engine.inputs import Inputs
from llmchat.core.engine.kernels.formats import FORMATS
from llmchat.core.engine.kernels.formulas import ACTIVATIONS, MASKED
from llmchat.core.engine.kernels.tables import EVERYTHING, LAST_SEEN, POSITION
from llmchat.core.engine.rows import Rows, padded
from llmchat.core.engine.steps import Product, Steps
from llmchat.core.weights.spec import Activation, Attention, Experts, Floats, Limits, Matrix, Mixer, Norm, Recurrent

# The numbers that differ from one pass to the next. All but the last are those of `Batch.counts`.
TOKENS, BLOCKS, SPANS = Count("tokens"), Count("blocks"), Count("spans")
LOGIT_TOKENS, LOGIT_BLOCKS = Count("logit_tokens"), Count("logit_blocks")
LOGITS = Count("the address of the logits")


def heads_together(layer: Attention, threads: int) -> int:
    """Count the query heads in a unit. They share their reading of the cache, but every thread needs a unit."""
    group = layer.heads // layer.kv_heads
    most = max(1, min(attention.QUERIES, layer.heads // threads))
    return max(count for count in range(1, most + 1) if group % count == 0)


class CpuSteps(Steps):
    def __init__(
        self,
        inputs: Inputs,
        weights: Weights,
        buffers: Buffers,
        batch: Batch,
        threads: int,
        pages: Mapping[Attention, PagePlace],
        states: Mapping[Recurrent, tuple[int, int]],
        last_writer: Mixer | None = None,
    ) -> None:
        """`pages` and `states` say where each layer's part of the KV cache lies."""
        super().__init__(inputs)
        self.plan, self._tokens, self._blocks = Plan(), TOKENS, BLOCKS
        self._weights, self._buffers, self._batch, self._threads = weights, buffers, batch, threads
        self._pages, self._states, self._last_writer = pages, states, last_writer

    def multiply(self, x: Rows, products: list[Product]) -> None:
        self._multiply(x, [(layer.matrix, self._buffers[out], out.stride) for layer, out in products])
        for layer, out in products:
            if layer.bias is not None:
                self._each_token(ops.add, out, np.pad(layer.bias, (0, out.stride - out.width)), out.stride, 0)

    def norm(self, x: Rows, norm: Norm | None, *, out: Rows | None = None) -> None:
        if norm and norm.bias is not None:
            self._each_token(vision.layer_norm, x, norm.weight, norm.bias, out or x, x.width, norm.epsilon)
        elif norm:
            whole_rows, size = (1, 1), len(norm.weight)  # the first are the kernel's `tokens` and `parts`
            self._each_token(ops.rms_norm, *whole_rows, x, norm.weight, out or x, x.width // size, size, norm.epsilon)

    def norm_heads(self, x: Rows, norm: Norm | None, layer: Attention) -> None:
        if norm:
            count = x.width // layer.head_size // layer.kv_heads
            self._each_head(ops.rms_norm, layer, x, norm.weight, x, count, layer.head_size, norm.epsilon)

    def add(self, x: Rows, other: Rows) -> None:
        self._each_token(ops.add, x, other, x.width, other.stride)

    def scale(self, x: Rows, factor: float | Rows) -> None:
        if isinstance(factor, Rows):
            self._each_token(ops.scale, x, x.width, factor, factor.stride)
        elif factor != 1:
            self._each_token(ops.scale, x, x.width, np.array([factor], np.float32), 0)

    def clip(self, x: Rows, limits: Limits, *, out: Rows) -> None:
        self._each_token(vision.clip, x, out, x.width, *limits)

    def activate(self, x: Rows, activation: Activation, up: Rows | None = None) -> None:
        if activation == "exact gelu":
            self._each_token(vision.exact_gelu, x, x.width)
        else:
            factors, stride = (up, up.stride) if up else (np.ones(x.width, np.float32), 0)
            self._each_token(ops.activate, x, factors, x.width, stride, *ACTIVATIONS[activation])

    def sigmoid_gate(self, x: Rows, gate: Rows) -> None:
        if gate.width == x.width:
            self._each_token(ops.sigmoid_gate, x, gate, x.width)
        else:
            self._each_token(experts.sigmoid, gate, gate.stride)
            self.scale(x, gate)

    def rotate(self, x: Rows, layer: Attention) -> None:
        if rope := layer.rope:
            count, table = x.width // layer.head_size // layer.kv_heads, self.inputs.rope_table(rope)
            pairs = (len(rope.frequencies), rope.neighbours)
            self._each_head(ops.rotate, layer, x, count, layer.head_size, table, table.stride, *pairs)

    def store(self, k: Rows, v: Rows, layer: Attention) -> None:
        kernel = store_kernel(self._pages[layer].format)
        self._each_head(kernel, layer, k, v, layer.head_size, padded(layer.head_size), *self._cache_of(layer))

    def attend(self, q: Rows, layer: Attention, *, out: Rows) -> None:
        together, size = heads_together(layer, self._threads), layer.head_size
        sinks = np.full(layer.heads, MASKED, np.float32) if layer.sinks is None else layer.sinks
        shape = (layer.heads, layer.heads // layer.kv_heads, together, size, padded(size))
        window, horizon = min(layer.window or EVERYTHING, EVERYTHING), LAST_SEEN if layer.two_way else POSITION
        reach = (window, horizon, self._batch.blocks, self._blocks, self._batch.paths)
        arguments = (*self._arrays(q, out), *shape, layer.scale, sinks, *reach, *self._cache_of(layer))
        kernel = attention.attend_kernel(self._pages[layer].format)
        self.plan.add(kernel, self._blocks * (layer.heads // together), *arguments)

    def recur(self, mixer: Recurrent, inputs: list[Rows], *, out: Rows) -> None:
        kernel, units, shape = recurrent.call(mixer)
        moves = (self._batch.moves, self._batch.runs, *self._states[mixer])
        self.plan.add(kernel, SPANS * units, *moves, *self._arrays(*inputs, *shape, out))

    def experts(self, x: Rows, scores: Rows, part: Experts, activation: Activation, *, out: Rows) -> None:
        calls = ExpertCalls(self.plan, self._tokens, self._weights, self._buffers, part)
        calls.choose(scores)
        calls.feed_forward(x, activation, out=out)

    def cache_written(self, mixer: Mixer) -> None:
        if mixer is self._last_writer:
            self.plan.end_unless(LOGIT_TOKENS)
            self._tokens, self._blocks = LOGIT_TOKENS, LOGIT_BLOCKS

    def logits(self, x: Rows, output: Matrix, cap: float) -> None:
        """Write straight into the caller's array, whose rows are padded."""
        size = padded(output.rows)
        self._multiply(x, [(output, LOGITS, size)])
        self._each_token(ops.check_finite, LOGITS, output.rows, size, self._buffers.damaged)
        if cap:
            self._each_token(ops.soft_cap, LOGITS, size, cap)

    def settle(self, layer: Attention) -> None:
        """Copy the keys and values of a tree's accepted path to their positions."""
        kernel = settle_kernel(self._pages[layer].format)
        self.plan.add(kernel, layer.kv_heads, TOKENS, padded(layer.head_size), *self._cache_of(layer))

    def _arrays(self, *arguments: Any) -> list[Any]:
        return [self._buffers[each] if isinstance(each, Rows) else each for each in arguments]

    def _each_token(self, kernel: Kernel, *arguments: Any) -> None:
        self.plan.fuse(kernel, self._tokens, *self._arrays(*arguments))

    def _each_head(self, kernel: Kernel, layer: Attention, *arguments: Any) -> None:
        """Add a step whose unit is a key/value head, or its query heads, for all tokens: they share cache lines."""
        self.plan.fuse(kernel, layer.kv_heads, self._tokens, layer.kv_heads, *self._arrays(*arguments))

    def _multiply(self, x: Rows, products: list[tuple[Matrix, Floats | Count, int]]) -> None:
        forms = [Rounding.of(FORMATS[matrix.kind]) for matrix, _, _ in products]
        for form in dict.fromkeys(forms):
            self._each_token(rounding_kernel(form), x, self._buffers.rounded(form, x.width), x.width // form.columns)
        with self.plan.together():
            for (matrix, out, stride), form in zip(products, forms, strict=True):
                arguments = (matrix.rows, x.width, self._buffers.rounded(form, x.width), self._tokens, out, stride)
                self.plan.add(product_kernel(matrix.kind), strips(matrix), self._weights[matrix], *arguments)

    def _cache_of(self, layer: Attention) -> tuple[object, ...]:
        kind, start, format = self._pages[layer]
        return self._batch.tokens, self._batch.pages, kind, start, format.head_bytes(padded(layer.head_size))
