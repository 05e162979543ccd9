"""Finding the columns of running text on a page, so that they are not taken for a table."""

from collections import Counter
from itertools import groupby

from llmchat.core.documents.layout.cells import Cell, Row, is_running_text, rows_of

_FEWEST_LINES = 3
_WIDEST_GUTTER = 8  # in sizes of the font, with the ragged ends of the lines before it


def regions(rows: list[Row]) -> list[list[Row]]:
    """Return the page's regions in reading order. None of them has columns of running text side by side."""
    if (gutter := _gutter(rows)) is None:
        return [rows]
    found: list[list[Row]] = [[]]
    for is_across, same in groupby(rows, lambda row: any(cell.left < gutter < cell.right for cell in row)):
        section = list(same)
        sides = [[cell for row in section for cell in row if (cell.left < gutter) == side] for side in (True, False)]
        is_two_columns = any(map(is_running_text, sides)) or all(_has_paragraph(side) for side in sides)
        if is_across or not all(sides) or not is_two_columns:
            found[-1] += section
        else:
            found += [*regions(rows_of(sides[0])), *regions(rows_of(sides[1])), []]
    return [region for region in found if region]


def _has_paragraph(cells: list[Cell]) -> bool:
    return any(len(row) == 1 and row[0].is_long for row in rows_of(cells))


def _gutter(rows: list[Row]) -> float | None:
    """Return an x with running text on both sides of it."""
    long = [cell for row in rows for cell in row if cell.is_long]
    if not long or max(cell.left for cell in long) < min(cell.right for cell in long):
        return None
    size = long[len(long) // 2].size
    for edge, _ in Counter(round(cell.left / size) for cell in long).most_common(6):
        after = [cell for cell in long if abs(cell.left / size - edge) <= 1]
        x = min(cell.left for cell in after) - 0.3 * size
        top, bottom = after[0].baseline - size, after[-1].baseline + size
        before = [cell for cell in long if 0 < x - cell.right < _WIDEST_GUTTER * size and top < cell.baseline < bottom]
        if len(before) >= _FEWEST_LINES and is_running_text(before) and is_running_text(after):
            # In a table, descriptions have dates and amounts beside them.
            members = {*before, *after}
            beside = [any(cell.is_number for cell in row) for row in rows if members.intersection(row)]
            if sum(beside) < len(beside) / 2:
                return x
    return None
