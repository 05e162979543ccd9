"""The active branch as a reader sees it, which the Markdown, text and HTML exports lay out."""

from dataclasses import dataclass
from datetime import UTC, datetime

from llmchat.core.base.messages import Role
from llmchat.core.base.text import one_line, printable
from llmchat.core.history.conversation import Archive, Node, active_branch

_CUT = {
    None: "unfinished",
    "cancelled": "stopped",
    "length": "cut at the token limit",
    "context": "cut by the full context",
}


@dataclass(frozen=True)
class Turn:
    role: Role
    text: str
    note: str = ""  # the model, its speed, and why the reply was cut

    @property
    def label(self) -> str:
        return self.role.capitalize()


@dataclass(frozen=True)
class Transcript:
    title: str
    date: str
    turns: list[Turn]


def transcript(archive: Archive) -> Transcript:
    system = archive.setup["system"]
    turns = [Turn("system", printable(system))] if system else []
    turns += [Turn(node.role, printable(node.content), _note(node)) for node in active_branch(archive.nodes)]
    return Transcript(archive.conversation.title or "Untitled", local_time(archive.conversation.created), turns)


def local_time(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC).astimezone():%Y-%m-%d %H:%M}"


def _note(node: Node) -> str:
    if not (reply := node.reply):
        return ""
    speed = f"{reply.generate_tps:.1f} tok/s" if reply.generate_tps else ""
    return " · ".join(filter(None, [one_line(reply.model), speed, _CUT.get(reply.stop_reason)]))
