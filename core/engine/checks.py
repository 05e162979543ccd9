"""Kernels trust every size that they are given. So a network's forward pass first runs on steps that only check."""

import numpy as np

from llmchat.core.engine.inputs import Inputs
from llmchat.core.engine.kernels.formats import FORMATS
from llmchat.core.engine.kernels.tables import MAX_EXPERTS, MAX_HEAD_SIZE, MAX_VALUE_HEADS
from llmchat.core.engine.rows import VECTOR, Rows
from llmchat.core.engine.steps import Product, Steps
from llmchat.core.engine.transformer import forward
from llmchat.core.errors import LlmchatError
from llmchat.core.weights.spec import (
    Activation,
    Attention,
    DeltaNet,
    Experts,
    Floats,
    Limits,
    Linear,
    Matrix,
    Mixer,
    Network,
    Norm,
    Recurrent,
)


def require(condition: object, fault: str) -> None:
    if not condition:
        raise LlmchatError(f"This model cannot run: {fault}. Download it again, or use another model.")


def checked_matrices(net: Network) -> list[Matrix]:
    """Check the whole network, and return the matrices that it multiplies by, in the order of their use."""
    require(net.layers, "it has no layers")
    if inputs := net.layer_inputs:
        size, table = inputs.norm.weight.size, inputs.table
        require(size % VECTOR == 0, f"its layer inputs are {size} wide, which is not a multiple of {VECTOR}")
        require(0 <= inputs.padding < table.rows, "its padding token has no layer inputs")
        shape, wanted = (table.rows, table.columns), (net.embedding.rows, size * len(net.layers))
        require(shape == wanted, f"its table of layer inputs is {shape}, not {wanted}")
    else:
        require(not any(layer.input_gate for layer in net.layers), "it has an input gate, but no layer inputs")
    checks = ShapeChecks(net)
    forward(net, checks)
    return list(dict.fromkeys(checks.matrices))


def _check_vector(name: str, vector: Floats | None, size: int) -> None:
    if vector is not None:
        plain = vector.dtype == np.float32 and vector.flags.c_contiguous
        require(plain and vector.shape == (size,), f"its {name} is {vector.dtype}{vector.shape}, not {size} floats")


class ShapeChecks(Steps):
    """Steps between rows need no check: the forward pass gives those its own widths."""

    def __init__(self, net: Network) -> None:
        super().__init__(Inputs())
        self.matrices: list[Matrix] = []
        self._net = net
        self._stored: list[Attention] = []

    def multiply(self, x: Rows, products: list[Product]) -> None:
        for layer, out in products:
            self._check_linear(f"matrix from {x.name} to {out.name}", layer, out.width, x.width)

    def norm(self, x: Rows, norm: Norm | None, *, out: Rows | None = None) -> None:
        if norm:
            # Only a delta net's heads and the layer inputs are normed in pieces, and their sizes are checked apart.
            size = norm.weight.size if x.name in ("mixed", "layer inputs") else x.width
            _check_vector("norm", norm.weight, size)
            _check_vector("norm's bias", norm.bias, x.width)

    def norm_heads(self, x: Rows, norm: Norm | None, layer: Attention) -> None:
        _check_vector("norm of a head", norm.weight if norm else None, layer.head_size)

    def add(self, x: Rows, other: Rows) -> None: ...

    def scale(self, x: Rows, factor: float | Rows) -> None: ...

    def clip(self, x: Rows, limits: Limits, *, out: Rows) -> None: ...

    def sigmoid_gate(self, x: Rows, gate: Rows) -> None: ...

    def cache_written(self, mixer: Mixer) -> None: ...

    def activate(self, x: Rows, activation: Activation, up: Rows | None = None) -> None:
        require(activation != "clamped", "it has gpt-oss's activation outside its experts")

    def rotate(self, x: Rows, layer: Attention) -> None:
        if rope := layer.rope:
            pairs = len(rope.frequencies)
            require(0 < 2 * pairs <= layer.head_size and rope.growth_period > 0, "its RoPE does not fit its heads")
            require(len(rope.axes) in (0, pairs), "its RoPE does not have an axis for each pair")

    def store(self, k: Rows, v: Rows, layer: Attention) -> None:
        require(layer.key and layer.value, "it has no key matrix or no value matrix")
        self._stored.append(layer)

    def attend(self, q: Rows, layer: Attention, *, out: Rows) -> None:
        heads, kv_heads, size = layer.heads, layer.kv_heads, layer.head_size
        require(0 < kv_heads <= heads and heads % kv_heads == 0, "its head counts do not divide")
        sizes = range(8, MAX_HEAD_SIZE + 1, 8)
        require(size in sizes, f"its head size {size} is not a multiple of 8 up to {MAX_HEAD_SIZE}")
        require(layer.window >= 0, "its sliding window is negative")
        _check_vector("list of attention sinks", layer.sinks, heads)
        if layer.cache_layer is not None:
            alike = [
                other
                for other in self._stored
                if (other.kv_heads, other.head_size, other.window) == (kv_heads, size, layer.window)
            ]
            exists = 0 <= layer.cache_layer < len(self._net.layers)
            shares = exists and self._net.layers[layer.cache_layer].mixer in alike
            require(shares and not layer.key and not layer.value, "a layer reads the cache of one that is unlike it")

    def recur(self, mixer: Recurrent, inputs: list[Rows], *, out: Rows) -> None:
        if isinstance(mixer, DeltaNet):
            _check_delta_net(mixer)
            channels = 2 * mixer.key_heads * mixer.key_size + out.width
            widths = [channels, mixer.value_heads, mixer.value_heads]
        else:
            channels, widths = out.width, [3 * out.width]
        fits = mixer.taps.dtype == np.float32 and mixer.taps.shape[1:] == (channels,) and len(mixer.taps) > 1
        require(fits, f"its convolution is {mixer.taps.shape}, not two or more rows of {channels} floats")
        for rows, width in zip(inputs, widths, strict=True):
            require(rows.width == width, f"its {rows.name} matrix has {rows.width} rows, not {width}")

    def experts(self, x: Rows, scores: Rows, part: Experts, activation: Activation, *, out: Rows) -> None:
        count, hidden = part.count, part.down.columns
        require(0 < part.chosen <= count <= MAX_EXPERTS, f"it chooses {part.chosen} of {count} experts")
        for vector in (part.choice_bias, part.scales):
            _check_vector("list of numbers for the experts", vector, count)
        self._check_linear("experts' gate matrix", part.gate, count * hidden, x.width)
        self._check_linear("experts' up matrix", part.up, count * hidden, x.width)
        self._check_linear("experts' down matrix", part.down, count * x.width, hidden)

    def logits(self, x: Rows, output: Matrix, cap: float) -> None:
        # A draft model or an MTP head scores only the commonest tokens.
        self._check_linear("output matrix", Linear(output), min(output.rows, self._net.embedding.rows), x.width)

    def _check_linear(self, name: str, layer: Linear, rows: int, columns: int) -> None:
        matrix, shape = layer.matrix, (layer.rows, layer.columns)
        require(shape == (rows, columns) and min(shape) > 0, f"its {name} is {shape}, not {(rows, columns)}")
        require(matrix.kind in FORMATS, f"its {name} has the type {matrix.kind.name}")
        block = FORMATS[matrix.kind].columns
        require(columns % block == 0, f"its {name} has {columns} columns, which is not a multiple of {block}")
        _check_vector(f"bias of the {name}", layer.bias, rows)
        self.matrices.append(matrix)


def _check_delta_net(layer: DeltaNet) -> None:
    key_heads, heads, sizes = layer.key_heads, layer.value_heads, (layer.key_size, layer.value_size)
    shared_out = 0 < key_heads <= heads <= MAX_VALUE_HEADS * key_heads and heads % key_heads == 0
    require(shared_out, f"its {heads} value heads are not 1 to {MAX_VALUE_HEADS} for each of its {key_heads} key heads")
    whole_vectors = all(size > 0 and size % VECTOR == 0 for size in sizes)
    require(whole_vectors, f"its head sizes {sizes} are not multiples of {VECTOR}")
    _check_vector("norm of a head", layer.norm.weight, layer.value_size)
    _check_vector("rate of decay", layer.decay_rate, heads)
    _check_vector("bias of decay", layer.decay_bias, heads)
