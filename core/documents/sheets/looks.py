"""How a sheet shows its cells, in the same terms for every format."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

Place = tuple[int, int]  # a cell's row and column, counted from 0
NumberFormat = str | int  # a code such as "0.00", or the number of one that is built in; 0 is General

WHITE = "FFFFFF"


class CellStyle(NamedTuple):
    number_format: NumberFormat = 0
    struck: bool = False
    invisible: bool = False  # its text has the colour of its background


PLAIN = CellStyle()
GENERAL = {0, "", "General", "GENERAL", "general"}

Styles = dict[int, CellStyle]  # those of a workbook that are not plain, by their index


@dataclass
class SheetLook:
    hidden_rows: list[range] = field(default_factory=list)
    hidden_columns: list[range] = field(default_factory=list)
    # By row, then by column, for the cells that are not plain
    styles: dict[int, dict[int, CellStyle]] = field(default_factory=lambda: defaultdict(dict))
    # Likewise, where the file itself says what a cell shows
    texts: dict[int, dict[int, str]] = field(default_factory=lambda: defaultdict(dict))
    merged: list[tuple[Place, Place]] = field(default_factory=list)  # the first and the last cell of each
    # The first and last cells of tables and conditional formats. They paint their own colours, so no text is invisible.
    repainted: list[tuple[Place, Place]] = field(default_factory=list)
    uncomputed: set[Place] = field(default_factory=set)  # formulas without a saved value
    text_boxes: list[str] = field(default_factory=list)
    objects: Counter[str] = field(default_factory=Counter)  # how many of "picture", "chart" and "comment"


def not_plain(styles: list[CellStyle]) -> Styles:
    return {at: one for at, one in enumerate(styles) if one.number_format not in GENERAL or one.struck or one.invisible}


def indexed_colour(index: int) -> str:
    """Return a colour of Excel's palette, in a form that equals another only if they look the same."""
    return WHITE if index in (1, 9, 65) else f"index {index}"  # 65 is the window's background
