"""The forward pass of a text encoder. Families differ only in which parts they have.

A token may attend to later ones, and a text may be longer than a pass. So all of a text's tokens store a layer's keys
and values before any of them attends. A device runs `embed`; `store` and `attend` for each layer; and `finish`.
"""

from llmchat.core.engine.rows import Rows
from llmchat.core.engine.steps import Steps
from llmchat.core.engine.transformer import feed_forward, project_and_store
from llmchat.core.weights.encoder.spec import EncoderLayer, TextEncoder
from llmchat.core.weights.spec import Norm


def embed(do: Steps, net: TextEncoder, x: Rows) -> None:
    """Start from `x`, which holds each token's embedding with those of its position and type added."""
    do.scale(x, net.embedding_scale)
    do.norm(x, net.embedding_norm)


def store(do: Steps, layer: EncoderLayer, x: Rows, q: Rows) -> None:
    project_and_store(do, layer.attention, _normed(do, x, layer.attention_norm), q)


def attend(do: Steps, net: TextEncoder, layer: EncoderLayer, x: Rows, q: Rows) -> None:
    h, mixed = Rows.named("h", x.width), Rows.named("mixed", q.width)
    do.attend(q, layer.attention, out=mixed)
    do.linear(mixed, (layer.attention.output, h))
    do.norm(h, layer.post_attention_norm)
    do.add(x, h)
    do.norm(x, layer.attention_sum_norm)

    feed_forward(do, layer.ffn, net.activation, _normed(do, x, layer.ffn_norm), out=h)
    do.norm(h, layer.post_ffn_norm)
    do.add(x, h)
    do.norm(x, layer.ffn_sum_norm)


def finish(do: Steps, net: TextEncoder, x: Rows) -> None:
    do.norm(x, net.output_norm)


def _normed(do: Steps, x: Rows, norm: Norm | None) -> Rows:
    """Return a part's input: a normed copy of the stream, or without a norm the stream itself."""
    if not norm:
        return x
    h = Rows.named("h", x.width)
    do.norm(x, norm, out=h)
    return h
