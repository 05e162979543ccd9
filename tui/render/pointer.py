"""What the mouse points at in lines that are on the screen. Segments say it in their style's `meta`."""

import textwrap
from typing import Literal

from rich.cells import cell_len
from rich.segment import Segment
from rich.style import Style

from llmchat.tui.render.wrap import TAB, Line, plain, styled, width_of

Point = tuple[int, int]  # row and cell
Click = Literal["previous", "next", "fold"] | int  # a number stands for one of a reply's sources


def clickable(style: Style, click: Click) -> Style:
    return style + Style(meta={"click": click})


def click_at(row: Line, x: int) -> Click | None:
    for segment in row:
        x -= segment.cell_length
        if x < 0:
            return segment.style.meta.get("click") if segment.style else None
    return None


def marked(rows: list[Line], start: Point, end: Point, column: range, style: Style) -> tuple[list[Line], str]:
    """Return the rows with the part between two points in this style, and that part's text, within `column`."""
    rows, texts, has_code = list(rows), [], False
    for y in range(max(start[0], 0), min(end[0] + 1, len(rows))):
        row, width = rows[y], width_of(rows[y])
        left = min(max(start[1] if y == start[0] else 0, column.start), width)
        right = max(min(end[1] + 1 if y == end[0] else width, width, column.stop), left)
        parts = iter(Segment.divide(row, [left, right, width]))
        before, inside, after = next(parts, []), next(parts, []), next(parts, [])
        rows[y] = [*before, *styled(inside, style), *after]
        if code := _code_in(row, column):
            source, begins = code
            texts.append(_part(source, left - begins, right - begins if y == end[0] else None))
        else:
            texts.append(plain(inside).rstrip() + "\n")
        has_code = has_code or bool(code)
    text = "".join(texts)
    return rows, (text if has_code else textwrap.dedent(text)).strip("\n")


def _code_in(row: Line, column: range) -> tuple[str, int] | None:
    """Return the source that a row of a code block stands for, and the cell where it begins."""
    x = 0
    for segment in row:
        inside, x = x in column, x + segment.cell_length
        if inside and segment.style and "code" in segment.style.meta:
            return segment.style.meta["code"], x
    return None


def _part(source: str, left: int, right: int | None) -> str:
    """Return the characters that are drawn between two cells."""
    cells = [cell_len(source[:index].expandtabs(TAB)) for index in range(len(source))]
    return "".join(char for char, x in zip(source, cells, strict=True) if x >= left and (right is None or x < right))
