"""The arithmetic of the small steps, written once for all devices. Only loops and memory differ between them."""

import math
from typing import Protocol, TypeVar

from llmchat.core.engine.kernels.value import Value

Number = TypeVar("Number", Value, float)

# Each of these activations is x * sigmoid(linear * x + cubic * x^3).
ACTIVATIONS = {
    "silu": (1.0, 0.0),
    "gelu": (math.sqrt(8 / math.pi), 0.044715 * math.sqrt(8 / math.pi)),
    "clamped": (1.702, 0.0),  # gpt-oss's, whose inputs go through `clamped` first
}
CLAMP_LIMIT = 7.0
# erfc(x) is e^(-x^2) times this polynomial in 1 / (1 + ERFC_STRETCH * x), within 1.5e-7 (Abramowitz and Stegun 7.1.26).
ERFC_STRETCH = 0.3275911
ERFC_SERIES = (1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592, 0.0)
LENGTH_EPSILON = 1e-6  # a delta net adds it to the square of a query's or a key's length
BYTE_MAX, HALF_MAX = 127, 65504.0
TINY = 1e-30  # stands in for zero as a divisor
MASKED = -(2.0**100)  # an attention score below all real ones


class Arithmetic(Protocol):
    """The instructions that formulas need beside Python's operators."""

    def fma(self, a: Value, b: Value, c: Value) -> Value: ...

    def exp(self, x: Value) -> Value:
        """Return e^x: exactly 1 at 0, and finite for any number."""

    def sqrt(self, x: Value) -> Value: ...


def times_sigmoid(on: Arithmetic, x: Value, gate: Value) -> Value:
    return x / (on.exp(-gate) + 1.0)


def activated(on: Arithmetic, x: Value, linear: Value | float, cubic: Value | float) -> Value:
    """Apply one of `ACTIVATIONS`."""
    return times_sigmoid(on, x, x * on.fma(x * x, x.like(cubic), x.like(linear)))


def clamped(gate: Value, up: Value) -> tuple[Value, Value]:
    """Return the inputs of gpt-oss's activation as it limits them."""
    return gate.at_most(CLAMP_LIMIT), up.at_most(CLAMP_LIMIT).at_least(-CLAMP_LIMIT) + 1.0


def exact_gelu(on: Arithmetic, x: Value) -> Value:
    """Return max(x, 0) - |x| * erfc(|x| / sqrt(2)) / 2."""
    magnitude = x.at_least(-x)
    t = x.like(1.0) / (magnitude * (ERFC_STRETCH / math.sqrt(2)) + 1.0)
    series = x.like(ERFC_SERIES[0])
    for coefficient in ERFC_SERIES[1:]:
        series = on.fma(series, t, x.like(coefficient))
    return x.at_least(0.0) - magnitude * series * on.exp(x * x * -0.5) * 0.5


def softplus(on: Arithmetic, x: Value) -> Value:
    """Return max(x, 0) + ln(1 + y), where y = e^-|x|, and ln(1 + y) = 2 atanh(y / (2 + y)) is summed as a series."""
    y = on.exp(x.at_most(-x))
    ratio = y / (y + 2.0)
    series = x.like(1 / 15)
    for power in range(13, 0, -2):
        series = on.fma(series, ratio * ratio, x.like(1 / power))
    return on.fma(series, ratio * 2.0, x.at_least(0.0))


def soft_capped(on: Arithmetic, x: Value, cap: Value | float) -> Value:
    """Return cap * tanh(x / cap)."""
    growth = on.exp(x * 2.0 / cap)
    return (growth - 1.0) / (growth + 1.0) * cap


def norm_factor(on: Arithmetic, squares: Value, size: Value | float, epsilon: Value | float) -> Value:
    """Return what RMSNorm multiplies by, given the sum of the squares of `size` numbers."""
    return squares.like(1.0) / on.sqrt(squares / size + epsilon)


def rotated(a: Number, b: Number, cos: Number, sin: Number) -> tuple[Number, Number]:
    """Turn one of RoPE's pairs by its angle."""
    return a * cos - b * sin, a * sin + b * cos


def rounding_scales(peak: Value, largest: float) -> tuple[Value, Value]:
    """For rounding numbers up to `peak` to integers up to `largest`, return the step and its inverse."""
    return peak / largest, peak.like(largest) / peak.at_least(TINY)


def within_halves(x: Value) -> Value:
    """Clip a key or a value for the KV cache, because zero times infinity would spoil a masked position."""
    return x.at_least(-HALF_MAX).at_most(HALF_MAX)


def length_factor(on: Arithmetic, squares: Value, count: Value | float) -> Value:
    """Return what brings a delta net's query or key to the length 1 / sqrt(count)."""
    return squares.like(1.0) / on.sqrt((squares + LENGTH_EPSILON) * count)


def delta_gates(on: Arithmetic, strength: Value, decay: Value, rate: Value, bias: Value) -> tuple[Value, Value]:
    """Return how much of a token a delta net writes into its state, and how much of the state it keeps."""
    return times_sigmoid(on, strength.like(1.0), strength), on.exp(rate * softplus(on, decay + bias))


def delta_rule(
    on: Arithmetic, v: Value, with_key: Value, with_query: Value, overlap: Value, strength: Value, decay: Value
) -> tuple[Value, Value]:
    """Return the error and the output for a column of a delta net's state, which becomes decay * state + k * error.

    `with_key` and `with_query` are the old column's products with k and q, and `overlap` is the product of q and k.
    """
    error = (v - with_key * decay) * strength
    return error, on.fma(with_query, decay, error * overlap)
