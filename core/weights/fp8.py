"""Checkpoints whose matrices are 8-bit floats with scales beside them, as Mistral publishes Ministral 3.

They are read as the BF16 matrices that they stand for, which is what transformers does on a CPU.
"""

import numpy as np
from gguf import GGMLQuantizationType, quants

from llmchat.core.weights.checkpoint import MAX_WIDTH
from llmchat.core.weights.config import Config
from llmchat.core.weights.files import damaged
from llmchat.core.weights.safetensors_file import RAW
from llmchat.core.weights.spec import Bytes, Floats, Matrix

SCALES = "_scale_inv"  # follows the name of the matrix. Despite the name, they multiply it
UNUSED = ".activation_scale"  # for engines that also round a product's input to FP8


def _values() -> Floats:
    """Of each byte in the E4M3 format: a sign, four bits of exponent with a bias of 7, and three bits of fraction."""
    exponent, fraction = np.divmod(np.arange(128), 8)
    positive = np.where(exponent, 1 + fraction / 8, fraction / 4) * 2.0 ** (exponent - 7)
    positive[-1] = np.nan  # it has no infinity
    return np.concatenate([positive, -positive]).astype(np.float32)


VALUES = _values()


def widened(stored: dict[str, Matrix], config: Config) -> dict[str, Matrix]:
    """The tensors of a folder, with each FP8 matrix and its scales made one."""

    def is_size(value: object) -> bool:
        return type(value) is int and 0 < value <= MAX_WIDTH

    settings = config.updated(config.table("quantization_config"))
    block = settings.items("weight_block_size", 2, is_size, [MAX_WIDTH, MAX_WIDTH])  # without one, a single scale
    tensors = {name: matrix for name, matrix in stored.items() if not name.endswith(UNUSED)}
    for name, matrix in stored.items():
        if matrix.kind == RAW:
            scales = tensors.pop(name + SCALES, None)
            grid = (-(-matrix.rows // block[0]), -(-matrix.columns // block[1]))
            if scales is None or scales.kind == RAW or (scales.rows, scales.columns) != grid:
                raise damaged(config.path.parent, f"the tensor {name[:200]!r} lacks its {grid[0]} x {grid[1]} scales")
            tensors[name] = _scaled(matrix, scales, *block)
    return tensors


def _scaled(matrix: Matrix, scales: Matrix, block_rows: int, block_columns: int) -> Matrix:
    def read(start: int, stop: int) -> Bytes:
        first, last = start // block_rows, (stop - 1) // block_rows
        rows, columns = np.arange(start, stop) // block_rows - first, np.arange(matrix.columns) // block_columns
        with np.errstate(all="ignore"):  # damaged weights show as NaN logits, which the engine reports
            values = VALUES[matrix.read(start, stop)] * scales.floats(first, last + 1)[:, columns][rows]
            rounded: Bytes = quants.quantize(values, GGMLQuantizationType.BF16)
        return rounded

    return Matrix(GGMLQuantizationType.BF16, matrix.rows, matrix.columns, read)
