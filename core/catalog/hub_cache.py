"""The Hugging Face cache, which llmchat shares with other programs. Nothing here uses the network.

models--OWNER--REPO/refs/main                  the current commit
                    snapshots/COMMIT/FILE
                    llmchat/COMMIT/FILE.part   our download, until it is complete
                    llmchat/COMMIT/FILE.ours   says that we fetched FILE, so `remove` may delete it
"""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from llmchat.core.catalog.names import Repository, gguf_models, pick_gguf
from llmchat.core.tokenizers.from_folder import TOKENIZER_NAMES
from llmchat.core.weights.gguf_file import part_names
from llmchat.core.weights.safetensors_file import shards


def hub_folder() -> Path:
    from huggingface_hub import constants

    return Path(constants.HF_HUB_CACHE)


def repository_folder(repository_id: str) -> Path:
    """Return a repository's folder. The Hub ignores case, so a folder that differs only in case is the same."""
    exact = hub_folder() / f"models--{repository_id.replace('/', '--')}"
    alike = (folder for folder in hub_folder().glob("models--*") if folder.name.lower() == exact.name.lower())
    return exact if os.path.exists(exact) else next(alike, exact)


def snapshots(folder: Path) -> list[Path]:
    """Return a repository's snapshots: the current one first, then the newest."""
    current = b""
    with suppress(OSError):
        current = (folder / "refs" / "main").read_bytes().strip()
    found = [path for path in folder.glob("snapshots/*") if os.path.isdir(path)]
    return sorted(found, key=lambda path: (path.name.encode() != current, -path.stat().st_mtime))


def file_names(folder: Path) -> list[str]:
    return [path.relative_to(folder).as_posix() for path in folder.rglob("*") if os.path.isfile(path)]


def _has_safetensors(snapshot: Path) -> bool:
    has_tokenizer = any(os.path.exists(snapshot / name) for name in TOKENIZER_NAMES)
    return has_tokenizer and all(map(os.path.exists, [snapshot / "config.json", *shards(snapshot)]))


def _complete_ggufs(snapshot: Path) -> list[str]:
    files = set(file_names(snapshot))
    return [file for file in files if files.issuperset(part_names(file))]


def cached(repository: Repository) -> Path | None:
    """Return the model's file or folder, if all of it is here."""
    for snapshot in snapshots(repository_folder(repository.id)):
        if not repository.quant and _has_safetensors(snapshot):
            return snapshot
        if file := pick_gguf(_complete_ggufs(snapshot), repository.quant):
            return snapshot / file
    return None


def cached_models(folder: Path) -> Iterator[tuple[Repository, Path]]:
    """Yield each complete model of one repository, in each of its snapshots."""
    repository_id = folder.name.removeprefix("models--").replace("--", "/", 1)
    for snapshot in snapshots(folder):
        for quant, file in gguf_models(_complete_ggufs(snapshot)).items():
            yield Repository(repository_id, quant), snapshot / file
        if _has_safetensors(snapshot):
            yield Repository(repository_id), snapshot
