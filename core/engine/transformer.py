"""The forward pass. Architectures differ only in which parts a `Layer` has."""

from llmchat.core.engine.steps import Steps
from llmchat.core.weights.spec import Network


def forward(net: Network, do: Steps, tokens: int, rows: int) -> None:
    """Write down the steps from `tokens` embeddings to the logits of the last `rows`. Arrays are (tokens, size)."""
    x, h, qkv, mixed, gate, up = do.buffers.first(tokens)
    q_end, k_end = net.heads * net.head_size, (net.heads + net.kv_heads) * net.head_size
    q, k, v = qkv[:, :q_end], qkv[:, q_end:k_end], qkv[:, k_end:]

    for index, layer in enumerate(net.layers):
        do.norm(x, layer.attention_norm, out=h)
        do.multiply(h, (layer.query, q), (layer.key, k), (layer.value, v))
        if layer.qkv_bias is not None:
            do.add(qkv, layer.qkv_bias)
        if layer.query_norm is not None:
            do.norm(q, layer.query_norm, out=q)
        if layer.key_norm is not None:
            do.norm(k, layer.key_norm, out=k)
        if layer.rope is not None:
            do.rotate(qkv[:, :k_end], layer.rope)
        do.remember(k, v, index)

        if index == len(net.layers) - 1:  # the cache is complete, so only the rows that give logits go on
            if not rows:
                return
            x, h, q, mixed, gate, up = (array[-rows:] for array in (x, h, q, mixed, gate, up))

        do.attend(q, index, layer.window, skipped=tokens - len(q), out=mixed)
        do.multiply(mixed, (layer.attention_output, h))
        if layer.post_attention_norm is not None:
            do.norm(h, layer.post_attention_norm, out=h)
        do.add(x, h)

        do.norm(x, layer.ffn_norm, out=h)
        do.multiply(h, (layer.gate, gate), (layer.up, up))
        do.activate(gate, up)
        do.multiply(gate, (layer.down, h))
        if layer.post_ffn_norm is not None:
            do.norm(h, layer.post_ffn_norm, out=h)
        do.add(x, h)

    do.norm(x, net.output_norm, out=h)
    do.multiply(h, (net.output, do.buffers.logits[:rows]))
