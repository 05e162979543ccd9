"""A prompt format that is plain data: the text around each role's messages."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from llmchat.core.base.errors import LlmchatError
from llmchat.core.base.messages import Message
from llmchat.core.formats.prompt_format import PromptFormat
from llmchat.core.formats.tokenizers.markers import END_NAMES
from llmchat.core.formats.tokenizers.tokenizer import Tokenizer

CONTENT = "{content}"

_LIKE_A_MARKER = re.compile(r"<+[^<>\s]+>+|\[/?[A-Z_]+\]")


@dataclass
class Layout(PromptFormat):
    """The keys of a format file; docs/formats.md describes them."""

    name: str
    user: str
    assistant: str
    stop: list[str]
    start: str = ""
    system: str | None = None
    system_in: str | None = None
    default_system: str | None = None
    strip: list[str] = field(default_factory=list)
    strip_after_joining: bool = False
    plain: list[str] = field(default_factory=list)
    otherwise: "Layout | None" = None
    places: Mapping[str, str] = field(default_factory=dict)  # key -> file and line, for errors

    def missing_marker(self, tokenizer: Tokenizer) -> tuple[str, str] | None:
        """A key, and a marker in it that the vocabulary lacks."""
        for key in ("start", "system", "user", "assistant"):
            for part in tokenizer.markup.split((getattr(self, key) or "").replace(CONTENT, " ")):
                for marker in _LIKE_A_MARKER.findall(part) if isinstance(part, str) else ():
                    if marker not in self.plain:
                        return key, marker
        lacking = [name for name in self.stop if name not in tokenizer.markers]
        # A family's models differ in which of the usual end tokens they have.
        wrong = lacking if lacking == self.stop else [name for name in lacking if name not in END_NAMES]
        return ("stop", wrong[0]) if wrong else None

    def suited_to(self, tokenizer: Tokenizer) -> "Layout":
        missing = self.missing_marker(tokenizer)
        if missing is None:
            return self
        if self.otherwise is not None:
            return self.otherwise.suited_to(tokenizer)
        key, marker = missing
        as_text = "give it to --stop" if key == "stop" else "list it under `plain`"
        raise LlmchatError(
            f"{self.places[key]}: this model has no token {marker!r}. Choose another --format, or correct the file; "
            f"if it is meant as ordinary text, {as_text}."
        )

    def stop_ids(self, tokenizer: Tokenizer) -> frozenset[int]:
        names = self.suited_to(tokenizer).stop
        return tokenizer.end_ids | {tokenizer.markers[name] for name in names if name in tokenizer.markers}

    def render(self, messages: list[Message], unfinished: str, tokenizer: Tokenizer) -> str:
        layout = self.suited_to(tokenizer)
        turns = [getattr(layout, turn.role).replace(CONTENT, turn.text_with_files) for turn in layout._turns(messages)]
        opening = layout.assistant.partition(CONTENT)[0]
        # A space before the reply belongs to the reply's first token.
        return "".join([layout.start, *turns, opening + unfinished if unfinished else opening.rstrip(" ")])

    def _turns(self, messages: list[Message]) -> list[Message]:
        if self.default_system is not None and messages[0].role != "system":
            messages = [Message.of("system", self.default_system), *messages]
        steps = [self._stripped, self._joined]
        for step in reversed(steps) if self.strip_after_joining else steps:
            messages = step(messages)
        return messages

    def _stripped(self, messages: list[Message]) -> list[Message]:
        return [Message.of(one.role, one.text.strip()) if one.role in self.strip else one for one in messages]

    def _joined(self, messages: list[Message]) -> list[Message]:
        if self.system is not None and self.system_in is None:
            return messages
        return system_into_user(messages, self.system, last=self.system_in == "last user")


def system_into_user(messages: list[Message], text: str | None = None, *, last: bool = False) -> list[Message]:
    """For a model without system turns: the system prompt, set in `text`, goes before the first user message."""
    text = CONTENT + "\n\n" if text is None else text
    before = "".join(text.replace(CONTENT, message.text_with_files) for message in messages if message.role == "system")
    others = [message for message in messages if message.role != "system"]
    index = [index for index, message in enumerate(others) if message.role == "user"][-1 if last else 0]
    others[index] = Message.of("user", before + others[index].text_with_files)
    return others
