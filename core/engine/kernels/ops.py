"""The small steps between the matrix products. Sizes are multiples of 32 unless noted.

A unit is one token; but where a kernel takes `parts`, it is one of that many equal parts of every token's row.
"""

import math
import operator

from llmchat.core.engine.kernels.jit import Bytes, Floats, Ints, intrinsic, kernel
from llmchat.core.engine.kernels.simd.target import ISA
from llmchat.core.engine.kernels.simd.vector import F32, I32, ROUNDER, Address, Value, Variable, cases, loop

LANES = 32


def exp(x: Value) -> Value:
    """2^n * e^r with a polynomial for e^r; within 3e-7, and exactly 1 at 0. The limits keep clear of denormals."""
    x = x.at_least(-60.0).at_most(60.0)
    shifted = ISA.fma(x, x.like(1 / math.log(2)), x.like(ROUNDER))
    n = shifted - ROUNDER
    r = ISA.fma(n, x.like(2.12194440e-4), ISA.fma(n, x.like(-0.693359375), x))  # ln 2 in two parts
    series = x.like(1 / 720)
    for power in (5, 4, 3, 2, 1, 0):
        series = ISA.fma(series, r, x.like(1 / math.factorial(power)))
    return series * (shifted.view(I32) + 127 << 23).view(F32)  # n as a float's exponent


def times_sigmoid(x: Value, gate: Value) -> Value:
    return x / (exp(-gate) + 1.0)


@intrinsic(float)
def inverse_rms(x: Address, size: Value, epsilon: Value) -> Value:
    """`size` is a multiple of 8. Wider vectors are taken if it allows them, since each addition waits for the last."""
    squares = Variable(x.constant(F32, 0.0))
    for lanes in cases(size.like(LANES).where((size % LANES).compare("==", 0), 8), (8, LANES)):
        total = Variable(x.constant(F32, 0.0, lanes))
        for i in loop(size // lanes):
            numbers = (x + i * 4 * lanes).load(F32, lanes)
            total.value = ISA.fma(numbers, numbers, total.value)
        squares.value = total.value.fold(operator.add)
    mean = squares.value / size.to(F32) + epsilon
    return mean.like(1.0) / mean.call("llvm.sqrt.f32", F32)


@kernel
def rms_norm(
    unit: int, scratch: Bytes, tokens: int, parts: int,
    x: Floats, weight: Floats, out: Floats, count: int, size: int, epsilon: float,
) -> None:  # fmt: skip
    """A part has `count` vectors of `size` floats. `out` may be `x`. With 1 for `tokens`, a unit is a whole token."""
    for token in range(tokens):
        for vector in range(count):
            start = ((token * parts + unit) * count + vector) * size
            factor = inverse_rms(x + start, size, epsilon)
            for i in range(size):
                out[start + i] = x[start + i] * factor * weight[i]


@kernel
def add(token: int, scratch: Bytes, x: Floats, other: Floats, size: int, other_step: int) -> None:
    for i in range(size):
        x[token * size + i] += other[token * other_step + i]


@kernel
def scale(token: int, scratch: Bytes, x: Floats, size: int, factors: Floats, factor_step: int) -> None:
    factor = factors[token * factor_step]
    for i in range(size):
        x[token * size + i] *= factor


@kernel
def rotate(
    part: int, scratch: Bytes, tokens: int, parts: int,
    x: Floats, count: int, size: int, turns: Floats, turn_step: int, pairs: int, neighbours: int,
) -> None:  # fmt: skip
    """RoPE of the `count` heads in a part. For each token, `turns` has the cosine of every pair, then the sines."""
    for token in range(tokens):
        cos, sin = turns + token * turn_step, turns + (token * turn_step + pairs)
        for head in range(count):
            v = x + ((token * parts + part) * count + head) * size
            if neighbours:
                for i in range(pairs):
                    a, b = v[2 * i], v[2 * i + 1]
                    v[2 * i], v[2 * i + 1] = a * cos[i] - b * sin[i], a * sin[i] + b * cos[i]
            else:
                for i in range(pairs):
                    a, b = v[i], v[i + pairs]
                    v[i], v[i + pairs] = a * cos[i] - b * sin[i], a * sin[i] + b * cos[i]


@intrinsic()
def gate_vectors(gate: Address, up: Address, count: Value, linear: Value, cubic: Value) -> None:
    for i in loop(count):
        x = (gate + i * 4 * LANES).load(F32, LANES)
        sigmoid_of = x * ISA.fma(x * x, x.like(cubic), x.like(linear))
        (gate + i * 4 * LANES).store(times_sigmoid(x, sigmoid_of) * (up + i * 4 * LANES).load(F32, LANES))


# Each is x * sigmoid(linear * x + cubic * x^3).
ACTIVATIONS = {
    "silu": (1.0, 0.0),
    "gelu": (math.sqrt(8 / math.pi), 0.044715 * math.sqrt(8 / math.pi)),
    "clamped": (1.702, 0.0),  # gpt-oss's, after `experts.clamp`
}


@kernel
def activate(
    token: int, scratch: Bytes, gate: Floats, up: Floats, size: int, up_step: int, linear: float, cubic: float
) -> None:
    """gate = activation(gate) * up"""
    gate_vectors(gate + token * size, up + token * up_step, size // LANES, linear, cubic)


@intrinsic()
def sigmoid_gate_vector(x: Address, gate: Address) -> None:
    x.store(times_sigmoid(x.load(F32, LANES), gate.load(F32, LANES)))


@kernel
def sigmoid_gate(token: int, scratch: Bytes, x: Floats, gate: Floats, size: int) -> None:
    """x *= sigmoid(gate)"""
    for i in range(token * size, (token + 1) * size, LANES):
        sigmoid_gate_vector(x + i, gate + i)


@intrinsic()
def cap_vector(x: Address, cap: Value) -> None:
    growth = exp(x.load(F32, LANES) * 2.0 / cap)
    x.store((growth - 1.0) / (growth + 1.0) * cap)


@kernel
def soft_cap(token: int, scratch: Bytes, x: Floats, size: int, cap: float) -> None:
    """x = cap * tanh(x / cap)"""
    for i in range(token * size, (token + 1) * size, LANES):
        cap_vector(x + i, cap)


@kernel
def check_finite(token: int, scratch: Bytes, x: Floats, size: int, step: int, damaged: Ints) -> None:
    """Set `damaged` if one of the token's numbers is infinite or NaN. Any size will do."""
    faults = 0
    for i in range(size):
        number = x[token * step + i]
        faults += number - number != 0  # unlike a branch, this becomes vector code
    if faults:
        damaged[0] = 1
