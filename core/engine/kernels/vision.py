"""The one step that an encoder of pictures needs beside those of a text model."""

import operator

from llmchat.core.engine.kernels.jit import Bytes, Floats, intrinsic, kernel
from llmchat.core.engine.kernels.ops import inverse_rms
from llmchat.core.engine.kernels.simd.vector import F32, Address, Value, Variable, loop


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
