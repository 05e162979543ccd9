"""A widget that shows ready-made lines, and repaints only those that changed."""

from rich.segment import Segment
from rich.style import Style
from textual.geometry import Region
from textual.strip import Strip
from textual.widget import Widget

from llmchat.tui.render.palette import PALETTES, Palette
from llmchat.tui.render.wrap import Line, styled

KEPT_SCREENS = 8  # of lines that are ready for the terminal


class Lines(Widget):
    """A widget without border or padding, since skipping Textual's box drawing makes a streamed token cheap."""

    ALLOW_SELECT = False

    def __init__(self, id: str | None = None) -> None:
        super().__init__(id=id)
        self.lines: list[Line] = []
        self._strips: dict[tuple[Segment, ...], Strip] = {}

    @property
    def palette(self) -> Palette:
        return PALETTES[self.app.theme]

    def show(self, lines: list[Line]) -> None:
        old, self.lines = self.lines, lines
        if len(old) != len(lines):
            self.refresh()
        else:
            changed = [y for y, pair in enumerate(zip(old, lines, strict=True)) if pair[0] != pair[1]]
            if changed:
                self.refresh(Region(0, changed[0], self.size.width, changed[-1] - changed[0] + 1))
        if len(self._strips) > KEPT_SCREENS * len(lines):
            self._strips.clear()

    def show_all(self, lines: list[Line]) -> None:
        """Show the lines, and take their height."""
        if self.styles.height is None or self.styles.height.value != len(lines):
            self.styles.height = len(lines)
        self.show(lines)

    def notify_style_update(self) -> None:
        super().notify_style_update()
        self._strips.clear()

    def render_lines(self, crop: Region) -> list[Strip]:
        width, page = self.size.width, self.palette.page
        lines = (self.lines[y] if y < len(self.lines) else [] for y in crop.line_range)
        return [self._strip(line, width, page).crop(crop.x, crop.right) for line in lines]

    def render_line(self, y: int) -> Strip:
        return self.render_lines(Region(0, y, self.size.width, 1))[0]

    def _strip(self, line: Line, width: int, page: Style) -> Strip:
        strip = self._strips.get(key := tuple(line))
        if strip is None or strip.cell_length != width:
            segments = Segment.adjust_line_length(styled(line, page), width, page)
            strip = self._strips[key] = Strip(Segment.simplify(segments), width)
        return strip
