"""The models on offer, for `llmchat models` and the app's picker: those on this machine, and those suggested."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import psutil
from gguf import GGMLQuantizationType, LlamaFileType

from llmchat.core.catalog.hub_cache import cached
from llmchat.core.catalog.names import parse_repository, suggestions
from llmchat.core.catalog.stores import Found, find_models
from llmchat.core.engine.limits import container_memory
from llmchat.core.errors import LlmchatError
from llmchat.core.weights.architectures import architecture
from llmchat.core.weights.from_safetensors import folder_architecture, read_config
from llmchat.core.weights.gguf_file import parts, read_header, read_metadata
from llmchat.core.weights.safetensors_file import read_entries, shards

OVERHEAD = 10**9  # the program, and the cache of a conversation
Q8_SHARE = {"F32": 34 / 128, "F16": 34 / 64, "BF16": 34 / 64}  # safetensors are quantised by default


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
    """What llmchat can run, without the embedding, image and other models that share those folders."""
    found = find_models()
    names = Counter(model.name.lower() for model in found)
    offers = []
    for model in found:
        # A file is remembered by its path, which stays right when a namesake turns up.
        by_name = model.source in ("Hugging Face", "ollama") and names[model.name.lower()] == 1
        try:
            offers.append(describe(model, model.name if by_name else str(model.path)))
        except (LlmchatError, OSError):
            continue
    return offers


def suggested_models() -> list[Offer]:
    """Those not yet downloaded."""
    return [
        Offer(name, name, "suggested", m["size"], m["type"], _memory(m["size"], Q8_SHARE.get(m["type"], 1)), m["note"])
        for name, m in suggestions().items()
        if (repository := parse_repository(name)) and not cached(repository)
    ]


def describe(found: Found, model: str) -> Offer:
    path = found.path
    if path.is_dir():
        folder_architecture(read_config(path))
        files = shards(path)
        kind = _commonest([entry.kind for entry in read_entries(files[0]) if len(entry.shape) > 1])
    else:
        architecture(read_metadata(path).get("general.architecture"), path)
        files, kind = parts(path), _file_type(path)
    size = sum(file.stat().st_size for file in files)
    return Offer(
        found.name, model, found.source, size, kind, _memory(size, Q8_SHARE.get(kind, 1) if path.is_dir() else 1)
    )


def _memory(size: int, share: float) -> int:
    return int(size * share) + OVERHEAD


def _file_type(path: Path) -> str:
    try:
        return LlamaFileType(read_metadata(path).get("general.file_type", -1)).name.split("_", 1)[1]
    except (ValueError, IndexError):
        return _commonest([entry.kind for entry in read_header(path).entries if len(entry.shape) > 1])


def _commonest(kinds: list[int]) -> str:
    names = {int(kind): kind.name for kind in GGMLQuantizationType}
    return names.get(Counter(kinds).most_common(1)[0][0], "?") if kinds else "?"
