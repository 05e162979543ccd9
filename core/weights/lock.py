"""Letting one instance at a time download or convert a model."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def locked(path: Path, while_waiting: Callable[[], None]) -> Iterator[None]:
    """Hold a lock file. `while_waiting` may show progress, or raise to give up. A killed holder frees the lock."""
    from filelock import FileLock, Timeout

    path.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(path)
    while not lock.is_locked:
        try:
            lock.acquire(timeout=0.2)
        except Timeout:
            while_waiting()
    try:
        yield
    finally:
        lock.release()


def size_now(path: Path) -> int:
    """Return the size of a file that another instance may be writing or renaming, or 0 if it is absent."""
    try:
        return path.stat().st_size
    except OSError:
        return 0
