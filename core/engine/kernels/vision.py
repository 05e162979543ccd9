"""The steps that an encoder of pictures needs beside those of a text model."""

import math
import operator

from llmchat.core.engine.kernels.jit import Bytes, Floats, intrinsic, kernel
from llmchat.core.engine.kernels.ops import LANES, exp, inverse_rms
from llmchat.core.engine.kernels.simd.target import ISA
from llmchat.core.engine.kernels.simd.vector import F32, Address, Value, Variable, loop

# erfc(x) is e^(-x^2) times this polynomial in 1 / (1 + ERFC_STRETCH * x), within 1.5e-7 (Abramowitz and Stegun 7.1.26).
ERFC_STRETCH = 0.3275911
ERFC_SERIES = (1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592, 0.0)


@intrinsic(float)
def mean_of(x: Address, size: Value) -> Value:
    """`size` is a multiple of 8."""
    total = Variable(x.constant(F32, 0.0, 8))
    for i in loop(size >> 3):
        total.value += (x + i * 32).load(F32, 8)
    return total.value.fold(operator.add) / size.to(F32)


@kernel
def layer_norm(
    token: int, scratch: Bytes, x: Floats, weight: Floats, bias: Floats, out: Floats, size: int, epsilon: float
) -> None:
    """RMSNorm of the differences from the mean, and a bias."""
    source, target = x + token * size, out + token * size
    mean = mean_of(source, size)
    for i in range(size):
        target[i] = source[i] - mean
    factor = inverse_rms(target, size, epsilon)
    for i in range(size):
        target[i] = target[i] * factor * weight[i] + bias[i]


@kernel
def clip(token: int, scratch: Bytes, x: Floats, out: Floats, size: int, low: float, high: float) -> None:
    for i in range(token * size, (token + 1) * size):
        out[i] = min(max(x[i], low), high)


@intrinsic()
def exact_gelu_vector(place: Address) -> None:
    """max(x, 0) - |x| * erfc(|x| / sqrt(2)) / 2"""
    x = place.load(F32, LANES)
    magnitude = x.at_least(-x)
    t = x.like(1.0) / (magnitude * (ERFC_STRETCH / math.sqrt(2)) + 1.0)
    series = x.like(ERFC_SERIES[0])
    for coefficient in ERFC_SERIES[1:]:
        series = ISA.fma(series, t, x.like(coefficient))
    place.store(x.at_least(0.0) - magnitude * series * exp(x * x * -0.5) * 0.5)


@kernel
def exact_gelu(token: int, scratch: Bytes, x: Floats, size: int) -> None:
    for i in range(token * size, (token + 1) * size, LANES):
        exact_gelu_vector(x + i)
