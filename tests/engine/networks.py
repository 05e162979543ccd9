"""Random networks in memory, and their forward pass in plain NumPy."""

import numpy as np
from gguf import GGML_QUANT_SIZES, quants
from gguf import GGMLQuantizationType as Type

from llmchat.core.weights.spec import Layer, Matrix, Network, Rope

# Where each type keeps its half-precision factors. Random bits there would mean huge numbers and NaN.
HALVES = {
    "Q4_1": (0, 2),
    "Q5_1": (0, 2),
    "Q4_K": (0, 2),
    "Q5_K": (0, 2),
    "Q2_K": (80, 82),
    "Q3_K": (108,),
    "Q6_K": (208,),
}


def matrix_of(data, kind, columns):
    data = data.view(np.uint8).reshape(len(data), -1)
    return Matrix(kind, len(data), columns, lambda start, stop: data[start:stop])


def random_matrix(rng, kind, rows, columns):
    """Every bit pattern can occur. The weights come out near 1 / sqrt(columns)."""
    block, size = GGML_QUANT_SIZES[kind]
    if block == 1:
        weights = rng.standard_normal((rows, columns), np.float32) / columns**0.5
        return matrix_of(quants.quantize(weights, kind), kind, columns)
    data = rng.integers(0, 256, (rows, columns // block, size), np.uint8)
    factors = rng.uniform(0.5, 1.5, (rows, columns // block, 2)) * rng.choice([-1, 1], (rows, columns // block, 1))

    def scaled(by):
        for i, offset in enumerate(HALVES.get(kind.name, (0,))):
            data[:, :, offset : offset + 2] = (factors[:, :, i, None] * by).astype(np.float16).view(np.uint8)
        return matrix_of(data, kind, columns)

    return scaled(1 / scaled(1).floats(0, rows).std() / columns**0.5)


def random_network(seed=0, kinds=(Type.F32,), width=64, heads=4, kv_heads=2, size=16, extras=False, vocabulary=101):
    """`extras` turns on everything that Llama lacks."""
    rng = np.random.default_rng(seed)

    def matrix(rows, columns):
        return random_matrix(rng, kinds[rng.integers(len(kinds))], rows, columns)

    def vector(count, wanted=True):
        return rng.uniform(0.5, 1.5, count).astype(np.float32) if wanted else None

    pairs = size // 4 if extras else size // 2
    rope = Rope(10000.0 ** (-np.arange(pairs) / pairs), neighbours=not extras, magnitude=1.1 if extras else 1.0)
    layers = tuple(
        Layer(
            attention_norm=vector(width),
            query=matrix(heads * size, width),
            key=matrix(kv_heads * size, width),
            value=matrix(kv_heads * size, width),
            attention_output=matrix(width, heads * size),
            ffn_norm=vector(width),
            gate=matrix(2 * width, width),
            up=matrix(2 * width, width),
            down=matrix(width, 2 * width),
            rope=None if extras and index == 1 else rope,
            window=(150, 0, 5)[index] if extras else 0,
            qkv_bias=vector((heads + 2 * kv_heads) * size, extras),
            query_norm=vector(size, extras),
            key_norm=vector(size, extras),
            post_attention_norm=vector(width, extras),
            post_ffn_norm=vector(width, extras),
        )
        for index in range(3)
    )
    embedding = matrix(vocabulary, width)
    more = {"embedding_scale": 3.0, "activation": "gelu"} if extras else {}
    numbers = (heads, kv_heads, size, 1e-5, size**-0.5, 4096)
    return Network(embedding, layers, vector(width), embedding, *numbers, identity=str(seed), **more)


def reference_logits(net, tokens):
    positions = np.arange(len(tokens))

    def times(x, matrix):
        return x @ matrix.floats(0, matrix.rows).T.astype(float)

    def norm(x, weight):
        return x if weight is None else x / np.sqrt((x * x).mean(-1, keepdims=True) + net.norm_epsilon) * weight

    def rotate(x, rope):
        pairs = np.arange(len(rope.frequencies))
        first, second = (2 * pairs, 2 * pairs + 1) if rope.neighbours else (pairs, pairs + len(pairs))
        turned = (x[..., first] + 1j * x[..., second]) * np.exp(1j * positions[:, None, None] * rope.frequencies)
        x[..., first], x[..., second] = turned.real * rope.magnitude, turned.imag * rope.magnitude

    x = net.embedding.floats(0, net.embedding.rows)[tokens].astype(float) * net.embedding_scale
    for layer in net.layers:
        h = norm(x, layer.attention_norm)
        qkv = np.hstack([times(h, m) for m in (layer.query, layer.key, layer.value)])
        qkv += 0 if layer.qkv_bias is None else layer.qkv_bias
        q, k, v = np.split(qkv.reshape(len(x), -1, net.head_size), [net.heads, net.heads + net.kv_heads], axis=1)
        q, k = norm(q, layer.query_norm), norm(k, layer.key_norm)
        if layer.rope:
            rotate(q, layer.rope)
            rotate(k, layer.rope)
        k, v = (np.repeat(a, net.heads // net.kv_heads, axis=1) for a in (k, v))
        behind = positions[:, None] - positions
        visible = (behind >= 0) & (behind < (layer.window or len(x)))
        scores = np.where(visible, np.einsum("qhd,khd->hqk", q, k) * net.query_scale, -np.inf)
        weights = np.exp(scores - scores.max(-1, keepdims=True))
        mixed = np.einsum("hqk,khd->qhd", weights / weights.sum(-1, keepdims=True), v).reshape(len(x), -1)
        x = x + norm(times(mixed, layer.attention_output), layer.post_attention_norm)
        h = norm(x, layer.ffn_norm)
        g = times(h, layer.gate)
        gelu = g / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (g + 0.044715 * g**3)))
        g = gelu if net.activation == "gelu" else g / (1 + np.exp(-g))
        x = x + norm(times(g * times(h, layer.up), layer.down), layer.post_ffn_norm)
    return times(norm(x, net.output_norm), net.output)
