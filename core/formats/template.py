"""A model's own Jinja template as a prompt format."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from itertools import groupby

from llmchat.core.base.messages import Message
from llmchat.core.formats.layout import system_into_user
from llmchat.core.formats.prompt_format import PromptFormat
from llmchat.core.formats.sandbox import TemplateRefusal
from llmchat.core.formats.tokenizers.tokenizer import Tokenizer

_SYSTEM = "qzsystemzq"  # no template says this


class Template(PromptFormat):
    name = "the model's own template"
    writes_space_prefix = True

    def __init__(self, fill: Callable[[Mapping[str, object]], str], tokenizer: Tokenizer) -> None:
        """`fill` gives the template's text for some variables."""
        self._fill = fill
        names = {token: name for name, token in tokenizer.markers.items()}
        bos, eos = ("" if token is None else names.get(token, "") for token in (tokenizer.bos, tokenizer.eos))
        self._variables = {"bos_token": bos, "eos_token": eos, "add_generation_prompt": True, "tools": None}
        question = Message.of("user", "Hi")
        without = self._run([question])
        with_system = ""
        with suppress(TemplateRefusal):
            with_system = self._run([Message.of("system", _SYSTEM), question])
        # Some templates refuse a system prompt, and some leave it out without a word.
        before, found, after = with_system.partition(_SYSTEM)
        self._takes_system = bool(found)
        has_default = found and without.startswith(before) and without[len(before) :].endswith(after)
        self.default_system = without[len(before) :].removesuffix(after) if has_default else None

    def _run(self, messages: list[Message]) -> str:
        return self._fill(
            {**self._variables, "messages": [{"role": message.role, "content": message.text} for message in messages]}
        )

    def render(self, messages: list[Message], unfinished: str, tokenizer: Tokenizer) -> str:
        if not self._takes_system:
            messages = system_into_user(messages)
        try:
            text = self._run(messages)
        except TemplateRefusal:
            text = self._run(_alternating(messages))
        # After plain text such as "[/INST]", the reply began with a space that decoding dropped.
        if unfinished and tokenizer.add_space_prefix and not text[-1:].isspace():
            text += " "
        return text + unfinished


def _alternating(messages: list[Message]) -> list[Message]:
    """The one shape that every template takes: at most one system prompt, then user and assistant in turn."""
    ordered = sorted(messages, key=lambda message: message.role != "system")
    joined = [
        Message.of(role, "\n\n".join(message.text_with_files for message in run))
        for role, run in groupby(ordered, key=lambda message: message.role)
    ]
    first = int(joined[0].role == "system")
    return joined if joined[first].role == "user" else [*joined[:first], Message.of("user", ""), *joined[first:]]
