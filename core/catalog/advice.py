"""Helping a user to choose a model: what each can do, which suits this computer, and which a wrong name meant."""

import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from llmchat.core.catalog import speed
from llmchat.core.catalog.listing import Offer
from llmchat.core.catalog.names import parse_repository, shown_name, suggestions
from llmchat.core.catalog.ollama import modelfile
from llmchat.core.catalog.resolve import find_here, not_found
from llmchat.core.catalog.stores import find_models
from llmchat.core.errors import LlmchatError
from llmchat.core.text import one_line
from llmchat.core.tokenizers.from_folder import folder_chat_settings
from llmchat.core.tokenizers.from_gguf import gguf_chat_settings
from llmchat.core.weights.assemble import assemble
from llmchat.core.weights.gguf_file import read_metadata
from llmchat.core.weights.load import read_checkpoint
from llmchat.core.weights.vision.find import find_vision

READING_SPEED = 7  # tokens a second; below it, a reader waits for the model
_THINKS = re.compile(r"enable_thinking|reasoning_effort|\[THINK\]|<think>(?!.*</think>)", re.DOTALL)
_CALLS_TOOLS = re.compile(r"\b(xml_)?tools\b")


def descriptions(offers: Iterable[Offer]) -> dict[str, str]:
    """Return, by each offer's `model`, what it is good for if that is known, and what it can do beside writing."""
    paths = {name: found.path for found in find_models() for name in (found.name, str(found.path))}
    described = {}
    for offer in offers:
        described[offer.model] = suggestions()[offer.name].note if offer.name in suggestions() else offer.note
        if not described[offer.model] and offer.model in paths:
            with suppress(LlmchatError, OSError):
                abilities = _abilities(offer.model, paths[offer.model])
                described[offer.model] = ", ".join(abilities).capitalize() or "Text only"
    return described


def _abilities(name: str, path: Path) -> list[str]:
    """Judge by the encoder and the words of the chat template, since running the template needs the tokenizer."""
    template = (folder_chat_settings(path) if path.is_dir() else gguf_chat_settings(read_metadata(path)))[0] or ""
    width = assemble(read_checkpoint(path), context=None).embedding.columns
    holds = {
        "sees pictures": find_vision(path, width, modelfile(name, path).projector),
        "thinks": _THINKS.search(template),
        "calls tools": _CALLS_TOOLS.search(template),
    }
    return [ability for ability, found in holds.items() if found]


def best_suited(offers: Iterable[Offer]) -> Offer | None:
    """Return the largest of the suggested models that fits the memory and keeps up with a reader."""
    speed.measured_bandwidth.cache_clear()  # the last measurement may be from a busy moment, such as the start
    quick = [offer for offer in offers if (offer.speed or 0) >= READING_SPEED]
    suited = [offer for offer in quick if offer.fits and offer.name in suggestions()]
    return max(suited, key=lambda offer: offer.memory, default=None)


def check_name(name: str) -> None:
    """Raise unless the name is of a model that is here, or of a repository. A model here that contains it is named."""
    if parse_repository(name) or find_here(name):
        return
    if meant := [model.name for model in find_models() if name.lower() in model.name.lower()]:
        raise LlmchatError(f"There is no model {one_line(name, 300)!r}. Did you mean {shown_name(meant[0])}?")
    raise not_found(name)
