"""A Markdown table, with cells wrapped to fit."""

from itertools import zip_longest

from markdown_it.rules_block.table import escapedSplit
from rich.segment import Segment

from llmchat.tui.render.inline import inline
from llmchat.tui.render.palette import Palette
from llmchat.tui.render.wrap import Line, width_of

_NARROWEST = 6  # below this a column is unreadable, and each row becomes a list of its cells


def _cells(row: str) -> list[str]:
    cells = [cell.strip() for cell in escapedSplit(row.strip())]
    return cells[not cells[0] : len(cells) - (not cells[-1])]


def table(source: list[str], width: int, palette: Palette) -> list[Line]:
    """From the source lines, because the parser drops the cells that a row has more than the header."""
    header, rules, *body = map(_cells, source)
    columns = list(zip_longest(header, *body, fillvalue=""))
    rows = list(zip(*columns, strict=True))
    room = width - 3 * len(columns) - 1
    widths = [max(2, *(width_of(inline(cell, 10**6, palette)[0]) for cell in column)) for column in columns]
    cap = min(max(widths), room)
    while cap >= _NARROWEST and sum(min(each, cap) for each in widths) > room:
        cap -= 1
    if sum(widths) > room and cap < _NARROWEST:
        return _records(rows, width, palette)
    widths = [min(each, cap) for each in widths]

    def border(left: str, middle: str, right: str) -> Line:
        return [Segment(left + middle.join("─" * (each + 2) for each in widths) + right, palette.rule)]

    def draw(row: tuple[str, ...], head: bool) -> list[Line]:
        style = palette.bold if head else None
        cells = [inline(cell, each, palette, style) for cell, each in zip(row, widths, strict=True)]
        lines = []
        for parts in zip_longest(*cells):
            line = [Segment("│", palette.rule)]
            for part, each, rule in zip(parts, widths, rules + [""] * len(widths), strict=False):
                spare = each - width_of(part or [])
                left = 0 if not rule.endswith(":") else spare // 2 if rule.startswith(":") else spare
                line += [
                    Segment(" " * (1 + left)),
                    *(part or []),
                    Segment(" " * (1 + spare - left) + "│", palette.rule),
                ]
            lines.append(line)
        return lines

    drawn = [draw(row, index == 0) for index, row in enumerate(rows)]
    wrapped = any(len(lines) > 1 for lines in drawn[1:])
    result = [border("╭", "┬", "╮")]
    for index, lines in enumerate(drawn):
        result += [border("├", "┼", "┤")] * (index == 1 or (index > 1 and wrapped)) + lines
    return [*result, border("╰", "┴", "╯")]


def _records(rows: list[tuple[str, ...]], width: int, palette: Palette) -> list[Line]:
    lines: list[Line] = []
    for row in rows[1:] or [("",) * len(rows[0])]:
        lines.append([Segment("─" * width, palette.rule)])
        for name, cell in zip(rows[0], row, strict=True):
            lines += inline(f"{name}: {cell}", width, palette)
    return lines
