"""From whatever `--lora` names to a PEFT folder or a GGUF adapter on this machine."""

import os
from pathlib import Path

from llmchat.core.catalog.hub_cache import cached, repository_folder, snapshots
from llmchat.core.catalog.names import parse_repository
from llmchat.core.catalog.resolve import means_a_file
from llmchat.core.errors import LlmchatError
from llmchat.core.text import one_line
from llmchat.core.values.events import Report
from llmchat.core.weights.lora_files import PEFT_FILES


def find_adapter(name: str) -> Path | None:
    """Find an adapter by its path, or in the Hugging Face cache."""
    if os.path.exists(typed := os.path.expanduser(name)):
        path = Path(typed).absolute()
        return path.parent if path.name in PEFT_FILES else path
    if not (repository := parse_repository(name)):
        return None
    for snapshot in [] if repository.quant else snapshots(repository_folder(repository.id)):
        if all(os.path.exists(snapshot / file) for file in PEFT_FILES):
            return snapshot
    return cached(repository)


def locate_adapter(name: str, report: Report) -> Path:
    """Return an adapter's path. A repository is downloaded if no complete copy is here."""
    if path := find_adapter(name):
        return path
    if not (repository := parse_repository(name)) or means_a_file(name):
        raise LlmchatError(f"There is no adapter {one_line(name, 300)!r}. Check the path, or give hf.co/owner/repo.")
    from llmchat.core.catalog.download import download_adapter

    return download_adapter(repository, report)
