"""The kernels use raw pointers, so every size that they will rely on is checked here first."""

import numpy as np

from llmchat.core.base.errors import LlmchatError
from llmchat.core.engine.kernels.attention import MAX_HEAD_SIZE
from llmchat.core.engine.kernels.formats import FORMATS
from llmchat.core.weights.spec import Floats, Matrix, Network


def _require(condition: bool, fault: str) -> None:
    if not condition:
        raise LlmchatError(f"This model cannot run: {fault}. Download it again, or use another model.")


def _matrix(name: str, matrix: Matrix, rows: int, columns: int) -> Matrix:
    shape = (matrix.rows, matrix.columns)
    _require(shape == (rows, columns) and min(shape) > 0, f"its {name} matrix is {shape}, not {(rows, columns)}")
    _require(matrix.kind in FORMATS, f"its {name} matrix has the type {matrix.kind.name}")
    block = FORMATS[matrix.kind].columns
    _require(columns % block == 0, f"its {name} matrix has {columns} columns, which is not a multiple of {block}")
    return matrix


def _vector(name: str, vector: Floats | None, size: int) -> None:
    if vector is not None:
        plain = vector.dtype == np.float32 and vector.flags.c_contiguous
        _require(plain and vector.shape == (size,), f"its {name} is {vector.dtype}{vector.shape}, not {size} floats")


def checked_matrices(net: Network) -> list[Matrix]:
    """The matrices that the forward pass multiplies by, in order, once all of the network has passed."""
    _require(bool(net.layers), "it has no layers")
    _require(0 < net.kv_heads <= net.heads and net.heads % net.kv_heads == 0, "its head counts do not divide")
    size = net.head_size
    _require(
        size in range(8, MAX_HEAD_SIZE + 1, 8), f"its head size {size} is not a multiple of 8 up to {MAX_HEAD_SIZE}"
    )
    width, hidden, queries, keys = net.embedding.columns, net.layers[0].gate.rows, net.heads * size, net.kv_heads * size
    matrices = []
    for layer in net.layers:
        matrices += [
            _matrix("query", layer.query, queries, width),
            _matrix("key", layer.key, keys, width),
            _matrix("value", layer.value, keys, width),
            _matrix("attention output", layer.attention_output, width, queries),
            _matrix("gate", layer.gate, hidden, width),
            _matrix("up", layer.up, hidden, width),
            _matrix("down", layer.down, width, hidden),
        ]
        for norm in (layer.attention_norm, layer.ffn_norm, layer.post_attention_norm, layer.post_ffn_norm):
            _vector("norm", norm, width)
        _vector("query norm", layer.query_norm, size)
        _vector("key norm", layer.key_norm, size)
        _vector("attention bias", layer.qkv_bias, queries + 2 * keys)
        _require(not layer.rope or 0 < 2 * len(layer.rope.frequencies) <= size, "its RoPE does not fit its heads")
        _require(layer.window >= 0, "its sliding window is negative")
    _vector("output norm", net.output_norm, width)
    return [*matrices, _matrix("output", net.output, net.embedding.rows, width)]
