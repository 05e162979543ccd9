"""The SQLite file: opening it safely, transactions, clear errors, and wiping what was deleted."""

import os
import random
import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from pathlib import Path
from typing import Any

from llmchat.core.errors import LlmchatError, StoreLockedError
from llmchat.core.history.schema import APPLICATION_ID, MIGRATIONS, migrate
from llmchat.core.system.files import make_private_folder
from llmchat.core.system.folders import data_folder
from llmchat.core.text import one_line, reason

LOCK_TIMEOUT = 60.0  # seconds to wait for another instance, which may be importing or scrubbing
SCRUB_TIMEOUT = 2.0  # seconds that wiping waits for a reader; a backup may take long, and wipes when it ends
PAUSE = 0.02  # seconds between two tries at a lock that SQLite does not wait for
UPGRADE_TRIES = 20  # instances that start together are in each other's way for a moment
LOG_ENDINGS = ("-wal", "-shm", "-journal")  # of the files that SQLite keeps beside the store

_NO_ROOM_TO_SHARE = (sqlite3.SQLITE_IOERR_SHMOPEN, sqlite3.SQLITE_IOERR_SHMSIZE)


def store_path() -> Path:
    return data_folder() / "history.db"


class DamageError(LlmchatError):
    def __init__(self, what: object, detail: str) -> None:
        super().__init__(
            f"{what} is damaged ({one_line(detail, 60)}) and was left as it is. "
            "Move the store away to start a new history, and import your last backup."
        )


class Database:
    """One connection, for one thread. Without a path, nothing leaves memory.

    A store that cannot be written to now is still read, and each write tries again.
    """

    def __init__(self, path: Path | None) -> None:
        self.path = path
        self.obstacle: str | None = None  # why it cannot be written to
        self._lock_timeout = LOCK_TIMEOUT
        with self._explained():
            if path is None:
                self._connection = _configured(_connect(":memory:"))
                self._connection.execute("PRAGMA temp_store = MEMORY")
                migrate(self._connection)
            else:
                self._connection = self._open_to_write(path, UPGRADE_TRIES) or self._open_to_read(path)

    def _open_to_write(self, path: Path, tries: int) -> sqlite3.Connection | None:
        try:
            if not all(os.access(place, os.W_OK) for place in (path.parent, path) if place.exists()):
                self.obstacle = self._unwritable()
                return None
            _create_private(path)
        except OSError as error:
            raise LlmchatError(f"Cannot open {path}: {reason(error)}. Set LLMCHAT_DATA elsewhere.") from None
        for _ in range(tries):
            if connection := self._open_current(path):
                self.obstacle = None
                return connection
            if self._upgrade(path):
                return self._open_to_write(path, tries)
            time.sleep(random.uniform(0, 2 * PAUSE))
        self.obstacle = f"An older llmchat still has {path} open, so nothing can be saved. Quit it and try again."
        return None

    def _open_current(self, path: Path, locking: str = "NORMAL") -> sqlite3.Connection | None:
        """Open the store for writing, or return None if it is of an older version."""
        connection = _connect(path)
        try:
            connection.execute(f"PRAGMA locking_mode = {locking}")
            version = self._version(connection)  # before anything is written
            if 0 < version < len(MIGRATIONS):
                connection.close()
                return None
            _use_log(_configured(connection))
            if version == 0:
                migrate(connection)
            return connection
        except BaseException as error:
            connection.close()
            if locking == "NORMAL" and getattr(error, "sqlite_errorcode", 0) in _NO_ROOM_TO_SHARE:
                return self._open_current(path, "EXCLUSIVE")  # this mode writes no file, so a full disk can be read
            raise

    def _upgrade(self, path: Path) -> bool:
        """Migrate the store, and return False if another process has it open.

        An older llmchat checks the version only once, so it would go on writing in the old format.
        """
        with closing(_connect(path, timeout=0)) as connection:
            try:
                connection.execute("PRAGMA locking_mode = EXCLUSIVE")
                migrate(_configured(connection))
            except sqlite3.OperationalError as error:
                if _code(error) != sqlite3.SQLITE_BUSY:
                    raise
                return False
        return True

    def _open_to_read(self, path: Path) -> sqlite3.Connection:
        """Open the store read-only, or a migrated copy of it if it is of an older version."""
        stored = _connect_read_only(path) if path.exists() else _connect(":memory:")
        if self._version(stored) == len(MIGRATIONS):
            return stored
        copy = _configured(_connect(""))  # SQLite's private file without a name, used once the cache is full
        with closing(stored):
            stored.backup(copy)
        migrate(copy)
        return copy

    def _version(self, connection: sqlite3.Connection) -> int:
        application, version, tables = connection.execute(
            "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        if tables and application != APPLICATION_ID:
            raise LlmchatError(f"{self.path} is another program's database. Move it away, or set LLMCHAT_DATA.")
        if version > len(MIGRATIONS):
            raise LlmchatError(
                f"{self.path} was written by a newer llmchat (store version {version}; this one knows "
                f"{len(MIGRATIONS)}) and was left as it is. Update llmchat, or set LLMCHAT_DATA to another folder."
            )
        if tables and version < 1:
            raise self.damaged("it has no version")
        return int(version) if tables else 0

    def set_lock_timeout(self, seconds: float) -> None:
        """Set how long a write waits for another program, before it raises `StoreLockedError`."""
        self._lock_timeout = seconds
        self.rows(f"PRAGMA busy_timeout = {seconds * 1000:.0f}")

    def rows(self, query: str, values: Sequence[object] = ()) -> list[Any]:
        with self._explained():
            return self._connection.execute(query, values).fetchall()

    def writing(self) -> AbstractContextManager[sqlite3.Connection]:
        """Begin a write transaction. Inside another one, it becomes part of that."""
        if self.path and self.obstacle:
            with self._explained():
                if not (connection := self._open_to_write(self.path, tries=1)):
                    raise LlmchatError(self.obstacle)
            self._connection.close()
            self._connection = connection
            self.set_lock_timeout(self._lock_timeout)
        return self._transaction("BEGIN IMMEDIATE")

    def reading(self) -> AbstractContextManager[sqlite3.Connection]:
        """Begin a read transaction, whose queries see one state of the store whatever others write meanwhile."""
        return self._transaction("BEGIN")

    @contextmanager
    def _transaction(self, begin: str) -> Iterator[sqlite3.Connection]:
        with self._explained():
            if self._connection.in_transaction:
                yield self._connection
                return
            with self._connection:
                self._connection.execute(begin)
                yield self._connection

    @contextmanager
    def decoding(self, what: str) -> Iterator[None]:
        """Report any error in decoding stored values as damage to `what`."""
        try:
            yield
        except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError):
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
        usual = self._lock_timeout
        self.set_lock_timeout(min(SCRUB_TIMEOUT, usual))
        try:
            busy = self.rows("PRAGMA wal_checkpoint(TRUNCATE)")[0][0]
        finally:
            self.set_lock_timeout(usual)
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
        except UnicodeDecodeError:  # SQLite's own error message quotes the damaged bytes
            raise self.damaged("unreadable text") from None
        except sqlite3.ProgrammingError:
            raise  # our mistake, not the user's
        except sqlite3.DatabaseError as error:
            if _code(error) in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED):
                problem = f"Another program keeps {self.path} locked. Let it finish or close it, and try again."
                raise StoreLockedError(problem) from None
            cause = self._cause(error)
            raise (LlmchatError(cause) if cause else self.damaged(str(error))) from None

    def _cause(self, error: sqlite3.DatabaseError) -> str:
        match _code(error):
            case sqlite3.SQLITE_FULL | sqlite3.SQLITE_IOERR:
                return f"Cannot save to {self.path}: the disk is full or failing. Free some space; the rest is safe."
            case sqlite3.SQLITE_READONLY | sqlite3.SQLITE_CANTOPEN | sqlite3.SQLITE_PERM:
                return self._unwritable()
            case sqlite3.SQLITE_TOOBIG:
                return "The text is too long to save. Use a part of it."
        return ""

    def _unwritable(self) -> str:
        return f"Cannot write to {self.path}. Check its permissions, or set LLMCHAT_DATA to another folder."

    def damaged(self, detail: str) -> DamageError:
        return DamageError(self.path, detail)


def _code(error: sqlite3.Error) -> int:
    """Return SQLite's primary error code, without the detail in its higher bytes."""
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def _connect(name: str | Path, timeout: float = LOCK_TIMEOUT, uri: bool = False) -> sqlite3.Connection:
    return sqlite3.connect(name, timeout=timeout, isolation_level=None, uri=uri)


def _configured(connection: sqlite3.Connection) -> sqlite3.Connection:
    # checkpoint_fullfsync is for macOS, where a plain sync leaves the order of writes to the drive.
    for pragma in ("foreign_keys = ON", "secure_delete = ON", "synchronous = NORMAL", "checkpoint_fullfsync = ON"):
        connection.execute(f"PRAGMA {pragma}")
    return connection


def _connect_read_only(path: Path) -> sqlite3.Connection:
    """Connect without creating the log and its index, which SQLite would otherwise do even to read."""
    path = path.resolve()
    address = f"{path.as_uri()}?mode=ro"
    if not os.path.exists(f"{path}-wal"):
        return _connect(f"{address}&immutable=1", uri=True)
    if os.path.exists(f"{path}-shm"):
        return _connect(address, uri=True)
    # A log without its index, as in a copied folder. With the file to itself, SQLite keeps the index in memory.
    connection = _connect(f"{address}&vfs={'win32' if os.name == 'nt' else 'unix'}-none", uri=True)
    connection.execute("PRAGMA locking_mode = EXCLUSIVE")
    return connection


def _use_log(connection: sqlite3.Connection) -> None:
    """Switch to write-ahead logging. SQLite does not wait for this one lock by itself."""
    deadline = time.monotonic() + LOCK_TIMEOUT
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if _code(error) != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(PAUSE)


def _create_private(path: Path) -> None:
    """Create the store, or restrict it, for its owner only. SQLite gives its logs the same permissions."""
    make_private_folder(path.parent)
    # Closing any handle on an open database would drop this process's locks on it.
    if not path.exists():
        os.close(os.open(path, os.O_CREAT | os.O_WRONLY, 0o600))
    elif os.name == "posix" and (mode := path.stat().st_mode) & 0o077:
        path.chmod(mode & 0o700)
