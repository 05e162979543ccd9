"""Names of models on the Hugging Face Hub, and which of a repository's files they mean."""

import re
import tomllib
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from functools import cache
from importlib import resources
from typing import Any

from llmchat.core.weights.gguf_file import part_names

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
USUAL_QUANTS = ("Q4_K_M", "Q4_0", "Q8_0")  # in this order, when a name does not say

_REPOSITORY = re.compile(
    r"(?:(?:https?://)?(?:huggingface\.co|hf\.co)/)?(?P<id>\w[\w.-]{0,95}/\w[\w.-]{0,95})"
    r"(?:(?::|/(?:blob|resolve)/main/)(?P<quant>[^?]+)(?:\?.*)?|/|/tree/main)?",
    re.ASCII,
)
_QUANT = re.compile(r"(?:^|[-_./])((?:UD-)?[IT]?Q\d(?:_[0-9A-Z]+)*|B?FP?16|FP?32)$", re.IGNORECASE)


@dataclass(frozen=True)
class Repository:
    id: str  # owner/repo
    quant: str | None = None  # or a GGUF file's name

    def __str__(self) -> str:
        return f"{self.id}:{self.quant}" if self.quant else self.id


@cache
def suggestions() -> dict[str, dict[str, Any]]:
    return tomllib.loads((resources.files(__package__) / "suggested.toml").read_text(encoding="utf-8"))


def parse_repository(name: str) -> Repository | None:
    """From a short name, owner/repo[:QUANT], or the address of a repository or of a file in it."""
    match = _REPOSITORY.fullmatch(suggestions().get(name.lower(), {}).get("repository", name))
    return Repository(match["id"], match["quant"]) if match else None


def stem(file: str) -> str:
    """Without the extension and the number of the part."""
    return re.sub(r"(-\d{5}-of-\d{5})?\.gguf$", "", file, flags=re.IGNORECASE)


def gguf_models(files: Collection[str]) -> dict[str, str]:
    """The first file of each GGUF model, under its quant where that tells it from the rest."""
    firsts = {
        part_names(file)[0]
        for file in files
        if file.lower().endswith(".gguf") and not re.search(r"mmproj|imatrix\.gguf$", file, re.IGNORECASE)
    }
    # Some repositories have a model both whole and split. The shorter name, which is the whole one, wins.
    by_stem = {stem(file): file for file in sorted(firsts, key=lambda file: (-len(file), file))}
    quants = {name: match[1].upper() if (match := _QUANT.search(name)) else name for name in by_stem}
    taken = Counter(quants.values())
    return {quant if taken[quant] == 1 else name: by_stem[name] for name, quant in sorted(quants.items())}


def pick_gguf(files: Collection[str], quant: str | None) -> str | None:
    models = gguf_models(files)
    if quant is None:
        usual = [models[name] for name in USUAL_QUANTS if name in models]
        return usual[0] if usual else next(iter(models.values())) if len(models) == 1 else None
    wanted = stem(quant).lower()
    return next((file for name, file in models.items() if wanted in (name.lower(), stem(file).lower())), None)
