"""Where llmchat keeps its files. Nothing is created by asking."""

import os
from pathlib import Path

import platformdirs


def _folder(variable: str, usual: Path) -> Path:
    return Path(os.environ.get(variable) or usual)


def data_folder() -> Path:
    """Return the folder for what cannot be made again: the conversations."""
    return _folder("LLMCHAT_DATA", platformdirs.user_data_path("llmchat", appauthor=False))


def config_folder() -> Path:
    return _folder("LLMCHAT_CONFIG", platformdirs.user_config_path("llmchat", appauthor=False))


def cache_folder() -> Path:
    """Return the folder for what is safe to delete: compiled kernels and quantised models."""
    return _folder("LLMCHAT_CACHE", platformdirs.user_cache_path("llmchat", appauthor=False))
