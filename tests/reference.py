"""The forward pass of any `Network` in plain NumPy and double precision. It is itself checked against transformers."""

import numpy as np

from llmchat.core.weights.spec import Attention, DeltaNet, Experts, Linear


def sigmoid(x):
    return (1 + np.tanh(x / 2)) / 2


def softmax(x):
    weights = np.exp(x - x.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def times(x, layer, *, expert=0, of=1):
    matrix, bias, rows = layer.matrix, layer.bias, layer.rows // of
    first, last = expert * rows, (expert + 1) * rows
    return x @ matrix.floats(first, last).T.astype(float) + (0 if bias is None else bias[first:last])


def norm(x, part):
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + part.epsilon) * part.weight if part else x


def activate(net, gate, up):
    if net.activation == "clamped":
        gate = np.minimum(gate, 7)
        return gate * sigmoid(1.702 * gate) * (up.clip(-7, 7) + 1)
    if net.activation == "gelu":
        return gate / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (gate + 0.044715 * gate**3))) * up
    return gate * sigmoid(gate) * up


def rotate(x, rope):
    pairs, positions = np.arange(len(rope.frequencies)), np.arange(len(x))[:, None, None]
    first, second = (2 * pairs, 2 * pairs + 1) if rope.neighbours else (pairs, pairs + len(pairs))
    turned = (x[..., first] + 1j * x[..., second]) * np.exp(1j * positions * rope.frequencies)
    x[..., first], x[..., second] = turned.real * rope.magnitude, turned.imag * rope.magnitude


def attention(part, h, caches, index):
    positions = np.arange(len(h))
    qkv = np.hstack([times(h, matrix) for matrix in (part.query, part.key, part.value) if matrix])
    q, k, v = np.split(qkv.reshape(len(h), -1, part.head_size), [part.heads, part.heads + part.kv_heads], axis=1)
    q, k, v = norm(q, part.query_norm), norm(k, part.key_norm), norm(v, part.value_norm)
    if rope := part.rope:
        rotate(q, rope)
        rotate(k, rope)
        q = q * (1 + rope.query_growth * np.log1p(positions // rope.growth_period))[:, None, None]
    caches[index] = (k, v) if part.cache_layer is None else caches[part.cache_layer]
    k, v = (np.repeat(array, part.heads // part.kv_heads, axis=1) for array in caches[index])
    sinks, mixed = np.full(part.heads, -np.inf) if part.sinks is None else part.sinks, np.empty_like(q)
    for rows in np.array_split(positions, -(-len(h) // 64)):  # all the scores of a long text would take gigabytes
        seen = slice(rows[-1] + 1)
        behind = rows[:, None] - positions[seen]
        visible = (behind >= 0) & (behind < (part.window or len(h)))
        scores = np.where(visible, q[rows].transpose(1, 0, 2) @ k[seen].transpose(1, 2, 0) * part.scale, -np.inf)
        weights = softmax(np.dstack([scores, np.repeat(sinks[:, None], len(rows), axis=1)]))[..., :-1]
        mixed[rows] = (weights @ v[seen].transpose(1, 0, 2)).transpose(1, 0, 2)
    mixed = mixed.reshape(len(h), -1)
    return times(mixed * sigmoid(times(h, part.gate)) if part.gate else mixed, part.output)


def convolve(x, taps):
    padded = np.pad(x, ((len(taps) - 1, 0), (0, 0)))
    return sum(padded[age : age + len(x)] * tap for age, tap in enumerate(taps))


def delta_net(part, h):
    qkv, keys = convolve(times(h, part.qkv), part.taps), part.key_heads * part.key_size
    q, k, v = np.split(qkv * sigmoid(qkv), [keys, 2 * keys], axis=1)
    heads = np.arange(part.value_heads)
    key_head = heads % part.key_heads if part.tiled else heads // (part.value_heads // part.key_heads)
    q, k = (array.reshape(len(h), part.key_heads, -1)[:, key_head] for array in (q, k))
    q, k = (array / np.sqrt((array * array).sum(-1, keepdims=True) + 1e-6) for array in (q, k))
    v = v.reshape(len(h), part.value_heads, -1)
    strength = sigmoid(times(h, part.strength))
    decay = np.exp(part.decay_rate * np.logaddexp(0, times(h, part.decay) + part.decay_bias))
    state, out = np.zeros((part.value_heads, part.key_size, part.value_size)), np.empty_like(v)
    for token in range(len(h)):
        state *= decay[token, :, None, None]
        error = v[token] - np.einsum("hk,hkv->hv", k[token], state)
        state += np.einsum("hk,h,hv->hkv", k[token], strength[token], error)
        out[token] = np.einsum("hk,hkv->hv", q[token], state) / part.key_size**0.5
    gate = times(h, part.gate)
    return times(norm(out, part.norm).reshape(len(h), -1) * gate * sigmoid(gate), part.output)


def short_convolution(part, h):
    b, c, x = np.split(times(h, part.input), 3, axis=1)
    return times(c * convolve(b * x, part.taps), part.output)


def dense(net, part, h):
    return times(activate(net, times(h, part.gate), times(h, part.up)), part.down)


def experts(net, part, x, h):
    count, norms = part.router.rows, part.norms
    router_input, inputs = (norm(x, norms.router), norm(x, norms.experts_input)) if norms else (h, h)
    scores = {"softmax": softmax, "sigmoid": sigmoid}[part.scoring](times(router_input, part.router))
    ranking = np.argsort(-scores - (0 if part.choice_bias is None else part.choice_bias), axis=1, kind="stable")
    weights = np.where(np.argsort(ranking, axis=1) < part.chosen, scores, 0)
    weights /= weights.sum(1, keepdims=True) if part.normalised else 1
    weights *= 1 if part.scales is None else part.scales
    total = 0
    for expert in range(count):
        gate = times(inputs, part.gate, expert=expert, of=count)
        up = times(inputs, part.up, expert=expert, of=count)
        result = times(activate(net, gate, up), part.down, expert=expert, of=count)
        total = total + weights[:, expert, None] * result
    if not part.shared:
        return total
    shared = dense(net, part.shared, h) * (sigmoid(times(h, part.shared_gate)) if part.shared_gate else 1)
    return norm(total, norms.experts_output) + norm(shared, norms.shared_output) if norms else total + shared


def reference_logits(net, tokens):
    def look_up(table):
        return table.floats(0, table.rows)[tokens].astype(float)

    x, caches = look_up(net.embedding) * net.embedding_scale, {}
    if extra := net.layer_inputs:
        shape = (len(x), len(net.layers), len(extra.norm.weight))
        projected = norm(times(x, extra.projection).reshape(shape) / x.shape[1] ** 0.5, extra.norm)
        inputs = (projected + look_up(extra.table).reshape(shape) * len(extra.norm.weight) ** 0.5) / 2**0.5
    for index, layer in enumerate(net.layers):
        h = norm(x, layer.mixer_norm)
        if isinstance(layer.mixer, Attention):
            h = attention(layer.mixer, h, caches, index)
        else:
            h = delta_net(layer.mixer, h) if isinstance(layer.mixer, DeltaNet) else short_convolution(layer.mixer, h)
        x = x + norm(h, layer.post_mixer_norm) * net.residual_scale
        h = norm(x, layer.ffn_norm)
        h = experts(net, layer.ffn, x, h) if isinstance(layer.ffn, Experts) else dense(net, layer.ffn, h)
        x = x + norm(h, layer.post_ffn_norm) * net.residual_scale
        if gate := layer.input_gate:
            x = x + norm(times(activate(net, times(x, gate.gate), inputs[:, index]), gate.down), gate.norm)
        x = x * layer.output_scale
    logits = times(norm(x, net.output_norm), Linear(net.output))
    return np.tanh(logits / net.logit_cap) * net.logit_cap if net.logit_cap else logits
