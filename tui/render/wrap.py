"""Break styled text into lines of a given width in terminal cells."""

import re
from collections.abc import Iterable

from rich.cells import cell_len, chop_cells, set_cell_size
from rich.segment import Segment
from rich.style import Style

Line = list[Segment]

TAB = 4  # cells
WIDEST_CHARACTER = 2

# Chinese and Japanese may break after any character, except before closing punctuation.
_WIDE = "\u2e80-\u9fff\uf900-\ufaff\uff00-\uffef\U00020000-\U0003ffff"
_CLOSING = "、。，．！？：；）」』】》〉ー\u3099\u309a"
# Not compiled here: so wide a range takes milliseconds, which the app's start can do without.
_ANY_WORD = f"[（「『【《〈]?[{_WIDE}][{_CLOSING}]* *|[^ {_WIDE}]+ *| +"
_ASCII_WORD = "[^ ]+ *| +"


def width_of(line: Line) -> int:
    return sum(cell_len(segment.text) for segment in line)


def plain(line: Line) -> str:
    return "".join(segment.text for segment in line)


def wrap(segments: Iterable[Segment], width: int) -> list[Line]:
    """Break at newlines and between words; a word wider than a line is cut between characters."""
    width = max(width, WIDEST_CHARACTER)
    rows: list[Line] = [[]]
    for text, style, _ in segments:
        first, *others = text.expandtabs(TAB).split("\n")
        rows[-1].append(Segment(first, style))
        rows += [[Segment(other, style)] for other in others]
    return [line for row in rows for line in _split(row, _breaks(plain(row), width))]


def wrap_text(text: str, width: int, style: Style | None = None) -> list[Line]:
    return wrap([Segment(text, style)], width)


def _breaks(text: str, width: int) -> list[tuple[int, int]]:
    """Return where each line starts and ends. Spaces at a break belong to neither line."""
    if cell_len(text) <= width:
        return [(0, len(text))]
    spans, start, end, used = [], 0, 0, 0
    for match in re.finditer(_ASCII_WORD if text.isascii() else _ANY_WORD, text):
        word, position = match[0].rstrip(" "), match.start()
        parts = chop_cells(word, width) if cell_len(word) > width else [word]
        for part in parts:
            if used + cell_len(part) > width:
                spans.append((start, end))
                start, used = position, 0
            end = position = position + len(part)
            used += cell_len(part)
        used += match.end() - end
    return [*spans, (start, end)]


def _split(row: Line, spans: list[tuple[int, int]]) -> list[Line]:
    """Return the part of the row between each two offsets, with its styles."""
    lines: list[Line] = []
    index = offset = 0  # row[index] starts at this offset
    for start, end in spans:
        lines.append([])
        while index < len(row):
            text, style, _ = row[index]
            if part := text[max(start - offset, 0) : max(end - offset, 0)]:
                lines[-1].append(Segment(part, style))
            if offset + len(text) > end:
                break
            index, offset = index + 1, offset + len(text)
    return lines


def styled(line: Line, under: Style) -> Line:
    return list(Segment.apply_style(line, under))


def filled(line: Line, width: int, under: Style) -> Line:
    """Pad to the width, on one background."""
    return styled([*line, Segment(" " * (width - width_of(line)))], under)


def shortened(text: str, width: int) -> str:
    """Return the text on one line of at most this width."""
    text = " ".join(text.split())
    return text if cell_len(text) <= width else set_cell_size(text, max(width - 1, 0)).rstrip() + "…"


def spread(left: Line, right: Line, width: int) -> Line:
    """Put one part at each end of a line. The left part gives way."""
    return [*Segment.adjust_line_length(left, max(width - width_of(right), 0)), *right]
