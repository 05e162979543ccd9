"""The forward pass. Architectures differ only in which parts a `Layer` has; a step with no part does nothing."""

from llmchat.core.engine.rows import Rows
from llmchat.core.engine.steps import Steps
from llmchat.core.weights.spec import (
    Activation,
    Attention,
    DeltaNet,
    Experts,
    FeedForward,
    InputGate,
    LayerInputs,
    Network,
    Recurrent,
    ShortConvolution,
)


def forward(net: Network, do: Steps) -> Rows:
    """Record the steps from embeddings to logits, and return the hidden rows that the logits come from.

    `x` is the residual stream, and `h` a copy to work on.
    """
    x, h = embed(net, do), Rows.named("h", net.embedding.columns)
    do.scale(x, net.embedding_scale)
    inputs = layer_inputs(do, net.layer_inputs, x) if net.layer_inputs else []
    deepstack = do.inputs.deepstack(net.deepstack_layers, x.width) if net.deepstack_layers else []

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
            mixture_of_experts(do, layer.ffn, net.activation, x, h)
        else:
            feed_forward(do, layer.ffn, net.activation, h)
        do.norm(h, layer.post_ffn_norm)
        do.scale(h, net.residual_scale)
        do.add(x, h)

        if layer.input_gate:
            take_input(do, layer.input_gate, net.activation, x, inputs[index], out=h)
            do.add(x, h)
        do.scale(x, layer.output_scale)
        if index < len(deepstack):
            do.add(x, deepstack[index])

    do.norm(x, net.output_norm, out=h)
    do.logits(h, net.output, net.logit_cap)
    return h


def embed(net: Network, do: Steps) -> Rows:
    if not net.input_projection:
        return do.inputs.embeddings(net.embedding)
    x = Rows.named("x", net.embedding.columns)
    do.linear(do.inputs.own_vectors(net.input_projection.columns), (net.input_projection, x))
    return x


def attention(do: Steps, layer: Attention, h: Rows) -> None:
    """Like every part of a layer, attention leaves its result in place of its input."""
    q, gate, mixed = (Rows.named(name, layer.heads * layer.head_size) for name in ("query", "output gate", "mixed"))
    project_and_store(do, layer, h, q)
    do.cache_written(layer)

    do.attend(q, layer, out=mixed)
    if layer.gate:
        do.sigmoid_gate(mixed, gate)
    do.linear(mixed, (layer.output, h))


def project_and_store(do: Steps, layer: Attention, h: Rows, q: Rows) -> None:
    """Make the queries, and put the keys and values into the KV cache, unless the layer reads another's."""
    k, v = (Rows.named(name, layer.kv_heads * layer.head_size) for name in ("key", "value"))
    do.linear(h, (layer.query, q), (layer.key, k), (layer.value, v), (layer.gate, Rows.named("output gate", q.width)))
    do.norm_heads(q, layer.query_norm, layer)
    do.rotate(q, layer)
    if layer.cache_layer is None:
        do.norm_heads(k, layer.key_norm, layer)
        do.norm_heads(v, layer.value_norm, layer)
        do.rotate(k, layer)
        do.store(k, v, layer)
    if layer.rope and layer.rope.query_growth:
        do.scale(q, do.inputs.query_growth(layer.rope))


def recurrent_inputs(layer: Recurrent) -> list[Rows]:
    """A delta net's gates have one number for each head, so their rows are padded for steps such as an adapter's."""
    return [Rows.with_padding(name, projection.rows) for name, projection in layer.projections.items()]


def delta_net(do: Steps, layer: DeltaNet, h: Rows) -> None:
    qkv, strength, decay = recurrent_inputs(layer)
    gate, mixed = (Rows.named(name, layer.value_heads * layer.value_size) for name in ("output gate", "mixed"))
    do.linear(h, (layer.qkv, qkv), (layer.gate, gate), (layer.strength, strength), (layer.decay, decay))
    do.recur(layer, [qkv, strength, decay], out=mixed)
    do.cache_written(layer)

    do.norm(mixed, layer.norm)
    do.activate(gate, "silu", mixed)
    do.linear(gate, (layer.output, h))


def short_convolution(do: Steps, layer: ShortConvolution, h: Rows) -> None:
    (bcx,), mixed = recurrent_inputs(layer), Rows.named("mixed", h.width)
    do.linear(h, (layer.input, bcx))
    do.recur(layer, [bcx], out=mixed)
    do.cache_written(layer)
    do.linear(mixed, (layer.output, h))


def feed_forward(do: Steps, ffn: FeedForward, activation: Activation, h: Rows, *, out: Rows | None = None) -> None:
    inner, up = (Rows.named(name, ffn.up.rows) for name in ("gate", "up"))
    if ffn.gate:
        do.linear(h, (ffn.gate, inner), (ffn.up, up))
        do.activate(inner, activation, up)
    else:
        do.linear(h, (ffn.up, inner))
        do.activate(inner, activation)
    do.linear(inner, (ffn.down, out or h))


def mixture_of_experts(do: Steps, part: Experts, activation: Activation, x: Rows, h: Rows) -> None:
    scores, shared_gate = Rows.with_padding("router", part.count), Rows.with_padding("shared expert's gate", 1)
    router_input = experts_input = h
    if part.norms:
        router_input, experts_input = (Rows.named(name, x.width) for name in ("to router", "to experts"))
        do.norm(x, part.norms.router, out=router_input)
        do.norm(x, part.norms.experts_input, out=experts_input)
    do.linear(router_input, (part.router, scores), (part.shared_gate, shared_gate))
    if not part.shared:
        do.experts(experts_input, scores, part, activation, out=h)
        return

    routed = Rows.named("from experts", x.width)
    do.experts(experts_input, scores, part, activation, out=routed)
    feed_forward(do, part.shared, activation, h)
    if part.shared_gate:
        do.sigmoid_gate(h, shared_gate)
    if part.norms:
        do.norm(routed, part.norms.experts_output)
        do.norm(h, part.norms.shared_output)
    do.add(h, routed)


def layer_inputs(do: Steps, source: LayerInputs, x: Rows) -> list[Rows]:
    """Make an input for each layer, from the token itself and from its embedding."""
    size, looked_up = len(source.norm.weight), do.inputs.embeddings(source.table, stand_in=source.padding)
    inputs = Rows.named("layer inputs", source.table.columns)
    do.linear(x, (source.projection, inputs))
    do.scale(inputs, x.width**-0.5)
    do.norm(inputs, source.norm)
    do.scale(looked_up, size**0.5)
    do.add(inputs, looked_up)
    do.scale(inputs, 0.5**0.5)
    return [inputs.columns(start, size) for start in range(0, inputs.width, size)]


def take_input(do: Steps, part: InputGate, activation: Activation, x: Rows, own_input: Rows, *, out: Rows) -> None:
    gate = Rows.named("input gate", own_input.width)
    do.linear(x, (part.gate, gate))
    do.activate(gate, activation, own_input)
    do.linear(gate, (part.down, out))
    do.norm(out, part.norm)
