"""A random network with each kind of recurrent mixer, and each way to use experts."""

from dataclasses import replace

import numpy as np
from gguf import GGMLQuantizationType as Type

from llmchat.core.weights.spec import BranchNorms, DeltaNet, Experts, Linear, Norm, ShortConvolution
from tests.engine.networks import random_matrix, random_network


def hybrid_network(kinds=(Type.F32,), width=64, attention=True, count=37, chosen=3):
    rng, net = np.random.default_rng(7), random_network(kinds=kinds, width=width, size=width // 4)
    plain, dense = net.layers[0], net.layers[0].ffn

    def linear(rows, columns, bias=None):
        return Linear(random_matrix(rng, kinds[rng.integers(len(kinds))], rows, columns), bias)

    def numbers(*shape, low=0.5, high=1.5):
        return rng.uniform(low, high, shape).astype(np.float32)

    def delta_net(key_heads, key_size, heads, tiled):
        channels = 2 * key_heads * key_size + heads * width
        inputs = [linear(rows, width) for rows in (channels, heads * width, heads, heads)]
        decay = (-numbers(heads, low=0.01, high=0.5), numbers(heads, low=-3, high=3))
        rest = (
            numbers(4, channels, low=-1, high=1),
            *decay,
            Norm(numbers(width), 1e-5),
            key_heads,
            key_size,
            heads,
            width,
            tiled,
        )
        return DeltaNet(*inputs, linear(width, heads * width), *rest)

    def convolution(taps):
        return ShortConvolution(linear(3 * width, width), linear(width, width), numbers(taps, width, low=-1, high=1))

    def experts(biases=(None,) * 3, router_bias=None, **options):
        stacks = (linear(count * width, width, bias) for bias in biases)
        return Experts(Linear(random_matrix(rng, Type.F32, count, width), router_bias), *stacks, chosen, **options)

    biases = [numbers(count * width) for _ in range(3)]
    choosing = {"router_bias": numbers(count), "choice_bias": numbers(count) / 8, "scales": numbers(count)}
    parts = [
        (delta_net(2, 32, 6, tiled=True), experts(biases)),
        (convolution(3), experts(scoring="sigmoid", normalised=False, **choosing)),
        (delta_net(2, 64, 4, tiled=False), experts(shared=dense, shared_gate=linear(1, width))),
        (plain.mixer if attention else convolution(2), dense),
        (convolution(5), experts(shared=dense, norms=BranchNorms(*(Norm(row, 1e-5) for row in numbers(4, width))))),
    ]
    return replace(net, layers=tuple(replace(plain, mixer=mixer, ffn=ffn) for mixer, ffn in parts))
