"""Chat with a language model on your own computer. Each name here is imported at its first use."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from llmchat.api import LoadedModel, TextStream, load, load_embedder, load_tokenizer
    from llmchat.core.embedding.embedder import Embedder
    from llmchat.core.errors import LlmchatError
    from llmchat.core.formats.load import load_format

__version__ = "0.3.0"
__all__ = [
    "Embedder",
    "LlmchatError",
    "LoadedModel",
    "TextStream",
    "load",
    "load_embedder",
    "load_format",
    "load_tokenizer",
]

_HOMES = {"Embedder": "core.embedding.embedder", "LlmchatError": "core.errors", "load_format": "core.formats.load"}


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module 'llmchat' has no attribute {name!r}")
    from importlib import import_module

    return getattr(import_module(f"llmchat.{_HOMES.get(name, 'api')}"), name)


def __dir__() -> list[str]:
    return __all__
