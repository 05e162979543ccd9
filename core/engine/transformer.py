"""The forward pass. Architectures differ only in which parts a `Layer` has; a step with no part does nothing."""

from llmchat.core.engine.steps import Steps
from llmchat.core.weights.spec import Attention, FeedForward, Floats, InputGate, LayerInputs, Network


def forward(net: Network, do: Steps) -> None:
    """Write down the steps from embeddings to logits. `x` is the residual stream, and `h` a copy to work on."""
    x, h = do.buffers.looked_up(net.embedding), do.buffers.floats("h", net.embedding.columns)
    do.scale(x, net.embedding_scale)
    inputs = layer_inputs(do, net.layer_inputs, x) if net.layer_inputs else []

    for index, layer in enumerate(net.layers):
        do.norm(x, layer.mixer_norm, out=h)
        assert isinstance(layer.mixer, Attention) and isinstance(layer.ffn, FeedForward)
        attention(do, layer.mixer, h)
        do.norm(h, layer.post_mixer_norm)
        do.scale(h, net.residual_scale)
        do.add(x, h)

        do.norm(x, layer.ffn_norm, out=h)
        feed_forward(do, layer.ffn, h)
        do.norm(h, layer.post_ffn_norm)
        do.scale(h, net.residual_scale)
        do.add(x, h)

        if layer.input_gate:
            take_input(do, layer.input_gate, x, inputs[index], out=h)
            do.add(x, h)
        do.scale(x, layer.output_scale)

    do.norm(x, net.output_norm, out=h)
    do.logits(h)


def attention(do: Steps, layer: Attention, h: Floats) -> None:
    """Like every part of a layer, it leaves its result in place of its input."""
    queries, keys = layer.heads * layer.head_size, layer.kv_heads * layer.head_size
    q, gate, mixed = (do.buffers.floats(name, queries) for name in ("q", "attention gate", "mixed"))
    k, v = (do.buffers.floats(name, keys) for name in ("k", "v"))

    do.multiply(h, (layer.query, q), (layer.key, k), (layer.value, v), (layer.gate, gate))
    if layer.qkv_bias is not None:
        do.add(q, layer.qkv_bias[:queries])
        do.add(k, layer.qkv_bias[queries:-keys])
        do.add(v, layer.qkv_bias[-keys:])
    do.norm_heads(q, layer.query_norm, layer)
    do.rotate(q, layer)
    if layer.cache_layer is None:
        do.norm_heads(k, layer.key_norm, layer)
        do.norm_heads(v, layer.value_norm, layer)
        do.rotate(k, layer)
        do.store(k, v, layer)
    if layer.rope and layer.rope.query_growth:
        do.scale(q, do.buffers.query_growth(layer.rope))
    do.done_with_past(layer)

    do.attend(q, layer, out=mixed)
    if layer.gate:
        do.sigmoid_gate(mixed, gate)
    do.multiply(mixed, (layer.output, h))
    do.add(h, layer.output_bias)


def feed_forward(do: Steps, ffn: FeedForward, h: Floats) -> None:
    gate, up = (do.buffers.floats(name, ffn.gate.rows) for name in ("gate", "up"))
    do.multiply(h, (ffn.gate, gate), (ffn.up, up))
    do.activate(gate, up)
    do.multiply(gate, (ffn.down, h))


def layer_inputs(do: Steps, source: LayerInputs, x: Floats) -> list[Floats]:
    """An input for each layer, from the token itself and from its embedding."""
    size, looked_up = len(source.norm), do.buffers.looked_up(source.table)
    inputs = do.buffers.floats("layer inputs", source.table.columns)
    do.multiply(x, (source.projection, inputs))
    do.scale(inputs, x.shape[1] ** -0.5)
    do.norm(inputs, source.norm)
    do.scale(looked_up, size**0.5)
    do.add(inputs, looked_up)
    do.scale(inputs, 0.5**0.5)
    return [inputs[:, start : start + size] for start in range(0, inputs.shape[1], size)]


def take_input(do: Steps, part: InputGate, x: Floats, own_input: Floats, *, out: Floats) -> None:
    gate = do.buffers.floats("input gate", part.gate.rows)
    do.multiply(x, (part.gate, gate))
    do.activate(gate, own_input)
    do.multiply(gate, (part.down, out))
    do.norm(out, part.norm)
