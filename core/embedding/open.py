"""From a name to an embedder. It is light to import: numpy and the engine come in only when a model is opened."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from llmchat.core.errors import LlmchatError
from llmchat.core.values.events import Report, ignore

if TYPE_CHECKING:
    from llmchat.core.embedding.embedder import Embedder

DEFAULT_EMBEDDER = "granite-embedding"
DEFAULT_EMBEDDER_SIZE = "0.2 GB"
NO_EMBEDDER = "none"


def find_embedder(option: str | None) -> tuple[str, Path] | None:
    """Return the name and the files of the embedder for search, without the network. Only the default may be absent."""
    from llmchat.core.catalog.resolve import find_here, not_found

    if option == NO_EMBEDDER:
        return None
    name = option or DEFAULT_EMBEDDER
    if not (path := find_here(name)) and option:
        raise not_found(name)
    return (name, path) if path else None


def open_embedder(
    name: str | None = None,
    report: Report = ignore,
    *,
    download: bool = True,
    threads: int | None = None,
    quantised: bool = True,
) -> "Embedder":
    """Load an embedding model or a reranker by any name that `--model` takes."""
    from llmchat.core.catalog.resolve import find_here, locate
    from llmchat.core.embedding.embedder import Embedder

    name = name or DEFAULT_EMBEDDER
    if not (path := locate(name, report, use="embedding") if download else find_here(name)):
        raise LlmchatError(f"{name} is not on this computer. Get it with `llmchat models pull {name}`.")
    shown = Path(os.path.abspath(name)).name if os.path.exists(name) else name
    return Embedder(shown, path, threads=threads, quantised=quantised, report=report)
