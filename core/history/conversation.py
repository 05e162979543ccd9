"""A conversation as values: its setup, and its tree of messages."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self, TypeVar

from llmchat.core.config.options import ModelOptions, OptionSet, ReplyOptions
from llmchat.core.errors import LlmchatError
from llmchat.core.text import one_line
from llmchat.core.values.events import Finished, StopReason
from llmchat.core.values.messages import Message, Passage, Role

MAX_TITLE = 200
TITLE_REACH = 4000  # characters of a message that are tidied to make its title
LAST_TIME = 32_000_000_000  # about the year 3000, past which Windows cannot show one
CONVERSATION_COLUMNS = "id, title, created, updated, pinned"

Options = TypeVar("Options", bound=OptionSet)
Row = TypeVar("Row", bound=Sequence[Any])


@dataclass(frozen=True)
class Setup:
    """The model, system prompt and options that the next reply is made with."""

    model: ModelOptions = field(default_factory=ModelOptions)
    system: str | None = None
    options: ReplyOptions = field(default_factory=ReplyOptions)
    allowed_tools: tuple[str, ...] = ()  # tools that run without asking; an import never brings any


@dataclass(frozen=True)
class Conversation:
    id: int
    title: str
    created: float  # seconds since 1970
    updated: float
    pinned: bool = False

    @classmethod
    def from_row(cls, row: Sequence[Any]) -> Self:
        """Build one from `CONVERSATION_COLUMNS`. Raise `ValueError` for values that only damage could leave."""
        id, title, created, updated, pinned = row
        if not isinstance(title, str) or not (0 <= created < LAST_TIME and 0 <= updated < LAST_TIME):
            raise ValueError(f"conversation {id}")
        return cls(id, title, created, updated, bool(pinned))


@dataclass(frozen=True)
class ReplyRecord:
    """A record of how a reply was generated. It may come from an imported file, so no option is taken from it."""

    model: str = ""
    options: dict[str, Any] = field(default_factory=dict)  # as from `ReplyOptions.given`
    dropped: int = 0  # the oldest messages that were out of the prompt
    seed: int | None = None
    stop_reason: StopReason | None = None  # None while it grows, and after a crash or an error
    prompt_tokens: int = 0
    reply_tokens: int = 0
    reasoning_tokens: int = 0
    prompt_tps: float = 0.0
    generate_tps: float = 0.0
    ids: list[int] = field(default_factory=list)
    sources: list[str] = field(default_factory=list)  # the passages of a long document that were read
    passages: list[Passage] = field(default_factory=list)  # their texts, since the files may change
    invalid: bool = False  # it does not satisfy its JSON Schema

    def finished(self, event: Finished) -> Self:
        names = ("seed", "stop_reason", "prompt_tokens", "reply_tokens", "prompt_tps", "generate_tps", "ids")
        facts = {name: getattr(event, name) for name in (*names, "reasoning_tokens")}
        return replace(self, **facts, invalid=bool(event.invalid))

    @classmethod
    def from_json(cls, text: str) -> Self:
        values = json.loads(text)
        values["passages"] = [Passage(**passage) for passage in values.get("passages", ())]
        return cls(**values)

    def as_dict(self) -> dict[str, Any]:
        """Return the fields as JSON values. Most replies have no passages, and leave that field out."""
        values = {name: value for name, value in vars(self).items() if name != "passages"}
        return values | {"passages": list(map(vars, self.passages))} if self.passages else values

    def to_json(self) -> str:
        return json.dumps(self.as_dict(), separators=(",", ":"))


class Node(NamedTuple):
    """One stored message. It is a tuple, with its record left as JSON, because thousands are read at a time."""

    id: int
    parent: int | None
    message: Message
    created: float
    active: bool  # the one of its siblings that is shown
    record: str | None
    siblings: Sequence[int] = ()  # ids, oldest first, with its own; filled in by `active_branch`

    @property
    def role(self) -> Role:
        return self.message.role

    @property
    def reply(self) -> ReplyRecord | None:
        """The parsed record. A damaged one counts as none, so that the message can still be read and exported."""
        try:
            return None if self.record is None else ReplyRecord.from_json(self.record)
        except (ValueError, TypeError):
            return None


_ID, _PARENT, _ACTIVE = map(Node._fields.index, ("id", "parent", "active"))


@dataclass(frozen=True)
class Archive:
    """A whole conversation outside any store, as it is exported, imported or brought back by undo."""

    conversation: Conversation
    setup: dict[str, Any]  # as from `setup_to_json`
    nodes: list[Node]  # parents come before their children
    unsent: list[Message] = field(default_factory=list)  # the draft of each window that left one
    imported: dict[str, Any] | None = None  # the setup as an imported file gave it, of which `setup` is the safe part
    origin: str | None = None  # the id by which a second import recognises it
    damaged: bool = False  # something in it is not as it was stored, or is missing


def setup_to_json(setup: Setup) -> dict[str, Any]:
    values = {"model": setup.model.given(), "system": setup.system, "options": setup.options.given()}
    return values | {"allowed_tools": list(setup.allowed_tools)} if setup.allowed_tools else values


def setup_from_json(values: dict[str, Any]) -> Setup:
    model, options = known_options(ModelOptions, values["model"]), known_options(ReplyOptions, values["options"])
    return Setup(model, values["system"], options, tuple(values.get("allowed_tools", ())))


def known_options(kind: type[Options], values: dict[str, Any]) -> Options:
    """Parse the options that this version takes and drop the rest, so that every old conversation still opens."""
    with suppress(LlmchatError):
        return kind.parse(values)
    options = kind()
    for name, value in values.items():
        with suppress(LlmchatError):
            options = kind.parse({name: value}).over(options)
    return options


def active_branch(nodes: Iterable[Node]) -> list[Node]:
    """Return the path from the root along the active children. The nodes must come oldest first."""
    return [node._replace(siblings=siblings) for node, siblings in active_rows(nodes)]


def active_rows(rows: Iterable[Row]) -> Iterator[tuple[Row, list[int]]]:
    """Yield each row of the active branch with its siblings' ids. A row has its fields in a `Node`'s order."""
    children: dict[int | None, list[int]] = {}
    shown = {}
    for row in rows:
        children.setdefault(row[_PARENT], []).append(row[_ID])
        if row[_ACTIVE]:
            shown[row[_PARENT]] = row
    parent = None
    while found := shown.pop(parent, None):
        yield found, children[parent]
        parent = found[_ID]


def prompt_messages(system: str | None, branch: Iterable[Node]) -> list[Message]:
    return ([Message.of("system", system)] if system else []) + [node.message for node in branch]


def dropped_before(branch: Sequence[Node]) -> int:
    """Return how many of the oldest messages were left out of the prompt of the branch's last reply."""
    return next((reply.dropped for node in reversed(branch) if (reply := node.reply)), 0)


def title_from(message: Message) -> str:
    names = ", ".join(attachment.name for attachment in message.attachments)
    return one_line(message.text.lstrip()[:TITLE_REACH] or names, MAX_TITLE)
