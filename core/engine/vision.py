"""The forward pass of a vision encoder. Families differ only in which parts they have.

Every patch attends to every other, and a tile has more patches than a pass has room for. So each layer makes two
rounds over them, a batch at a time: the first stores their keys and values, and the second attends. A device runs
these in order: `embed`; `store` and `attend` for each layer; `finish`; and, on the merged patches, `project`.
A `DeepStack` is projected likewise, from the merged patches after its layer.
"""

from llmchat.core.engine.rows import Rows
from llmchat.core.engine.steps import Steps
from llmchat.core.engine.transformer import feed_forward, project_and_store
from llmchat.core.weights.vision.spec import DeepStack, Vision, VisionLayer


def embed(do: Steps, net: Vision, pixels: Rows, positions: Rows, x: Rows) -> None:
    do.norm(pixels, net.pixel_norm)
    do.linear(pixels, (net.patches, x))
    do.norm(x, net.patch_norm)
    do.add(x, positions)
    do.norm(x, net.position_norm)


def store(do: Steps, layer: VisionLayer, x: Rows, q: Rows) -> None:
    h = Rows.named("h", x.width)
    do.norm(x, layer.attention_norm, out=h)
    project_and_store(do, layer.attention, h, q)


def attend(do: Steps, layer: VisionLayer, x: Rows, q: Rows) -> None:
    h, mixed = (Rows.named(name, x.width) for name in ("h", "mixed"))
    do.attend(q, layer.attention, out=mixed)
    do.linear(mixed, (layer.attention.output, h))
    do.norm(h, layer.post_attention_norm)
    do.add(x, h)

    do.norm(x, layer.ffn_norm, out=h)
    feed_forward(do, layer.ffn, "gelu", h)
    do.norm(h, layer.post_ffn_norm)
    do.add(x, h)


def finish(do: Steps, net: Vision, x: Rows) -> None:
    do.norm(x, net.output_norm)


def project(do: Steps, net: Vision | DeepStack, tokens: Rows, out: Rows) -> None:
    do.norm(tokens, net.token_norm)
    for part in net.projections[:-1]:
        hidden = Rows.named("projected", part.rows)
        do.linear(tokens, (part, hidden))
        do.activate(hidden, "exact gelu")
        tokens = hidden
    do.linear(tokens, (net.projections[-1], out))
