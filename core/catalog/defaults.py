"""The sampling settings that a model's makers recommend, from wherever they are stated."""

from pathlib import Path

from llmchat.core.catalog.hub_cache import repository_folder
from llmchat.core.catalog.names import parse_repository, suggestions
from llmchat.core.catalog.ollama import modelfile
from llmchat.core.config.options import ReplyOptions
from llmchat.core.weights.load import generation_defaults


def default_sampling(name: str, path: Path) -> ReplyOptions:
    """Return those of ollama's Modelfile, over those of the model's files, over those of suggested.toml."""
    return modelfile(name, path).options.over(generation_defaults(path).over(_suggested(path)))


def _suggested(path: Path) -> ReplyOptions:
    """Return a suggested model's settings, for any quant of its repository."""
    for model in suggestions().values() if "snapshots" in path.parts else ():
        repository = parse_repository(model.repository) if model.sampling else None
        if repository and path.is_relative_to(repository_folder(repository.id)):
            return ReplyOptions.parse(model.sampling)
    return ReplyOptions()
