"""The forward pass. Architectures differ only in which parts a `Layer` has; a step with no part does nothing."""

from llmchat.core.engine import recurrent
from llmchat.core.engine.experts import ExpertSteps
from llmchat.core.engine.steps import Steps
from llmchat.core.weights.spec import (
    Attention,
    DeltaNet,
    Experts,
    FeedForward,
    Floats,
    InputGate,
    LayerInputs,
    Network,
    ShortConvolution,
)


def forward(net: Network, do: Steps) -> Floats:
    """Write down the steps from embeddings to logits. `x` is the residual stream, and `h` a copy to work on."""
    x, h = embed(net, do), do.buffers.floats("h", net.embedding.columns)
    do.scale(x, net.embedding_scale)
    inputs = layer_inputs(do, net.layer_inputs, x) if net.layer_inputs else []

    for index, layer in enumerate(net.layers):
        do.norm(x, layer.mixer_norm, out=h)
        if isinstance(layer.mixer, Attention):
            attention(do, layer.mixer, h)
        elif isinstance(layer.mixer, DeltaNet):
            delta_net(do, layer.mixer, h)
        else:
            short_convolution(do, layer.mixer, h)
        do.norm(h, layer.post_mixer_norm)
        do.scale(h, net.residual_scale)
        do.add(x, h)

        do.norm(x, layer.ffn_norm, out=h)
        if isinstance(layer.ffn, Experts):
            mixture_of_experts(do, layer.ffn, x, h)
        else:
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
    return h  # a drafter may want what the logits came from


def embed(net: Network, do: Steps) -> Floats:
    if not net.input_projection:
        return do.buffers.looked_up(net.embedding)
    x = do.buffers.floats("x", net.embedding.columns)
    do.multiply(do.buffers.brought(net.input_projection.columns), (net.input_projection, x))
    return x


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


def delta_net(do: Steps, layer: DeltaNet, h: Floats) -> None:
    qkv, strength, decay = recurrent.inputs(layer, do.buffers)
    gate = do.buffers.floats("attention gate", layer.gate.rows)
    do.multiply(h, (layer.qkv, qkv), (layer.gate, gate), (layer.strength, strength), (layer.decay, decay))
    mixed = do.recur(layer)
    do.done_with_past(layer)

    do.norm(mixed, layer.norm)
    do.activate(gate, mixed, "silu")
    do.multiply(gate, (layer.output, h))


def short_convolution(do: Steps, layer: ShortConvolution, h: Floats) -> None:
    (bcx,) = recurrent.inputs(layer, do.buffers)
    do.multiply(h, (layer.input, bcx))
    mixed = do.recur(layer)
    do.done_with_past(layer)
    do.multiply(mixed, (layer.output, h))


def feed_forward(do: Steps, ffn: FeedForward, h: Floats) -> None:
    gate, up = (do.buffers.floats(name, ffn.gate.rows) for name in ("gate", "up"))
    do.multiply(h, (ffn.gate, gate), (ffn.up, up))
    do.activate(gate, up)
    do.multiply(gate, (ffn.down, h))


def mixture_of_experts(do: Steps, part: Experts, x: Floats, h: Floats) -> None:
    experts = ExpertSteps(do, part)
    router_input = experts_input = h
    if part.norms:
        router_input, experts_input = (do.buffers.floats(name, x.shape[1]) for name in ("to router", "to experts"))
        do.norm(x, part.norms.router, out=router_input)
        do.norm(x, part.norms.experts_input, out=experts_input)
    do.multiply(router_input, (part.router, experts.scores), (part.shared_gate, experts.shared_weight))
    experts.choose()
    if not part.shared:
        experts.feed_forward(experts_input, out=h)
        return

    routed = do.buffers.floats("from experts", x.shape[1])
    experts.feed_forward(experts_input, out=routed)
    feed_forward(do, part.shared, h)
    if part.shared_gate:
        do.scale(h, experts.shared_weight)
    if part.norms:
        do.norm(routed, part.norms.experts_output)
        do.norm(h, part.norms.shared_output)
    do.add(h, routed)


def layer_inputs(do: Steps, source: LayerInputs, x: Floats) -> list[Floats]:
    """An input for each layer, from the token itself and from its embedding."""
    size, looked_up = len(source.norm), do.buffers.looked_up(source.table, stand_in=source.padding)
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
