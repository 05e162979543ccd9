"""Another program's messages as our tree, in which each tool call is followed by its result."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

from llmchat.core.errors import LlmchatError
from llmchat.core.history.conversation import (
    MAX_TITLE,
    Archive,
    Conversation,
    Node,
    ReplyRecord,
    Setup,
    setup_to_json,
    title_from,
)
from llmchat.core.history.readers.fields import Context, check_count
from llmchat.core.text import one_line
from llmchat.core.values.messages import Message, Part, Reasoning, Role, Text, ToolCall, ToolResult

MAX_JOINED = 100  # parts; each joining copies them
MAX_CALLS = 1000  # in one message
MAX_PAIRINGS = 1_000_000  # calls looked at in one conversation; each branch after a call looks at it again


@dataclass(frozen=True)
class ForeignMessage:
    """A message as the other program has it. It may be empty, or hold a whole loop of calls and results."""

    id: str
    parent: str | None
    role: Role
    parts: Sequence[Part]
    created: float
    model: str = ""
    sources: Sequence[str] = ()  # the pages and files that a reply cites


def to_archive(
    head: Conversation,
    imported: list[ForeignMessage],
    context: Context,
    *,
    origin: str | None = None,
    system: str = "",
    shown: str = "",
) -> Archive:
    """Build a conversation. `shown` is the id of the last message of the open branch; by default, the newest."""
    check_count(len(imported))
    nodes = _nodes(imported, shown, context)
    setup = setup_to_json(Setup(system=system or None))
    return Archive(titled(head, nodes), setup, nodes, origin=origin)


def titled(head: Conversation, nodes: list[Node]) -> Conversation:
    titles = (title_from(node.message) for node in nodes if node.role == "user")
    return replace(head, title=one_line(head.title, MAX_TITLE) or next(filter(None, titles), ""))


def with_one_active(nodes: list[Node], preferred: Iterable[Node] = ()) -> list[Node]:
    """Mark one child of each parent as active: a preferred one, else the last that is marked, else the last."""
    active = {node.parent: node.id for node in nodes}
    active |= {node.parent: node.id for node in nodes if node.active}
    active |= {node.parent: node.id for node in preferred}
    return [node._replace(active=active[node.parent] == node.id) for node in nodes]


def _nodes(imported: list[ForeignMessage], shown: str, context: Context) -> list[Node]:
    """Build the tree from the links to parents alone, since newer ChatGPT exports have none to children."""
    imported = sorted(imported, key=lambda foreign: foreign.created)
    parents = {foreign.id: foreign.parent for foreign in imported}
    children: dict[str | None, list[ForeignMessage]] = {}
    for foreign in imported:
        children.setdefault(foreign.parent if foreign.parent in parents else None, []).append(foreign)

    path = _path_to(shown if shown in parents or not imported else imported[-1].id, parents)
    tree, reached = _Tree(), 0
    # Each message waits with the node that it follows, and whether it is the only follower and so may join that node.
    waiting: list[tuple[ForeignMessage, int | None, bool]] = [
        (foreign, None, False) for foreign in reversed(children.pop(None, []))
    ]
    while waiting:
        foreign, last, may_join = waiting.pop()
        reached += 1
        for is_result, run in groupby(
            filter(_says_something, foreign.parts), lambda part: isinstance(part, ToolResult)
        ):
            message = Message("tool" if is_result else foreign.role, _joined(run))
            last, may_join = tree.add(last, message, foreign, foreign.id in path, may_join), True
        following = children.pop(foreign.id, [])
        waiting += [(child, last, may_join and len(following) == 1) for child in reversed(following)]
    if reached < len(imported):
        context.left_out["messages that follow each other in a circle"] += len(imported) - reached
    return with_one_active(tree.nodes)


def _path_to(last: str | None, parents: dict[str, str | None]) -> set[str]:
    path: set[str] = set()
    while last in parents and last not in path:  # the links may form a circle
        path.add(last)
        last = parents[last]
    return path


class _Tree:
    """The nodes built so far. A node's id is its place in the list, counted from 1."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self._pairings = 0

    def add(self, last: int | None, message: Message, foreign: ForeignMessage, active: bool, may_join: bool) -> int:
        """Add a message after `last`, and return the branch's new end. `may_join` says that no other branch shares
        `last`.
        """

        def put(message: Message) -> int:
            if last and may_join and _belong_together(before := self.nodes[last - 1].message, message):
                joined = Message(message.role, _joined(before.parts + message.parts))
                self.nodes[last - 1] = self.nodes[last - 1]._replace(message=joined)
                return last
            self.nodes.append(
                Node(len(self.nodes) + 1, last, message, foreign.created, active, _record(foreign, message))
            )
            check_count(len(self.nodes))
            return len(self.nodes)

        # Chat templates and servers refuse a result without its call, and a call without its result.
        calls = self._unanswered(last)
        if message.role == "tool":
            results, uncalled = _paired(message.all(ToolResult), calls)
            if results:
                last, may_join = put(Message("tool", tuple(results))), True
            if not uncalled:
                return last or 0
            made_up = [ToolCall(result.name or "tool", {}) for result in uncalled]
            last = self.add(last, Message("assistant", tuple(made_up)), foreign, active, may_join)
            return put(Message("tool", tuple(map(_answering, made_up, uncalled))))
        if calls and not (last and may_join and _belong_together(self.nodes[last - 1].message, message)):
            last = put(Message("tool", tuple(ToolResult(call.id, call.name, "") for call in calls)))
        return put(message)

    def _unanswered(self, last: int | None) -> list[ToolCall]:
        answered: set[str] = set()
        while last and (node := self.nodes[last - 1]).role == "tool":
            answered |= {result.call_id for result in node.message.all(ToolResult)}
            last = node.parent
        calls = self.nodes[last - 1].message.all(ToolCall) if last else []
        self._pairings += len(calls)
        if len(calls) > MAX_CALLS or self._pairings > MAX_PAIRINGS:
            raise LlmchatError(
                f"it has over {MAX_CALLS:,} tool calls in one message, or too many branches after calls."
            )
        return [call for call in calls if call.id not in answered]


def _record(foreign: ForeignMessage, message: Message) -> str | None:
    if message.role != "assistant" or not (foreign.model or foreign.sources):
        return None
    sources = [] if message.all(ToolCall) else list(dict.fromkeys(filter(None, foreign.sources)))  # for the answer only
    return ReplyRecord(foreign.model, stop_reason="eos", sources=sources).to_json()


def _paired(results: list[ToolResult], calls: list[ToolCall]) -> tuple[list[ToolResult], list[ToolResult]]:
    """Return the results that answer a call, by its id or else in order, and those that are left over."""
    open_calls = {call.id: call for call in calls}
    paired, left = [], []
    for result in results:
        id = result.call_id if result.call_id in open_calls else next(iter(open_calls), "")
        if id:
            paired.append(_answering(open_calls.pop(id), result))
        else:
            left.append(result)
    return paired, left


def _answering(call: ToolCall, result: ToolResult) -> ToolResult:
    return replace(result, call_id=call.id, name=call.name)


def _belong_together(before: Message, after: Message) -> bool:
    """Return whether two messages are one turn. ChatGPT makes a message of each thought, call and result."""
    if before.role != after.role or before.role == "user" or len(before.parts) >= MAX_JOINED:
        return False
    return not after.text or not (before.text or before.all(ToolCall))


def _says_something(part: Part) -> bool:
    return not isinstance(part, Text | Reasoning) or bool(part.text)


def _joined(parts: Iterable[Part]) -> tuple[Part, ...]:
    """Join neighbouring texts into paragraphs of one, and neighbouring thoughts likewise."""
    joined: list[Part] = []
    for kind, run in groupby(parts, type):
        if kind is Text or kind is Reasoning:
            joined.append(kind("\n\n".join(part.text for part in run if isinstance(part, Text | Reasoning))))
        else:
            joined += run
    return tuple(joined)
