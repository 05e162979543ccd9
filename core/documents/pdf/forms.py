"""Putting a form's values and tick boxes beside their labels."""

import re
from collections import defaultdict
from itertools import pairwise

import numpy as np

from llmchat.core.documents import markdown
from llmchat.core.documents.layout.cells import Cell, Row, rows_of
from llmchat.core.documents.pdf.bulk import Floats

_FARTHEST_LABEL = 2.5  # above a field or beside a tick box, in sizes of the font
_WORD = re.compile(r"\w\w|[\u3040-\ud7ff]")  # one letter names a point in a drawing, but may be a Chinese word
_TICKS = (markdown.checkbox(True), markdown.checkbox(False))


def with_fields(cells: list[Cell], fields: list[tuple[Floats, str]]) -> list[Cell]:
    """Return the cells with each field after its label. A field is a box and its text."""
    size = float(np.median([cell.size for cell in cells])) if cells else 10
    in_order = [_as_cell(box, text, cells, size) for box, text in fields]
    added = set(in_order)
    rows = rows_of([*cells, *in_order])
    prose = {cell for cell in cells if cell.is_long}
    have_fields = [not added.isdisjoint(row) for row in rows]
    rows = [_with_values_joined(_with_ticks_joined(row, added), added) for row in rows]
    following: dict[Cell | None, list[Cell]] = defaultdict(list)
    for number, row in enumerate(rows):
        for at, cell in enumerate(row if have_fields[number] else []):
            if cell in added and (label := _label_above(cell, rows[max(number - 3, 0) : number], added)):
                cell.separator = _separator(label)
                following[label].append(cell)
            elif at and cell not in prose:  # a file may have the parts of such a row far apart
                cell.separator = " | "
                following[row[at - 1]].append(cell)
            elif cell in added or (number and not at and _is_just_under(cell, rows[number - 1])):
                cell.separator = "\n"
                following[rows[number - 1][-1] if number else None].append(cell)
    moved = {cell for followers in following.values() for cell in followers}
    staying = [cell for cell in cells if cell not in moved]
    for before, cell in pairwise(cells):
        if cell not in moved and (before in moved or before in following) and cell.separator:
            cell.separator = "\n"
    ordered, waiting = [], [*following[None], *staying][::-1]
    while waiting:
        ordered.append(cell := waiting.pop())
        waiting += following[cell][::-1]
    return ordered


def has_label(box: Floats, cells: list[Cell]) -> bool:
    """Return whether a word stands beside this drawn square, and no text in it. Otherwise it is no tick box."""
    left, top, right, bottom = box.tolist()
    beside = [cell for cell in cells if top < cell.baseline - cell.size / 3 < bottom]
    gaps = {max(cell.left - right, left - cell.right) / cell.size: cell for cell in beside}
    return bool(gaps) and -0.2 < min(gaps) < _FARTHEST_LABEL and bool(_WORD.search(gaps[min(gaps)].text))


def _as_cell(box: Floats, text: str, cells: list[Cell], size: float) -> Cell:
    """Return the field as a cell on the line of the nearest text beside it. Its box may be many lines high."""
    left, top, right, bottom = box.tolist()

    def distance(cell: Cell) -> float:
        return float(max(left - cell.right, cell.left - right) + abs(cell.baseline - top) / 4)

    beside = [cell for cell in cells if top < cell.baseline - cell.size / 3 < bottom]
    if text not in _TICKS:
        beside = [cell for cell in beside if cell.left < left]
    baseline = min(beside, key=distance).baseline if beside else min((top + bottom) / 2, top + size) + size / 3
    return Cell(text, left + 1, right - 1, baseline, size)


def _is_just_under(cell: Cell, row: Row) -> bool:
    """Return whether the cell begins the answers to a question that is alone on the line above."""
    return len(row) == 1 and cell.baseline - row[0].baseline < _FARTHEST_LABEL * cell.size and row[0].left < cell.right


def _label_above(field: Cell, rows: list[Row], fields: set[Cell]) -> Cell | None:
    for cell in (cell for row in reversed(rows) for cell in row):
        if cell.left < field.right and field.left < cell.right:
            is_near = field.baseline - cell.baseline < _FARTHEST_LABEL * field.size
            return cell if is_near and cell not in fields else None
    return None


def _with_ticks_joined(row: Row, fields: set[Cell]) -> Row:
    """Move each tick box into its label's cell, and return what is left. Boxes side by side are a grid, and stay."""
    is_tick = [cell in fields and cell.text in _TICKS for cell in row]
    if not any(is_tick) or any(one and other for one, other in pairwise(is_tick)):
        return row
    step = -1 if is_tick[-1] and not is_tick[0] else 1  # from a box to its label
    kept = list(row)
    for at, tick in enumerate(row):
        if is_tick[at] and 0 <= at + step < len(row) and (label := row[at + step]) not in fields:
            gap = max(label.left - tick.right, tick.left - label.right)
            if gap < _FARTHEST_LABEL * label.size:
                label.text = " ".join([tick.text, label.text][::step])
                label.left, label.right = min(label.left, tick.left), max(label.right, tick.right)
                kept.remove(tick)
    return kept


def _with_values_joined(row: Row, fields: set[Cell]) -> Row:
    """Move each value into the cell of the label before it, and return what is left. A grid of fields stays."""
    if any(one in fields and other in fields for one, other in pairwise(row)):
        return row
    for label, field in pairwise(row):
        if field in fields:
            label.text += _separator(label) + field.text
            label.right = max(label.right, field.right)
    return row[:1] + [cell for cell in row[1:] if cell not in fields]


def _separator(label: Cell) -> str:
    return ": " if label.text[-1].isalnum() else " "
