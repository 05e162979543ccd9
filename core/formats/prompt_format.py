"""What every prompt format does: quote the messages, lay them out as text with markers, and encode that."""

import datetime
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

from llmchat.core.config.options import ReplyOptions
from llmchat.core.errors import LlmchatError, OptionName, UsageError
from llmchat.core.formats.calls import CallSyntax
from llmchat.core.formats.pictures import PictureMarkup, with_pictures
from llmchat.core.formats.thoughts import ReplyPlace, Thought, thought_of_vocabulary, usual_thought
from llmchat.core.text import check_unicode
from llmchat.core.tokenizers.tokenizer import Tokenizer, check_length
from llmchat.core.values.messages import Image, Message, Part, Reasoning, Text, ToolCall, ToolResult
from llmchat.core.values.openai_shape import read_messages, read_tool
from llmchat.core.values.request import Tool

USUAL_LEVELS = ("low", "medium", "high")  # of thinking
LEVELS = (*USUAL_LEVELS, "xhigh")
DEFAULT_LEVEL = "medium"


@dataclass(frozen=True)
class Prompt:
    """A prompt's token ids, and what is needed to parse the reply to them."""

    ids: list[int]
    stop_ids: frozenset[int]  # any of these ends the reply
    continues: bool = False  # the reply goes on with the prompt's text, so that a first space is a real one
    thought: Thought | None = None  # None for raw text, in which nothing is marked
    thinks: bool = False  # the model is known to think
    place: ReplyPlace = "answer"  # where the reply begins
    thought_closed: bool = False  # the prompt ends with the reply's thought
    must_think: bool = False  # the reply opens a thought, whether the model would or not
    calls: CallSyntax | None = None  # if there are tools
    tools: tuple[Tool, ...] = ()


@dataclass(frozen=True)
class PromptContent:
    """What a format lays out. All its text is quoted, and attached files are part of the text."""

    messages: list[Message]
    tools: Sequence[Tool]
    think: int | str | None
    date: datetime.date

    @property
    def uses_tools(self) -> bool:
        return bool(self.tools) or any(message.role == "tool" or message.all(ToolCall) for message in self.messages)


class PromptFormat(ABC):
    name: str

    @abstractmethod
    def render(self, content: PromptContent, tokenizer: Tokenizer) -> str:
        """Return the text of the messages, followed by the opening of a reply."""

    @abstractmethod
    def joined(self, rendered: str, begun: str, tokenizer: Tokenizer) -> str:
        """Append the reply's prefilled start, which is mostly empty, to the rendered prompt."""

    @abstractmethod
    def own_thought(self, tokenizer: Tokenizer) -> Thought | None:
        """Return how the model marks a thought, or None unless it is known to think."""

    @abstractmethod
    def has_switch(self) -> bool:
        """Return whether the prompt can turn thinking on and off."""

    @abstractmethod
    def levels(self) -> tuple[str, ...]:
        """Return the levels of thinking that the prompt can ask for."""

    @abstractmethod
    def call_syntax(self) -> CallSyntax: ...

    def takes_space_prefix(self, text: str, after_marker: bool) -> bool:
        """Return whether SentencePiece's space goes before this text of the prompt."""
        return True

    def for_tools(self) -> "PromptFormat":
        """Return the format to use when there are tools, calls, results or pictures."""
        return self

    def stop_ids(self, tokenizer: Tokenizer) -> frozenset[int]:
        return tokenizer.end_ids

    def encode(
        self,
        messages: Sequence[Message | Mapping[str, Any]],
        tokenizer: Tokenizer,
        *,
        tools: Sequence[Tool | Mapping[str, Any]] = (),
        think: int | str | None = None,
        date: datetime.date | None = None,
        pictures: PictureMarkup | None = None,
    ) -> Prompt:
        """Build the prompt for the assistant's turn. If the last message is the assistant's, the reply continues it."""
        think = None if think is None else ReplyOptions(think=think).think
        offered = tuple(tool if isinstance(tool, Tool) else read_tool(tool) for tool in tools)
        own = self.own_thought(tokenizer)
        think = self._checked_think(think, own)
        thought = own or thought_of_vocabulary(tokenizer) or usual_thought()

        quote = _quoter(tokenizer)
        quoted = [_quote_message(message, quote) for message in read_messages(messages)]
        unfinished = bool(quoted) and quoted[-1].role == "assistant" and not quoted[-1].all(ToolCall)
        last = quoted.pop() if unfinished else Message("assistant")
        if all(message.role != "user" for message in quoted):
            quoted.append(Message.of("user", ""))
        described = [Tool(quote(tool.name), quote(tool.description), quote(tool.parameters)) for tool in offered]
        content = PromptContent(quoted, described, think, date or datetime.date.today())
        format = self.for_tools() if content.uses_tools else self
        if pictures and any(message.all(Image) for message in quoted):
            text = with_pictures(
                quoted,
                pictures,
                lambda some: self.for_tools().render(replace(content, messages=some), tokenizer),
                lambda some: format.render(replace(content, messages=some), tokenizer),
            )
        else:
            text = format.render(content, tokenizer)

        opened, closed = text.rstrip().endswith(thought.open), text.rstrip().endswith(thought.close)
        if own and closed and think in ("on", *LEVELS):
            problem = "This model's prompt switches thinking off. Remove any /no_think from the system prompt, or "
            raise UsageError(problem, "leave out ", OptionName("think"), ".")
        place: ReplyPlace = "thought" if opened else "start"
        reasoning = last.reasoning if own and not closed else ""
        begun = thought.write(place, reasoning, last.text)
        if last.text:
            place = "answer"
        elif reasoning:
            place = "thought"
        elif opened and think == "off":
            begun, place, closed = thought.closing, "start", True

        ids = encode_markup(format.joined(text, begun, tokenizer), tokenizer, format.takes_space_prefix)
        if ids[:1] != tokenizer.start_ids:
            ids[:0] = tokenizer.start_ids
        if not ids:
            raise LlmchatError(
                f"The format {self.name} makes an empty prompt. Choose another ", OptionName("format"), "."
            )
        return Prompt(
            ids,
            self.stop_ids(tokenizer),
            continues=bool(last.text or reasoning),
            thought=thought,
            thinks=own is not None,
            place=place,
            thought_closed=closed,
            # Having seen earlier answers without their thoughts, a model that could also skip its own often does.
            must_think=think not in (None, "off", 0) and place == "start" and not closed and self.has_switch(),
            calls=format.call_syntax() if offered else None,
            tools=offered,
        )

    def _checked_think(self, think: int | str | None, own: Thought | None) -> int | str | None:
        if own is None and think in ("on", *LEVELS):
            raise UsageError("This model does not think. Leave out ", OptionName("think"), ", or choose one that does.")
        if think not in LEVELS or think in self.levels():
            return think
        if think == "high" and "xhigh" in self.levels():  # Qwen3.8's name for its highest
            return "xhigh"
        known = ", ".join([*self.levels(), "on", "off"])
        problem = f"This model has no thinking level {think!r}. Give "
        raise UsageError(problem, OptionName("think"), f" {known} or a number of tokens.")


def encode_markup(
    text: str, tokenizer: Tokenizer, takes_space_prefix: Callable[[str, bool], bool] | None = None
) -> list[int]:
    """Encode text with markers. All that lies between two is encoded at once, or the merges would change."""
    ids: list[int] = []
    for part, following in pairwise([*tokenizer.markup.split(text), ""]):
        if isinstance(part, int):
            ids.append(part)
            continue
        if ids and ids[-1] in tokenizer.strip_after:
            part = part.lstrip()
        if following in tokenizer.strip_before:
            part = part.rstrip()
        space_prefix = takes_space_prefix is not None and takes_space_prefix(part, bool(ids))
        ids += tokenizer.encode(part, space_prefix=space_prefix, tags=False)
    return ids


def quote_message(message: Message, tokenizer: Tokenizer) -> Message:
    return _quote_message(message, _quoter(tokenizer))


def _quoter(tokenizer: Tokenizer) -> Callable[[Any], Any]:
    """Return a function that quotes a text, or each text of a JSON value, and limits their total length."""
    length = 0

    def quote(value: Any) -> Any:
        nonlocal length
        if isinstance(value, dict):
            return {quote(key): quote(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return list(map(quote, value))
        if not isinstance(value, str):
            return value
        length += len(value)
        check_length(length)
        return tokenizer.markup.quote(check_unicode(value, "A message or tool"))

    def quote_within_limits(value: Any) -> Any:
        try:
            return quote(value)
        except RecursionError:
            raise LlmchatError("A tool's schema or a call's arguments nest too deeply. Make them flatter.") from None

    return quote_within_limits


def _quote_message(message: Message, quote: Callable[[Any], Any]) -> Message:
    parts: list[Part] = [*message.all(Image)]
    if message.reasoning:
        parts.append(Reasoning(quote(message.reasoning)))
    if text := message.text_with_files:
        parts.append(Text(quote(text)))
    parts += [replace(call, name=quote(call.name), arguments=quote(call.arguments)) for call in message.all(ToolCall)]
    parts += [replace(result, name=quote(result.name), text=quote(result.text)) for result in message.all(ToolResult)]
    return Message(message.role, tuple(parts))
