"""A network as the engine sees it. Every file format and architecture is read into these values."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np
from gguf import GGMLQuantizationType, quants
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Bytes = NDArray[np.uint8]


@dataclass(frozen=True)
class Matrix:
    """Rows of weights in one of GGML's tensor types, still on disk."""

    kind: GGMLQuantizationType
    rows: int
    columns: int
    # (start, stop) -> those rows, contiguous, shaped (stop - start, bytes in a row). Any thread may call it.
    # It reads rather than maps: the engine keeps its own arrangement, and mapped pages would count twice.
    read: Callable[[int, int], Bytes]

    def floats(self, start: int, stop: int) -> Floats:
        values: Floats = quants.dequantize(self.read(start, stop), self.kind)
        return values


@dataclass(frozen=True, eq=False)
class Rope:
    """Rotary positions. Layers that rotate alike share one object."""

    frequencies: NDArray[np.float64]  # radians per position for each pair, after any scaling
    neighbours: bool  # a pair is (2i, 2i + 1); otherwise (i, i + len(frequencies))
    magnitude: float = 1.0  # multiplies cos and sin


@dataclass(frozen=True, eq=False)
class Layer:
    attention_norm: Floats
    query: Matrix
    key: Matrix
    value: Matrix
    attention_output: Matrix
    ffn_norm: Floats
    gate: Matrix
    up: Matrix
    down: Matrix
    rope: Rope | None
    window: int = 0  # a position sees this many, itself included; 0 is all
    qkv_bias: Floats | None = None  # query, key and value, end to end
    query_norm: Floats | None = None  # one head wide, before RoPE
    key_norm: Floats | None = None
    post_attention_norm: Floats | None = None  # before the residual add
    post_ffn_norm: Floats | None = None


@dataclass(frozen=True, eq=False)
class Network:
    embedding: Matrix
    layers: tuple[Layer, ...]
    output_norm: Floats
    output: Matrix  # the embedding itself, when they are tied
    heads: int
    kv_heads: int
    head_size: int
    norm_epsilon: float
    query_scale: float  # usually head_size ** -0.5
    context: int  # the positions that it was trained for
    identity: str  # changes whenever the weights or the numbers here do; keys saved caches
    embedding_scale: float = 1.0
    activation: Literal["silu", "gelu"] = "silu"  # gelu is the tanh form
