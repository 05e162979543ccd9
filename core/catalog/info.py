"""What `llmchat models info` says of a model, as rows of a name and a value."""

from collections import Counter
from pathlib import Path

from llmchat.core.catalog.defaults import default_sampling
from llmchat.core.catalog.listing import Offer, describe
from llmchat.core.catalog.ollama import modelfile
from llmchat.core.catalog.stores import FoundModel
from llmchat.core.config.settings import load_settings
from llmchat.core.errors import LlmchatError, Spelling
from llmchat.core.formats.load import choose_format
from llmchat.core.text import one_line
from llmchat.core.tokenizers.load import load_tokenizer
from llmchat.core.weights.assemble import assemble
from llmchat.core.weights.convert import matrices
from llmchat.core.weights.files import size_text
from llmchat.core.weights.from_safetensors import read_config
from llmchat.core.weights.gguf_file import read_metadata
from llmchat.core.weights.load import read_checkpoint


def metadata_rows(path: Path) -> list[tuple[str, str]]:
    def brief(value: object) -> str:
        return f"{len(value):,} items" if isinstance(value, list) and len(value) > 8 else one_line(str(value), 70)

    metadata = read_config(path).values if path.is_dir() else read_metadata(path)
    return [(one_line(key, 50), brief(value)) for key, value in metadata.items()]


def summary_rows(name: str, path: Path, spelling: Spelling) -> list[tuple[str, str]]:
    checkpoint = read_checkpoint(path)
    network, longest = assemble(checkpoint, context=None), assemble(checkpoint, context=2**31).context
    offer = describe(FoundModel(path.name, path, ""), str(path)).on(load_settings().model.device)
    weights: Counter[str] = Counter()
    for matrix in matrices(network):
        weights[matrix.kind.name] += matrix.rows * matrix.columns
    shares = ", ".join(f"{kind} {count / weights.total():.0%}" for kind, count in weights.most_common())
    longer = f", or {longest:,} with {spelling('context')}" if longest > network.context else ""
    own = modelfile(name, path)
    defaults = default_sampling(name, path).given()
    sampling = [f"{spelling(option)} {value!r}" for option, value in defaults.items()]

    def running(offer: Offer) -> tuple[str, str]:
        facts = [f"about {size_text(offer.memory)}, which {'fits' if offer.fits else 'does not fit'}", offer.speed_text]
        quant = f" with {spelling('quant')} {offer.quant}" if offer.quant else ""
        return "Memory", "; ".join(filter(None, facts)) + quant

    return [
        ("Path", str(path)),
        ("Size", f"{size_text(offer.size)}, {offer.type}"),
        *map(running, (offer, *offer.other_quants)),
        ("Weights", f"{weights.total():,} ({shares})"),
        ("Context", f"{network.context:,} tokens{longer}"),
        ("Sampling", " ".join(sampling) or "llmchat's defaults"),
        *([("System", one_line(own.system, 100))] if own.system else []),
        ("Format", _format(path, spelling)),
    ]


def _format(path: Path, spelling: Spelling) -> str:
    try:
        return choose_format(load_tokenizer(path)).name
    except LlmchatError as error:
        return f"none. {error.spelled(spelling)}"
