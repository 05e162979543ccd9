"""The kernel calls of a mixture of experts. kernels/experts.py explains pairs, slots and places."""

import numpy as np

from llmchat.core.engine.cpu.buffers import Buffers
from llmchat.core.engine.cpu.kernels import experts
from llmchat.core.engine.cpu.kernels.jit import Kernel
from llmchat.core.engine.cpu.kernels.matmul import BATCH, ROWS, product_kernel
from llmchat.core.engine.cpu.kernels.rounding import TILE, Rounding
from llmchat.core.engine.cpu.plan import Count, Plan
from llmchat.core.engine.cpu.weights import Weights
from llmchat.core.engine.kernels.formats import FORMATS
from llmchat.core.engine.kernels.formulas import ACTIVATIONS
from llmchat.core.engine.rows import Rows
from llmchat.core.weights.spec import Activation, Bytes, Experts, Floats, Linear

WORD = 8  # bytes


class ExpertCalls:
    """Adds one mixture's calls to a plan. Its arrays have a row for each slot, so `chosen` rows for each token."""

    def __init__(self, plan: Plan, tokens: Count, weights: Weights, buffers: Buffers, part: Experts) -> None:
        self._plan, self._tokens, self._weights, self._buffers, self._part = plan, tokens, weights, buffers, part
        self._pairs = buffers.bytes("pairs", WORD * experts.PAIR * BATCH * part.chosen)
        self._groups = buffers.bytes("groups", WORD * experts.GROUP * (1 + part.count))
        self._shares = self._floats("weights of experts", 1)

    def choose(self, router_output: Rows) -> None:
        """Find each token's experts and their weights, and then each expert's tokens."""
        plan, tokens, part, count = self._plan, self._tokens, self._part, self._part.count
        scores = (self._buffers[router_output], router_output.stride)
        if part.scoring == "softmax":
            plan.fuse(experts.softmax, tokens, *scores, count)
        else:
            plan.fuse(experts.sigmoid, tokens, *scores)
        bias = np.zeros(count, np.float32) if part.choice_bias is None else part.choice_bias
        scales = np.ones(count, np.float32) if part.scales is None else part.scales
        rule = (count, part.chosen, bias, scales, part.normalised)
        plan.fuse(experts.choose, tokens, *scores, *rule, self._pairs, self._shares)
        plan.add(experts.group, 1, self._pairs, tokens * part.chosen, count, self._groups)

    def feed_forward(self, x: Rows, activation: Activation, *, out: Rows) -> None:
        """Take each token through each of its experts, and make the weighted sum of the results."""
        part, width, hidden = self._part, x.width, self._part.down.columns
        gate, up = (self._floats(name, hidden) for name in ("gates of experts", "ups of experts"))
        results = self._floats("results of experts", width)

        for form in dict.fromkeys((_form(part.gate), _form(part.up))):
            arguments = (part.chosen, self._buffers[x], width // form.columns, self._rounded(form, width))
            self._each_pair(experts.gathering_kernel(form), *arguments)
        with self._plan.together():
            self._multiply(part.gate, gate)
            self._multiply(part.up, up)
        self._add_bias(gate, hidden, part.gate)
        self._add_bias(up, hidden, part.up)
        if activation == "clamped":
            self._each_pair(experts.clamp, gate, up, hidden)
        form = _form(part.down)
        inner = (gate, up, hidden // form.columns)
        self._each_pair(experts.activating_kernel(form), *inner, *ACTIVATIONS[activation], self._rounded(form, hidden))
        self._multiply(part.down, results)
        self._add_bias(results, width, part.down)
        weighted = (self._pairs, part.chosen, self._shares, results)
        self._plan.fuse(experts.combine, self._tokens, *weighted, width, self._buffers[out])

    def _floats(self, name: str, width: int) -> Floats:
        return self._buffers[Rows.named(name, self._part.chosen * width)]

    def _each_pair(self, kernel: Kernel, *arguments: object) -> None:
        self._plan.fuse(kernel, self._tokens * self._part.chosen, self._pairs, *arguments)

    def _add_bias(self, x: Floats, size: int, layer: Linear) -> None:
        if layer.bias is not None:
            self._each_pair(experts.add_bias, x, size, layer.bias)

    def _rounded(self, form: Rounding, columns: int) -> Bytes:
        places = BATCH * self._part.chosen + self._part.count * TILE
        return self._buffers.bytes(f"inputs of experts as {form.name}", places * _place_bytes(form, columns))

    def _multiply(self, layer: Linear, out: Floats) -> None:
        """Multiply by the experts in use, with a unit for each strip that one token reads."""
        form, count, weights = _form(layer), self._part.count, self._weights[layer.matrix]
        rows = layer.rows // count
        units = self._part.chosen * rows // ROWS
        stack = (product_kernel(layer.matrix.kind), weights, len(weights) // count, rows, rows // ROWS, layer.columns)
        inputs = (self._rounded(form, layer.columns), _place_bytes(form, layer.columns))
        self._plan.add(experts.multiply_used, units, units, self._groups, *stack, *inputs, out)


def _form(layer: Linear) -> Rounding:
    return Rounding.of(FORMATS[layer.matrix.kind])


def _place_bytes(form: Rounding, columns: int) -> int:
    return columns // form.columns * form.size
