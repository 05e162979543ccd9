"""From whatever `--model` says to a GGUF file or a model folder on this machine."""

import difflib
import os
from pathlib import Path

from llmchat.core.catalog.hub_cache import cached
from llmchat.core.catalog.names import (
    Repository,
    Suggestion,
    Use,
    gguf_models,
    parse_repository,
    suggestion_for,
    suggestions,
)
from llmchat.core.errors import LlmchatError
from llmchat.core.text import one_line
from llmchat.core.values.events import Notice, Report, ignore
from llmchat.core.weights.files import size_text
from llmchat.core.weights.safetensors_file import shards

FILE_ENDINGS = (".gguf", ".safetensors", ".bin", ".json", ".model")


def locate(
    name: str,
    report: Report = ignore,
    *,
    use: Use | None = None,
    with_draft_model: bool = False,
    with_tokenizer: bool = True,
) -> Path:
    """Return a model's path. If no complete copy is here, download it, and perhaps the draft model that it names."""
    if path := find_here(name):
        return path
    repository = parse_repository(name)
    if not repository or means_a_file(name):
        raise not_found(name)
    from llmchat.core.catalog.download import download

    model, draft_model = suggestion_for(repository), missing_draft_model(repository)
    if with_draft_model and model and draft_model:
        both = f"{model.name} ({size_text(model.size)}) comes with {draft_model.name} ({size_text(draft_model.size)})"
        report(Notice(f"{both}, a draft model that makes its replies faster."))
    path = download(repository, report, use=use, with_tokenizer=with_tokenizer)
    if with_draft_model:
        fetch_draft_model(repository, report)
    return path


def missing_draft_model(repository: Repository) -> Suggestion | None:
    """Return the draft model that a suggested model names, unless it is here already."""
    model = suggestion_for(repository)
    if model and model.draft_model and (its := parse_repository(model.draft_model)) and not cached(its):
        return suggestions()[model.draft_model]
    return None


def fetch_draft_model(repository: Repository, report: Report) -> None:
    """Download a suggested model's draft model. The model runs without it, so a failure is only a notice."""
    if (draft_model := missing_draft_model(repository)) and (its := parse_repository(draft_model.repository)):
        from llmchat.core.catalog.download import download

        try:
            download(its, report, with_mmproj=False)  # drafting never shows it a picture
        except LlmchatError as error:
            advice = f" The model runs without it; `llmchat models pull {draft_model.name}` tries again."
            report(Notice(*error.args, advice))


def find_here(name: str) -> Path | None:
    """Find a model on this machine: by path, then in the Hugging Face cache, then by a listed name."""
    if os.path.exists(typed := os.path.expanduser(name)):
        return _model_at(Path(typed).absolute())  # not resolved: the parts of a split model are links in one folder
    if (repository := parse_repository(name)) and (path := cached(repository)):
        return path
    from llmchat.core.catalog.ollama import is_called
    from llmchat.core.catalog.stores import find_models

    matches = [model.path for model in find_models() if is_called(model.name, name)]
    if len(matches) > 1:
        raise LlmchatError(f"Several models are called {name}. Give a path: {', '.join(map(str, matches))}.")
    return matches[0] if matches else None


def _model_at(path: Path) -> Path:
    folder = path.parent if path.name == "config.json" or _is_safetensors(path) else path
    if os.path.isdir(folder) and not os.path.exists(folder / "config.json"):
        inside = list(gguf_models([file.name for file in folder.glob("*")]).values())
        fix = (
            f"Give a file in it, such as {inside[0]}" if inside else "Give a .gguf file or a Hugging Face model folder"
        )
        raise LlmchatError(f"{folder} is a folder without a config.json. {fix}.")
    if _is_safetensors(path) and path not in (wanted := shards(folder)):
        raise LlmchatError(f"{path} is not what config.json goes with. Give the folder, with {wanted[0].name} in it.")
    return folder


def _is_safetensors(path: Path) -> bool:
    return path.suffix == ".safetensors" and not os.path.isdir(path)


def means_a_file(name: str) -> bool:
    """Recognise a mistyped path such as models/mine.gguf, which looks like owner/repo but must stay offline."""
    if name.count("/") != 1:
        return False
    return name.partition(":")[0].lower().endswith(FILE_ENDINGS) or os.path.isdir(name.partition("/")[0])


def not_found(name: str) -> LlmchatError:
    from llmchat.core.catalog.stores import find_models

    known = [*suggestions(), *(model.name for model in find_models())]
    nearest = difflib.get_close_matches(name[:200], known, n=1)
    hint = f"Did you mean {nearest[0]}?" if nearest else "Check the path, or see `llmchat models`."
    if parse_repository(name) and not means_a_file(name):
        hint = f"Get it with `llmchat models pull {name}`."
    elif parse_repository(name) and not name.lower().endswith(FILE_ENDINGS):
        hint += f" For the repository, write hf.co/{name}."
    return LlmchatError(f"There is no model {one_line(name, 300)!r} on this machine. {hint}")
