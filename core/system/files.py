"""Files, where the systems differ: what is hidden, what is a link, and what it takes to be on the disk."""

import errno
import ntpath
import os
import signal
import stat
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO

NAME_IN_PART = 50  # characters, so that a part file's name is short enough wherever the file's own is
JUNCTION = 0xA0000003  # Windows' reparse tag for its other kind of link to a folder
DEVICES = "\\\\.\\"  # what Windows puts before a name that it reserves

_unfinished: set[Path] = set()  # the part files that any thread is writing; global, as signals are


def is_hidden(path: Path) -> bool:
    """Return whether a dot or an attribute hides the file, as Windows hides AppData and macOS hides Library."""
    if path.name.startswith("."):
        return True
    try:
        status = path.lstat()
    except (OSError, ValueError):
        return False
    on_windows = getattr(status, "st_file_attributes", 0) & stat.FILE_ATTRIBUTE_HIDDEN
    on_macos = getattr(status, "st_flags", 0) & stat.UF_HIDDEN
    return bool(on_windows or on_macos)


def is_link(status: os.stat_result) -> bool:
    """Return whether a result of `lstat` is that of a symbolic link or a junction."""
    return stat.S_ISLNK(status.st_mode) or getattr(status, "st_reparse_tag", 0) == JUNCTION


def check_new_name(path: str | Path) -> None:
    """Raise for a name that Windows would silently write elsewhere: aux.c to a device, 12:30.md to a hidden stream."""
    if sys.platform == "win32" and (":" in ntpath.basename(path) or os.path.abspath(path).startswith(DEVICES)):
        raise OSError(errno.EINVAL, "Windows allows no file of that name", str(path))


def make_private_folder(folder: Path) -> None:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)


def sync(file: BinaryIO) -> None:
    """Wait until what was written would outlast a power cut."""
    file.flush()
    if sys.platform == "darwin":  # where fsync leaves it in the drive's cache
        import fcntl

        with suppress(OSError):  # not every file system can
            fcntl.fcntl(file, fcntl.F_FULLFSYNC)
            return
    os.fsync(file.fileno())


@contextmanager
def replacing(path: Path, *, durable: bool = False) -> Iterator[BinaryIO]:
    """Write beside `path`, as NAME.*.part, and move that into place if all went well. Only its owner can read it.

    Unless it is `durable`, a power cut soon after may leave neither the old contents nor the new.
    """
    check_new_name(path)
    part = path.with_name(f"{path.name[:NAME_IN_PART]}.{os.urandom(6).hex()}.part")
    try:
        _unfinished.add(part)  # before it exists, since a signal may come at any moment
        with open(part, "xb", opener=partial(os.open, mode=0o600)) as file:
            yield file
            if durable:
                sync(file)
        os.replace(part, path)
    finally:
        _remove(part)
        _unfinished.discard(part)


def remove_parts_on_signals() -> None:
    """Have the signals that end the process first remove what `replacing` has not finished.

    A signal that is ignored, as under nohup, or that has a handler is left alone.
    """
    if sys.platform != "win32" and threading.current_thread() is threading.main_thread():
        for number in (signal.SIGHUP, signal.SIGQUIT, signal.SIGTERM):
            if signal.getsignal(number) == signal.SIG_DFL:
                signal.signal(number, _end_without_parts)


def _end_without_parts(number: int, _frame: object) -> None:
    for part in list(_unfinished):
        _remove(part)
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)


def _remove(part: Path) -> None:
    with suppress(OSError):  # it is in its place by now, or could not be made
        part.unlink()
