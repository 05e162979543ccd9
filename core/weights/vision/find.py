"""Which file holds the encoder of pictures that goes with a model."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from llmchat.core.base.errors import LlmchatError
from llmchat.core.weights.files import read_object
from llmchat.core.weights.gguf_file import PROJECTOR_KEYS, read_header
from llmchat.core.weights.vision.families import GEMMA4_UNIFIED, families_of_gguf, family_of_folder

_NOT_A_NAME = re.compile(r"mmproj|model|ud|b?f(16|32)|i?q\d\w*|mxfp4\w*|\d{5}|of")


@dataclass(frozen=True)
class Source:
    path: Path  # a model's folder, an mmproj file, or a GGUF model with the encoder inside
    family: str


def find_vision(model: Path, width: int, projector: Path | None = None) -> Source | None:
    """If the model has one that we can run. `width` is that of its embeddings; `projector` is ollama's mmproj file."""
    if os.path.isdir(model):
        config = read_object(model / "config.json")
        family = family_of_folder(config.get("model_type"))
        return Source(model, family) if family and config.get("vision_config") is not None else None
    header = read_header(model)
    families = families_of_gguf(header.metadata.get("general.architecture"))
    if not families:
        return None
    if inside := {entry.name for entry in header.entries if entry.name.startswith("v.")}:
        has_layers = any(name.startswith("v.blk.") for name in inside)
        return Source(model, GEMMA4_UNIFIED if GEMMA4_UNIFIED in families and not has_layers else families[0])
    for path in [projector] if projector else _beside(model):
        try:
            metadata = read_header(path).metadata
        except LlmchatError:
            return Source(path, families[0])  # text still works, and the first picture gets this error
        family = next((metadata[key] for key in PROJECTOR_KEYS if key in metadata), None)
        if family in families and metadata.get("clip.vision.projection_dim", width) == width:
            return Source(path, str(family))
    return None


def by_speed(names: Iterable[str]) -> list[str]:
    """Of a model's mmproj files: the one to use comes first."""

    def rank(name: str) -> tuple[bool, bool, str]:
        return "q8" not in name.lower(), "f32" in name.lower(), name

    return sorted(names, key=rank)


def _beside(model: Path) -> list[Path]:
    """A folder may hold many models. Then the names have to agree, unless the encoder's says nothing."""
    files = [path.name for path in model.parent.glob("*.gguf")]
    encoders = by_speed(name for name in files if "mmproj" in name.lower())
    own = _words(model.name)
    is_alone = all(_words(name) == own for name in files if name not in encoders)
    named = [name for name in encoders if _words(name) == own]
    others = [name for name in encoders if name not in named and (is_alone or not _words(name))]
    return [model.with_name(name) for name in named + others]


def _words(file: str) -> list[str]:
    """Of the model's name, without its tensor type and the like."""
    return [word for word in re.split(r"[-.]", file.lower())[:-1] if not _NOT_A_NAME.fullmatch(word)]
