"""Writing rows with a checksum. SQLite notices damage to its own structure, but not inside the values."""

import sqlite3
import zlib
from collections.abc import Iterable
from functools import cache
from typing import Any

# The columns that each table's checksum covers.
CHECKED = {
    "conversations": ("title", "created", "updated", "setup", "imported", "pinned", "origin", "size"),
    "messages": ("conversation", "parent", "role", "created", "content", "record", "parts", "pictures"),
    "drafts": ("conversation", "content"),
    "draft_attachments": ("parts", "pictures"),
    "system_prompts": ("name", "content"),
}


def checksum(values: Iterable[object]) -> int:
    total = 0
    for value in values:
        if isinstance(value, bytes):
            total = zlib.crc32(value, total + 1)  # one changed bit makes a text into a blob of the same bytes
        elif isinstance(value, int | float):
            total = zlib.crc32(str(float(value)).encode(), total)  # SQLite gives True back as 1, and a time as a float
        else:
            total = zlib.crc32(str(value).encode(), total)
    return total


def insert(db: sqlite3.Connection, table: str, **columns: Any) -> int:
    """Insert a row with its checksum, and return its id."""
    columns["checksum"] = checksum(map(columns.get, CHECKED[table]))
    query = f"INSERT INTO {table} ({', '.join(columns)}) VALUES ({', '.join('?' * len(columns))})"
    return db.execute(query, list(columns.values())).lastrowid or 0


def update(db: sqlite3.Connection, table: str, row: int, **columns: Any) -> None:
    others, read, write = _statements(table, tuple(columns))
    values = dict(zip(others, db.execute(read, [row]).fetchone(), strict=True)) | columns
    db.execute(write, [*columns.values(), checksum(map(values.get, CHECKED[table])), row])


@cache
def _statements(table: str, changed: tuple[str, ...]) -> tuple[list[str], str, str]:
    """Return the checked columns that an update keeps, the query that reads them, and the update itself."""
    others = [name for name in CHECKED[table] if name not in changed]
    changes = ", ".join(f"{name} = ?" for name in (*changed, "checksum"))
    return (
        others,
        f"SELECT {', '.join(others)} FROM {table} WHERE rowid = ?",
        f"UPDATE {table} SET {changes} WHERE rowid = ?",
    )
