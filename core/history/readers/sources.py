"""The bytes of an import: a JSON file, a pipe, or an export as a zip file or as the folder that it unpacks to."""

import math
import os
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import IO

from llmchat.core.base.errors import LlmchatError
from llmchat.core.base.events import Progress, Report
from llmchat.core.base.text import one_line, reason

CHUNK = 2**20
MAX_PICTURE = 64 * 2**20
MAX_GROWTH = 200  # times a zip's own size that it may unpack to; real exports grow 5 to 20 times
FREE_GROWTH = 64 * 2**20  # what a zip of any size may unpack to

_ZIP_MARK = b"PK"
_ENCRYPTED = 1  # a bit of a zip entry's flags
_CONVERSATIONS = re.compile(r"conversations(-\d+)?\.json")  # ChatGPT splits a large export
_UPLOAD = re.compile(r"file[-_][A-Za-z0-9]+")  # the id with which ChatGPT begins a file's name
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, UnicodeError)


class UnreadableError(LlmchatError):
    """The file cannot be opened at all."""


class Source:
    """Named files, of which some hold conversations and others the pictures that those mention."""

    def __init__(self, sizes: dict[str, int], open_file: Callable[[str], IO[bytes]], allowance: float) -> None:
        self._sizes, self._open, self._allowance = sizes, open_file, allowance

    def documents(self, report: Report) -> Iterator[Iterator[bytes]]:
        """Each JSON file, in chunks."""
        names = self._documents()
        done, total = 0, sum(self._sizes[name] for name in names)

        def chunks(name: str) -> Iterator[bytes]:
            nonlocal done
            with _explained(), self._open(name) as file:
                while chunk := file.read(CHUNK):
                    done += len(chunk)
                    report(Progress("import", done, max(done, total)))
                    yield chunk

        self._spend(total)
        return map(chunks, names)

    def _documents(self) -> list[str]:
        if list(self._sizes) == [""]:
            return [""]
        names = {name: PurePosixPath(name).name.lower() for name in sorted(self._sizes)}
        found = [name for name, last in names.items() if _CONVERSATIONS.fullmatch(last)]
        found = found or [name for name, last in names.items() if re.fullmatch(r"[^.].*\.(jsonl?|ndjson)", last)]
        if not found:
            nested = any(last.endswith(".zip") for last in names.values())
            hint = "Unpack it, and import the zip files inside." if nested else "Give the export as it was sent to you."
            raise LlmchatError(f"it holds no conversations.json, and no other JSON file. {hint}")
        return found

    def upload(self, id: str, room: int) -> bytes | None:
        """The file that ChatGPT knows by this id, if it is here, whole and not too large."""
        name = self._uploads.get(id)
        if name is None or self._sizes[name] > min(MAX_PICTURE, room):
            return None
        try:
            self._spend(self._sizes[name])
            with _explained(), self._open(name) as file:
                return file.read(MAX_PICTURE)
        except LlmchatError:
            return None

    @cached_property
    def _uploads(self) -> dict[str, str]:
        return {found[0]: name for name in self._sizes if (found := _UPLOAD.match(PurePosixPath(name).name))}

    def _spend(self, size: int) -> None:
        if size > self._allowance:
            raise LlmchatError(f"it unpacks to over {MAX_GROWTH} times its size. If you trust it, unpack it yourself.")
        self._allowance -= size


def open_source(place: str | Path | IO[bytes]) -> AbstractContextManager[Source]:
    if isinstance(place, str | Path):
        return _from_path(os.path.expanduser(place))
    return _from_stream(place)


@contextmanager
def _from_path(path: str) -> Iterator[Source]:
    if os.path.isdir(path):
        with _explained():
            sizes = _files_in(Path(path))
        yield Source(sizes, lambda name: Path(path, name).open("rb"), math.inf)  # noqa: SIM115
        return
    try:
        file = open(path, "rb")  # noqa: SIM115
    except (OSError, ValueError) as error:
        raise UnreadableError(f"Cannot read {one_line(path)}: {reason(error)}.") from None
    with file, _from_stream(file) as source:
        yield source


def _files_in(folder: Path) -> dict[str, int]:
    """ChatGPT keeps pictures one folder down. A link could lead anywhere, so none is followed."""
    paths = [*folder.glob("*"), *folder.glob("*/*")]
    plain = [path for path in paths if path.is_file() and not path.is_symlink()]
    inside = [path for path in plain if path.parent == folder or not path.parent.is_symlink()]
    return {path.relative_to(folder).as_posix(): path.stat().st_size for path in inside}


@contextmanager
def _from_stream(file: IO[bytes]) -> Iterator[Source]:
    size, is_zip = 0, False
    with _explained():
        if file.seekable():
            start = file.tell()
            is_zip, size = file.read(len(_ZIP_MARK)) == _ZIP_MARK, file.seek(0, os.SEEK_END)
            file.seek(start)
        packed = zipfile.ZipFile(file) if is_zip else None
    if packed is None:
        yield Source({"": size}, lambda _: file, math.inf)
        return
    with packed:
        sizes = {entry.filename: entry.file_size for entry in packed.infolist() if not entry.filename.endswith("/")}
        yield Source(sizes, lambda name: _unpacking(packed, name), max(FREE_GROWTH, MAX_GROWTH * size))


def _unpacking(packed: zipfile.ZipFile, name: str) -> IO[bytes]:
    """Python holds these two methods to the size that an entry declares, and unpacks them a piece at a time."""
    entry = packed.getinfo(name)
    if entry.flag_bits & _ENCRYPTED or entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise LlmchatError("it has a password, or is packed in an unusual way. Unpack it, and import the folder.")
    return packed.open(entry)


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except (*_ZIP_ERRORS, ValueError, OverflowError):
        raise LlmchatError("the zip file is damaged or cut short. Download it again.") from None
    except OSError as error:
        raise LlmchatError(f"{reason(error)}.") from None
