"""Shortening an ODS file's XML before it is parsed: most rows differ from an earlier one only in values and texts.

What is left of a row without those is its pattern. Only rows of simple cells, in the form that LibreOffice and Excel
write, have one. The parser gets any other row as it is.
"""

import re

PATTERN = "pattern"  # the attribute that has the number of a row's pattern

_MOST_PATTERNS = 1000  # of one sheet
_SHEET_OR_ROW = re.compile(rb'<table:table(?: |(?P<row>-row)(?: table:style-name="[^"]*")?>)')
_ROW_END = b"</table:table-row>"
_PARAGRAPH = re.compile(rb"<text:p>([^<]+)</text:p>")
_VALUE, _FORMULA = re.compile(rb'value="[^"]*"'), re.compile(rb'formula="[^"]*"')
_SIMPLE_CELLS = re.compile(rb"(?:<table:table-cell[^<>]*(?:/>|>\0</table:table-cell>))*")  # NUL for each paragraph
_ESCAPE_OR_MARK = re.compile(rb"[&\r^~]")


def with_patterns(xml: bytes) -> tuple[bytes, list[str]]:
    """Return the shortened XML and, for each row with a pattern, the texts of its paragraphs, parted by NULs.

    The first row of a pattern keeps its cells, with their paragraphs numbered from 0. The later ones are empty.
    """
    kept, texts, numbers = list[bytes](), list[str](), dict[bytes, int]()
    at = kept_to = 0
    while start := _SHEET_OR_ROW.search(xml, at):
        at = start.end()
        if not start["row"]:
            numbers.clear()  # the columns of another sheet have other styles
            continue
        end = xml.index(_ROW_END, at)
        parts = _PARAGRAPH.split(xml[at:end])
        shown, pattern = b"\0".join(parts[1::2]), _VALUE.sub(b'value=""', b"\0".join(parts[::2]))
        pattern, cells = _FORMULA.sub(b'formula=""', pattern), b""
        if _ESCAPE_OR_MARK.search(shown):
            continue
        if pattern not in numbers:
            if len(numbers) == _MOST_PATTERNS or b"-spanned" in pattern or not _SIMPLE_CELLS.fullmatch(pattern):
                continue
            numbers[pattern] = len(texts)
            first, *later = pattern.split(b"\0")
            cells = first + b"".join(b"<text:p>%d</text:p>%s" % numbered for numbered in enumerate(later))
        kept += xml[kept_to : start.start()], b'<table:table-row %s="%d">' % (PATTERN.encode(), numbers[pattern]), cells
        texts.append(shown.decode())
        at = kept_to = end
    return b"".join([*kept, xml[kept_to:]]), texts
