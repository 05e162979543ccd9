"""A conversation as values: its setup, and its tree of messages."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

from llmchat.core.base.events import Finished, StopReason
from llmchat.core.base.messages import Message, Role
from llmchat.core.base.options import ModelOptions, ReplyOptions
from llmchat.core.base.text import detach, one_line

TITLE_WIDTH = 60


@dataclass(frozen=True)
class Setup:
    """What the next reply is made with."""

    model: ModelOptions = field(default_factory=ModelOptions)
    system: str | None = None
    options: ReplyOptions = field(default_factory=ReplyOptions)


@dataclass(frozen=True)
class Conversation:
    id: int
    title: str
    created: float  # seconds since 1970
    updated: float


@dataclass(frozen=True)
class Reply:
    """How a reply came about. It is a record, perhaps from an imported file, and never a source of options."""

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

    def finished(self, event: Finished) -> Self:
        names = ("seed", "stop_reason", "prompt_tokens", "reply_tokens", "prompt_tps", "generate_tps", "ids")
        return replace(self, **{name: getattr(event, name) for name in (*names, "reasoning_tokens")})

    def to_json(self) -> str:
        return json.dumps(vars(self), separators=(",", ":"))


class Node(NamedTuple):
    """One stored message. A tuple with its record left as JSON, because thousands are read at a time."""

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
    def reply(self) -> Reply | None:
        """A damaged record counts as none, so that the message can still be read and exported."""
        try:
            return None if self.record is None else Reply(**json.loads(self.record))
        except (ValueError, TypeError):
            return None


@dataclass(frozen=True)
class Archive:
    """All of one conversation, outside any store: what is exported, imported and brought back by undo."""

    conversation: Conversation
    setup: dict[str, Any]  # as from `setup_to_json`
    nodes: list[Node]  # parents come before their children
    draft: str = ""
    imported: dict[str, Any] | None = None  # the setup as an imported file gave it, of which `setup` is the safe part


def setup_to_json(setup: Setup) -> dict[str, Any]:
    return {"model": setup.model.given(), "system": setup.system, "options": setup.options.given()}


def setup_from_json(values: dict[str, Any]) -> Setup:
    return Setup(ModelOptions.parse(values["model"]), values["system"], ReplyOptions.parse(values["options"]))


def active_branch(nodes: Iterable[Sequence[Any]]) -> list[Node]:
    """The path from the root along the active children. It takes nodes or bare rows, oldest first."""
    children: dict[int | None, list[int]] = {}
    shown = {}
    for node in nodes:
        children.setdefault(node[1], []).append(node[0])
        if node[5]:
            shown[node[1]] = node
    branch, parent = [], None
    while found := shown.pop(parent, None):
        branch.append(Node._make((*found[:7], children[parent])))
        parent = found[0]
    return branch


def prompt_messages(system: str | None, branch: Iterable[Node]) -> list[Message]:
    """What `Backend.fit` takes."""
    return ([Message("system", system)] if system else []) + [node.message for node in branch]


def dropped_before(branch: Sequence[Node]) -> int:
    """How many old messages the branch's last reply went without."""
    return next((reply.dropped for node in reversed(branch) if (reply := node.reply)), 0)


def title_from(message: str) -> str:
    files, typed = detach(message)
    return one_line(typed.lstrip()[: 20 * TITLE_WIDTH] or ", ".join(name for name, _ in files), TITLE_WIDTH)
