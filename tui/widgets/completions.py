"""The list that opens over the composer while a slash command is typed."""

from collections.abc import Callable
from dataclasses import dataclass

from rich.segment import Segment

from llmchat.core.text import printable
from llmchat.tui.render.wrap import filled, shortened
from llmchat.tui.widgets.lines import Lines

ROWS, LABEL_WIDTH, MARGIN = 7, 20, 2


@dataclass(frozen=True)
class Completion:
    text: str  # what the composer holds afterwards
    label: str
    help: str = ""
    runs: bool = False  # Enter also runs it


class Completions(Lines):
    def __init__(self, accept: Callable[[str], object]) -> None:
        super().__init__()
        self.offers: list[Completion] = []
        self._accept, self._index, self._moved = accept, 0, False

    def offer(self, offers: list[Completion]) -> None:
        if offers != self.offers:
            self.offers, self._index, self._moved = offers, 0, False
            self.draw()

    def handle(self, key: str) -> bool:
        """Return whether the key is used here. Enter takes only an argument that was moved to: a name may be new."""
        if not self.offers:
            return False
        chosen = self.offers[self._index]
        if key in ("up", "down"):
            self._index, self._moved = (self._index + (1 if key == "down" else -1)) % len(self.offers), True
            self.draw()
        elif key == "escape":
            self.offer([])
        elif key == "tab" or (key == "enter" and (chosen.runs or self._moved)):
            self._accept(chosen.text)
            return not (key == "enter" and chosen.runs)
        else:
            return False
        return True

    def on_resize(self) -> None:
        self.draw()

    def draw(self) -> None:
        palette, width, first = self.palette, self.size.width or self.app.size.width, max(self._index - ROWS + 1, 0)
        lines = []
        for index, offer in enumerate(self.offers[first : first + ROWS], first):
            chosen = index == self._index
            label = shortened(printable(offer.label), width - 2 * MARGIN).ljust(LABEL_WIDTH)
            line = [
                palette.marker(chosen),
                Segment(label, palette.heading if chosen else None),
                Segment(offer.help, palette.muted),
            ]
            lines.append(filled(line, width, palette.card))
        self.show_all(lines)
