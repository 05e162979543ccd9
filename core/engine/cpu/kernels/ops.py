"""The small steps between the matrix products. Sizes are multiples of 32 unless noted.

A unit is one token; but where a kernel takes `parts`, it is one of that many equal parts of every token's row.
"""

import operator

from llmchat.core.engine.cpu.kernels.jit import Bytes, Floats, Ints, intrinsic, kernel
from llmchat.core.engine.cpu.kernels.simd.target import ISA
from llmchat.core.engine.kernels import formulas
from llmchat.core.engine.kernels.formulas import rotated
from llmchat.core.engine.kernels.value import F32, Address, Value, Variable, cases, loop

LANES = 32


@intrinsic(float)
def inverse_rms(x: Address, size: Value, epsilon: Value) -> Value:
    """Return RMSNorm's factor for `size` floats, a multiple of 8."""
    # Wider vectors are taken if the size allows them, since each addition waits for the last.
    squares = Variable(x.constant(F32, 0.0))
    for lanes in cases(size.like(LANES).where((size % LANES).compare("==", 0), 8), (8, LANES)):
        total = Variable(x.constant(F32, 0.0, lanes))
        for i in loop(size // lanes):
            numbers = (x + i * 4 * lanes).load(F32, lanes)
            total.value = ISA.fma(numbers, numbers, total.value)
        squares.value = total.value.fold(operator.add)
    return formulas.norm_factor(ISA, squares.value, size.to(F32), epsilon)


@kernel
def rms_norm(
    unit: int, scratch: Bytes, tokens: int, parts: int,
    x: Floats, weight: Floats, out: Floats, count: int, size: int, epsilon: float,
) -> None:  # fmt: skip
    """Apply RMSNorm to a part's `count` vectors of `size` floats. `out` may be `x`.

    With 1 for `tokens` and `parts`, a unit is a whole token.
    """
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
    x: Floats, count: int, size: int, angles: Floats, angle_step: int, pairs: int, neighbours: int,
) -> None:  # fmt: skip
    """Apply RoPE to a part's `count` heads. For each token, `angles` has every pair's cosine, then the sines."""
    for token in range(tokens):
        cos, sin = angles + token * angle_step, angles + (token * angle_step + pairs)
        for head in range(count):
            v = x + ((token * parts + part) * count + head) * size
            if neighbours:
                for i in range(pairs):
                    v[2 * i], v[2 * i + 1] = rotated(v[2 * i], v[2 * i + 1], cos[i], sin[i])
            else:
                for i in range(pairs):
                    v[i], v[i + pairs] = rotated(v[i], v[i + pairs], cos[i], sin[i])


@intrinsic()
def gate_vectors(gate: Address, up: Address, count: Value, linear: Value, cubic: Value) -> None:
    for i in loop(count):
        x = formulas.activated(ISA, (gate + i * 4 * LANES).load(F32, LANES), linear, cubic)
        (gate + i * 4 * LANES).store(x * (up + i * 4 * LANES).load(F32, LANES))


@kernel
def activate(
    token: int, scratch: Bytes, gate: Floats, up: Floats, size: int, up_step: int, linear: float, cubic: float
) -> None:
    """Set gate = activation(gate) * up."""
    gate_vectors(gate + token * size, up + token * up_step, size // LANES, linear, cubic)


@intrinsic()
def sigmoid_gate_vector(x: Address, gate: Address) -> None:
    x.store(formulas.times_sigmoid(ISA, x.load(F32, LANES), gate.load(F32, LANES)))


@kernel
def sigmoid_gate(token: int, scratch: Bytes, x: Floats, gate: Floats, size: int) -> None:
    """Set x *= sigmoid(gate)."""
    for i in range(token * size, (token + 1) * size, LANES):
        sigmoid_gate_vector(x + i, gate + i)


@intrinsic()
def cap_vector(x: Address, cap: Value) -> None:
    x.store(formulas.soft_capped(ISA, x.load(F32, LANES), cap))


@kernel
def soft_cap(token: int, scratch: Bytes, x: Floats, size: int, cap: float) -> None:
    """Set x = cap * tanh(x / cap)."""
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
