"""The small steps between the matrix products. A unit is one token, and sizes are multiples of 32 unless noted."""

import math
import operator

from llmchat.core.engine.kernels.jit import Bytes, Floats, intrinsic, kernel
from llmchat.core.engine.kernels.simd.target import ISA
from llmchat.core.engine.kernels.simd.vector import F32, I32, Address, Value, Variable, loop

LANES = 32
ROUNDER = 1.5 * 2**23  # adding this leaves a float's nearest integer in its low bits


@intrinsic(Floats)
def as_floats(pointer: Address) -> Address:
    return pointer


def exp(x: Value) -> Value:
    """2^n * e^r with a polynomial for e^r; within 3e-7, and exactly 1 at 0. The limits keep clear of denormals."""
    x = x.at_least(-60.0).at_most(60.0)
    shifted = ISA.fma(x, x.like(1 / math.log(2)), x.like(ROUNDER))
    n = shifted - ROUNDER
    r = ISA.fma(n, x.like(2.12194440e-4), ISA.fma(n, x.like(-0.693359375), x))  # ln 2 in two parts
    series = x.like(1 / 720)
    for power in (5, 4, 3, 2, 1, 0):
        series = ISA.fma(series, r, x.like(1 / math.factorial(power)))
    return series * (shifted.view(I32) + 127 << 23).view(F32)


@intrinsic(float)
def inverse_rms(x: Address, size: Value, epsilon: Value) -> Value:
    """`size` is a multiple of 8."""
    total = Variable(x.constant(F32, 0.0, 8))
    for i in loop(size >> 3):
        numbers = (x + i * 32).load(F32, 8)
        total.value = ISA.fma(numbers, numbers, total.value)
    mean = total.value.fold(operator.add) / size.to(F32) + epsilon
    return mean.like(1.0) / mean.call("llvm.sqrt.f32", F32)


@kernel
def rms_norm(
    token: int, scratch: Bytes, x: Floats, weight: Floats, out: Floats, size: int, count: int, step: int, epsilon: float
) -> None:
    """Each token, `step` floats after the last, has `count` vectors of `size` floats. `out` may be `x`."""
    for vector in range(count):
        start = token * step + vector * size
        scale = inverse_rms(x + start, size, epsilon)
        for i in range(size):
            out[start + i] = x[start + i] * scale * weight[i]


@kernel
def add(token: int, scratch: Bytes, x: Floats, other: Floats, size: int, other_step: int) -> None:
    for i in range(size):
        x[token * size + i] += other[token * other_step + i]


@kernel
def rotate(
    token: int, scratch: Bytes, x: Floats, step: int, heads: int, size: int, turns: Floats, pairs: int, neighbours: int
) -> None:
    """RoPE. For each token, `turns` has the cosine of every pair, then the sines."""
    cos, sin = turns + token * 2 * pairs, turns + (token * 2 + 1) * pairs
    for head in range(heads):
        v = x + (token * step + head * size)
        if neighbours:
            for i in range(pairs):
                v[2 * i], v[2 * i + 1] = (
                    v[2 * i] * cos[i] - v[2 * i + 1] * sin[i],
                    v[2 * i] * sin[i] + v[2 * i + 1] * cos[i],
                )
        else:
            for i in range(pairs):
                v[i], v[i + pairs] = v[i] * cos[i] - v[i + pairs] * sin[i], v[i] * sin[i] + v[i + pairs] * cos[i]


@intrinsic()
def gate_vectors(gate: Address, up: Address, count: Value, linear: Value, cubic: Value) -> None:
    for i in loop(count):
        x = (gate + i * 4 * LANES).load(F32, LANES)
        sigmoid_of = x * ISA.fma(x * x, x.like(cubic), x.like(linear))
        (gate + i * 4 * LANES).store(x / (exp(-sigmoid_of) + 1.0) * (up + i * 4 * LANES).load(F32, LANES))


# Both are x * sigmoid(linear * x + cubic * x^3).
ACTIVATIONS = {"silu": (1.0, 0.0), "gelu": (math.sqrt(8 / math.pi), 0.044715 * math.sqrt(8 / math.pi))}


@kernel
def activate(token: int, scratch: Bytes, gate: Floats, up: Floats, size: int, linear: float, cubic: float) -> None:
    """gate = activation(gate) * up"""
    gate_vectors(gate + token * size, up + token * size, size // LANES, linear, cubic)
