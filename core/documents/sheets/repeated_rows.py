"""Shortening an XLSX sheet's XML before it is parsed: most rows of a large sheet look just like an earlier one.

Only rows in the form that Excel, LibreOffice and the usual libraries write are taken out. The parser gets any other.
"""

import re
from collections.abc import Callable, Mapping

_MOST_LOOKS = 1000  # that are remembered
_ROW = re.compile(rb'<row(?: r="([0-9]+)"([^>]*)>|[ >/])')
_ROW_END = b"</row>"
_CELL = re.compile(rb'<c(?: r="([A-Z]+)[0-9]+")?([^>]*)>')  # its column, and its other attributes
_FORMULA_WITHOUT_VALUE = re.compile(rb"<(?:/f>|f\b[^>]*/>)(?!<v>[^<])")
_WHOLE_VALUE = re.compile(rb"<v>([0-9]+)<")


def without_repeated_rows(
    xml: bytes, marked_strings: Mapping[str, str], zero_is_placeholder: Callable[[], bool]
) -> tuple[bytes, dict[int, int]]:
    """Return the rest of the XML and, for each row that was taken out, the row that it looks like, counted from 0."""
    kept, repeats, at = list[bytes](), dict[int, int](), 0
    first_with_look, marked = dict[object, int](), {index.encode() for index in marked_strings}
    end = 0
    while start := _ROW.search(xml, end):
        if not start[1]:  # such a row has its number by its place, so none before it may go
            return xml, {}
        end = start.end()
        if start[2].endswith(b"/"):  # it has no cells
            continue
        end = xml.index(_ROW_END, end)
        cells, row = xml[start.end() : end], int(start[1]) - 1
        lacks_value = b"<f" in cells and (zero_is_placeholder() or _FORMULA_WITHOUT_VALUE.search(cells))
        has_marks = b"<r>" in cells or (marked and not marked.isdisjoint(_WHOLE_VALUE.findall(cells)))
        if lacks_value or has_marks:
            continue
        look = (start[2], *_CELL.findall(cells))
        if (like := first_with_look.get(look)) is not None:
            repeats[row] = like
            kept.append(xml[at : start.start()])
            at = end + len(_ROW_END)
        elif len(first_with_look) < _MOST_LOOKS:
            first_with_look[look] = row
    return b"".join([*kept, xml[at:]]), repeats
