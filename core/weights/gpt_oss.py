"""gpt-oss's experts as its safetensors hold them, brought to the arrangement that GGUF files have.

Gate and up take turns row by row. They are either floats, transposed, or MXFP4 in two tensors of bytes.
"""

from dataclasses import replace

import numpy as np
from gguf import GGMLQuantizationType

from llmchat.core.weights.checkpoint import MAX_EXPERTS, MAX_LAYERS, MAX_WIDTH, Checkpoint, Tensors
from llmchat.core.weights.rows import alternating, each_transposed, in_memory
from llmchat.core.weights.spec import Bytes, Matrix

BLOCK = 32  # weights that share a scale


def rearranged(checkpoint: Checkpoint) -> Checkpoint:
    config, tensors = checkpoint.config, Tensors(checkpoint)
    new: dict[str, Matrix] = {}
    count = config.count("num_local_experts", high=MAX_EXPERTS)
    width, hidden = (config.count(key, high=MAX_WIDTH) for key in ("hidden_size", "intermediate_size"))
    for index in range(config.count("num_hidden_layers", high=MAX_LAYERS)):
        tensors.prefix = prefix = f"blk.{index}."
        gate, up = alternating(_weights(tensors, "ffn_gate_up_exps", count, 2 * hidden, width), 1)
        biases = tensors.floats("ffn_gate_up_exps.bias", count, 2 * hidden)
        new |= {
            prefix + "ffn_gate_exps.weight": gate,
            prefix + "ffn_up_exps.weight": up,
            prefix + "ffn_down_exps.weight": _weights(tensors, "ffn_down_exps", count, width, hidden),
            prefix + "ffn_gate_exps.bias": in_memory(biases[:, 0::2]),
            prefix + "ffn_up_exps.bias": in_memory(biases[:, 1::2]),
        }
    return replace(checkpoint, tensors=tensors.left | new)


def _weights(tensors: Tensors, name: str, count: int, rows: int, columns: int) -> Matrix:
    if f"{name}.blocks" not in tensors:
        return each_transposed(tensors.matrix(f"{name}.weight", count * columns, rows), count)
    blocks = -(-columns // BLOCK)
    scales = tensors.matrix(f"{name}.scales", count * rows, blocks)
    nibbles = tensors.matrix(f"{name}.blocks", count * rows * blocks, BLOCK // 2)

    def read(start: int, stop: int) -> Bytes:
        """Repack to GGML's order. Here a byte holds two neighbours; there it holds weights i and i + 16."""
        pairs = nibbles.read(start * blocks, stop * blocks)
        low, high = pairs[:, :8], pairs[:, 8:]
        packed = np.empty((len(pairs), 1 + BLOCK // 2), np.uint8)
        packed[:, 0] = scales.read(start, stop).reshape(-1)
        packed[:, 1::2] = low & 0x0F | high << 4
        packed[:, 2::2] = low >> 4 | high & 0xF0
        return packed.reshape(stop - start, -1)

    return Matrix(GGMLQuantizationType.MXFP4, count * rows, blocks * BLOCK, read)
