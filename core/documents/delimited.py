"""The layout of a sheet or a CSV file: its delimiter, and its header, which may stand below a title."""

import csv
import io
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import dropwhile, islice

from llmchat.core.values.messages import Page

SHEET = "sheet "  # a sheet's page is labelled with this and its name
EXPORTED_SHEET = f"{SHEET}1"  # the label of a bank's text or web page that is named .xls
PIPED = "stdin"  # the name of a file that was piped in

_SUFFIXES = (".csv", ".tsv")
_DELIMITERS = "\t;|,"  # the comma loses a tie, since it also stands within numbers
_SAMPLE_ROWS, _SAMPLE_CHARACTERS = 60, 100_000


@dataclass(frozen=True)
class Layout:
    delimiter: str
    header_row: int  # counted from 0; the rows above it are titles and remarks
    header_start: int  # offsets in the text
    header_end: int


def is_table(file_name: str, page: Page) -> bool:
    """Return whether the page is a sheet or a CSV file, also one that was attached to an e-mail."""
    return _is_sheet(page) or file_name.lower().endswith(_SUFFIXES) or page.label.lower().endswith(_SUFFIXES)


def is_from_workbook(page: Page) -> bool:
    """Return whether we wrote the page's CSV from stored values, so that its delimiter and decimal mark are known."""
    return _is_sheet(page) and page.label.rpartition(", ")[2] != EXPORTED_SHEET


def _is_sheet(page: Page) -> bool:
    return page.label.startswith(SHEET) or f", {SHEET}" in page.label


def rows_of(text: str, delimiter: str) -> Iterator[list[str]]:
    """Yield the cells of each row. Raise `csv.Error` at a cell of more than 128 KiB, as after an unclosed quote."""
    return csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)


def as_csv(rows: Iterable[Iterable[str]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue().removesuffix("\n")


def layout_of(text: str, known_delimiter: str = "") -> Layout:
    sample = text[:_SAMPLE_CHARACTERS]
    delimiter = known_delimiter or max(_DELIMITERS, key=lambda candidate: _rows_of_one_width(sample, candidate))
    stream = io.StringIO(sample)
    rows, starts = list[list[str]](), [0]
    for row in islice(csv.reader(stream, delimiter=delimiter, skipinitialspace=True), _SAMPLE_ROWS):
        rows.append(row)
        starts.append(stream.tell())
    header = _header_row(rows)
    return Layout(delimiter, header, starts[header], starts[header + 1] if rows else 0)


def _rows_of_one_width(sample: str, delimiter: str) -> float:
    """Score a delimiter by how many rows it cuts into the same number of cells."""
    rows = list(islice(rows_of(sample, delimiter), _SAMPLE_ROWS))
    widths = Counter(len(row) for row in rows if len(row) > 1)
    below_titles = [row for row in dropwhile(lambda row: len(row) < 2, rows) if row]
    # A text that no delimiter cuts throughout has one column, and is read with the comma.
    cuts_throughout = 2 * widths.total() > len(below_titles)
    return max(widths.values()) if cuts_throughout else 0.5 if delimiter == "," else 0


def _header_row(rows: list[list[str]]) -> int:
    """Return the first row that is about as full as the table's rows. A title or "Account:, 123" fills fewer cells."""
    filled = [sum(bool(cell.strip()) for cell in row) for row in rows]
    if not (counts := sorted(filter(None, filled))):
        return 0
    usual = counts[len(counts) * 3 // 4]  # the upper quartile
    for number, (row, count) in enumerate(zip(rows, filled, strict=True)):
        if not count or row[0].rstrip().endswith(":"):
            continue
        lacks_only_corner = not row[0].strip() and count == usual - 1  # the column of row labels may have no name
        if 3 * count > 2 * usual or lacks_only_corner:
            return number
    return 0
