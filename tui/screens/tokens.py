"""The token view: a reply coloured by the model's confidence, with what else it might have written."""

from bisect import bisect_right

from rich.segment import Segment
from rich.style import Style
from textual import events
from textual.app import ComposeResult

from llmchat.core.text import CONTROL, printable
from llmchat.core.values.events import Progress, TokenLogprobs
from llmchat.core.values.utf8 import Utf8Stream
from llmchat.tui.render.palette import Palette
from llmchat.tui.render.wrap import Line, shortened, wrap
from llmchat.tui.screens.dialogs import Dialog
from llmchat.tui.session.session import Session
from llmchat.tui.widgets.lines import Lines

SURE, UNSURE = 0.6, 0.2  # probabilities
PAGE = 50  # tokens
HEADING_WIDTH, BAR_WIDTH, LABEL_WIDTH = 32, 20, 28


def _style(probability: float, palette: Palette) -> Style:
    if probability >= SURE:
        return Style.null()
    if probability >= UNSURE:
        return palette.accent + Style(underline=palette.plain or None)
    return palette.error + Style(underline=True, bold=palette.plain or None)


def _visible(text: str) -> str:
    spelled = CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)
    return spelled.replace("\n", "↵").replace("\t", "→").replace(" ", "·")


class TokenView(Dialog[list[int]]):
    """A dialog whose result is the tokens that a new branch starts with."""

    def __init__(self, session: Session, index: int) -> None:
        super().__init__("Tokens", "←→ token · Tab next unsure · ↑↓ alternative · Enter branch · Esc")
        self.tokens: list[TokenLogprobs] = []
        self.cursor = self._pick = 0
        self._texts: list[str] = []  # of each token; empty for one that ends inside a character
        self._rows: list[int] = [0]  # the first token of each paragraph
        self._stream, self._text, self._others = Utf8Stream(), Lines("text"), Lines("others")
        self._session, self._model, self._stale = session, session.chat.setup.model, False
        self._turn = session.chat.turn_of(index, toolbox=session.toolbox(session.chat))

    def body(self) -> ComposeResult:
        yield self._text
        yield self._others

    def on_mount(self) -> None:
        session = self._session
        self.note("Reading…")
        session.current.next_prompt.cancel()
        session.load(download=False)
        session.worker.submit(self._read_logprobs, lambda _: self.note(""), self.complain)

    def on_unmount(self) -> None:
        self._turn.signals.cancel.set()

    def _read_logprobs(self) -> None:
        """Get the logprobs, on the worker."""
        for event in self._turn.logprobs(self._session.loader.loaded(self._model)):
            if isinstance(event, Progress):
                self.call_later(self.note, f"Reading… {event.done / event.total:.0%}")
            elif isinstance(event, TokenLogprobs):
                self.call_later(self._add, event)

    def _add(self, token: TokenLogprobs) -> None:
        self.tokens.append(token)
        self._texts.append(printable(self._stream.feed(token.data)).replace("\n", "↵\n") if token.data else "∎")
        if self._texts[-1].endswith("\n"):
            self._rows.append(len(self.tokens))
        if not self._stale:
            self._stale = True
            self.call_after_refresh(self._draw)

    def on_resize(self) -> None:
        self.call_after_refresh(self._draw)

    def on_key(self, event: events.Key) -> None:
        if not self.tokens:
            return
        last, token = len(self.tokens) - 1, self.tokens[self.cursor]
        unsure = [index for index, each in enumerate(self.tokens) if each.probability < SURE] or [self.cursor]
        moves = {
            "left": self.cursor - 1,
            "right": self.cursor + 1,
            "pageup": self.cursor - PAGE,
            "pagedown": self.cursor + PAGE,
            "home": 0,
            "end": last,
            "tab": next((index for index in unsure if index > self.cursor), unsure[0]),
            "shift+tab": next((index for index in reversed(unsure) if index < self.cursor), unsure[-1]),
        }
        if event.key in moves:
            self.cursor, self._pick = max(0, min(moves[event.key], last)), 0
        elif event.key in ("up", "down"):
            self._pick = (self._pick + (1 if event.key == "down" else -1)) % len(token.alternatives)
        elif event.key == "enter":
            self.finish([*(each.id for each in self.tokens[: self.cursor]), token.alternatives[self._pick].id])
        else:
            return
        event.stop()
        self._draw()

    def _draw(self) -> None:
        self._stale = False
        if self.tokens and self._text.size.height:
            self._text.show(self._reply(self._text.size.width, self._text.size.height, self._text.palette))
            self._others.show(self._alternatives(self._others.size.width, self._text.palette))

    def _reply(self, width: int, height: int, palette: Palette) -> list[Line]:
        """Return the paragraphs around the cursor, scrolled so that it is in view."""
        row = bisect_right(self._rows, self.cursor) - 1
        first = self._rows[max(row // height - 1, 0) * height]
        end = self._rows[row + height] if row + height < len(self._rows) else len(self.tokens)
        segments = [Segment(self._texts[i], _style(self.tokens[i].probability, palette)) for i in range(first, end)]
        mark = self._texts[self.cursor].replace(" ", "·") or "◌"
        segments[self.cursor - first] = Segment(mark, palette.marked + palette.primary)
        lines = wrap(segments, width)
        y = next(y for y, line in enumerate(lines) if any(part.style and part.style.reverse for part in line))
        top = max(min(y - height // 2, len(lines) - height), 0)
        return lines[top : top + height]

    def _alternatives(self, width: int, palette: Palette) -> list[Line]:
        token = self.tokens[self.cursor]
        heading = f"Token {self.cursor + 1:,} of {len(self.tokens):,}: {token.probability:.1%}"
        legend = [
            Segment(heading.ljust(HEADING_WIDTH), palette.bold),
            Segment(f"over {SURE:.0%}", _style(SURE, palette)),
            Segment("  "),
            Segment(f"over {UNSURE:.0%}", _style(UNSURE, palette)),
            Segment("  "),
            Segment("less", _style(0, palette)),
        ]
        lines = [[Segment("─" * width, palette.rule)], legend]
        for index, other in enumerate(token.alternatives):
            chosen = index == self._pick
            lines.append(
                [
                    palette.marker(chosen),
                    Segment(f"{other.probability:6.1%} ", palette.muted),
                    Segment(("━" * round(other.probability * BAR_WIDTH)).ljust(BAR_WIDTH + 1), palette.primary),
                    Segment(shortened(_visible(other.label), LABEL_WIDTH), palette.heading if chosen else None),
                    Segment("  ← written" if other.id == token.id else "", palette.muted),
                ]
            )
        return lines
