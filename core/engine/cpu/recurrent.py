"""The kernel calls of the recurrent mixers, and the sizes of what they keep. kernels/recurrent.py has the layout."""

import math
from typing import Any

import numpy as np

from llmchat.core.engine.checks import require
from llmchat.core.engine.cpu.kernels import recurrent
from llmchat.core.engine.cpu.kernels.jit import Kernel
from llmchat.core.engine.cpu.kernels.recurrent import GATES, GROUP, SCRATCH
from llmchat.core.weights.spec import DeltaNet, Recurrent, ShortConvolution

CHANNELS = 256  # the most in one unit of a short convolution


def _channels(mixer: Recurrent) -> np.typing.NDArray[np.int64]:
    """Return, for each unit of a span, its channels of the convolution."""
    if isinstance(mixer, ShortConvolution):
        width = mixer.taps.shape[1]
        return np.arange(width).reshape(-1, math.gcd(width, CHANNELS))
    keys = mixer.key_heads * mixer.key_size
    queries = np.arange(keys).reshape(mixer.key_heads, -1)
    values = _value_heads(mixer)[:, :, None] * mixer.value_size + np.arange(mixer.value_size)
    return np.hstack([queries, keys + queries, 2 * keys + values.reshape(mixer.key_heads, -1)])


def _value_heads(mixer: DeltaNet) -> np.typing.NDArray[np.int64]:
    """Return the value heads of each key head."""
    heads = np.arange(mixer.value_heads, dtype=np.int64)
    return heads.reshape(-1, mixer.key_heads).T.copy() if mixer.tiled else heads.reshape(mixer.key_heads, -1)


def state_bytes(mixer: Recurrent) -> int:
    """Count the bytes of a state. Before the first token, all are zero."""
    matrices = mixer.value_heads * mixer.value_size * mixer.key_size if isinstance(mixer, DeltaNet) else 0
    return 4 * (mixer.taps[1:].size + matrices)


def note_bytes(mixer: Recurrent) -> int:
    """Count the bytes of one token's input, from which its move can be made again."""
    return 4 * (len(mixer.taps[0]) + (mixer.key_heads * GATES if isinstance(mixer, DeltaNet) else 0))


def _scratch_bytes(mixer: Recurrent) -> int:
    return (state_bytes(mixer) + (1 + 2 * recurrent.STRETCH) * note_bytes(mixer)) // len(_channels(mixer))


def call(mixer: Recurrent) -> tuple[Kernel, int, tuple[Any, ...]]:
    """Return the kernel, its units for each span, and those of its arguments that describe the mixer."""
    require(_scratch_bytes(mixer) <= SCRATCH, f"a part of its recurrent state is larger than {SCRATCH >> 20} MiB")
    channels, earlier = _channels(mixer), len(mixer.taps) - 1
    taps = np.ascontiguousarray(mixer.taps[::-1, channels].swapaxes(0, 1))  # [unit][age][channel]
    if isinstance(mixer, ShortConvolution):
        arguments = (channels.size, channels.shape[1], taps, earlier)
        return recurrent.short_convolution, len(channels), arguments
    heads = _value_heads(mixer)
    constants = np.zeros((mixer.key_heads, 2, GROUP), np.float32)
    constants[:, :, : heads.shape[1]] = np.stack([mixer.decay_rate[heads], mixer.decay_bias[heads]], axis=1)
    shape = (mixer.key_heads, mixer.key_size, heads.shape[1], mixer.value_size)
    return recurrent.delta_net, mixer.key_heads, (*shape, heads, taps, earlier, constants)
