"""A prompt format that is plain data: the text around each role's messages."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from llmchat.core.errors import LlmchatError, OptionName
from llmchat.core.formats import gemma4, harmony
from llmchat.core.formats.calls import CallSyntax, built_in_calls, generic_calls
from llmchat.core.formats.plain_tools import without_tool_parts
from llmchat.core.formats.prompt_format import DEFAULT_LEVEL, LEVELS, USUAL_LEVELS, PromptContent, PromptFormat
from llmchat.core.formats.template import Template
from llmchat.core.formats.template_messages import system_into_user
from llmchat.core.formats.thoughts import CONTENT, Thought, thought_of_template, thought_of_vocabulary
from llmchat.core.tokenizers.markers import END_NAMES
from llmchat.core.tokenizers.tokenizer import Tokenizer
from llmchat.core.values.messages import Message, Text

DATE, LEVEL = "{date}", "{level}"
# The families whose own layout of tools, calls and results is built in, by their names in calls.toml.
TOOL_LAYOUTS = {"gemma4": gemma4.render, "harmony": harmony.render}

_LIKE_A_MARKER = re.compile(r"<+[^<>\s]+>+|\[/?[A-Z_]+\]")


@dataclass
class TomlFormat(PromptFormat):
    """A format file's contents. docs/formats.md describes the keys."""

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
    otherwise: "TomlFormat | None" = None
    thought: Thought | None = None
    think_on: str = ""
    calls: str | None = None
    template: Template | None = None  # the model's own, if this stands in for it: only that knows its tools
    places: Mapping[str, str] = field(default_factory=dict)  # key -> file and line, for errors

    def missing_marker(self, tokenizer: Tokenizer) -> tuple[str, str] | None:
        """Return a key and a marker in it that the vocabulary lacks, if there is one."""
        for key in ("start", "system", "user", "assistant", "think_on"):
            parts = tokenizer.markup.split((getattr(self, key) or "").replace(CONTENT, " "))
            text = " ".join(part for part in parts if isinstance(part, str))
            for marker in _LIKE_A_MARKER.findall(text):
                if marker not in self.plain:
                    return key, marker
        lacking = [name for name in self.stop if name not in tokenizer.markers]
        # A family's models differ in which of the usual end tokens they have.
        wrong = lacking if lacking == self.stop else [name for name in lacking if name not in END_NAMES]
        return ("stop", wrong[0]) if wrong else None

    def suited_to(self, tokenizer: Tokenizer) -> "TomlFormat":
        missing = self.missing_marker(tokenizer)
        if missing is None:
            return self
        if self.otherwise is not None:
            return self.otherwise.suited_to(tokenizer)
        key, marker = missing
        as_text = ("give it to ", OptionName("stop")) if key == "stop" else ("list it under `plain`",)
        raise LlmchatError(
            f"{self.places[key]}: this model has no token {marker!r}. Choose another ",
            OptionName("format"),
            ", or correct the file; if it is meant as ordinary text, ",
            *as_text,
            ".",
        )

    def stop_ids(self, tokenizer: Tokenizer) -> frozenset[int]:
        names = self.suited_to(tokenizer).stop
        return tokenizer.end_ids | {tokenizer.markers[name] for name in names if name in tokenizer.markers}

    def own_thought(self, tokenizer: Tokenizer) -> Thought | None:
        if self.template:
            return self.template.own_thought(tokenizer)
        return self.thought or thought_of_template(self.assistant) or thought_of_vocabulary(tokenizer)

    def has_switch(self) -> bool:
        return bool(self.think_on)

    def levels(self) -> tuple[str, ...]:
        return USUAL_LEVELS if LEVEL in self.start else ()

    def call_syntax(self) -> CallSyntax:
        return built_in_calls()[self.calls] if self.calls else generic_calls()

    def for_tools(self) -> PromptFormat:
        return self.template or self

    def render(self, content: PromptContent, tokenizer: Tokenizer) -> str:
        format = self.suited_to(tokenizer)
        tool_layout = TOOL_LAYOUTS[self.calls] if self.calls and content.uses_tools else None
        messages, thinks = content.messages, content.think not in (None, "off")
        if not tool_layout:
            messages = without_tool_parts(messages, content.tools, self.default_system, generic_calls())
        messages = format._turns(messages)
        if self.think_on and thinks:
            system = messages.pop(0).text if messages[0].role == "system" else ""
            messages.insert(0, Message.of("system", self.think_on + system))
        level = str(content.think) if content.think in LEVELS else DEFAULT_LEVEL
        start = format.start.replace(DATE, content.date.isoformat()).replace(LEVEL, level)
        if tool_layout:
            text = tool_layout(start, messages, list(content.tools))
        else:
            turns = [getattr(format, message.role).replace(CONTENT, message.text) for message in messages]
            opening = format.assistant.partition(CONTENT)[0]
            if thought := self.own_thought(tokenizer):
                opening = opening.removesuffix(thought.answer)  # the model chooses what its message is
            text = "".join([start, *turns, opening])
        if self.calls == "gemma4":
            text += gemma4.reply_start(messages[-1], tokenizer, thinks=thinks)
        return text

    def joined(self, rendered: str, begun: str, tokenizer: Tokenizer) -> str:
        # A space before the reply belongs to the reply's first token.
        return rendered + begun if begun else rendered.removesuffix(" ")

    def _turns(self, messages: list[Message]) -> list[Message]:
        if self.default_system is not None and messages[0].role != "system":
            messages = [Message.of("system", self.default_system), *messages]
        if self.strip_after_joining:
            return self._stripped(self._system_placed(messages))
        return self._system_placed(self._stripped(messages))

    def _stripped(self, messages: list[Message]) -> list[Message]:
        def stripped(message: Message) -> Message:
            others = tuple(part for part in message.parts if not isinstance(part, Text))
            return Message.of(message.role, message.text.strip(), *others)

        return [stripped(message) if message.role in self.strip else message for message in messages]

    def _system_placed(self, messages: list[Message]) -> list[Message]:
        if self.system is not None and self.system_in is None:
            return messages
        before, _, after = (self.system or CONTENT + "\n\n").partition(CONTENT)
        return system_into_user(messages, (before, after), last=self.system_in == "last user")
