"""The SQLite file: opening it safely, transactions, clear errors, and wiping what was deleted."""

import os
import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from llmchat.core.base.errors import LlmchatError
from llmchat.core.base.files import make_private_folder
from llmchat.core.base.text import one_line, reason
from llmchat.core.history.schema import APPLICATION_ID, MIGRATIONS

PATIENCE = 60.0  # seconds to wait for another instance, which may be importing or scrubbing

_NO_ROOM_TO_SHARE = (sqlite3.SQLITE_IOERR_SHMOPEN, sqlite3.SQLITE_IOERR_SHMSIZE)


class Database:
    """One connection, for one thread. Without a path, nothing leaves memory."""

    def __init__(self, path: Path | None) -> None:
        self.path = path
        with self._explained():
            if path:
                _create_private(path)
            try:
                self._connect("NORMAL")
            except sqlite3.OperationalError as error:
                if getattr(error, "sqlite_errorcode", 0) not in _NO_ROOM_TO_SHARE:
                    raise
                self._connect("EXCLUSIVE")  # which writes no file, so that a full disk can still be read from

    def _connect(self, locking: str) -> None:
        self._connection = sqlite3.connect(self.path or ":memory:", timeout=PATIENCE, isolation_level=None)
        try:
            self._connection.execute(f"PRAGMA locking_mode = {locking}")
            self._prepare()
        except BaseException:
            self._connection.close()
            raise

    def _prepare(self) -> None:
        version = self._version()  # before anything is written
        for pragma in ("foreign_keys = ON", "secure_delete = ON", "synchronous = NORMAL"):
            self._connection.execute(f"PRAGMA {pragma}")
        if self.path:
            self._use_log()
        else:
            self._connection.execute("PRAGMA temp_store = MEMORY")
        if version < len(MIGRATIONS):
            with self.writing() as db:
                for step in MIGRATIONS[self._version() :]:  # another instance may have been quicker
                    for statement in step:
                        if isinstance(statement, str):
                            db.execute(statement)
                        else:
                            statement(db)
                db.execute(f"PRAGMA user_version = {len(MIGRATIONS)}")

    def _version(self) -> int:
        application, version, tables = self._connection.execute(
            "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        if tables and application != APPLICATION_ID:
            raise LlmchatError(f"{self.path} is another program's database. Move it away, or set LLMCHAT_DATA.")
        if version > len(MIGRATIONS):
            raise LlmchatError(
                f"{self.path} was written by a newer llmchat (store version {version}; this one knows "
                f"{len(MIGRATIONS)}) and was left as it is. Update llmchat, or set LLMCHAT_DATA to another folder."
            )
        return int(version)

    def _use_log(self) -> None:
        """Switch to write-ahead logging. SQLite does not wait for this one lock by itself."""
        deadline = time.monotonic() + PATIENCE
        while True:
            try:
                self._connection.execute("PRAGMA journal_mode = WAL")
                return
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise
                time.sleep(0.01)

    def rows(self, query: str, values: Sequence[object] = ()) -> list[Any]:
        with self._explained():
            return self._connection.execute(query, values).fetchall()

    @contextmanager
    def writing(self) -> Iterator[sqlite3.Connection]:
        """All or nothing. Inside another `writing`, it is part of that one."""
        if self._connection.in_transaction:
            yield self._connection
            return
        with self._explained(), self._connection:
            self._connection.execute("BEGIN IMMEDIATE")
            yield self._connection

    @contextmanager
    def reading(self) -> Iterator[sqlite3.Connection]:
        """Several queries that see one state of the store, whatever other instances write meanwhile."""
        if self._connection.in_transaction:
            yield self._connection
            return
        with self._explained(), self._connection:
            self._connection.execute("BEGIN")
            yield self._connection

    @contextmanager
    def decoding(self, what: str) -> Iterator[None]:
        """Around code that takes stored values to be as they were written."""
        try:
            yield
        except (ValueError, TypeError, LookupError, AttributeError):
            raise self.damaged(what) from None

    @property
    def size(self) -> int:
        return int(self.rows("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size")[0][0])

    def scrub(self) -> None:
        """Wipe deleted text from the search index, the file's unused space and the log. It rewrites the file.

        `secure_delete` is not enough: the index keeps deleted words until it is merged, and a page keeps copies of
        the rows that moved out of it.
        """
        (last,) = self.rows("SELECT max(id) FROM scrub_due")[0]
        if last is None:
            return
        self.rows("INSERT INTO search (search) VALUES ('optimize')")
        self.rows("VACUUM")
        busy = self.rows("PRAGMA wal_checkpoint(TRUNCATE)")[0][0]
        if not busy:
            self.rows("DELETE FROM scrub_due WHERE id <= ?", [last])

    def close(self) -> None:
        self._connection.close()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except UnicodeEncodeError:
            raise LlmchatError("The text is not valid Unicode, so it was not saved. Give it as UTF-8.") from None
        except UnicodeDecodeError:  # of SQLite's own complaint, which quotes the damaged bytes
            raise self.damaged("unreadable text") from None
        except OSError as error:
            raise LlmchatError(f"Cannot open {self.path}: {reason(error)}. Set LLMCHAT_DATA elsewhere.") from None
        except sqlite3.ProgrammingError:
            raise  # our mistake, not the user's
        except sqlite3.DatabaseError as error:
            cause = self._cause(error)
            raise (LlmchatError(cause) if cause else self.damaged(str(error))) from None

    def _cause(self, error: sqlite3.DatabaseError) -> str:
        match getattr(error, "sqlite_errorcode", 0) & 0xFF:
            case sqlite3.SQLITE_FULL | sqlite3.SQLITE_IOERR:
                return f"Cannot save to {self.path}: the disk is full or failing. Free some space; the rest is safe."
            case sqlite3.SQLITE_BUSY | sqlite3.SQLITE_LOCKED:
                return f"Another program keeps {self.path} locked. Close it and try again."
            case sqlite3.SQLITE_READONLY | sqlite3.SQLITE_CANTOPEN | sqlite3.SQLITE_PERM:
                return f"Cannot write to {self.path}. Check its permissions, or set LLMCHAT_DATA to another folder."
            case sqlite3.SQLITE_TOOBIG:
                return "The text is too long to save. Use a part of it."
        return ""

    def damaged(self, detail: str) -> LlmchatError:
        return LlmchatError(
            f"{self.path} is damaged ({one_line(detail, 60)}) and was left as it is. "
            "Restore it from a backup, or move it away to start a new history."
        )


def _create_private(path: Path) -> None:
    """SQLite gives its log files the permissions of the database, so these are set first."""
    make_private_folder(path.parent)
    # Closing any handle on an open database would drop this process's locks on it.
    if not path.exists():
        os.close(os.open(path, os.O_CREAT | os.O_WRONLY, 0o600))
    elif os.name == "posix" and (mode := path.stat().st_mode) & 0o077:
        path.chmod(mode & 0o700)
