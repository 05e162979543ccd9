"""Which file holds the encoder of pictures that goes with a model."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from llmchat.core.errors import LlmchatError
from llmchat.core.weights.files import read_object
from llmchat.core.weights.gguf_file import PROJECTOR_KEYS, part_names, read_header
from llmchat.core.weights.vision.families import GEMMA4_UNIFIED, families_of_gguf, family_of_folder

_NOT_A_NAME = re.compile(r"mmproj|model|ud|b?f(16|32)|[it]?q\d\w*|mxfp4\w*|\d{5}|of")


@dataclass(frozen=True)
class EncoderSource:
    path: Path  # a model's folder, an mmproj file, or a GGUF model with the encoder inside
    family: str


def find_vision(model: Path, width: int, projector: Path | None = None) -> EncoderSource | None:
    """Find a model's vision encoder, if we can run it. `width` is the embeddings'; `projector` is ollama's mmproj."""
    if os.path.isdir(model):
        config = read_object(model / "config.json")
        family = family_of_folder(config.get("model_type"))
        return EncoderSource(model, family) if family and config.get("vision_config") is not None else None
    header = read_header(model)
    families = families_of_gguf(header.metadata.get("general.architecture"))
    if not families:
        return None
    if inside := {entry.name for entry in header.entries if entry.name.startswith("v.")}:
        has_layers = any(name.startswith("v.blk.") for name in inside)
        return EncoderSource(model, GEMMA4_UNIFIED if GEMMA4_UNIFIED in families and not has_layers else families[0])
    unreadable = None
    for path in [projector] if projector else encoders_near(model):
        try:
            metadata = read_header(path).metadata
        except LlmchatError:
            unreadable = unreadable or EncoderSource(path, families[0])
            continue
        family = next((metadata[key] for key in PROJECTOR_KEYS if key in metadata), None)
        fits = family in families and metadata.get("clip.vision.projection_dim", width) == width
        if fits and (projector or not _is_in_doubt(path, model)):
            return EncoderSource(path, str(family))
    return unreadable  # text still works, and the first picture gets its error


def by_speed(names: Iterable[str]) -> list[str]:
    """Sort a model's mmproj files so that the fastest comes first."""

    def rank(name: str) -> tuple[bool, bool, str]:
        return "q8" not in name.lower(), "f32" in name.lower(), name

    return sorted(names, key=rank)


def encoders_near(model: Path) -> list[Path]:
    """Return the mmproj files that may be a model's. Among many models, their names must agree or say nothing."""
    is_split = len(part_names(model.name)) > 1  # publishers give those a folder each, below the mmproj file
    own = _words(model.name)
    for folder in model.parents[: 2 if is_split else 1]:
        encoders = by_speed(path.name for path in folder.glob("*.gguf") if is_mmproj(path.name))
        is_alone = not _other_models(folder, model)
        named = [name for name in encoders if _words(name) == own]
        others = [name for name in encoders if name not in named and (is_alone or not _words(name))]
        if named or others:
            return [folder / name for name in named + others]
    return []


def is_mmproj(file: str) -> bool:
    return "mmproj" in file.lower()


def _other_models(folder: Path, model: Path) -> list[Path]:
    own = _words(model.name)
    return [path for path in folder.glob("*.gguf") if not is_mmproj(path.name) and _words(path.name) != own]


def _is_in_doubt(encoder: Path, model: Path) -> bool:
    """Return whether another model of the folder could own the encoder too. A wrong one would give fluent nonsense."""
    name, fit = read_header(model).metadata.get("general.name"), _fit(model)
    if _words(encoder.name) or (name and read_header(encoder).metadata.get("general.name") == name):
        return False
    return any(_fit(other) == fit for other in _other_models(encoder.parent, model))


def _fit(model: Path) -> tuple[list[str], object] | None:
    """Return the families and the width of the encoders that would run with a model."""
    with suppress(LlmchatError):
        metadata = read_header(model).metadata
        architecture = metadata.get("general.architecture")
        return families_of_gguf(architecture), metadata.get(f"{architecture}.embedding_length")
    return None


def _words(file: str) -> list[str]:
    """Return the words of a model's file name, without its tensor type and the like."""
    return [word for word in re.split(r"[-.]", file.lower())[:-1] if not _NOT_A_NAME.fullmatch(word)]
