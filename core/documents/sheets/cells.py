"""One sheet as CSV: its cells as they are shown, without what is hidden."""

import datetime
import math
import re
from bisect import bisect_left, bisect_right
from string import ascii_uppercase
from typing import Any

from llmchat.core.documents import markdown
from llmchat.core.documents.cell_numbers import plain, repeated, with_stored
from llmchat.core.documents.delimited import as_csv
from llmchat.core.documents.ranges import counted, listed
from llmchat.core.documents.reading import counts
from llmchat.core.documents.sheets.looks import NumberFormat, Place, SheetLook
from llmchat.core.documents.sheets.number_formats import shown_numbers
from llmchat.core.text import one_line

_GENERAL = (0, "", "General", "GENERAL", "general")
_LITERALS = re.compile(r'"[^"]*"|[\\_*].')  # in a number format


def sheet_text(values: list[list[Any]], start: Place, look: SheetLook) -> tuple[str, list[str]]:
    """Return the text, and the names of what was left out. `start` is the place of the first of the `values`."""
    top, left = start
    cells = {
        (row, column): value
        for row, line in enumerate(values, top)
        for column, value in enumerate(line, left)
        if value != "" and (row, column) not in look.uncomputed
    }
    rows, columns = range(top, top + len(values)), range(left, left + len(values[0] if values else ()))
    no_rows, no_columns = _covered(look.hidden_rows, rows), _covered(look.hidden_columns, columns)
    texts, invisible = _shown(cells, look)
    shown_rows = sorted({row for row, column in texts if column not in no_columns} - no_rows)
    for (first, column), (last, _) in look.merged:
        if text := texts.get((first, column)):  # it stands in each of its rows that is shown, also if its first is not
            covered = shown_rows[bisect_left(shown_rows, first) : bisect_right(shown_rows, last)]
            texts |= {(row, column): repeated(text) if at else text for at, row in enumerate(covered)}
    shown_columns = [column for column in columns if column not in no_columns]
    table = as_csv([texts.get((row, column), "") for column in shown_columns] for row in shown_rows)
    boxes = [f"[text box: {one_line(text)}]" for text in look.text_boxes if text.strip()]
    lost = {
        "hidden column": [_column_name(column) for column in sorted(no_columns & {column for _, column in cells})],
        "hidden row": [str(row + 1) for row in sorted(no_rows & {row for row, _ in cells})],
        "invisible cell": [f"{_column_name(column)}{row + 1}" for row, column in sorted(invisible)],
    }
    left_out = [f"{kind}{'s' * (len(names) > 1)} {listed(names)}" for kind, names in lost.items() if names]
    if look.uncomputed:
        left_out.append(f"{counted(len(look.uncomputed), 'formula')} without a saved value")
    return "\n".join(filter(None, [table, *boxes])), left_out + counts(look.objects)


def _shown(cells: dict[Place, Any], look: SheetLook) -> tuple[dict[Place, str], list[Place]]:
    """Return the text of each cell that can be seen, and the places of those that cannot."""
    numbers = {place: value for place, value in cells.items() if type(value) in (int, float) and math.isfinite(value)}
    formats = {
        place: style.number_format for place, style in look.styles.items() if style.number_format not in _GENERAL
    }
    formatted = shown_numbers((formats[place], number) for place, number in numbers.items() if place in formats)
    written = {key: with_stored(text, key[1]) if text or not key[1] else "" for key, text in formatted.items()}
    texts, invisible = {}, []
    for place, value in cells.items():
        if place in look.texts:
            text = with_stored(look.texts[place], value) if place in numbers else look.texts[place]
        elif place in numbers and place in formats:
            text = written[formats[place], value]
        else:
            text = "" if _hides_text(formats.get(place, 0)) else _unformatted(value)
        style = look.styles.get(place)
        if not text or (style and style.invisible and not _is_repainted(place, look)):
            invisible.append(place)
        else:
            texts[place] = markdown.marked(markdown.STRUCK, text) if style and style.struck else text
    return texts, invisible


def _hides_text(number_format: NumberFormat) -> bool:
    """Return whether the format's fourth section, which is for text, is there and empty, as in ";;;"."""
    return isinstance(number_format, str) and _LITERALS.sub("x", number_format).split(";")[3:] == [""]


def _is_repainted(place: Place, look: SheetLook) -> bool:
    row, column = place
    return any(top <= row <= bottom and left <= column <= right for (top, left), (bottom, right) in look.repainted)


def _unformatted(value: object) -> str:
    """Return a value's text. Dates are in ISO's order, since 01/02/26 has several readings."""
    match value:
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


def _covered(ranges: list[range], within: range) -> set[int]:
    return {at for one in ranges for at in range(max(one.start, within.start), min(one.stop, within.stop))}


def _column_name(index: int) -> str:
    """Return A for 0, and AA for 26."""
    before, letter = divmod(index, len(ascii_uppercase))
    return (_column_name(before - 1) if before else "") + ascii_uppercase[letter]
