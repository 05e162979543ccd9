"""The vectors that search keeps on the disk, each under a digest of its model and its text.

The text of a project's documents is kept in the same way, by documents/kept_conversions.py.

A vector reveals much of its text. So only its owner can read the file, each vector stays only while something that
used it does, and what is deleted is overwritten. A cache that cannot be read or written only makes search slower.
"""

import sqlite3
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from llmchat.core.system.files import make_private_folder

FILE_NAME = "vectors.db"
MOST_BYTES = 256 * 2**20  # about 250,000 passages of granite-embedding
UNSAVED = 0  # in place of a conversation's id, for a project's question that saves none
UNSAVED_SECONDS = 30 * 24 * 3600  # after which such a use ends
KEYS_AT_ONCE = 500
LOCK_SECONDS = 5

_SETUP = """
PRAGMA auto_vacuum = FULL;
CREATE TABLE IF NOT EXISTS vectors (key BLOB PRIMARY KEY, vector BLOB NOT NULL);
CREATE TABLE IF NOT EXISTS uses (conversation INTEGER, key BLOB, time REAL, PRIMARY KEY (conversation, key))
    WITHOUT ROWID;
"""
_OLDEST_EIGHTH = "SELECT conversation, key FROM uses ORDER BY time LIMIT (SELECT count(*) / 8 + 1 FROM uses)"


class VectorCache:
    """It lies in the store's folder, since it knows conversations by their ids. Any thread or process may use it."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / FILE_NAME

    def read(self, keys: Sequence[bytes]) -> dict[bytes, bytes]:
        """Return the vectors that are there. Nothing is written, so a temporary chat may ask too."""
        found: dict[bytes, bytes] = {}
        with suppress(sqlite3.Error), self._opened() as db:
            for start in range(0, len(keys), KEYS_AT_ONCE):
                some = keys[start : start + KEYS_AT_ONCE]
                found.update(db.execute(f"SELECT * FROM vectors WHERE key IN ({','.join('?' * len(some))})", some))
        return found

    def write(self, uses: Iterable[tuple[int, bytes]], vectors: Mapping[bytes, bytes]) -> None:
        """Note which conversation uses which key, and store those vectors. Past the bound, the oldest uses end."""
        now, uses = time.time(), list(uses)
        with suppress(sqlite3.Error, OSError):
            make_private_folder(self._path.parent)
            if not self._path.exists():
                self._path.touch(0o600)  # SQLite gives its journal the same permissions
            with self._opened() as db:
                db.executescript(_SETUP)
                db.executemany("INSERT OR IGNORE INTO vectors VALUES (?, ?)", ((key, vectors[key]) for _, key in uses))
                db.executemany("REPLACE INTO uses VALUES (?, ?, ?)", ((*use, now) for use in uses))
                _expire(db)
                while _bytes_in_use(db) > MOST_BYTES:
                    db.execute(f"DELETE FROM uses WHERE (conversation, key) IN ({_OLDEST_EIGHTH})")
                    _drop_unused(db)

    def sweep(self, exists: Callable[[int], bool]) -> None:
        """Remove the vectors that only deleted conversations used, or unsaved questions long ago."""
        with suppress(sqlite3.Error), self._opened() as db:
            users = db.execute("SELECT DISTINCT conversation FROM uses WHERE conversation != ?", [UNSAVED]).fetchall()
            if deleted := [user for user in users if not exists(*user)]:
                db.executemany("DELETE FROM uses WHERE conversation = ?", deleted)
                _drop_unused(db)
            _expire(db)

    @contextmanager
    def _opened(self) -> Iterator[sqlite3.Connection]:
        """Open the file, which must exist, for one transaction. A damaged file is deleted."""
        address = f"{self._path.absolute().as_uri()}?mode=rw"
        try:
            with closing(sqlite3.connect(address, LOCK_SECONDS, uri=True)) as db, db:
                db.execute("PRAGMA secure_delete = ON")
                yield db
        except sqlite3.DatabaseError as error:
            if error.sqlite_errorcode in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
                with suppress(OSError):
                    self._path.unlink()
            raise


def _bytes_in_use(db: sqlite3.Connection) -> int:
    pages, free, size = (db.execute(f"PRAGMA {n}").fetchone()[0] for n in ("page_count", "freelist_count", "page_size"))
    return int((pages - free) * size)


def _expire(db: sqlite3.Connection) -> None:
    """End the old uses of unsaved questions. It looks first, since closing a store should not wait for a lock."""
    old, values = "FROM uses WHERE conversation = ? AND time < ?", (UNSAVED, time.time() - UNSAVED_SECONDS)
    if db.execute(f"SELECT 1 {old}", values).fetchone():
        db.execute(f"DELETE {old}", values)
        _drop_unused(db)


def _drop_unused(db: sqlite3.Connection) -> None:
    db.execute("DELETE FROM vectors WHERE key NOT IN (SELECT key FROM uses)")
