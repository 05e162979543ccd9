"""Random networks in memory."""

from contextlib import closing
from dataclasses import replace

import numpy as np
from gguf import GGMLQuantizationType as Type
from gguf import quants

from llmchat.core.engine.sequences import Span
from llmchat.core.weights.spec import (
    Attention,
    FeedForward,
    InputGate,
    Layer,
    LayerInputs,
    Linear,
    Matrix,
    Network,
    Norm,
    Rope,
)
from llmchat.core.weights.tensor_types import BLOCK_SIZES

# Where each type keeps its half-precision factors. Random bits there would mean huge numbers and NaN.
HALVES = {
    "Q4_1": (0, 2),
    "Q5_1": (0, 2),
    "Q4_K": (0, 2),
    "Q5_K": (0, 2),
    "Q2_K": (80, 82),
    "Q3_K": (108,),
    "Q6_K": (208,),
    "TQ2_0": (64,),
}


def matrix_of(data, kind, columns):
    data = data.view(np.uint8).reshape(len(data), -1)
    return Matrix(kind, len(data), columns, lambda start, stop: data[start:stop])


def random_matrix(rng, kind, rows, columns):
    """Every bit pattern can occur. The weights come out near 1 / sqrt(columns)."""
    block, size = BLOCK_SIZES[kind]
    if block == 1:
        weights = rng.standard_normal((rows, columns), np.float32) / columns**0.5
        return matrix_of(quants.quantize(weights, kind), kind, columns)
    data = rng.integers(0, 256, (rows, columns // block, size), np.uint8)
    if kind is Type.MXFP4:  # its factor is a byte, 128 more than an exponent; its quants are near 6
        data[:, :, 0] = data[:, :, 0] % 2 + 128 - round(np.log2(6 * 1.5 * columns**0.5))
        return matrix_of(data, kind, columns)
    factors = rng.uniform(0.5, 1.5, (rows, columns // block, 2)) * rng.choice([-1, 1], (rows, columns // block, 1))

    def scaled(by):
        for i, offset in enumerate(HALVES.get(kind.name, (0,))):
            data[:, :, offset : offset + 2] = (factors[:, :, i, None] * by).astype(np.float16).view(np.uint8)
        return matrix_of(data, kind, columns)

    return scaled(1 / scaled(1).floats(0, rows).std() / columns**0.5)


def random_network(seed=0, kinds=(Type.F32,), width=64, heads=4, kv_heads=2, size=16, extras=False, vocabulary=101):
    """`extras` turns on everything that Llama's attention and feed-forward parts lack."""
    rng = np.random.default_rng(seed)

    def matrix(rows, columns):
        return random_matrix(rng, kinds[rng.integers(len(kinds))], rows, columns)

    def vector(count):
        return rng.uniform(0.5, 1.5, count).astype(np.float32)

    def linear(rows, columns):
        return Linear(matrix(rows, columns))

    def norm(count):
        return Norm(vector(count), 1e-5)

    def layer(rope, heads=heads, kv_heads=kv_heads, size=size, hidden=2 * width, **changes):
        qkv = [linear(count * size, width) for count in (heads, kv_heads, kv_heads)]
        mixer = Attention(*qkv, linear(width, heads * size), heads, kv_heads, size, size**-0.5, rope)
        ffn = FeedForward(linear(hidden, width), linear(hidden, width), linear(width, hidden))
        if not extras:
            return Layer(norm(width), mixer, norm(width), ffn)
        parts = {name: getattr(mixer, name) for name in ("query", "key", "value", "output")}
        options = {name: replace(part, bias=vector(part.rows)) for name, part in parts.items()}
        options |= {"sinks": vector(heads), "gate": linear(heads * size, width)}
        options |= {name: norm(size) for name in ("query_norm", "key_norm", "value_norm")}
        gate = InputGate(linear(width, width), linear(width, width), norm(width))
        mixer = replace(mixer, **options | changes)
        return Layer(norm(width), mixer, norm(width), ffn, norm(width), norm(width), gate, output_scale=0.9)

    pairs = size // 4 if extras else size // 2
    rope = Rope(10000.0 ** (-np.arange(pairs) / pairs), neighbours=True)
    embedding = matrix(vocabulary, width)
    net = Network(embedding, (), norm(width), embedding, 1 << 17, identity=str(seed))
    if not extras:
        return replace(net, layers=tuple(layer(rope) for _ in range(3)))
    rope = replace(rope, neighbours=False, magnitude=1.1, query_growth=0.3, growth_period=50)
    layers = (
        layer(rope, window=150),
        layer(None, kv_heads=1, size=2 * size, hidden=width, sinks=None),
        layer(rope, window=5, gate=None),
        layer(rope, window=150, cache_layer=0, key=None, value=None),
    )
    inputs = LayerInputs(matrix(vocabulary, 4 * width), linear(4 * width, width), norm(width))
    numbers = {"embedding_scale": 3.0, "residual_scale": 0.7, "logit_cap": 4.0}
    return replace(net, layers=layers, activation="gelu", layer_inputs=inputs, **numbers)


def read(engine, tokens, rows=1):
    """The logits after the last `rows` of the tokens, from a sequence that takes nothing from the cache."""
    with closing(engine.sequence()) as sequence:
        return engine.run([Span(sequence, tokens, rows=rows)])[0]
