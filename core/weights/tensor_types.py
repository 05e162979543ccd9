"""GGML's tensor types: those of the `gguf` package, and the newer ones that it cannot name or decode yet.

Those that the engine multiplies as they are stored are `KERNEL_TYPES` in convert.py.
"""

from enum import IntEnum

import numpy as np
from gguf import GGML_QUANT_SIZES, GGMLQuantizationType, quants
from numpy.typing import NDArray


class NewerType(IntEnum):
    Q2_0 = 42


TensorType = GGMLQuantizationType | NewerType

# The columns and the bytes of each type's block.
BLOCK_SIZES: dict[TensorType, tuple[int, int]] = dict([*GGML_QUANT_SIZES.items(), (NewerType.Q2_0, (64, 18))])
BY_NUMBER = {int(kind): kind for kind in BLOCK_SIZES}

# A block of these is a half-precision scale and then numbers of one or two bits, which pick one of these factors.
_FACTORS: dict[TensorType, tuple[int, ...]] = {GGMLQuantizationType.Q1_0: (-1, 1), NewerType.Q2_0: (-1, 0, 1, 2)}


def dequantize(rows: NDArray[np.uint8], kind: TensorType) -> NDArray[np.float32]:
    """Decode rows of blocks. Raise `NotImplementedError` for a type without a decoder."""
    if isinstance(kind, GGMLQuantizationType) and kind not in _FACTORS:
        return np.asarray(quants.dequantize(rows, kind))
    factors, blocks = np.array(_FACTORS[kind], np.float32), rows.reshape(-1, BLOCK_SIZES[kind][1])
    shifts = np.arange(0, 8, len(factors) // 2, dtype=np.uint8)
    numbers = blocks[:, 2:, None] >> shifts & len(factors) - 1
    weights: NDArray[np.float32] = factors[numbers] * blocks[:, :2].copy().view(np.float16)[:, :, None]
    return weights.reshape(*rows.shape[:-1], -1)
