"""Names of models on the Hugging Face Hub, and which of a repository's files they mean."""

import re
import tomllib
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cache
from importlib import resources
from typing import Literal

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
TASK_MODELS = {  # short names of models that do one job and do not chat
    "granite-embedding": "ibm-granite/granite-embedding-107m-multilingual",
    "granite-docling": "ibm-granite/granite-docling-258M",
}
USUAL_QUANTS = ("Q4_K_M", "Q4_0", "Q8_0")  # in this order, when a name does not say

Use = Literal["writing", "embedding"]  # what a model is wanted for; reranking counts as embedding

_REPOSITORY = re.compile(
    r"(?:(?:https?://)?(?:huggingface\.co|hf\.co)/)?(?P<id>\w[\w.-]{0,95}/\w[\w.-]{0,95})"
    r"(?:(?::|/(?:blob|resolve)/main/)(?P<quant>[^?]+)(?:\?.*)?|/|/tree/main)?",
    re.ASCII,
)
_QUANT = re.compile(r"(?:^|[-_./])((?:UD-)?[IT]?Q\d(?:_[0-9A-Z]+)*|B?FP?16|FP?32|MXFP4(?:_MOE)?)$", re.IGNORECASE)
# Files that go with a model: image encoders, statistics, and the heads that draft for it. The last are named in lower
# case, where a whole model that includes such a head says -MTP-.
_SIDECAR = re.compile(r"(?i:mmproj|imatrix\.gguf$)|(mtp|dflash|dspark|eagle3)-[^/]*$")
# Where two files have one quant, such a word marks the one that is a draft, or the model with or without its head.
_VARIANT = re.compile(r"(^|[-_./])((no)?mtp|draft|dflash\d?|dspark)[-_./]", re.IGNORECASE)


@dataclass(frozen=True)
class Repository:
    id: str  # owner/repo
    quant: str | None = None  # or a GGUF file's name

    def __str__(self) -> str:
        return f"{self.id}:{self.quant}" if self.quant else self.id


@dataclass(frozen=True)
class Suggestion:
    """An entry of suggested.toml, which explains the fields."""

    name: str
    repository: str
    type: str
    size: int
    note: str
    memory: int | None = None
    read: int | None = None
    draft_model: str | None = None
    sampling: dict[str, float] = field(default_factory=dict, compare=False)


@cache
def suggestions() -> dict[str, Suggestion]:
    table = tomllib.loads((resources.files(__package__) / "suggested.toml").read_text(encoding="utf-8"))
    return {name: Suggestion(name, **entry) for name, entry in table.items()}


def suggestion_for(repository: Repository) -> Suggestion | None:
    return next((one for one in suggestions().values() if one.repository.lower() == str(repository).lower()), None)


def parse_repository(name: str) -> Repository | None:
    """Parse a short name, owner/repo[:QUANT], or the address of a repository or of a file in it."""
    suggestion = suggestions().get(name.lower())
    match = _REPOSITORY.fullmatch(suggestion.repository if suggestion else TASK_MODELS.get(name.lower(), name))
    return Repository(match["id"], match["quant"]) if match else None


def shown_name(model: str) -> str:
    """Return one name for a model, however it was typed or stored, without looking at the disk."""
    if (repository := parse_repository(model)) and (repository.quant or not model.lower().endswith(".gguf")):
        suggestion = suggestion_for(repository)
        return suggestion.name if suggestion else str(repository)
    is_path = model.startswith(("/", "~", ".", "\\")) or model[1:3] in (":\\", ":/") or model.lower().endswith(".gguf")
    return stem(re.split(r"[/\\]", model.rstrip("/\\"))[-1]) if is_path else model


def stem(file: str) -> str:
    """Return a file name without its extension and the number of its part."""
    return re.sub(r"(-\d{5}-of-\d{5})?\.gguf$", "", file, flags=re.IGNORECASE)


def gguf_models(files: Collection[str]) -> dict[str, str]:
    """Return the first file of each GGUF model, keyed by its quant where that tells it from the rest."""
    from llmchat.core.weights.gguf_file import part_names  # the app does not wait for it at its start

    firsts = {part_names(file)[0] for file in files if file.lower().endswith(".gguf") and not _SIDECAR.search(file)}
    # Some repositories have a model both whole and split. The shorter name, which is the whole one, wins.
    by_stem = {stem(file): file for file in sorted(firsts, key=lambda file: (-len(file), file))}
    by_quant: dict[str, list[str]] = {}
    for name in by_stem:
        by_quant.setdefault(quant_of(name) or name, []).append(name)
    labels = {name: name for name in by_stem}
    for quant, names in by_quant.items():
        plain = [name for name in names if not _VARIANT.search(name)] or names
        if len(plain) == 1:
            labels[plain[0]] = quant
    return {labels[name]: by_stem[name] for name in sorted(by_stem)}


def quant_of(file: str) -> str | None:
    """Return the quant that a file's name states."""
    match = _QUANT.search(stem(file))
    return match[1].upper() if match else None


def pick_gguf(files: Collection[str], quant: str | None) -> str | None:
    models = gguf_models(files)
    if quant is None:
        for usual in USUAL_QUANTS:
            if file := pick_gguf(files, usual):
                return file
        return next(iter(models.values())) if len(models) == 1 else None
    spellings = {spelling.lower(): file for name, file in models.items() for spelling in (name, stem(file))}
    wanted = stem(quant).lower()
    return spellings.get(wanted) or spellings.get(f"ud-{wanted}")
