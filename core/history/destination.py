"""Where an export is written: a stream is added to, a file is only replaced on request, and the store never is."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from llmchat.core.errors import LlmchatError
from llmchat.core.history.database import LOG_ENDINGS, store_path
from llmchat.core.system.files import replacing
from llmchat.core.text import one_line, reason

MAX_LINKS = 40  # as many as Linux follows


class ExistsError(LlmchatError):
    def __init__(self, name: str) -> None:
        super().__init__(f"{name} is already there. Give another name.")


@contextmanager
def opened(path: str | Path, force: bool) -> Iterator[BinaryIO]:
    """Open the destination for writing. A file that was there stays whole if the writing fails."""
    name = one_line(str(path))
    try:
        with _open(os.path.expanduser(path), name, force) as file:
            yield file
    except BrokenPipeError:
        raise
    except (OSError, ValueError) as error:
        raise LlmchatError(f"Cannot write {name}: {reason(error)}.") from None


def _open(path: str, name: str, force: bool) -> AbstractContextManager[BinaryIO]:
    if _is_store(path):
        raise LlmchatError(f"{name} is part of the store of your conversations. Give another name.")
    if (descriptor := _descriptor(path)) is not None:
        return open(os.dup(descriptor), "wb")  # opened again by name, a file behind it would be emptied
    if os.path.exists(path) and not os.path.isfile(path):
        return open(path, "ab")
    real = Path(os.path.realpath(path))
    if real.exists() and not force:
        raise ExistsError(name)
    return replacing(real, durable=real.exists())


def _is_store(path: str) -> bool:
    """Return whether a path leads to the store or a log of it, even an absent log, which SQLite would take over."""
    real, store = Path(os.path.realpath(path)), Path(os.path.realpath(store_path()))
    names = [store.name + ending for ending in ("", *LOG_ENDINGS)]
    if real.name.lower() in names and _is_same(real.parent, store.parent):
        return True
    # On Windows, a device such as nul has no number, and so equals any file whose number cannot be read.
    return os.path.isfile(path) and any(_is_same(path, store.with_name(name)) for name in names)


def _is_same(one: str | Path, other: Path) -> bool:
    with suppress(OSError):
        return os.path.samefile(one, other)
    return False


def _descriptor(path: str) -> int | None:
    """Return the file descriptor that a name such as /dev/stdout or /dev/fd/3 stands for, if any."""
    for _ in range(MAX_LINKS):
        folder, name = os.path.split(path)
        if name.isdecimal() and os.path.realpath(folder) == os.path.realpath("/dev/fd") and os.path.exists(path):
            return int(name)
        if not os.path.islink(path):
            break
        path = os.path.join(folder, os.readlink(path))
    return None
