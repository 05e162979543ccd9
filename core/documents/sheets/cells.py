"""One sheet as CSV: its cells as they are shown, without what is hidden."""

import datetime
import math
import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable
from functools import cache
from itertools import compress
from string import ascii_uppercase
from typing import Any

from llmchat.core.documents import markdown
from llmchat.core.documents.cell_numbers import plain, repeated, with_stored
from llmchat.core.documents.delimited import as_csv
from llmchat.core.documents.ranges import counted, listed
from llmchat.core.documents.reading import counts
from llmchat.core.documents.sheets.looks import GENERAL, CellStyle, NumberFormat, Place, SheetLook
from llmchat.core.documents.sheets.number_formats import shown_numbers, simple_format
from llmchat.core.text import one_line

_CELLS_AT_ONCE = 10_000  # that anydoc formats together, which bounds its memory
_LITERALS = re.compile(r'"[^"]*"|[\\_*].')  # in a number format
_TEXT_OF: dict[type, Callable[[Any], str]] = {float: plain, int: str, str: str, datetime.date: str}


def sheet_text(values: list[list[Any]], start: Place, look: SheetLook) -> tuple[str, list[str]]:
    """Return the text, and the names of what was left out. `start` is the place of the first of the `values`.

    The values are replaced by their texts, so that a large sheet is held only once.
    """
    top, left = start
    height, width = len(values), len(values[0] if values else ())
    no_rows, no_columns = _covered(look.hidden_rows, top, height), _covered(look.hidden_columns, left, width)
    lost = {
        "hidden column": [_column_name(left + at) for at in sorted(no_columns) if any(row[at] != "" for row in values)],
        "hidden row": [str(top + at + 1) for at in sorted(no_rows) if any(value != "" for value in values[at])],
    }
    invisible = sorted(_replace_with_texts(values, start, look))
    lost["invisible cell"] = [f"{_column_name(column)}{row + 1}" for row, column in invisible]
    is_shown = [at not in no_columns for at in range(width)]
    shown_rows = [at for at in range(height) if at not in no_rows]
    for (first, first_column), (last, last_column) in look.merged:
        if 0 <= first - top < height and 0 <= first_column - left < width:
            # It stands in each of its rows that is shown, in the first of its columns that is.
            text, columns = values[first - top][first_column - left], range(first_column - left, last_column - left + 1)
            column = next((at for at in columns if at < width and is_shown[at]), columns.start)
            covered = shown_rows[bisect_left(shown_rows, first - top) : bisect_right(shown_rows, last - top)]
            for at, row in enumerate(covered if text else ()):
                if not at or any(compress(values[row], is_shown)):
                    values[row][column] = repeated(text) if at else text
    rows = [at for at in shown_rows if any(compress(values[at], is_shown))]
    table = as_csv(compress(values[row], is_shown) if no_columns else values[row] for row in rows)
    boxes = [f"[text box: {one_line(text)}]" for text in look.text_boxes if text.strip()]
    left_out = [f"{kind}{'s' * (len(names) > 1)} {listed(names)}" for kind, names in lost.items() if names]
    if look.uncomputed:
        left_out.append(f"{counted(len(look.uncomputed), 'formula')} without a saved value")
    return "\n".join(filter(None, [table, *boxes])), left_out + counts(look.objects)


def _replace_with_texts(values: list[list[Any]], start: Place, look: SheetLook) -> list[Place]:
    """Put each cell's text in the place of its value. Return the places of those that cannot be seen."""
    top, left = start
    invisible, waiting = list[Place](), list[tuple[int, int, CellStyle, float]]()

    def put(row: int, column: int, style: CellStyle, text: str) -> None:
        if not text or (style.invisible and not _is_repainted((row, column), look)):
            invisible.append((row, column))
            text = ""
        values[row - top][column - left] = markdown.marked(markdown.STRUCK, text) if style.struck else text

    def format_waiting_numbers() -> None:
        texts = shown_numbers((style.number_format, number) for _, _, style, number in waiting)
        for row, column, style, number in waiting:
            put(row, column, style, texts[style.number_format, number])
        waiting.clear()

    columns = range(left, left + len(values[0]) if values else left)
    for row, column in look.uncomputed:
        look.texts[row][column] = ""
    for row, line in enumerate(values, top):
        for column, text in look.texts.get(row, {}).items():
            if column in columns:
                value = line[column - left]
                line[column - left] = with_stored(text, value) if text and _is_number(value) else text
        for column, style in look.styles.get(row, {}).items():
            if column not in columns or (value := line[column - left]) == "":
                continue
            number_format, struck, is_invisible = style
            if type(value) not in (int, float) or number_format in GENERAL or not math.isfinite(value):
                text = "" if _hides_text(number_format) else _unformatted(value)
            elif (simple := simple_format(number_format, value < 0)) and (cell := simple.cell(value)):
                text = cell
            else:
                waiting.append((row, column, style, value))
                continue
            if struck or is_invisible or not text:
                put(row, column, style, text)
            else:
                line[column - left] = text
        # Most cells are done here, so no call is spent on a text, and only one on a number.
        line[:] = [value if type(value) is str else _TEXT_OF.get(type(value), _unformatted)(value) for value in line]
        if len(waiting) >= _CELLS_AT_ONCE:
            format_waiting_numbers()
    format_waiting_numbers()
    return invisible


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and math.isfinite(value)


@cache
def _hides_text(number_format: NumberFormat) -> bool:
    """Return whether the format's fourth section, which is for text, is there and empty, as in ";;;"."""
    return isinstance(number_format, str) and _LITERALS.sub("x", number_format).split(";")[3:] == [""]


def _is_repainted(place: Place, look: SheetLook) -> bool:
    row, column = place
    return any(top <= row <= bottom and left <= column <= right for (top, left), (bottom, right) in look.repainted)


def _unformatted(value: object) -> str:
    """Return a value's text. Dates are in ISO's order, since 01/02/26 has several readings."""
    if text_of := _TEXT_OF.get(type(value)):
        return text_of(value)
    match value:
        case bool():
            return str(value).upper()
        case datetime.datetime() if value.time() == datetime.time():
            return str(value.date())
        case datetime.timedelta():
            minutes, seconds = divmod(round(abs(value.total_seconds()), 3), 60)
            clock = f"{'-' * (value.days < 0)}{minutes // 60:.0f}:{minutes % 60:02.0f}"
            return f"{clock}:{'0' * (seconds < 10)}{seconds:g}" if seconds else clock
    return str(getattr(value, "value", value))  # an error has its text there, such as #DIV/0!


def _covered(ranges: list[range], first: int, count: int) -> set[int]:
    """Return the indexes that the ranges cover, in a list of `count` rows or columns that starts at `first`."""
    return {at for one in ranges for at in range(max(one.start - first, 0), min(one.stop - first, count))}


def _column_name(index: int) -> str:
    """Return A for 0, and AA for 26."""
    before, letter = divmod(index, len(ascii_uppercase))
    return (_column_name(before - 1) if before else "") + ascii_uppercase[letter]
