"""One message as the transcript shows it: a heading, its parts, and how the reply ended."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from rich.segment import Segment
from rich.style import Style

from llmchat.core.catalog.names import shown_name
from llmchat.core.documents.ranges import counted
from llmchat.core.history.conversation import Node, ReplyRecord
from llmchat.core.text import printable
from llmchat.core.values.messages import File, Image, ToolCall, ToolResult
from llmchat.tui.render.palette import Palette
from llmchat.tui.render.pointer import clickable
from llmchat.tui.render.thumbnail import thumbnail
from llmchat.tui.render.wrap import Line, filled, shortened, spread, styled, wrap, wrap_text
from llmchat.tui.session.permission import arguments
from llmchat.tui.session.streaming_reply import Activity

if TYPE_CHECKING:
    from llmchat.tui.render.markdown import Markdown

FOLDED_LINES = {"system": 2, "user": 14}
FOLDED_FILES, FOLDED_SOURCE_LINES = 6, 2
MOST_IN_A_CELL = 4  # characters, with those that take no room
THINKING_LINES = 3  # of a thought, while it streams
MOST_UNFOLDED = 200_000  # characters of one attachment
LONGEST_NAME = 48  # of a model
QUOTE = "┊ "
TO_UNFOLD = "Tab, Space to open"
CUT = {
    None: "interrupted",
    "cancelled": "stopped",
    "length": "incomplete: reached max-tokens",
    "context": "incomplete: the context is full",
    "stop": "incomplete: a stop string came before the grammar's end",
}


def model_label(name: str) -> str:
    return shortened(printable(shown_name(name)), LONGEST_NAME)


def _listed(sources: list[str], style: Style, link: Style | None) -> Line:
    """Join labels such as "a.pdf, page 3", naming a file once for a run of its places. Each `link` opens its source."""
    line, last_file = [Segment("Read: ", style)], None
    for number, source in enumerate(sources):
        file, _, place = printable(source).rpartition(", ")
        if number:
            line.append(Segment(", " if file == last_file else "; ", style))
        if file and file != last_file:
            line.append(Segment(f"{file}, ", style))
        line.append(Segment(place, clickable(link, number) if link else style))
        last_file = file
    return line


@dataclass(frozen=True)
class Look:
    width: int
    palette: Palette
    raw: bool = False
    unfolded: bool = False
    activity: Activity | None = None  # of the model, while this message grows
    calls_running: bool = False
    after_tool: bool = False  # the reply goes on under the heading of the one that made the call


class MessageLines:
    """Keeps the lines of one message in one look, and what was parsed of it while it grows."""

    def __init__(self, look: Look) -> None:
        self.look = look
        self._open = look.unfolded or look.raw
        self._quoted_width = look.width - len(QUOTE)
        self._node: Node | None = None
        self._lines: list[Line] = []
        self._answer = ""
        self._markdown: Markdown | None = None
        self._rows: dict[tuple[str, int], list[Line]] = {}

    def lines(self, node: Node) -> list[Line]:
        if node != self._node:
            draw = {"assistant": self._reply, "tool": self._results}.get(node.role, self._card)
            self._node, self._lines = node, draw(node)
        return self._lines

    def _heading(self, name: Segment, node: Node) -> Line:
        if len(node.siblings) < 2:
            return [name]
        accent = self.look.palette.accent
        switcher = [
            Segment(f" ‹ {node.siblings.index(node.id) + 1}", clickable(accent, "previous")),
            Segment(f"/{len(node.siblings)} ›", clickable(accent, "next")),
        ]
        return spread([name], switcher, self.look.width)

    def _fold(self, title: str, *, is_open: bool, style: Style | None = None) -> Line:
        """Return the line that stands for something folded, or above it when it is open."""
        text = shortened(f"{'▾' if is_open else '▸'} {title}", self.look.width)
        return [Segment(text, clickable(style or self.look.palette.muted, "fold"))]

    def _quoted(self, lines: list[Line], style: Style | None = None) -> list[Line]:
        return [styled([Segment(QUOTE), *line], self.look.palette.muted + style) for line in lines]

    def _as_written(self, rows: list[str], width: int) -> list[Line]:
        """Wrap plain rows. They are remembered, so that of a growing text only the last row is wrapped again."""
        keys = [(row, width) for row in rows]
        others = {key: lines for key, lines in self._rows.items() if key[1] != width}
        self._rows = others | {key: self._rows.get(key) or wrap_text(printable(key[0]), width) for key in keys}
        return [line for key in keys for line in self._rows[key]]

    # What the user wrote

    def _card(self, node: Node) -> list[Line]:
        palette, width, typed = self.look.palette, self.look.width, node.message.text
        system, attachments = node.role == "system", node.message.attachments
        name = Segment("System", palette.secondary + palette.bold) if system else Segment("You", palette.heading)
        lines = [self._heading(name, node)]
        listed = attachments if self._open or len(attachments) <= FOLDED_FILES + 1 else attachments[:FOLDED_FILES]
        lines += [line for part in listed for line in self._attachment(part)]
        if len(listed) < len(attachments):
            lines.append(self._fold(f"{len(attachments):,} files in all · {TO_UNFOLD}", is_open=False))
        limit = FOLDED_LINES[node.role]
        shown = typed if self._open else typed[: (limit + 2) * MOST_IN_A_CELL * width]
        text = wrap_text(printable(shown), width, palette.muted if system else None) if shown else []
        if not self._open and len(text) > limit + 1:
            text[limit:] = [self._fold(f"{len(typed):,} characters in all", is_open=False)]
        lines += text
        return lines if system else [filled(line, width, palette.card) for line in lines]

    def _attachment(self, part: File | Image) -> list[Line]:
        palette, width = self.look.palette, self.look.width
        name = Segment("+ " + printable(part.name), palette.accent)
        if isinstance(part, Image):
            return wrap([name], width) + ([] if palette.plain else thumbnail(part, width))
        size = counted(len(part.pages), "page") if len(part.pages) > 1 else counted(part.text.count("\n") + 1, "line")
        lines = wrap([name, Segment("  " + size, palette.muted)], width)
        if self._open:
            text = part.text
            more = f"\n… and {len(text) - MOST_UNFOLDED:,} more characters" if len(text) > MOST_UNFOLDED else ""
            lines += self._quoted(wrap_text(printable(text[:MOST_UNFOLDED]) + more, self._quoted_width))
        return lines

    # What the model wrote

    def _reply(self, node: Node) -> list[Line]:
        look, palette, message, reply = self.look, self.look.palette, node.message, node.reply
        name = Segment(model_label(reply.model if reply else "") or "Assistant", palette.accent + palette.bold)
        lines = [] if look.after_tool and len(node.siblings) < 2 else [self._heading(name, node)]
        calls, answer = message.all(ToolCall), printable(message.text)
        if reply and reply.sources:
            lines += self._sources(reply)
        if thought := message.reasoning.strip():
            if look.activity == "thinking" and not (answer or calls):
                return lines + self._thinking(thought)
            lines += self._thought(thought, reply.reasoning_tokens if reply else 0)
            lines += [[]] if answer else []
        lines += self._as_written(answer.split("\n"), look.width) if look.raw and answer else self._rendered(answer)
        lines += [line for call in calls for line in self._call(call)]
        if look.activity:
            lines.append([Segment("Writing a tool call…" if look.activity == "calling" else "…", palette.muted)])
        elif reply and (look.raw or not calls or reply.stop_reason != "eos"):
            lines += self._record(reply)
        return lines

    def _rendered(self, answer: str) -> list[Line]:
        if self._markdown is None or not answer.startswith(self._answer):
            from llmchat.tui.render.markdown import Markdown  # slow, and the welcome screen does without

            self._markdown = Markdown(self.look.width, self.look.palette)
        self._answer = answer
        return self._markdown.lines(answer)

    def _sources(self, reply: ReplyRecord) -> list[Line]:
        labels, muted = reply.sources, self.look.palette.muted
        lines = wrap(_listed(labels, muted, muted + Style(underline=True) if reply.passages else None), self.look.width)
        if len(lines) > FOLDED_SOURCE_LINES and not self._open:
            title = f"{counted(len(labels), 'passage')} in all · {TO_UNFOLD}"
            lines[FOLDED_SOURCE_LINES:] = [self._fold(title, is_open=False)]
        return [*lines, []]

    def _thinking(self, thought: str) -> list[Line]:
        rows = thought.split("\n") if self._open else [row for row in thought.split("\n") if row][-THINKING_LINES:]
        lines = self._as_written(rows, self._quoted_width)
        title = self._fold("Thinking… Ctrl+Y to answer now", is_open=self._open)
        return [title, *self._quoted(lines if self._open else lines[-THINKING_LINES:], Style(italic=True))]

    def _thought(self, thought: str, tokens: int) -> list[Line]:
        title = "Thought, " + (counted(tokens, "token") if tokens else counted(len(thought), "character"))
        if not self._open:
            return [self._fold(f"{title} · {TO_UNFOLD}", is_open=False)]
        lines = self._as_written(thought.split("\n"), self._quoted_width)
        return [self._fold(title, is_open=True), *self._quoted(lines, Style(italic=True))]

    def _call(self, call: ToolCall) -> list[Line]:
        """Draw a tool call, which stays open while it waits for the user's permission."""
        name, rows, style = printable(call.name), arguments(call), self.look.palette.secondary
        if not (self._open or self.look.activity or self.look.calls_running):
            return [self._fold(f"{name}({', '.join(rows)})", is_open=False, style=style)]
        lines = [line for row in rows for line in wrap_text(row, self._quoted_width)]
        return [self._fold(name, is_open=True, style=style), *self._quoted(lines)]

    def _results(self, node: Node) -> list[Line]:
        lines = []
        for result in node.message.all(ToolResult):
            name, text = printable(result.name), printable(result.text)
            style = self.look.palette.error if result.failed else None
            if self._open:
                lines.append(self._fold(f"{name} gave", is_open=True, style=style))
                lines += self._quoted(wrap_text(text, self._quoted_width))
            else:
                rows = text.strip().count("\n") + 1
                size = f" {rows:,} lines" if rows > 1 else ""
                lines.append(self._fold(f"{name} gave{size}: {text}", is_open=False, style=style))
        return lines

    def _record(self, reply: ReplyRecord) -> list[Line]:
        """Draw how the reply ended, at the right so that it is not read as part of the reply."""
        palette, width = self.look.palette, self.look.width
        facts = []
        if reply.reply_tokens:
            facts.append(counted(reply.reply_tokens, "token"))
        if reply.generate_tps:
            facts.append(f"{reply.generate_tps:.1f} tok/s")
        if self.look.raw and reply.seed is not None:
            facts.append(f"seed {reply.seed}")
        parts = [Segment(fact, palette.muted) for fact in facts]
        if reply.invalid:
            parts.append(Segment("does not satisfy its schema", palette.code))
        if reply.stop_reason == "stop" and not (reply.options.get("grammar") or reply.options.get("json_schema")):
            parts.append(Segment("ended at a stop string", palette.muted))
        elif reply.stop_reason in CUT:
            parts.append(Segment(CUT[reply.stop_reason], palette.code))
        joined: Line = []
        for part in parts:
            joined += [Segment(" · ", palette.muted) if joined else Segment("── ", palette.rule), part]
        return [spread([], line, width) for line in wrap(joined, width)] if joined else []
