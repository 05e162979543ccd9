"""The pass of an encoder of pictures. Families differ only in which parts they have; a step with no part does nothing.

Every patch attends to every other, and a tile has more patches than a pass has room for. So each layer makes two
rounds over them, a batch at a time: the first stores their keys and values, and the second attends. encoder.py runs
these in order: `embed`; `store` and `attend` for each layer; `finish`; and, on the merged patches, `project`.
"""

import numpy as np

from llmchat.core.engine.batch import BLOCKS, TOKENS, Batch
from llmchat.core.engine.buffers import Buffers
from llmchat.core.engine.kernels import vision
from llmchat.core.engine.kernels.tables import FULL
from llmchat.core.engine.plan import Plan
from llmchat.core.engine.steps import Steps
from llmchat.core.engine.weights import Weights
from llmchat.core.weights.spec import Attention, Floats
from llmchat.core.weights.vision.spec import Limits, Linear, Norm, Vision, VisionLayer


def embed(do: "VisionSteps", net: Vision, pixels: Floats, positions: Floats, x: Floats) -> None:
    do.normalise(pixels, net.pixel_norm)
    do.linear(pixels, (net.patches, x))
    do.normalise(x, net.patch_norm)
    do.add(x, positions)
    do.normalise(x, net.position_norm)


def store(do: "VisionSteps", layer: VisionLayer, x: Floats, q: Floats) -> None:
    h, k, v = (do.buffers.floats(name, x.shape[1]) for name in ("h", "k", "v"))
    do.normalise(x, layer.attention_norm, out=h)
    do.linear(h, (layer.query, q), (layer.key, k), (layer.value, v))
    do.normalise(q, layer.query_norm)
    do.normalise(k, layer.key_norm)
    do.normalise(v, layer.value_norm)
    do.rotate(q, layer.attention)
    do.rotate(k, layer.attention)
    do.store(k, v, layer.attention)


def attend(do: "VisionSteps", layer: VisionLayer, x: Floats, q: Floats) -> None:
    h, mixed = (do.buffers.floats(name, x.shape[1]) for name in ("h", "mixed"))
    do.attend(q, layer.attention, out=mixed)
    do.linear(mixed, (layer.output, h))
    do.normalise(h, layer.post_attention_norm)
    do.add(x, h)

    inner = do.buffers.floats("inner", layer.up.matrix.rows)
    do.normalise(x, layer.ffn_norm, out=h)
    if layer.gate:
        up = do.buffers.floats("up", layer.up.matrix.rows)
        do.linear(h, (layer.gate, inner), (layer.up, up))
        do.activate(inner, up, "gelu")
    else:
        do.linear(h, (layer.up, inner))
        do.activate(inner, np.ones(inner.shape[1], np.float32), "gelu")
    do.linear(inner, (layer.down, h))
    do.normalise(h, layer.post_ffn_norm)
    do.add(x, h)


def finish(do: "VisionSteps", net: Vision, x: Floats) -> None:
    do.normalise(x, net.output_norm)


def project(do: "VisionSteps", net: Vision, tokens: Floats, out: Floats) -> None:
    do.normalise(tokens, net.token_norm)
    for part in net.projections[:-1]:
        hidden = do.buffers.floats("projected", part.matrix.rows)
        do.linear(tokens, (part, hidden))
        do.each_token(vision.exact_gelu, hidden, hidden.shape[1])
        tokens = hidden
    do.linear(tokens, (net.projections[-1], out))


class VisionSteps(Steps):
    """Those of a text model that need no `Network`, and a few more."""

    def __init__(self, weights: Weights, buffers: Buffers, batch: Batch, threads: int) -> None:
        self.weights, self.buffers, self.batch, self.threads = weights, buffers, batch, threads
        self.plan, self.tokens, self._blocks = Plan(), TOKENS, BLOCKS

    def normalise(self, x: Floats, norm: Norm | None, *, out: Floats | None = None) -> None:
        """RMSNorm may be of each of a row's pieces that is as wide as its weight."""
        if norm is None:
            return
        if norm.bias is None:
            self.norm_epsilon = norm.epsilon
            self.norm(x, norm.weight, out=out)
        else:
            target = x if out is None else out
            self.each_token(vision.layer_norm, x, norm.weight, norm.bias, target, len(norm.weight), norm.epsilon)

    def linear(self, x: Floats, *products: tuple[Linear, Floats]) -> None:
        """out = part(x) for each (part, out). Those that clip their input alike share its rounding."""
        for limits in dict.fromkeys(part.input_limits for part, _ in products):
            clipped = self.buffers.floats("clipped", x.shape[1]) if limits else x
            self._clip(x, limits, out=clipped)
            self.multiply(clipped, *((part.matrix, out) for part, out in products if part.input_limits == limits))
        for part, out in products:
            self.add(out, part.bias)
            self._clip(out, part.output_limits, out=out)

    def _clip(self, x: Floats, limits: Limits | None, *, out: Floats) -> None:
        if limits:
            self.each_token(vision.clip, x, out, x.shape[1], *limits)

    def _cache_of(self, layer: Attention) -> tuple[object, ...]:
        """All layers use the same pages, since none needs its keys and values again."""
        return self.batch.tokens, FULL, 0
