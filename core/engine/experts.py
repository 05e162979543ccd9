"""The steps of a mixture of experts. kernels/experts.py explains pairs, slots and places."""

import numpy as np

from llmchat.core.engine.kernels import experts, ops
from llmchat.core.engine.kernels.attention import padded
from llmchat.core.engine.kernels.formats import FORMATS
from llmchat.core.engine.kernels.jit import Kernel
from llmchat.core.engine.kernels.matmul import BATCH, ROWS, product_kernel
from llmchat.core.engine.kernels.rounding import TILE, Rounding
from llmchat.core.engine.steps import Steps
from llmchat.core.weights.spec import Bytes, Experts, Floats, Matrix

WORD = 8  # bytes


class ExpertSteps:
    """Arrays of floats have a row for each slot, so `chosen` rows for each token."""

    def __init__(self, do: Steps, part: Experts) -> None:
        self.do, self.part, self.count = do, part, part.router.rows
        self.pairs = do.buffers.room("pairs", WORD * experts.PAIR * BATCH * part.chosen)
        self.groups = do.buffers.room("groups", WORD * experts.GROUP * (1 + self.count))
        self.weights = do.buffers.floats("weights of experts", part.chosen)
        self.scores = do.buffers.floats("scores of experts", padded(self.count))
        self.shared_weight = do.buffers.floats("weight of the shared part", padded(1))

    def choose(self) -> None:
        """From the router's output in `scores`: each token's experts and weights, then each expert's tokens."""
        do, part, count, scores, size = self.do, self.part, self.count, self.scores, self.scores.shape[1]
        if part.shared_gate:
            do.each_token(experts.sigmoid, self.shared_weight, self.shared_weight.shape[1])
        if part.router_bias is not None:
            do.add(scores, np.pad(part.router_bias, (0, size - count)))
        if part.scoring == "softmax":
            do.each_token(experts.softmax, scores, size, count)
        else:
            do.each_token(experts.sigmoid, scores, size)
        bias = np.zeros(count, np.float32) if part.choice_bias is None else part.choice_bias
        scales = np.ones(count, np.float32) if part.scales is None else part.scales
        do.each_token(
            experts.choose, scores, size, count, part.chosen, bias, scales, part.normalised, self.pairs, self.weights
        )
        do.plan.add(experts.group, 1, self.pairs, do.tokens * part.chosen, count, self.groups)

    def feed_forward(self, x: Floats, *, out: Floats) -> None:
        """Each token through each of its experts, and the weighted sum of the results. `out` may be `x`."""
        do, part, width, hidden = self.do, self.part, x.shape[1], self.part.down.columns
        gate, up = (do.buffers.floats(name, part.chosen * hidden) for name in ("gates of experts", "ups of experts"))
        results = do.buffers.floats("results of experts", part.chosen * width)

        for form in dict.fromkeys((_form(part.gate), _form(part.up))):
            arguments = (part.chosen, x, width // form.columns, self._rounded(form, width))
            self._each_pair(experts.gathering_kernel(form), *arguments)
        with do.plan.together():
            self._multiply(part.gate, gate)
            self._multiply(part.up, up)
        self._add_bias(gate, hidden, part.gate_bias)
        self._add_bias(up, hidden, part.up_bias)
        if do.net.activation == "clamped":
            self._each_pair(experts.clamp, gate, up, hidden)
        form, activation = _form(part.down), ops.ACTIVATIONS[do.net.activation]
        self._each_pair(
            experts.activating_kernel(form), gate, up, hidden // form.columns, *activation, self._rounded(form, hidden)
        )
        self._multiply(part.down, results)
        self._add_bias(results, width, part.down_bias)
        do.each_token(experts.combine, self.pairs, part.chosen, self.weights, results, width, out)

    def _each_pair(self, kernel: Kernel, *arguments: object) -> None:
        self.do.plan.fuse(kernel, self.do.tokens * self.part.chosen, self.pairs, *arguments)

    def _add_bias(self, x: Floats, size: int, biases: Floats | None) -> None:
        if biases is not None:
            self._each_pair(experts.add_bias, x, size, biases)

    def _rounded(self, form: Rounding, columns: int) -> Bytes:
        places = BATCH * self.part.chosen + self.count * TILE
        return self.do.buffers.room(f"inputs of experts as {form.name}", places * _place_bytes(form, columns))

    def _multiply(self, matrix: Matrix, out: Floats) -> None:
        """There is a unit for each strip that one token reads."""
        form, rows, weights = _form(matrix), matrix.rows // self.count, self.do.weights[matrix]
        units = self.part.chosen * rows // ROWS
        stack = (product_kernel(matrix.kind), weights, len(weights) // self.count, rows, rows // ROWS, matrix.columns)
        inputs = (self._rounded(form, matrix.columns), _place_bytes(form, matrix.columns))
        self.do.plan.add(experts.multiply_used, units, units, self.groups, *stack, *inputs, out)


def _form(matrix: Matrix) -> Rounding:
    return Rounding.of(FORMATS[matrix.kind])


def _place_bytes(form: Rounding, columns: int) -> int:
    return columns // form.columns * form.size
