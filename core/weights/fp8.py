"""Checkpoints whose matrices are 8-bit floats with scales beside them, as Mistral publishes Ministral 3.

They are read as the BF16 matrices that they stand for, which is what transformers does on a CPU.
"""

import numpy as np
from gguf import GGMLQuantizationType, quants

from llmchat.core.weights.checkpoint import MAX_WIDTH
from llmchat.core.weights.config import Config
from llmchat.core.weights.files import unsupported
from llmchat.core.weights.safetensors_file import RAW
from llmchat.core.weights.spec import Bytes, Floats, Matrix

SCALES = ("_scale_inv", "_scale")  # follow the name of the matrix. Under either name, they multiply it
# For engines that also round a product's input, or the cache, to FP8.
UNUSED = (".activation_scale", ".input_scale", ".k_scale", ".v_scale", ".kv_scale")


def _values() -> Floats:
    """Return each byte's value in E4M3: a sign, four bits of exponent with a bias of 7, and three of fraction."""
    exponent, fraction = np.divmod(np.arange(128), 8)
    positive = np.where(exponent, 1 + fraction / 8, fraction / 4) * 2.0 ** (exponent - 7)
    positive[-1] = np.nan  # it has no infinity
    return np.concatenate([positive, -positive]).astype(np.float32)


VALUES = _values()


def widened(stored: dict[str, Matrix], config: Config) -> dict[str, Matrix]:
    """Return a folder's tensors, with each FP8 matrix and its scales joined into one BF16 matrix."""

    def is_size(value: object) -> bool:
        return type(value) is int and 0 < value <= MAX_WIDTH

    settings = config.updated(config.table("quantization_config"))
    block = settings.items("weight_block_size", 2, is_size, [MAX_WIDTH, MAX_WIDTH])  # without one, a single scale
    tensors = {name: matrix for name, matrix in stored.items() if not name.endswith(UNUSED)}
    for name, matrix in stored.items():
        if matrix.kind == RAW:
            found = [tensors.pop(name + ending) for ending in SCALES if name + ending in tensors]
            grid = (-(-matrix.rows // block[0]), -(-matrix.columns // block[1]))
            if len(found) != 1 or found[0].kind == RAW or (found[0].rows, found[0].columns) != grid:
                problem = f"FP8 without the usual {grid[0]} x {grid[1]} scales for {name[:200]!r}"
                raise unsupported(config.path.parent, problem)
            tensors[name] = _scaled(matrix, found[0], *block)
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
