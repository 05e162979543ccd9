"""A network as the engine sees it. Every file format and architecture is read into these values."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from llmchat.core.weights.tensor_types import TensorType, dequantize

Floats = NDArray[np.float32]
Bytes = NDArray[np.uint8]
# "gelu" is the tanh form. "clamped" is gpt-oss's, for experts only: g * sigmoid(1.702 g) * (up + 1), within limits.
Activation = Literal["silu", "gelu", "exact gelu", "clamped"]
Limits = tuple[float, float]  # the lowest and the highest
PADDING = 1024  # makers round a model's rows of logits up by as many, or add a few tokens that it never got


@dataclass(frozen=True)
class Matrix:
    """Rows of weights in one of GGML's tensor types, still on disk."""

    kind: TensorType
    rows: int
    columns: int
    # (start, stop) -> those rows, contiguous, shaped (stop - start, bytes in a row). Any thread may call it.
    # It reads rather than maps: the engine keeps its own arrangement, and mapped pages would count twice.
    read: Callable[[int, int], Bytes]

    def floats(self, start: int, stop: int) -> Floats:
        return dequantize(self.read(start, stop), self.kind)


@dataclass(frozen=True, eq=False)
class Linear:
    """A linear layer: x @ matrix.T + bias. Some vision encoders clip its input and its output."""

    matrix: Matrix
    bias: Floats | None = None
    input_limits: Limits | None = None
    output_limits: Limits | None = None
    adapter: "Adapter | None" = None

    @property
    def rows(self) -> int:
        return self.matrix.rows

    @property
    def columns(self) -> int:
        return self.matrix.columns


@dataclass(frozen=True, eq=False)
class Adapter:
    """LoRA: up(down(x)) is added to a layer's output. Both are small float matrices, and `up` includes the scale."""

    down: Linear
    up: Linear


@dataclass(frozen=True, eq=False)
class Norm:
    weight: Floats
    epsilon: float
    bias: Floats | None = None  # LayerNorm has one; without, this is RMSNorm


@dataclass(frozen=True, eq=False)
class Rope:
    """Rotary positions. Layers that rotate alike share one object."""

    frequencies: NDArray[np.float64]  # radians per position for each pair, after any scaling
    neighbours: bool  # a pair is (2i, 2i + 1); otherwise (i, i + len(frequencies))
    magnitude: float = 1.0  # multiplies cos and sin
    query_growth: float = 0.0  # queries are multiplied by 1 + query_growth * ln(1 + position // growth_period)
    growth_period: int = 1
    axes: tuple[int, ...] = ()  # in a picture, whether each pair turns with the time (0), the row (1) or the column (2)


@dataclass(frozen=True, eq=False)
class Attention:
    query: Linear
    key: Linear | None  # None, like `value`, in a layer that reads the cache of `cache_layer`
    value: Linear | None  # may have the very matrix that `key` has
    output: Linear
    heads: int
    kv_heads: int
    head_size: int
    scale: float  # of the scores; usually head_size ** -0.5
    rope: Rope | None
    window: int = 0  # a position sees this many, itself included; 0 is all
    cache_layer: int | None = None  # an earlier layer of the same shape and window, whose keys and values it reads
    query_norm: Norm | None = None  # one head wide, before RoPE
    key_norm: Norm | None = None
    value_norm: Norm | None = None
    sinks: Floats | None = None  # for each head, one more score in the softmax, which has no value
    gate: Linear | None = None  # shaped like `query`; its sigmoid multiplies the heads' output
    two_way: bool = False  # a picture's tokens also see the later ones of that picture


@dataclass(frozen=True, eq=False)
class DeltaNet:
    """A gated delta net. In place of a cache, each value head has a state of `key_size` x `value_size` numbers."""

    qkv: Linear  # the key heads' queries, then their keys, then the value heads' values
    gate: Linear  # its SiLU multiplies the normed output
    strength: Linear  # for each value head; its sigmoid is how much of a token is written into the state
    decay: Linear  # likewise; the state is multiplied by exp(decay_rate * softplus(decay + decay_bias))
    output: Linear
    taps: Floats  # (tokens, qkv.rows), oldest first: a causal convolution of each channel, followed by SiLU
    decay_rate: Floats
    decay_bias: Floats
    norm: Norm  # one value head wide
    key_heads: int
    key_size: int
    value_heads: int
    value_size: int
    tiled: bool  # value head i uses key head i % key_heads; otherwise neighbours share one

    @property
    def projections(self) -> dict[str, Linear]:
        """The layers whose outputs move the state, by name."""
        return {"query, key and value": self.qkv, "strength": self.strength, "decay": self.decay}


@dataclass(frozen=True, eq=False)
class ShortConvolution:
    """With b, c, x = the thirds of `input`: output(c * convolution(b * x))."""

    input: Linear
    output: Linear
    taps: Floats  # (tokens, width), oldest first

    @property
    def projections(self) -> dict[str, Linear]:
        """The layer whose output moves the state, by name."""
        return {"convolution's input": self.input}


@dataclass(frozen=True, eq=False)
class FeedForward:
    """An MLP: down(activation(gate) * up), or without a gate down(activation(up))."""

    gate: Linear | None
    up: Linear
    down: Linear


@dataclass(frozen=True, eq=False)
class BranchNorms:
    """The norms of Gemma 4's router and experts. The layer's `ffn_norm` is then only for the shared part."""

    router: Norm
    experts_input: Norm
    experts_output: Norm
    shared_output: Norm


@dataclass(frozen=True, eq=False)
class Experts:
    """A mixture of feed-forward parts, of which the router chooses a few for each token."""

    router: Linear  # a row for each expert
    gate: Linear  # like `up` and `down`, the first expert's rows, then the second's, and so on
    up: Linear
    down: Linear
    chosen: int  # for each token
    scoring: Literal["softmax", "sigmoid"] = "softmax"  # turns the router's output into weights
    normalised: bool = True  # the weights of the chosen are made to add up to 1
    choice_bias: Floats | None = None  # added to the weights for choosing, and for nothing else
    scales: Floats | None = None  # multiply each expert's weight, last of all
    shared: FeedForward | None = None  # every token passes through it too, and the two results are added
    shared_gate: Linear | None = None  # one row; its sigmoid is the shared part's weight
    norms: BranchNorms | None = None

    @property
    def count(self) -> int:
        return self.router.rows


@dataclass(frozen=True, eq=False)
class LayerInputs:
    """Gives each layer an input of its own, as wide as `norm`. For all the layers end to end, with x the embedding:

    (norm(projection(x) / sqrt(width)) + table[token] * sqrt(len(norm))) / sqrt(2)
    """

    table: Matrix  # only looked up, so it stays on disk
    projection: Linear
    norm: Norm
    padding: int = 0  # the token whose row those of a picture get


@dataclass(frozen=True, eq=False)
class InputGate:
    """How a layer takes in its own input, after its feed-forward part: x += norm(down(activation(gate(x)) * input))"""

    gate: Linear
    down: Linear
    norm: Norm


Recurrent = DeltaNet | ShortConvolution
Mixer = Attention | Recurrent


@dataclass(frozen=True, eq=False)
class Layer:
    """A mixer, through which tokens see earlier ones, then a feed-forward part. Each adds its result to the stream."""

    mixer_norm: Norm
    mixer: Mixer
    ffn_norm: Norm
    ffn: FeedForward | Experts
    post_mixer_norm: Norm | None = None  # before the residual add
    post_ffn_norm: Norm | None = None
    input_gate: InputGate | None = None
    output_scale: float = 1.0  # multiplies the stream, last of all


@dataclass(frozen=True, eq=False)
class Network:
    embedding: Matrix
    layers: tuple[Layer, ...]
    output_norm: Norm
    output: Matrix  # the embedding itself, when they are tied
    context: int  # the positions that it was trained for
    identity: str  # changes whenever the weights or the numbers here do; keys saved caches
    embedding_scale: float = 1.0
    residual_scale: float = 1.0  # multiplies the result of each mixer and feed-forward part
    activation: Activation = "silu"
    logit_cap: float = 0.0  # logits become cap * tanh(logit / cap); 0 is no cap
    layer_inputs: LayerInputs | None = None
    deepstack_layers: int = 0  # after each of this many first layers, a picture's tokens add a further vector
    input_projection: Linear | None = None  # each token brings a vector, which this turns into its embedding
