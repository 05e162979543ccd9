"""One message as the transcript shows it: a heading, the text, and how the reply ended."""

import re
from dataclasses import dataclass

from rich.segment import Segment
from rich.style import Style

from llmchat.core.base.text import detach, printable
from llmchat.core.history.conversation import Node, Reply
from llmchat.tui.render.markdown import Markdown
from llmchat.tui.render.palette import Palette
from llmchat.tui.render.wrap import Line, filled, shortened, spread, styled, wrap, wrap_text

FOLDED_LINES = {"system": 2, "user": 14}
CUT = {
    None: "interrupted",
    "cancelled": "stopped",
    "length": "incomplete: reached max-tokens",
    "context": "incomplete: the context is full",
    "stop": "incomplete: a stop string came before the grammar's end",
}

_THOUGHT = re.compile(r"\s*<think>(.*?)(?:</think>\s*|\Z)|((?:(?!```).)*?)^</think>$\s*", re.DOTALL | re.MULTILINE)


def split_thought(text: str) -> tuple[str | None, str]:
    """Some templates open the block in the prompt, so that the reply only closes it."""
    found = _THOUGHT.match(text) if "think>" in text else None
    return ((found[1] or found[2] or "").strip(), text[found.end() :]) if found else (None, text)


def _count(number: int, thing: str) -> str:
    return f"{number:,} {thing}{'s' * (number != 1)}"


def model_label(name: str) -> str:
    return shortened(printable(re.split(r"[/\\]", name.rstrip("/\\"))[-1].removesuffix(".gguf")), 48)


@dataclass(frozen=True)
class Look:
    width: int
    palette: Palette
    raw: bool = False
    unfolded: bool = False
    growing: bool = False


class MessageLines:
    """Keeps the lines of one message in one look, and what was parsed of it while it grows."""

    def __init__(self, look: Look) -> None:
        self.look = look
        self._node: Node | None = None
        self._lines: list[Line] = []
        self._answer, self._markdown = "", Markdown(look.width, look.palette)
        self._rows: dict[str, list[Line]] = {}

    def lines(self, node: Node) -> list[Line]:
        if node != self._node:
            self._node = node
            self._lines = self._reply(node) if node.role == "assistant" else self._card(node)
        return self._lines

    def _switcher(self, node: Node) -> Line:
        if len(node.siblings) < 2:
            return []
        return [Segment(f"‹ {node.siblings.index(node.id) + 1}/{len(node.siblings)} ›", self.look.palette.accent)]

    def _card(self, node: Node) -> list[Line]:
        """What the user wrote, as it was typed."""
        palette, width = self.look.palette, self.look.width
        whole, system = self.look.unfolded or self.look.raw, node.role == "system"
        files, typed = ([], node.content) if whole else detach(node.content)
        name = Segment("System", palette.secondary + palette.bold) if system else Segment("You", palette.heading)
        lines = [spread([name], self._switcher(node), width)]
        for file, body in files:
            size = "  " + _count(body.count("\n") + 1, "line")
            lines += wrap([Segment("+ " + printable(file), palette.accent), Segment(size, palette.muted)], width)
        limit = FOLDED_LINES[node.role]
        shown = typed if whole else typed[: (limit + 2) * 4 * width]
        text = wrap_text(printable(shown), width, palette.muted if system else None) if shown else []
        if not whole and len(text) > limit + 1:
            text[limit:] = wrap_text(f"▸ {len(typed):,} characters in all", width, palette.muted)
        lines += text
        return lines if system else [filled(line, width, palette.card) for line in lines]

    def _reply(self, node: Node) -> list[Line]:
        palette, width, reply = self.look.palette, self.look.width, node.reply
        name = Segment(model_label(reply.model if reply else "") or "Assistant", palette.accent + palette.bold)
        lines = [spread([name], self._switcher(node), width)]
        text = printable(node.content)
        thought, answer = (None, text) if self.look.raw else split_thought(text)
        if thought:
            lines += self._thought(thought, finished=bool(answer) or not self.look.growing)
        if self.look.raw:
            lines += self._as_written(answer, width)
        else:
            if not answer.startswith(self._answer):
                self._markdown = Markdown(width, palette)
            self._answer = answer
            lines += self._markdown.lines(answer)
        if self.look.growing:
            lines.append([Segment("…", palette.muted)])
        elif reply:
            lines += wrap(self._record(reply), width)
        return lines

    def _thought(self, thought: str, finished: bool) -> list[Line]:
        palette, unfolded = self.look.palette, self.look.unfolded
        title = f"{'▾' if unfolded else '▸'} {'Thought' if finished else 'Thinking'}"
        lines = [[Segment(f"{title}, {_count(len(thought), 'character')}", palette.muted)]]
        if unfolded:
            slanted = palette.muted + Style(italic=True)
            lines += [styled([Segment("┊ "), *row], slanted) for row in self._as_written(thought, self.look.width - 2)]
        return [*lines, []]

    def _as_written(self, text: str, width: int) -> list[Line]:
        rows = text.split("\n")
        self._rows = {row: self._rows.get(row) or wrap_text(row, width) for row in rows}
        return [line for row in rows for line in self._rows[row]]

    def _record(self, reply: Reply) -> Line:
        palette = self.look.palette
        facts = [_count(reply.reply_tokens, "token")] * (reply.reply_tokens > 0)
        facts += [f"{reply.generate_tps:.1f} tok/s"] * (reply.generate_tps > 0)
        whole = reply.stop_reason == "stop" and not reply.options.keys() & {"grammar", "json_schema"}
        facts += ["ended at a stop string"] * whole
        facts += [f"seed {reply.seed}"] * (self.look.raw and reply.seed is not None)
        line = [Segment(" · ".join(facts), palette.muted)]
        if reply.stop_reason in CUT and not whole:
            line += [Segment(" · " * bool(facts), palette.muted), Segment(CUT[reply.stop_reason], palette.code)]
        return line
