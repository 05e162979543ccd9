"""Deleting what llmchat itself fetched or made for a model, and nothing else."""

import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from llmchat.core.catalog.hub_cache import file_names, repository_folder
from llmchat.core.catalog.names import Repository, gguf_models, parse_repository, pick_gguf
from llmchat.core.catalog.resolve import find_here, not_found
from llmchat.core.errors import LlmchatError
from llmchat.core.text import reason
from llmchat.core.weights.gguf_file import part_names
from llmchat.core.weights.quant_cache import copies_folder
from llmchat.core.weights.vision.find import encoders_near


def remove(name: str) -> int:
    """Remove a model, and return the bytes freed. A repository without a quant means all that we fetched from it."""
    repository = None if os.path.exists(name) else parse_repository(name)
    folder = repository_folder(repository.id) if repository else None
    try:
        files = list(_fetched(repository, folder)) if repository and folder else []
        if repository and not repository.quant and folder and folder.exists():
            sources = [*folder.glob("snapshots/*"), *folder.glob("snapshots/**/*.gguf")]
        else:
            sources = [path.with_name(part_names(path.name)[0])] if (path := find_here(name)) else []
            sources += [encoder for source in sources for encoder in encoders_near(source) if source.is_file()]
        # The name may also be the path of a model that is gone, and has left its copies.
        copies = {copies_folder(source) for source in [*sources, Path(os.path.expanduser(name))]}
        files += [file for copy in copies for file in copy.glob("*")]
        if not files and not sources:
            raise not_found(name)
        if not files:
            raise LlmchatError(f"llmchat did not fetch or make {name}, so it stays. Use the program that brought it.")
        freed = sum(file.stat().st_size for file in files)
        for file in files:
            file.unlink()
        for copy in copies:
            shutil.rmtree(copy, ignore_errors=True)
        if folder:
            _tidy(folder)
    except OSError as error:
        raise LlmchatError(f"Cannot remove {error.filename}: {reason(error)}. Close what uses it.") from None
    return freed


def _fetched(repository: Repository, folder: Path) -> Iterator[Path]:
    for work in folder.glob("llmchat/*/"):
        marks = {mark: mark.rpartition(".")[0] for mark in file_names(work)}
        chosen = set(marks.values())
        if repository.quant:
            model = chosen.intersection(part_names(pick_gguf(chosen, repository.quant) or ""))
            others = {*chosen, *file_names(folder / "snapshots" / work.name)} - model
            # An encoder of pictures serves all the quants, and goes with the last.
            is_last = model and not gguf_models(others)
            chosen = model | {name for name in chosen if is_last and name.endswith(".gguf")}
        for mark, name in marks.items():
            if name in chosen:
                file = folder / "snapshots" / work.name / name
                # A link is huggingface_hub's work: another program has fetched the file again since.
                if mark.endswith(".ours") and file.is_file() and not file.is_symlink():
                    yield file
                yield work / mark


def _tidy(folder: Path) -> None:
    """Leave no empty repository behind for other programs to list."""
    if set(file_names(folder)) <= {"refs/main", "llmchat/lock"} and not any(p.is_symlink() for p in folder.rglob("*")):
        with suppress(OSError):
            shutil.rmtree(folder)
