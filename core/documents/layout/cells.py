"""A cell is the text of one line up to a wide gap. Cells on one baseline make a row."""

import re
from dataclasses import dataclass
from operator import attrgetter

CELL_GAP = 0.9  # the narrowest gap between two cells, in sizes of the font

_NUMBER = re.compile(r"[^\w]*(?:[A-Z]{3} ?)?\d[\d\W]*(?:[A-Z]{1,3})?")


@dataclass(slots=True, eq=False)
class Cell:
    text: str
    left: float
    right: float
    baseline: float  # from the top
    size: float  # of its font
    separator: str = "\n"  # what parts it from the cell before, in the order of the file
    is_askew: bool = False  # it is not written across the page, so it belongs to no row
    is_struck: bool = False
    is_walled_off: bool = False  # it is no part of the cell before, however near that is

    @property
    def is_number(self) -> bool:
        return bool(_NUMBER.fullmatch(self.text))

    @property
    def is_long(self) -> bool:
        return self.right - self.left > 10 * self.size and len(self.text) > 10


Row = list[Cell]


def rows_of(cells: list[Cell]) -> list[Row]:
    """Return the rows from the top, each from the left."""
    rows: list[Row] = []
    for cell in sorted(cells, key=attrgetter("baseline")):
        if cell.is_askew:
            continue
        if rows and cell.baseline - rows[-1][0].baseline < 0.45 * min(cell.size, rows[-1][0].size):
            rows[-1].append(cell)
        else:
            rows.append([cell])
    for row in rows:
        row.sort(key=attrgetter("left"))
    return rows


def is_running_text(cells: list[Cell]) -> bool:
    """Return whether these are lines of paragraphs: long, and often beginning in the middle of a sentence."""
    long = [cell.text[0] for cell in cells if cell.is_long]
    continuing = sum(first.isalpha() and not first.isupper() for first in long)
    return len(long) >= max(3, len(cells) / 2) and continuing >= 0.3 * len(long)
