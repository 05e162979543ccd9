"""The operations that the forward pass is written in. Each adds kernel calls to a plan."""

from dataclasses import dataclass, field

from llmchat.core.engine.buffers import Buffers
from llmchat.core.engine.kernels import attention, ops
from llmchat.core.engine.kernels.formats import FORMATS
from llmchat.core.engine.kernels.matmul import product_kernel
from llmchat.core.engine.kernels.rounding import Rounding, rounding_kernel
from llmchat.core.engine.kvcache import KeyValueCache
from llmchat.core.engine.team import Plan
from llmchat.core.engine.weights import Weights, strips
from llmchat.core.weights.spec import Floats, Matrix, Network, Rope

EVERYTHING = 1 << 30  # a window that no context reaches


def _step(array: Floats) -> int:
    """Floats from one token's row to the next. A lone vector serves every token."""
    return array.strides[0] // 4 if array.ndim == 2 else 0


@dataclass(frozen=True)
class Steps:
    net: Network
    weights: Weights
    buffers: Buffers
    cache: KeyValueCache
    threads: int
    plan: Plan = field(default_factory=Plan)

    def norm(self, x: Floats, weight: Floats, *, out: Floats) -> None:
        """RMSNorm of each row, or of each head in it if `weight` is one head wide."""
        count = x.shape[1] // len(weight)
        self.plan.add(ops.rms_norm, len(x), x, weight, out, len(weight), count, _step(x), self.net.norm_epsilon)

    def add(self, x: Floats, other: Floats) -> None:
        self.plan.add(ops.add, len(x), x, other, x.shape[1], _step(other))

    def activate(self, gate: Floats, up: Floats) -> None:
        self.plan.add(ops.activate, len(gate), gate, up, gate.shape[1], *ops.ACTIVATIONS[self.net.activation])

    def multiply(self, x: Floats, *products: tuple[Matrix, Floats]) -> None:
        """out = x @ matrix.T for each (matrix, out)."""
        tokens, columns = x.shape
        forms = [Rounding.of(FORMATS[matrix.kind]) for matrix, _ in products]
        with self.plan.together():
            for form in dict.fromkeys(forms):
                self.plan.add(rounding_kernel(form), tokens, x, self.buffers.rounded(form), columns // form.columns)
        with self.plan.together():
            for (matrix, out), form in zip(products, forms, strict=True):
                arguments = (matrix.rows, columns, self.buffers.rounded(form), tokens, out, _step(out))
                self.plan.add(product_kernel(matrix.kind), strips(matrix), self.weights[matrix], *arguments)

    def rotate(self, x: Floats, rope: Rope) -> None:
        size, turns = self.net.head_size, self.buffers.turns[rope]
        arguments = (x, _step(x), x.shape[1] // size, size, turns, len(rope.frequencies), rope.neighbours)
        self.plan.add(ops.rotate, len(x), *arguments)

    def remember(self, k: Floats, v: Floats, layer: int) -> None:
        arguments = (k, v, _step(k), self.net.head_size, len(k), *self._cache_of(layer))
        self.plan.add(attention.remember, self.net.kv_heads, *arguments)

    def attend(self, q: Floats, layer: int, window: int, *, skipped: int, out: Floats) -> None:
        net = self.net
        rows = len(q) * net.heads // net.kv_heads
        # Rows in one unit share their reading of the cache; but there must be a unit for every thread.
        unit_rows = min(attention.QUERIES, -(-rows // -(-self.threads // net.kv_heads)))
        shape = (net.heads, net.kv_heads, net.head_size, net.query_scale)
        reach = (skipped, len(q), unit_rows, min(window or EVERYTHING, EVERYTHING))
        units = net.kv_heads * -(-rows // unit_rows)
        self.plan.add(attention.attend, units, q, _step(q), out, *shape, *reach, *self._cache_of(layer))

    def _cache_of(self, layer: int) -> tuple[object, ...]:
        return self.buffers.position, self.cache.addresses, layer * self.cache.layer_size
