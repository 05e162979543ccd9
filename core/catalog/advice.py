"""Helping a user to choose a model: what each can do, which suits this computer, and which a wrong name meant."""

import re
from collections.abc import Iterable
from contextlib import suppress

from llmchat.core.catalog import speed
from llmchat.core.catalog.listing import Offer
from llmchat.core.catalog.names import parse_repository, shown_name, suggestions
from llmchat.core.catalog.ollama import modelfile
from llmchat.core.catalog.resolve import find_here, not_found
from llmchat.core.catalog.stores import FoundModel, find_models
from llmchat.core.errors import LlmchatError
from llmchat.core.formats.thoughts import built_in_thoughts
from llmchat.core.text import one_line
from llmchat.core.tokenizers.load import chat_settings
from llmchat.core.weights.assemble import assemble
from llmchat.core.weights.gguf_file import read_metadata
from llmchat.core.weights.load import read_checkpoint
from llmchat.core.weights.vision.find import find_vision

READING_SPEED = 7  # tokens a second; below it, a reader waits for the model
_THINKS = re.compile(r"enable_thinking|reasoning_effort|\[THINK\]|<think>(?!.*</think>)", re.DOTALL)
_CALLS_TOOLS = re.compile(r"\b(xml_)?tools\b")
# A special token of each family that was trained to call tools.
_CALL_TOKENS = ("<tool_call>", "[TOOL_CALLS]", "<|tool_call>", "<|call|>", "<|tool_call_start|>", "<|python_tag|>")


def descriptions(offers: Iterable[Offer]) -> dict[str, str]:
    """Return, by each offer's `model`, what it is good for if that is known, and what it can do beside writing."""
    models = {name: found for found in find_models() for name in (found.name, str(found.path))}
    described = {}
    for offer in offers:
        described[offer.model] = suggestions()[offer.name].note if offer.name in suggestions() else offer.note
        if not described[offer.model] and offer.model in models:
            with suppress(LlmchatError, OSError):
                abilities = _abilities(models[offer.model])
                described[offer.model] = ", ".join(abilities).capitalize() or "Text only"
    return described


def _abilities(model: FoundModel) -> list[str]:
    """Judge by the vision encoder and the words of the chat template, since running the template is slow."""
    path, template = model.path, chat_settings(model.path)[0] or ""
    thinks, calls_tools = bool(_THINKS.search(template)), bool(_CALLS_TOOLS.search(template))
    if not template and model.source == "ollama":  # it keeps templates apart, so the special tokens have to tell
        tokens = read_metadata(path).get("tokenizer.ggml.tokens")
        names = set(tokens) if isinstance(tokens, list) else set()
        thinks = any(names.intersection(thought.signs) for thought in built_in_thoughts().values())
        calls_tools = bool(names.intersection(_CALL_TOKENS))
    width = assemble(read_checkpoint(path), context=None).embedding.columns
    holds = {
        "sees pictures": find_vision(path, width, modelfile(model.name, path).projector),
        "thinks": thinks,
        "calls tools": calls_tools,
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
