"""What the mouse points at in lines that are on the screen."""

import re
import textwrap

from rich.cells import cell_len
from rich.segment import Segment
from rich.style import Style

from llmchat.tui.render.wrap import Line, plain, styled, width_of

Point = tuple[int, int]  # row and cell


def marked(rows: list[Line], start: Point, end: Point, margin: int, style: Style) -> tuple[list[Line], str]:
    """The rows with the part between two points in this style, and that part's text."""
    rows, texts = list(rows), []
    for y in range(max(start[0], 0), min(end[0] + 1, len(rows))):
        width = width_of(rows[y])
        left = min(max(start[1] if y == start[0] else 0, margin), width)
        right = max(min(end[1] + 1 if y == end[0] else width, width), left)
        before, inside, after = [*Segment.divide(rows[y], [left, right, width]), [], [], []][:3]
        rows[y] = [*before, *styled(inside, style), *after]
        texts.append(plain(inside).rstrip())
    return rows, textwrap.dedent("\n".join(texts)).strip("\n")


def symbol_at(row: Line, x: int) -> str:
    """The branch switcher's arrow near this cell, or the fold mark that begins the row."""
    text = plain(row)
    if switcher := re.search(r"‹ \d+/\d+ ›(?= *$)", text):
        left = cell_len(text[: switcher.start()])
        return "" if x < left - 1 else "‹" if x < left + len(switcher[0]) // 2 else "›"
    return "▸" if text.lstrip("▌┆ ").startswith(("▸", "▾")) else ""
