"""The models on offer, for `llmchat models` and the app's picker: those on this machine, and those suggested."""

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
from gguf import LlamaFileType

from llmchat.core.backends.catalog.hub_cache import cached
from llmchat.core.backends.catalog.names import parse_repository, suggestions
from llmchat.core.backends.catalog.resolve import missing_companion
from llmchat.core.backends.catalog.stores import Found, find_models
from llmchat.core.base.errors import LlmchatError
from llmchat.core.base.limits import container_memory
from llmchat.core.weights.assemble import assemble
from llmchat.core.weights.convert import conversions, resident
from llmchat.core.weights.files import size_text
from llmchat.core.weights.gguf_file import read_metadata
from llmchat.core.weights.load import applied_quant, read_checkpoint, size_on_disk
from llmchat.core.weights.spec import Network
from llmchat.core.weights.tensors import size_of

OVERHEAD = 10**9  # the program, and the cache of a conversation
Q8_SHARE = 34 / 64  # what the default quant leaves of 16-bit safetensors


@dataclass(frozen=True)
class Offer:
    name: str  # to show
    model: str  # to give as `--model`
    source: str  # "Hugging Face", "ollama", "LM Studio", "settings" or "suggested"
    size: int  # bytes on the disk, or to download
    type: str  # such as Q4_K_M
    memory: int  # an estimate of the bytes that running it takes
    note: str = ""

    @property
    def fits(self) -> bool:
        return self.memory <= min(psutil.virtual_memory().total, container_memory())


def found_models() -> list[Offer]:
    return sort_out(find_models())[0]


def sort_out(found: list[Found]) -> tuple[list[Offer], list[Found]]:
    """What llmchat can run; and the embedding, image, damaged and other models that share those folders."""
    names = Counter(model.name.lower() for model in found)
    offers, others = [], []
    for model in found:
        # A file is remembered by its path, which stays right when a namesake turns up.
        by_name = model.source in ("Hugging Face", "ollama") and names[model.name.lower()] == 1
        try:
            offers.append(describe(model, model.name if by_name else str(model.path)))
        except (LlmchatError, OSError):
            others.append(model)
    return offers, others


def suggested_models() -> list[Offer]:
    """Those not yet downloaded."""
    offers = []
    for name, model in suggestions().items():
        if (repository := parse_repository(name)) and not cached(repository):
            memory = int(model.size * (1 if repository.quant else Q8_SHARE)) + OVERHEAD
            note = model.note
            if companion := missing_companion(repository):
                note += f"; with its companion {companion.name} ({size_text(companion.size)})"
            offers.append(Offer(name, name, "suggested", model.size, model.type, memory, note))
    return offers


def describe(found: Found, model: str) -> Offer:
    path = found.path
    network = assemble(read_checkpoint(path), context=None)
    new = conversions(network, applied_quant(path))
    memory = sum(size_of(new.get(matrix, matrix)) for matrix in resident(network)) + OVERHEAD
    return Offer(found.name, model, found.source, size_on_disk(path), _type(path, network), memory)


def _type(path: Path, network: Network) -> str:
    """The mixture's name, where the file has one that we know; else the commonest tensor type."""
    with suppress(ValueError, IndexError):
        if path.is_file():
            return LlamaFileType(read_metadata(path).get("general.file_type", -1)).name.split("_", 1)[1]
    return Counter(matrix.kind.name for matrix in resident(network)).most_common(1)[0][0]
