"""A sheet or a CSV file as columns of typed values, for the tool that queries them."""

import csv
import datetime
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache, lru_cache
from itertools import accumulate

from llmchat.core.documents.cell_numbers import MERGED, Amount, read_number
from llmchat.core.documents.delimited import layout_of, rows_of
from llmchat.core.documents.ranges import counted, listed
from llmchat.core.errors import LlmchatError

Value = float | int | str | None

_NO_VALUE = re.compile(r"(?i)|\W?[-–—]|n/?a|nan|null|none")
_REMARK = re.compile(r"\[(left out|text box): ")  # a line that the reader of spreadsheets adds
_SUMMARY = re.compile(
    r"(?i)((grand |sub-? ?)?totals?|sum|average|mean|summe|gesamt|totale|totaal|合计|合計|总计)( \W.*)?:?"
    r"|.+ (sub)?total:?"
)
_DAY_OR_MONTH_FIRST = re.compile(r"(\d{1,2})([./-])(\d{1,2})\2(\d\d|\d{4})( .*)?")
_CODE = re.compile(r"0[0-9]+|[0-9]{19,}|\+[0-9]{8,}")  # digits that are no amount: a postcode, an account, a phone
_EXACT_IN_A_FLOAT = 2**53


@dataclass
class Column:
    name: str
    values: list[Value]
    is_numeric: bool = False
    remarks: list[str] = field(default_factory=list)  # what someone who calculates with it must know


@dataclass
class Table:
    columns: list[Column]
    remarks: list[str]


@lru_cache(maxsize=64)  # the app describes the tools again as the user types
def read_table(text: str, *, is_from_workbook: bool) -> Table:
    """Return the rows below the header, without totals and footnotes."""
    layout = layout_of(text, "," if is_from_workbook else "")
    try:
        rows = [[cell.strip() for cell in row] for row in rows_of(text, layout.delimiter)]
    except csv.Error:
        raise LlmchatError("a quote in it is never closed") from None
    above, body = rows[: layout.header_row], rows[layout.header_row :]
    body = [row for row in body if any(row) and not _REMARK.match(row[0])]
    if not body:
        raise LlmchatError("it has no rows")
    header = [] if _is_data(body) else body.pop(0)
    body, remarks = _without_summaries([row for row in body if row != header], sum(map(bool, header)))
    if header and _is_units(body):
        remarks.append(f"has the units {listed(list(filter(None, body.pop(0))))}")
    width = max(map(len, [header, *body]))
    names = _names(header + [""] * (width - len(header)), above[-1] if above else [])
    cells = [[row[at] if at < len(row) else "" for row in body] for at in range(width)]
    decimal_mark = "." if is_from_workbook else _decimal_mark(cells, layout.delimiter)
    columns = [
        column
        for at, (name, own) in enumerate(zip(names, cells, strict=True))
        if name or any(own)
        for column in _typed(name or f"column {at + 1}", own, decimal_mark, is_first=at == 0)
    ]
    return Table(columns, remarks)


def _is_data(rows: list[list[str]]) -> bool:
    """Return whether the first row is no header: it has numbers just where the next one has, and they are no years."""
    first, *rest = ([bool(read_number(cell) or read_number(cell, ",")) for cell in row] for row in rows[:2])
    amounts = [cell for cell, is_number in zip(rows[0], first, strict=True) if is_number]
    return rest == [first] and not all(re.fullmatch(r"(19|20)\d\d", cell) for cell in amounts)


def _is_units(rows: list[list[str]]) -> bool:
    """Return whether the first row only names units: it has words above all the numbers of the next two rows."""
    if len(rows) < 3:
        return False
    above = [first for first, *below in zip(*rows[:3], strict=False) if all(map(read_number, below))]
    words = [cell for cell in above if not _NO_VALUE.fullmatch(cell)]
    return (
        bool(words)
        and all(len(cell) < 10 and not re.search("[0-9]", cell) for cell in rows[0])
        and (not rows[0][0] or len(words) > 1)
    )


def _without_summaries(rows: list[list[str]], named_columns: int) -> tuple[list[list[str]], list[str]]:
    """Return the rows without those that sum up others or stand below the table, and a remark that names these."""
    end = len(rows)
    while named_columns > 2 and end and sum(map(bool, rows[end - 1])) == 1:
        end -= 1
    labels = [next(filter(None, row)) for row in rows]
    # A label that is frequent and always the same, as in a column of methods that are "mean" or "median", is data.
    summaries = {at for at, label in enumerate(labels[:end]) if _SUMMARY.fullmatch(label) and _only_numbers(rows[at])}
    if 2 * len(summaries) >= end:
        summaries = set()
    left_out = [labels[at] for at in (*sorted(summaries), *range(end, len(rows)))]
    kept = [row for at, row in enumerate(rows[:end]) if at not in summaries]
    return kept, [f"leaves out {counted(len(left_out), 'row')} of totals or notes: {listed(left_out)}"] * bool(left_out)


def _only_numbers(row: list[str]) -> bool:
    """Return whether all cells after the row's label are numbers or empty."""
    _, *rest = filter(None, row)
    return all(_NO_VALUE.fullmatch(cell) or read_number(cell) or read_number(cell, ",") for cell in rest)


def _names(header: list[str], above: list[str]) -> list[str]:
    """Return the columns' names. Where some repeat, as Q1 does under 2025 and 2026, the row above tells them apart."""
    named = list(filter(None, header))
    if len(set(named)) == len(named) or sum(map(bool, above)) < 2:
        return header
    groups = accumulate([*above, *[""] * len(header)], _own_or_earlier)
    return [
        f"{name} {group}" if named.count(name) > 1 else name or group
        for name, group in zip(header, groups, strict=False)
    ]


def _own_or_earlier(earlier: str, own: str) -> str:
    return own or earlier


def _decimal_mark(columns: Sequence[list[str]], delimiter: str) -> str | None:
    """Return how the file writes decimals, or None if "1.234" could be either in it."""
    marks = set[str]()
    for cells in columns:
        sample = [cell for cell in cells if "," in cell or "." in cell][:1000]
        sample = [cell for cell in sample if not cell.endswith("]")]  # a stored number has the same form everywhere
        fitting = [mark for mark in ".," if all(read_number(cell, mark) for cell in sample)]
        if len(fitting) == 1:
            marks.update(fitting)
    if len(marks) == 1:
        return marks.pop()
    return None if delimiter == ";" else "."


def _typed(name: str, cells: list[str], decimal_mark: str | None, *, is_first: bool) -> list[Column]:
    """Return the column as numbers if most of it is, and a column of their units if those differ."""
    if is_first:  # there a merged number is a label, such as a year. Elsewhere it is an amount, which counts once.
        cells = [cell.removesuffix(MERGED) for cell in cells]
    filled = [cell for cell in cells if not (_NO_VALUE.fullmatch(cell) or cell.endswith(MERGED))]
    distinct = set(filled)
    by_mark = {mark: cache(lambda cell, mark=mark: read_number(cell, mark)) for mark in ".,"}
    usual = decimal_mark or "."
    mark = usual
    if unread := [cell for cell in distinct if not by_mark[usual](cell)]:
        other = ".,".replace(usual, "")
        mark = other if by_mark[other](unread[0]) and all(map(by_mark[other], distinct)) else usual
    read = by_mark[mark]
    texts = [cell for cell in filled if not read(cell)]
    if 2 * len(texts) >= len(filled) or any(map(_CODE.fullmatch, distinct)):
        return [_text_column(name, cells)]
    differing = (cell for cell in distinct if by_mark[","](cell) not in (None, read(cell)))
    if not decimal_mark and all(map(by_mark[","], distinct)) and (unclear := min(differing, default=None)):
        remark = f"is text, since {unclear} could have a decimal mark or a thousands separator"
        return [Column(name, [cell or None for cell in cells], remarks=[remark])]
    amounts = [read(cell) for cell in cells]
    column = Column(name, [_number(amount) if amount else None for amount in amounts], is_numeric=True)
    if texts:
        column.remarks.append(f"has {counted(len(texts), 'cell')} without a number, taken as NULL: {listed(texts)}")
    units = sorted({amount.unit for amount in amounts if amount and amount.unit})
    if len(units) > 1:
        column.remarks.append(f"mixes the units {listed(units)}")
        return [column, Column(f"{name} unit", [amount.unit if amount else None for amount in amounts])]
    column.remarks += [f"is in {unit}" if unit != "%" else "has 15% as 0.15" for unit in units]
    return [column]


def _number(amount: Amount) -> float | int:
    """Return a float, with which 5 / 2 is 2.5 in SQL, unless that would lose digits of a whole number."""
    is_long = _EXACT_IN_A_FLOAT < abs(amount.value) < 2**63 and amount.value == int(amount.value)
    return int(amount.value) if is_long else float(amount.value)


def _text_column(name: str, cells: list[str]) -> Column:
    """Return the cells as text. Dates become ISO's, which sort rightly, if it is clear where their day stands."""
    column = Column(name, [cell or None for cell in cells])
    dates = [_DAY_OR_MONTH_FIRST.fullmatch(cell) for cell in cells]
    if not any(dates):
        return column
    words = [cell for cell, date in zip(cells, dates, strict=True) if not (date or _NO_VALUE.fullmatch(cell))]
    if len(words) >= sum(map(bool, dates)):
        return column
    if words or any(len(date[4]) == 2 for date in dates if date):  # 26/01/13 may also begin with its year
        column.remarks.append("has words or two-digit years among its dates, so they sort only as text")
        return column
    has_dots = all(date[2] == "." for date in dates if date)  # which nobody writes with the month first
    readings = [_iso_dates(dates, day=1, month=3), None if has_dots else _iso_dates(dates, day=3, month=1)]
    possible = [reading for reading in readings if reading]
    if possible and possible[0] == possible[-1]:
        return Column(name, possible[0])
    column.remarks.append("has dates whose day and month cannot be told apart, so they sort only as text")
    return column


def _iso_dates(dates: list[re.Match[str] | None], *, day: int, month: int) -> list[Value] | None:
    try:
        return [one and f"{datetime.date(int(one[4]), int(one[month]), int(one[day]))}{one[5] or ''}" for one in dates]
    except ValueError:
        return None
