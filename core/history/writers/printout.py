"""The active branch as a reader sees it, which the Markdown, text and HTML exports lay out."""

import json
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Literal

from llmchat.core.history.conversation import Archive, ReplyRecord, active_branch
from llmchat.core.text import one_line, printable
from llmchat.core.values.messages import File, Image, Part, Reasoning, Role, Text, ToolCall, ToolResult

_CUT = {
    None: "unfinished",
    "cancelled": "stopped",
    "length": "cut at the token limit",
    "context": "cut by the full context",
}


@dataclass(frozen=True)
class Aside:
    """A part that stands under its own heading: a thought, a file, a source, a tool call or its result."""

    heading: str
    text: str | None  # None if it stands in an appendix
    is_prose: bool = False
    appendix: Literal["Sources", "Files"] | None = None  # where it goes in an export that cannot fold it


PrintedPart = Text | Aside | Image


@dataclass(frozen=True)
class Section:
    """One message, without control characters."""

    role: Role
    blocks: list[PrintedPart]
    note: str = ""  # the model, its speed, why the reply was cut, and the passages that it read
    heading: str = ""  # of an appendix

    @property
    def label(self) -> str:
        return self.heading or self.role.capitalize()


@dataclass(frozen=True)
class Printout:
    title: str
    date: str
    sections: list[Section]


def printout(archive: Archive) -> Printout:
    system = archive.setup["system"]
    sections = [Section("system", [Text(printable(system))])] if system else []
    for node in active_branch(archive.nodes):
        blocks, reply = list(map(_block, node.message.parts)), node.reply
        sections.append(
            Section(node.role, [*blocks, *_sources(reply)], _note(reply)) if reply else Section(node.role, blocks)
        )
    return Printout(
        one_line(archive.conversation.title) or "Untitled", local_time(archive.conversation.created), sections
    )


def with_appendices(page: Printout) -> Printout:
    """Return the page with the chat first, and then the texts of its sources and its files, each only once."""
    moved: dict[str, dict[PrintedPart, None]] = {"Sources": {}, "Files": {}}
    sections = []
    for section in page.sections:
        blocks: list[PrintedPart] = []
        for block in section.blocks:
            if not (isinstance(block, Aside) and block.appendix):
                blocks.append(block)
                continue
            moved[block.appendix][block] = None
            if block.appendix == "Files":  # a reply's note names its sources already
                blocks.append(Aside(block.heading, None))
        sections.append(section if blocks == section.blocks else replace(section, blocks=blocks))
    appendices = [Section("user", list(blocks), heading=heading) for heading, blocks in moved.items() if blocks]
    return replace(page, sections=sections + appendices)


def local_time(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC).astimezone():%Y-%m-%d %H:%M}"


def picture_heading(image: Image) -> str:
    return _heading("Picture", image.name)


def _heading(kind: str, name: str) -> str:
    return f"{kind}: {one_line(name)}" if one_line(name) else kind


def _block(part: Part) -> PrintedPart:
    match part:
        case Text():
            return Text(printable(part.text))
        case Reasoning():
            return Aside("Thinking", printable(part.text), is_prose=True)
        case File():
            return Aside(_heading("File", part.name), printable(part.text), appendix="Files")
        case ToolCall():
            arguments = json.dumps(part.arguments, ensure_ascii=False, indent=2)
            return Aside(_heading("Call", part.name), printable(arguments))
        case ToolResult():
            return Aside(_heading("Failed" if part.failed else "Result", part.name), printable(part.text))
    return part


def _sources(reply: ReplyRecord) -> list[Aside]:
    return [Aside(_heading("Source", one.place), printable(one.text), appendix="Sources") for one in reply.passages]


def _note(reply: ReplyRecord) -> str:
    speed = f"{reply.generate_tps:.1f} tok/s" if reply.generate_tps else ""
    sources = f"read {'; '.join(reply.sources)}" if reply.sources else ""
    return one_line(" · ".join(filter(None, [reply.model, speed, _CUT.get(reply.stop_reason), sources])))
