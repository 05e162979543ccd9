"""A Markdown table, with cells wrapped to fit. While it grows, a row is drawn again only if a width changes."""

from collections.abc import Sequence
from functools import cached_property
from itertools import zip_longest

from rich.segment import Segment
from rich.style import Style

from llmchat.core.markup.blocks import alignment, cells
from llmchat.tui.render.inline import cell
from llmchat.tui.render.palette import Palette
from llmchat.tui.render.wrap import Line, width_of, wrap

_NARROWEST = 6  # below this a column is unreadable, and each row becomes a list of its cells
_LONGEST_LABEL = 40  # of a cell in such a list
_UNWRAPPED = 10**6
_EMPTY = 2  # the width of a column without text
_PER_COLUMN = 3  # cells for its bar and its two margins


class _Cell:
    def __init__(self, source: str, palette: Palette, style: Style | None = None) -> None:
        self.segments = cell(source, palette, style)
        self._lines = [(line, width_of(line)) for line in wrap(self.segments, _UNWRAPPED)]
        self.width = max(width for _, width in self._lines)

    @cached_property
    def beginning(self) -> Line:
        first, *others = self.lines(_LONGEST_LABEL)
        return [*first[0], Segment("…")] if others else first[0]

    def lines(self, width: int) -> list[tuple[Line, int]]:
        """Return the cell's lines, each with its width."""
        return self._lines if self.width <= width else [(line, width_of(line)) for line in wrap(self.segments, width)]


TableRow = list[_Cell]


class Table:
    def __init__(self, header: str, rule: str, width: int, palette: Palette) -> None:
        self._width, self._palette = width, palette
        self._alignments = [alignment(each) for each in cells(rule)]
        self._header = [_Cell(each, palette, palette.bold) for each in cells(header, len(self._alignments))]
        self._rows: list[TableRow] = []  # all but the last, which may still grow
        self._widest = [_EMPTY]  # of each column, over those rows
        _widen(self._widest, self._header)
        self._widths: list[int] | None = None  # for which `_drawn` is; none at all stands for lists of cells
        self._drawn: list[list[Line]] = []

    def lines(self, body: Sequence[str]) -> list[Line]:
        """Return the table's lines. `body` must begin with all but the last of the rows of the last call."""
        new = [
            [_Cell(each, self._palette) for each in cells(row, len(self._header))] for row in body[len(self._rows) :]
        ]
        for row in new[:-1]:
            self._rows.append(row)
            _widen(self._widest, row)
        widths = list(self._widest)
        _widen(widths, new[-1] if new else [])
        widths = self._fitted(widths)
        if widths != self._widths:
            self._widths, self._drawn = widths, []

        def draw(row: TableRow) -> list[Line]:
            return self._in_columns(row) if widths else self._as_list(row, is_first=not self._drawn)

        for row in self._rows[len(self._drawn) :]:
            self._drawn.append(draw(row))
        rows = [*self._drawn, *map(draw, new[-1:])]
        if not widths:
            return [line for row in rows or [draw([])] for line in row]

        def border(left: str, middle: str, right: str) -> Line:
            return [Segment(left + middle.join("─" * (each + 2) for each in widths) + right, self._palette.rule)]

        between, ruled = border("├", "┼", "┤"), max(map(len, rows), default=0) > 1
        lines = [border("╭", "┬", "╮"), *draw(self._header)]
        for index, drawn in enumerate(rows):
            if ruled or index == 0:
                lines.append(between)
            lines += drawn
        return [*lines, border("╰", "┴", "╯")]

    def _fitted(self, widths: list[int]) -> list[int]:
        """Narrow the widest columns until all fit. Returns no widths if that would leave them unreadable."""
        room = self._width - _PER_COLUMN * len(widths) - 1
        cap = min(max(widths), room)
        while cap >= _NARROWEST and sum(min(each, cap) for each in widths) > room:
            cap -= 1
        return [] if sum(widths) > room and cap < _NARROWEST else [min(each, cap) for each in widths]

    def _in_columns(self, row: TableRow) -> list[Line]:
        widths, rule, lines = self._widths or [], self._palette.rule, []
        wrapped = [each.lines(width) for each, width in zip(row, widths, strict=False)]
        for number in range(max(map(len, wrapped), default=1)):
            line = [Segment("│", rule)]
            for column, width in enumerate(widths):
                has_text = column < len(wrapped) and number < len(wrapped[column])
                part, used = wrapped[column][number] if has_text else ([], 0)
                side = self._alignments[column] if column < len(self._alignments) else "left"
                left = {"left": 0, "center": (width - used) // 2, "right": width - used}[side]
                line += [Segment(" " * (1 + left)), *part, Segment(" " * (1 + width - used - left) + "│", rule)]
            lines.append(line)
        return lines

    def _as_list(self, row: TableRow, is_first: bool) -> list[Line]:
        """Draw a row as a list of labelled cells. Only the first row has whole labels, since they may be long."""
        lines = [[Segment("─" * self._width, self._palette.rule)]]
        for name, value in zip_longest(self._header if is_first else self._header[: len(row)], row):
            label = [*(name.segments if is_first else name.beginning), Segment(": ")] if name else []
            lines += wrap([*label, *(value.segments if value else [])], self._width)
        return lines


def _widen(widths: list[int], row: TableRow) -> None:
    widths += [_EMPTY] * (len(row) - len(widths))
    for column, each in enumerate(row):
        widths[column] = max(widths[column], each.width)
