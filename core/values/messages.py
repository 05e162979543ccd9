"""A message is a role and a list of typed parts."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, Literal, Self, TypeVar

from llmchat.core.text import fenced, one_line

Role = Literal["system", "user", "assistant", "tool"]


@dataclass(frozen=True)
class Text:
    text: str


@dataclass(frozen=True)
class Reasoning:
    """What a model thought before it answered, without the markers around it."""

    text: str


@dataclass(frozen=True)
class Page:
    text: str
    label: str = ""  # such as "page 3" or "sheet Costs"; a plain text file is one page without a label


@dataclass(frozen=True)
class File:
    """An attachment's text. It is a copy, so a later change to the file does not reach the conversation."""

    name: str
    pages: tuple[Page, ...]

    @classmethod
    def of(cls, name: str, text: str) -> Self:
        return cls(name, (Page(text),))

    @property
    def text(self) -> str:
        return "\n\n".join(f"[{page.label}]\n{page.text}" if page.label else page.text for page in self.pages)


@dataclass(frozen=True)
class Passage:
    """A piece of a file that search found, or a note on such pieces."""

    file: str
    label: str  # where it is in the file, such as "page 12" or "lines 40-71"
    text: str

    @property
    def place(self) -> str:
        return f"{self.file}, {self.label}"


@dataclass(frozen=True)
class Image:
    name: str
    media_type: str
    data: bytes = field(repr=False)  # the file as it came


def _call_id() -> str:
    return f"call_{os.urandom(12).hex()}"


@dataclass(frozen=True)
class ToolCall:
    name: str
    arguments: dict[str, Any] = field(hash=False)
    id: str = field(default_factory=_call_id)


@dataclass(frozen=True)
class ToolResult:
    call_id: str
    name: str
    text: str
    failed: bool = False


Part = Text | Reasoning | File | Image | ToolCall | ToolResult
P = TypeVar("P", bound=Part)


@dataclass(frozen=True)
class Message:
    """A user's message holds files, images and text; a reply reasoning, text and calls; a tool's message results."""

    role: Role
    parts: tuple[Part, ...] = ()

    @classmethod
    def of(cls, role: Role, text: str, *before: Part) -> Self:
        """Return a message of the parts in `before`, and then the text unless it is empty."""
        return cls(role, (*before, Text(text)) if text else before)

    def all(self, kind: type[P]) -> list[P]:
        return [part for part in self.parts if isinstance(part, kind)]

    @property
    def text(self) -> str:
        """What was typed, or the answer."""
        return "".join(part.text for part in self.all(Text))

    @property
    def reasoning(self) -> str:
        return "".join(part.text for part in self.all(Reasoning))

    @property
    def attachments(self) -> list[File | Image]:
        return [part for part in self.parts if isinstance(part, File | Image)]

    @property
    def text_with_files(self) -> str:
        """The text as a model reads it: each file's content under its name, then what was typed."""
        files = [f"File: {one_line(file.name) or '?'}\n{fenced(file.text)}" for file in self.all(File)]
        return "\n\n".join([*files, self.text] if self.text else files)


def with_system_prompt(system: str | None, messages: Sequence[Message]) -> tuple[Message, ...]:
    """Return the messages after that system prompt, unless they have their own."""
    if system and not any(message.role == "system" for message in messages):
        return (Message.of("system", system), *messages)
    return tuple(messages)


def join_runs(messages: Iterable[Message], role: Role) -> list[Message]:
    """Join neighbouring messages of this role into one."""
    joined: list[Message] = []
    for matches, run in groupby(messages, key=lambda message: message.role == role):
        if matches:
            joined.append(Message(role, tuple(part for message in run for part in message.parts)))
        else:
            joined += run
    return joined


def join_texts(parts: Iterable[Part]) -> list[Part]:
    """Join neighbouring texts into the lines of one."""
    joined: list[Part] = []
    for is_text, run in groupby(parts, key=lambda part: isinstance(part, Text)):
        if is_text:
            joined.append(Text("\n".join(part.text for part in run if isinstance(part, Text))))
        else:
            joined += run
    return joined
