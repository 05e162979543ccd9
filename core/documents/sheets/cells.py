"""One sheet as CSV: its cells as they are shown, without what is hidden."""

import datetime
import math
import re
from bisect import bisect_left, bisect_right
from functools import cache
from string import ascii_uppercase
from typing import Any

from llmchat.core.documents import markdown
from llmchat.core.documents.cell_numbers import plain, repeated, with_stored
from llmchat.core.documents.delimited import as_csv
from llmchat.core.documents.ranges import counted, listed
from llmchat.core.documents.reading import counts
from llmchat.core.documents.sheets.looks import PLAIN, CellStyle, NumberFormat, Place, SheetLook
from llmchat.core.documents.sheets.number_formats import shown_numbers
from llmchat.core.text import one_line

_CELLS_AT_ONCE = 50_000  # that are formatted together; anydoc limits the elements of one file
_GENERAL = (0, "", "General", "GENERAL", "general")
_LITERALS = re.compile(r'"[^"]*"|[\\_*].')  # in a number format


def sheet_text(values: list[list[Any]], start: Place, look: SheetLook) -> tuple[str, list[str]]:
    """Return the text, and the names of what was left out. `start` is the place of the first of the `values`."""
    top, left = start
    height, width = len(values), len(values[0] if values else ())
    no_rows, no_columns = _covered(look.hidden_rows, top, height), _covered(look.hidden_columns, left, width)
    lost = {
        "hidden column": [_column_name(left + at) for at in sorted(no_columns) if any(row[at] != "" for row in values)],
        "hidden row": [str(top + at + 1) for at in sorted(no_rows) if any(value != "" for value in values[at])],
    }
    texts, invisible = list[list[str]](), list[Place]()
    step = max(1, _CELLS_AT_ONCE // max(width, 1))
    for at in range(0, height, step):
        texts += _shown(values[at : at + step], (top + at, left), look, invisible)
    lost["invisible cell"] = [f"{_column_name(column)}{row + 1}" for row, column in invisible]
    columns = [at for at in range(width) if at not in no_columns]
    rows = [at for at in range(height) if at not in no_rows and any(texts[at][column] for column in columns)]
    for (first, column), (last, _) in look.merged:
        if 0 <= first - top < height and 0 <= column - left < width and (text := texts[first - top][column - left]):
            # It stands in each of its rows that is shown, also if its first is not.
            for at, row in enumerate(rows[bisect_left(rows, first - top) : bisect_right(rows, last - top)]):
                texts[row][column - left] = repeated(text) if at else text
    table = as_csv([texts[row][column] for column in columns] for row in rows)
    boxes = [f"[text box: {one_line(text)}]" for text in look.text_boxes if text.strip()]
    left_out = [f"{kind}{'s' * (len(names) > 1)} {listed(names)}" for kind, names in lost.items() if names]
    if look.uncomputed:
        left_out.append(f"{counted(len(look.uncomputed), 'formula')} without a saved value")
    return "\n".join(filter(None, [table, *boxes])), left_out + counts(look.objects)


def _shown(values: list[list[Any]], start: Place, look: SheetLook, invisible: list[Place]) -> list[list[str]]:
    """Return the text of each cell. Those that cannot be seen are empty, and their places are added to `invisible`."""
    top, left = start
    styles = [look.styles.get(row, {}) for row in range(top, top + len(values))]
    formatted = shown_numbers(
        (style.number_format, line[column - left])
        for line, row_styles in zip(values, styles, strict=True)
        for column, style in row_styles.items()
        if style.number_format not in _GENERAL and 0 <= column - left < len(line) and _is_number(line[column - left])
    )
    # A zero that its format leaves blank is no secret.
    written = {key: with_stored(text, key[1]) if text or not key[1] else "" for key, text in formatted.items()}

    def text_of(value: Any, place: Place, style: CellStyle) -> str:
        if value == "" or place in look.uncomputed:
            return ""
        if place in look.texts:
            text = with_stored(look.texts[place], value) if _is_number(value) else look.texts[place]
        elif style is PLAIN:
            return _unformatted(value)
        elif _is_number(value) and style.number_format not in _GENERAL:
            text = written[style.number_format, value]
        else:
            text = "" if _hides_text(style.number_format) else _unformatted(value)
        if not text or (style.invisible and not _is_repainted(place, look)):
            invisible.append(place)
            return ""
        return markdown.marked(markdown.STRUCK, text) if style.struck else text

    return [
        [text_of(value, (row, column), row_styles.get(column, PLAIN)) for column, value in enumerate(line, left)]
        for row, (line, row_styles) in enumerate(zip(values, styles, strict=True), top)
    ]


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
    match value:
        case str():
            return value
        case bool():
            return str(value).upper()
        case float():
            return plain(value)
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
