"""The tool that runs read-only SQL over the conversation's sheets and CSV files, in a database in memory."""

import re
import sqlite3
import threading
import time
from collections.abc import Iterable, Sequence
from contextlib import closing
from decimal import Decimal
from functools import cache, partial
from itertools import chain, count, pairwise
from pathlib import PurePath
from typing import Any

import psutil

from llmchat.core.documents.cell_numbers import plain
from llmchat.core.documents.delimited import PIPED, SHEET, as_csv, is_from_workbook, is_table
from llmchat.core.errors import LlmchatError
from llmchat.core.text import one_line
from llmchat.core.tools.table_data import Column, Table, read_table
from llmchat.core.values.messages import File

MAX_SECONDS = 10.0
MAX_ROWS = 100  # of a result
MAX_MEMORY = 2**30  # bytes that a query may add
MAX_VALUE = 2**20  # bytes of one text that a query makes
MAX_DESCRIPTION = 4000  # characters; further tables are only named

_READING = (sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION, sqlite3.SQLITE_RECURSIVE)
_STEPS_BETWEEN_CHECKS = 1000  # of SQLite's virtual machine; each may add `MAX_VALUE` bytes
_FIRST_LINES = 11  # of piped input, among which a header and a row must stand
_CLOCK = re.compile(r"(-?)(\d+):(\d\d)(?::(\d\d(?:\.\d+)?))?")
_SUMMED_COLUMN = re.compile(r'\b(?:sum|total|avg)\s*\(\s*(?:\w+\.)?"?(\w+)"?\s*\)')
_UP_TO_OWN_ROW, _FROM_OWN_ROW = (rf"(\w+\s+{side}|CURRENT\s+ROW)" for side in ("PRECEDING", "FOLLOWING"))
_FRAME_WITH_OWN_ROW = re.compile(
    rf"(?i)\b(ROWS|RANGE|GROUPS)\s+({_UP_TO_OWN_ROW}|BETWEEN\s+{_UP_TO_OWN_ROW}\s+AND\s+{_FROM_OWN_ROW})"
)


class Tables:
    def __init__(self, files: Sequence[File]) -> None:
        self._tables: dict[str, Table] = {}
        self._unreadable: list[str] = []
        for file in files:
            pages = [page for page in file.pages if is_table(file.name, page) or _is_piped_table(file, page.text)]
            for page in pages:
                part = page.label.rpartition(", ")[2].removeprefix(SHEET).removeprefix("attachment ")
                title = f"{PurePath(file.name).stem} {part if len(pages) > 1 else ''}"
                try:
                    table = read_table(page.text, is_from_workbook=is_from_workbook(page))
                    self._tables[_identifier(title, self._tables)] = table
                except LlmchatError as error:
                    self._unreadable.append(f"{one_line(title)} is no table, since {error}.")

    def describe(self) -> str:
        """Return each table with its columns, as a model needs them to write a query."""
        lines, room = [], MAX_DESCRIPTION
        for name, table in self._tables.items():
            columns = ", ".join(f"{key} {_type(column)}" for key, column in _columns(table).items())
            room -= len(columns)
            lines.append(f"{name}({columns if room >= 0 else '...'})")
        return "\n".join([*lines, *self._unreadable]) or "None, since no spreadsheet or CSV file is attached."

    def query(self, sql: str, unwanted: threading.Event) -> str:
        """Return the result as CSV, followed by what one must know about the columns that it was made from."""
        read, refusals = dict[tuple[str, str], None](), list[str]()

        def authorize(action: int, table: str | None, column: str | None, *_: object) -> int:
            if action == sqlite3.SQLITE_READ:
                read[table or "", column or ""] = None
            return sqlite3.SQLITE_OK if action in _READING else sqlite3.SQLITE_DENY

        with closing(self._database()) as database:
            if _may_have_empty_window(sql):  # on which Python's sqlite3 would crash the process with `_Sum`
                self._refuse_summed_text(sql)
            else:
                _replace_sums(database, refusals)
            database.set_authorizer(authorize)
            database.set_progress_handler(_Limits(unwanted, refusals).are_passed, _STEPS_BETWEEN_CHECKS)
            try:
                cursor = database.execute(sql)
                rows = cursor.fetchmany(MAX_ROWS + 1)
            except (sqlite3.Error, ValueError, OverflowError) as error:
                problem = f"{str(error).rstrip('.')}. Give one SELECT on these tables:\n{self.describe()}"
                raise LlmchatError("\n".join([refusals[0], *self._remarks(read)]) if refusals else problem) from None
            if not cursor.description:
                raise LlmchatError("Give one SELECT.")
            header = [name for name, *_ in cursor.description]
        lines = [as_csv([header, *(map(_shown, row) for row in rows[:MAX_ROWS])])]
        if len(rows) > MAX_ROWS:
            lines.append(f"[Only the first {MAX_ROWS} rows. Use WHERE, GROUP BY or count().]")
        return "\n".join([*lines, *["[No rows]"] * (not rows), *self._remarks(read)])

    def _refuse_summed_text(self, sql: str) -> None:
        """Raise if the query adds up a column that is text in every table that has it."""
        tables = list(map(_columns, self._tables.values()))
        for key in _SUMMED_COLUMN.findall(sql.lower()):
            columns = [table[key] for table in tables if key in table]
            if columns and all(_type(column) == "TEXT" for column in columns):
                raise LlmchatError(_cannot_add(next(filter(None, columns[0].values), "")))

    def _database(self) -> sqlite3.Connection:
        database = sqlite3.connect(":memory:")
        database.execute("PRAGMA temp_store = MEMORY")  # or a large sort would write the user's data to the disk
        for name, table in self._tables.items():
            columns = _columns(table)
            if len(columns) > database.getlimit(sqlite3.SQLITE_LIMIT_COLUMN):
                continue
            # NUMERIC would make 5.0 an integer again, and REAL would round a long one.
            kinds = {key: "" if int in map(type, column.values) else _type(column) for key, column in columns.items()}
            declared = ", ".join(f'"{key}" {kind} COLLATE NOCASE' for key, kind in kinds.items())
            database.execute(f'CREATE TABLE "{name}" ({declared})')
            rows = zip(*(column.values for column in table.columns), strict=True)
            database.executemany(f'INSERT INTO "{name}" VALUES ({", ".join("?" * len(columns))})', rows)
        database.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, MAX_VALUE)
        database.create_function("hours", 1, _hours, deterministic=True)
        return database

    def _remarks(self, read: Iterable[tuple[str, str]]) -> list[str]:
        remarks = []
        for name, key in read:
            if table := self._tables.get(name):
                remarks += [f"[{name} {remark}]" for remark in table.remarks]
                remarks += [f"[{key} {remark}]" for remark in _columns(table).get(key, Column("", [])).remarks]
        return list(dict.fromkeys(remarks))


class _Limits:
    """The bounds of one query. The first that it passes is added to `refusals`."""

    def __init__(self, unwanted: threading.Event, refusals: list[str]) -> None:
        self._unwanted, self._refusals, self._process = unwanted, refusals, psutil.Process()
        self._deadline = time.monotonic() + MAX_SECONDS
        self._most_memory = self._process.memory_info().rss + MAX_MEMORY

    def are_passed(self) -> bool:
        if time.monotonic() > self._deadline or self._unwanted.is_set():
            self._refusals.append(f"The query took more than {MAX_SECONDS:g} seconds. Write a simpler one.")
        elif self._process.memory_info().rss > self._most_memory:
            self._refusals.append("The query needs too much memory. Write a simpler one.")
        return bool(self._refusals)


class _Sum:
    """SQL's sum and avg, but exact for decimals. SQLite's own would take the text "37:30" for 37, and "x" for 0."""

    def __init__(self, refusals: list[str], *, divides: bool) -> None:
        self._refusals, self._divides = refusals, divides
        self._sum, self._count = Decimal(0), 0

    def step(self, value: object, sign: int = 1) -> None:
        if isinstance(value, str | bytes):
            self._refusals.append(_cannot_add(value))
            raise ValueError
        if value is not None:
            self._sum += sign * Decimal(repr(value))
            self._count += sign

    def inverse(self, value: object) -> None:
        self.step(value, -1)

    def value(self) -> float | None:
        return float(self._sum / self._count if self._divides else self._sum) if self._count else None

    finalize = value


def _cannot_add(text: object) -> str:
    hint = "For a duration, use hours(column)." if _CLOCK.fullmatch(str(text)) else "Check the column's name."
    return f"Only numbers can be added, but {one_line(str(text), 40)!r} is text. {hint}"


def _may_have_empty_window(sql: str) -> bool:
    words = set(re.findall(r"\w+", _FRAME_WITH_OWN_ROW.sub(" ", sql).upper()))
    return "OVER" in words and not words.isdisjoint(("PRECEDING", "FOLLOWING", "EXCLUDE", "FILTER"))


def _replace_sums(database: sqlite3.Connection, refusals: list[str]) -> None:
    for name in ("sum", "total", "avg"):
        aggregate: Any = partial(_Sum, refusals, divides=name == "avg")
        database.create_window_function(name, 1, aggregate)


def _hours(value: object) -> float | None:
    """Return 37.5 for "37:30"."""
    if not (found := _CLOCK.fullmatch(str(value))):
        return None
    return (-1 if found[1] else 1) * (int(found[2]) + int(found[3]) / 60 + float(found[4] or 0) / 3600)


def _is_piped_table(file: File, text: str) -> bool:
    """Return whether piped input, which has no name to say so, starts like a table."""
    if file.name != PIPED or len(file.pages) > 1:
        return False
    has_cells = [bool(re.search("[,;\t]", line)) for line in text.split("\n", _FIRST_LINES)[:_FIRST_LINES]]
    return any(map(all, pairwise(has_cells)))


def _columns(table: Table) -> dict[str, Column]:
    columns: dict[str, Column] = {}
    for column in table.columns:
        columns[_identifier(column.name, columns)] = column
    return columns


def _type(column: Column) -> str:
    return "REAL" if column.is_numeric else "TEXT"


def _identifier(title: str, taken: dict[str, Any]) -> str:
    """Return a name that SQL takes without quotes, which small models forget, and that is not taken yet."""
    name = "_".join(re.findall(r"[^\W_]+", title.lower().replace("%", " percent ")))[:60] or "unnamed"
    name = name if _needs_no_quotes(name) else f"_{name}"
    numbered = (f"{name}_{number}" for number in count(2))
    return next(one for one in chain([name], numbered) if one not in taken)


@cache
def _needs_no_quotes(name: str) -> bool:
    """Return whether SQLite reads the name as a column, and not as a keyword or a number."""
    with closing(sqlite3.connect(":memory:")) as database:
        try:
            found = database.execute(f"SELECT {name} FROM (SELECT 'column' AS \"{name}\")").fetchone()
        except sqlite3.Error:
            return False
    return found == ("column",) and not name.startswith("sqlite_")


def _shown(value: object) -> str:
    return "NULL" if value is None else plain(value) if isinstance(value, float) else str(value)
