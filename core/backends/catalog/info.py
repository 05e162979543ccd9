"""What `llmchat models info` says of a model, as rows of a name and a value."""

from collections import Counter
from pathlib import Path

from llmchat.core.backends.catalog.listing import describe
from llmchat.core.backends.catalog.stores import Found
from llmchat.core.base.errors import LlmchatError
from llmchat.core.base.text import one_line
from llmchat.core.formats.load import choose_format
from llmchat.core.formats.tokenizers.load import load_tokenizer
from llmchat.core.weights.assemble import assemble
from llmchat.core.weights.convert import matrices
from llmchat.core.weights.files import size_text
from llmchat.core.weights.from_safetensors import read_config
from llmchat.core.weights.gguf_file import read_metadata
from llmchat.core.weights.load import generation_defaults, read_checkpoint


def metadata_rows(path: Path) -> list[tuple[str, str]]:
    def brief(value: object) -> str:
        return f"{len(value):,} items" if isinstance(value, list) and len(value) > 8 else one_line(str(value), 70)

    metadata = read_config(path).values if path.is_dir() else read_metadata(path)
    return [(one_line(key, 50), brief(value)) for key, value in metadata.items()]


def summary_rows(path: Path) -> list[tuple[str, str]]:
    checkpoint = read_checkpoint(path)
    network, longest = assemble(checkpoint, context=None), assemble(checkpoint, context=2**31).context
    offer = describe(Found(path.name, path, ""), str(path))
    weights: Counter[str] = Counter()
    for matrix in matrices(network):
        weights[matrix.kind.name] += matrix.rows * matrix.columns
    shares = ", ".join(f"{kind} {count / weights.total():.0%}" for kind, count in weights.most_common())
    sampling = [f"--{name.replace('_', '-')} {value}" for name, value in generation_defaults(path).given().items()]
    return [
        ("Path", str(path)),
        ("Size", f"{size_text(offer.size)}, {offer.type}"),
        ("Memory", f"about {size_text(offer.memory)}, which {'fits' if offer.fits else 'does not fit'}"),
        ("Weights", f"{weights.total():,} ({shares})"),
        ("Context", f"{network.context:,} tokens" + f", or {longest:,} with --context" * (longest > network.context)),
        ("Sampling", " ".join(sampling) or "llmchat's defaults"),
        ("Format", _format(path)),
    ]


def _format(path: Path) -> str:
    try:
        return choose_format(load_tokenizer(path)).name
    except LlmchatError as error:
        return f"none. {error}"
