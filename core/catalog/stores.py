"""Finding the models that are already on this machine, wherever other programs keep them."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from llmchat.core.catalog import ollama
from llmchat.core.catalog.hub_cache import cached_models, hub_folder
from llmchat.core.catalog.names import gguf_models, stem
from llmchat.core.config.settings import load_settings
from llmchat.core.errors import LlmchatError
from llmchat.core.text import read_text
from llmchat.core.weights.files import read_object
from llmchat.core.weights.safetensors_file import INDEX, SINGLE

MAX_FOLDERS = 20_000  # looked into below each place


@dataclass(frozen=True)
class FoundModel:
    name: str
    path: Path
    source: str


def find_models() -> list[FoundModel]:
    """Find models by their file names alone. One that is linked from several places is given once."""
    found = [*_hugging_face(), *(FoundModel(name, layers["model"], "ollama") for name, layers in ollama.models())]
    for folder in _lm_studio_folders():
        found += _below(folder, "LM Studio")
    for folder in load_settings().model_folders:
        found += _below(folder, "settings")
    unique: dict[tuple[str, str], FoundModel] = {}
    for model in found:  # ollama gives one file several names, and people use them all
        unique.setdefault((os.path.realpath(model.path), model.name if model.source == "ollama" else ""), model)
    return list(unique.values())


def _hugging_face() -> Iterator[FoundModel]:
    names = set()
    for folder in sorted(hub_folder().glob("models--*--*")):
        with suppress(LlmchatError, OSError):
            for repository, path in cached_models(folder):
                if repository not in names:
                    names.add(repository)
                    yield FoundModel(str(repository), path, "Hugging Face")


def _lm_studio_folders() -> Iterator[Path]:
    homes = [Path.home() / ".lmstudio", Path.home() / ".cache" / "lm-studio"]
    with suppress(LlmchatError):
        homes.append(Path(read_text(Path.home() / ".lmstudio-home-pointer").strip()))
    for home in filter(Path.is_absolute, dict.fromkeys(homes)):
        yield home / "models"
        with suppress(LlmchatError):
            moved = read_object(home / "settings.json").get("downloadsFolder")
            if isinstance(moved, str) and os.path.isdir(moved):
                yield Path(moved)


def _below(root: Path, source: str) -> Iterator[FoundModel]:
    seen = set()
    for folder, children, files in islice(os.walk(root, followlinks=True), MAX_FOLDERS):
        if (real := os.path.realpath(folder)) in seen:  # links may form a loop
            children.clear()
            continue
        seen.add(real)
        children[:] = sorted(child for child in children if not child.startswith("."))
        if "config.json" in files and (SINGLE in files or INDEX in files):
            yield FoundModel(Path(folder).name, Path(folder), source)
        for file in gguf_models([file for file in files if not file.startswith(".")]).values():
            yield FoundModel(stem(file), Path(folder, file), source)
