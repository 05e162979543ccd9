"""The kernels use raw pointers, so every size that they will rely on is checked here first."""

import numpy as np

from llmchat.core.base.errors import LlmchatError
from llmchat.core.engine.kernels.attention import MAX_HEAD_SIZE
from llmchat.core.engine.kernels.experts import MAX_EXPERTS
from llmchat.core.engine.kernels.formats import FORMATS
from llmchat.core.engine.kernels.ops import LANES
from llmchat.core.engine.kernels.recurrent import GROUP, SCRATCH
from llmchat.core.engine.recurrent import scratch_bytes
from llmchat.core.weights.spec import (
    Attention,
    DeltaNet,
    Experts,
    FeedForward,
    Floats,
    InputGate,
    Layer,
    LayerInputs,
    Matrix,
    Network,
    ShortConvolution,
)


def _require(condition: bool, fault: str) -> None:
    if not condition:
        raise LlmchatError(f"This model cannot run: {fault}. Download it again, or use another model.")


def _matrix(name: str, matrix: Matrix | None, rows: int, columns: int) -> Matrix:
    _require(matrix is not None, f"it has no {name} matrix")
    assert matrix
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


def _attention(layer: Attention, width: int, earlier: tuple[Layer, ...]) -> list[Matrix]:
    heads, kv_heads, size = layer.heads, layer.kv_heads, layer.head_size
    _require(0 < kv_heads <= heads and heads % kv_heads == 0, "its head counts do not divide")
    sizes = range(8, MAX_HEAD_SIZE + 1, 8)
    _require(size in sizes, f"its head size {size} is not a multiple of 8 up to {MAX_HEAD_SIZE}")
    queries, keys = heads * size, kv_heads * size
    matrices = [_matrix("query", layer.query, queries, width)]
    if layer.cache_layer is None:
        matrices += [_matrix("key", layer.key, keys, width), _matrix("value", layer.value, keys, width)]
    else:
        other = earlier[layer.cache_layer].mixer if 0 <= layer.cache_layer < len(earlier) else None
        shape = (kv_heads, size, layer.window)
        alike = isinstance(other, Attention) and (other.kv_heads, other.head_size, other.window) == shape
        _require(alike and not layer.key and not layer.value, "a layer reads the cache of one that is unlike it")
    if layer.gate:
        matrices.append(_matrix("attention gate", layer.gate, queries, width))
    for norm in (layer.query_norm, layer.key_norm, layer.value_norm):
        _vector("norm of a head", norm, size)
    _vector("attention bias", layer.qkv_bias, queries + 2 * keys)
    _vector("attention output bias", layer.output_bias, width)
    _vector("list of attention sinks", layer.sinks, heads)
    if rope := layer.rope:
        _require(0 < 2 * len(rope.frequencies) <= size and rope.growth_period > 0, "its RoPE does not fit its heads")
        _require(len(rope.axes) in (0, len(rope.frequencies)), "its RoPE does not have an axis for each pair")
    _require(layer.window >= 0, "its sliding window is negative")
    return [*matrices, _matrix("attention output", layer.output, width, queries)]


def _taps(taps: Floats, channels: int) -> None:
    fits = taps.dtype == np.float32 and taps.shape[1:] == (channels,) and len(taps) > 1
    _require(fits, f"its convolution is {taps.shape}, not two or more rows of {channels} floats")


def _delta_net(layer: DeltaNet, width: int) -> list[Matrix]:
    key_heads, heads, sizes = layer.key_heads, layer.value_heads, (layer.key_size, layer.value_size)
    shared_out = 0 < key_heads <= heads <= GROUP * key_heads and heads % key_heads == 0
    _require(shared_out, f"its {heads} value heads are not 1 to {GROUP} for each of its {key_heads} key heads")
    _require(
        all(size > 0 and size % LANES == 0 for size in sizes), f"its head sizes {sizes} are not multiples of {LANES}"
    )
    values = heads * layer.value_size
    channels = 2 * key_heads * layer.key_size + values
    _taps(layer.taps, channels)
    _require(scratch_bytes(layer) <= SCRATCH, f"the state of each of its key heads is larger than {SCRATCH >> 20} MiB")
    _vector("norm of a head", layer.norm, layer.value_size)
    _vector("rate of decay", layer.decay_rate, heads)
    _vector("bias of decay", layer.decay_bias, heads)
    return [
        _matrix("query, key and value", layer.qkv, channels, width),
        _matrix("output gate", layer.gate, values, width),
        _matrix("strength", layer.strength, heads, width),
        _matrix("decay", layer.decay, heads, width),
        _matrix("delta net's output", layer.output, width, values),
    ]


def _short_convolution(layer: ShortConvolution, width: int) -> list[Matrix]:
    matrices = [_matrix("convolution's input", layer.input, 3 * width, width)]
    _taps(layer.taps, width)
    _require(scratch_bytes(layer) <= SCRATCH, "its convolution is too long")
    return [*matrices, _matrix("convolution's output", layer.output, width, width)]


def _experts(part: Experts, width: int) -> list[Matrix]:
    count, hidden = part.router.rows, part.down.columns
    _require(0 < part.chosen <= count <= MAX_EXPERTS, f"it chooses {part.chosen} of {count} experts")
    for vector in (part.router_bias, part.choice_bias, part.scales):
        _vector("list of numbers for the experts", vector, count)
    for bias, rows in ((part.gate_bias, hidden), (part.up_bias, hidden), (part.down_bias, width)):
        _vector("bias of the experts", bias, count * rows)
    for norm in vars(part.norms).values() if part.norms else ():
        _vector("norm", norm, width)
    return [
        _matrix("router", part.router, count, width),
        *([_matrix("shared part's gate", part.shared_gate, 1, width)] if part.shared_gate else []),
        _matrix("experts' gate", part.gate, count * hidden, width),
        _matrix("experts' up", part.up, count * hidden, width),
        _matrix("experts' down", part.down, count * width, hidden),
        *(_feed_forward(part.shared, width) if part.shared else []),
    ]


def _feed_forward(ffn: FeedForward, width: int) -> list[Matrix]:
    hidden = ffn.gate.rows
    return [
        _matrix("gate", ffn.gate, hidden, width),
        _matrix("up", ffn.up, hidden, width),
        _matrix("down", ffn.down, width, hidden),
    ]


def _layer_inputs(inputs: LayerInputs, net: Network) -> Matrix:
    size = inputs.norm.size
    _vector("norm of layer inputs", inputs.norm, size)
    _require(size % LANES == 0, f"its layer inputs are {size} wide, which is not a multiple of {LANES}")
    shape, wanted = (inputs.table.rows, inputs.table.columns), (net.embedding.rows, size * len(net.layers))
    _require(0 <= inputs.padding < inputs.table.rows, "its padding token has no layer inputs")
    _require(shape == wanted, f"its table of layer inputs is {shape}, not {wanted}")
    return _matrix("layer input", inputs.projection, inputs.table.columns, net.embedding.columns)


def _input_gate(part: InputGate, net: Network) -> list[Matrix]:
    size, width = net.layer_inputs.norm.size if net.layer_inputs else 0, net.embedding.columns
    _vector("norm", part.norm, width)
    return [_matrix("input gate", part.gate, size, width), _matrix("input gate's down", part.down, width, size)]


def checked_matrices(net: Network) -> list[Matrix]:
    """The matrices that the forward pass multiplies by, in order, once all of the network has passed."""
    _require(bool(net.layers), "it has no layers")
    width = net.embedding.columns
    matrices = [_layer_inputs(net.layer_inputs, net)] if net.layer_inputs else []
    if net.input_projection:
        matrices.append(_matrix("input", net.input_projection, width, net.input_projection.columns))
    for index, layer in enumerate(net.layers):
        if isinstance(layer.mixer, Attention):
            matrices += _attention(layer.mixer, width, net.layers[:index])
        elif isinstance(layer.mixer, DeltaNet):
            matrices += _delta_net(layer.mixer, width)
        else:
            matrices += _short_convolution(layer.mixer, width)
        matrices += _experts(layer.ffn, width) if isinstance(layer.ffn, Experts) else _feed_forward(layer.ffn, width)
        if layer.input_gate or not isinstance(layer.ffn, Experts) or layer.ffn.shared:
            _require(net.activation != "clamped", "it has gpt-oss's activation outside its experts")
        if layer.input_gate:
            matrices += _input_gate(layer.input_gate, net)
        for norm in (layer.mixer_norm, layer.ffn_norm, layer.post_mixer_norm, layer.post_ffn_norm):
            _vector("norm", norm, width)
    _vector("output norm", net.output_norm, width)
    # A prediction block, which has an input projection, scores only the first tokens.
    scored = min(net.output.rows, net.embedding.rows) if net.input_projection else net.embedding.rows
    return [*matrices, _matrix("output", net.output, scored, width)]
