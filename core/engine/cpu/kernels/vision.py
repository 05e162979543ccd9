"""The small steps that only encoders need: LayerNorm, clipping and the exact GELU."""

import operator

from llmchat.core.engine.cpu.kernels.jit import Bytes, Floats, intrinsic, kernel
from llmchat.core.engine.cpu.kernels.ops import LANES, inverse_rms
from llmchat.core.engine.cpu.kernels.simd.target import ISA
from llmchat.core.engine.kernels import formulas
from llmchat.core.engine.kernels.value import F32, Address, Value, Variable, loop


@intrinsic(float)
def mean_of(x: Address, size: Value) -> Value:
    """Return the mean of `size` floats, a multiple of 8."""
    total = Variable(x.constant(F32, 0.0, 8))
    for i in loop(size >> 3):
        total.value += (x + i * 32).load(F32, 8)
    return total.value.fold(operator.add) / size.to(F32)


@kernel
def layer_norm(
    token: int, scratch: Bytes, x: Floats, weight: Floats, bias: Floats, out: Floats, size: int, epsilon: float
) -> None:
    """Apply LayerNorm: RMSNorm of the differences from the mean, and then a bias."""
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
    place.store(formulas.exact_gelu(ISA, place.load(F32, LANES)))


@kernel
def exact_gelu(token: int, scratch: Bytes, x: Floats, size: int) -> None:
    for i in range(token * size, (token + 1) * size, LANES):
        exact_gelu_vector(x + i)
