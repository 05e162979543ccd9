"""A list with one marked choice. Only the rows in view are drawn."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from rich.segment import Segment
from rich.style import Style
from textual import events
from textual.geometry import Size

from llmchat.core.text import printable
from llmchat.tui.render.wrap import Line, filled, shortened, spread, width_of
from llmchat.tui.widgets.lines import Lines

MARGIN = 2
NOTE_SHARE = 2 / 3  # the most of a row that its note takes
ASIDE_COLUMN, SHORTEST_ASIDE = 17, 12


@dataclass(frozen=True)
class Choice:
    value: Any  # None for a heading, or for what cannot be chosen
    label: str
    note: str = ""  # at the right
    detail: str = ""  # on a second line
    loud: bool = False  # its note is in colour
    aside: str = ""  # after the label, as much of it as fits
    figures: str = ""  # in place of the note; its spaces are kept, so that the rows form columns


class Choices(Lines):
    def __init__(self, clicked: Callable[[], object]) -> None:
        super().__init__()
        self.choices: list[Choice] = []
        self.index: int | None = None
        self.drawn: Callable[[], object] = lambda: None  # called after each drawing, when the mark may have moved
        self._clicked = clicked
        self._rows: list[tuple[int, bool]] = []  # a choice, and whether this is its second line
        self._top = 0

    @property
    def value(self) -> Any:
        return None if self.index is None else self.choices[self.index].value

    def fill(self, choices: list[Choice], place: int = 0, prefer: Any = None) -> None:
        """Mark the choice with the value `prefer`, or else the nearest to `place`."""
        rows = []
        for index, choice in enumerate(choices):
            rows += [(index, False), (index, True)] if choice.detail else [(index, False)]
        if len(rows) != len(self._rows):
            self.refresh(layout=True)
        self.choices, self._rows = choices, rows
        self.index = min(self._usable(), key=lambda i: (choices[i].value != prefer, abs(i - place)), default=None)
        self.draw()

    def move(self, step: int) -> None:
        if self.index is not None:
            usable = self._usable()
            self.index = usable[max(0, min(usable.index(self.index) + step, len(usable) - 1))]
            self.draw()

    def _usable(self) -> list[int]:
        return [index for index, choice in enumerate(self.choices) if choice.value is not None]

    def get_content_height(self, container: Size, viewport: Size, width: int) -> int:
        return len(self._rows)

    def on_resize(self) -> None:
        self._top = 0  # a list that was filled while it had one row has scrolled further than it needs to
        self.draw()

    def on_click(self, event: events.Click) -> None:
        if self._top + event.y >= len(self._rows):
            return
        index, _ = self._rows[self._top + event.y]
        if self.choices[index].value is not None:
            self.index = index
            self.draw()
            self._clicked()

    def on_mouse_scroll_up(self) -> None:
        self.move(-1)

    def on_mouse_scroll_down(self) -> None:
        self.move(1)

    def draw(self) -> None:
        width, height = self.size
        if not height:
            return
        row = 0 if self.index is None else self._rows.index((self.index, False))
        top = max(min(self._top, row - 1), row + 2 - height)  # so that the rows above and below it are in view too
        self._top = max(min(top, len(self._rows) - height, row), 0)
        lines = [self._line(*each, width) for each in self._rows[self._top : self._top + height]]
        if lines and self._top + height < len(self._rows):
            lines[-1] = spread(lines[-1], [Segment("↓", self.palette.muted)], width)
        self.show(lines)
        self.drawn()

    def _line(self, index: int, second: bool, width: int) -> Line:
        choice, palette, marked = self.choices[index], self.palette, index == self.index
        room = width - 2 * MARGIN
        if second:
            text = [Segment(" " * MARGIN + shortened(printable(choice.detail), room), palette.muted)]
        else:
            colour = palette.accent if choice.loud else palette.muted
            note = [Segment(choice.figures or shortened(printable(choice.note), int(room * NOTE_SHARE)), colour)]
            style = palette.muted + Style(italic=True) if choice.value is None else palette.heading if marked else None
            gap = 1 if width_of(note) else 0
            left = [Segment(shortened(printable(choice.label), room - width_of(note) - gap), style)]
            start = max(width_of(left) + MARGIN, ASIDE_COLUMN)
            if choice.aside and (rest := room - width_of(note) - gap - start) >= SHORTEST_ASIDE:
                aside = shortened(printable(choice.aside), rest)
                left += [Segment(" " * (start - width_of(left))), Segment(aside, palette.muted)]
            text = spread(left, note, room)
        line = [palette.marker(marked), *text]
        return filled(line, width, palette.card) if marked else line
