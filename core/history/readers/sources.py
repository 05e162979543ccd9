"""The bytes of an import: a JSON file, a pipe, or an export as a zip file or as the folder that it unpacks to."""

import os
import re
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial
from pathlib import Path, PurePosixPath
from typing import IO, NamedTuple

from llmchat.core.errors import LlmchatError
from llmchat.core.text import one_line, reason
from llmchat.core.values.events import Progress, Report

CHUNK = 2**20
MAX_UPLOAD = 64 * 2**20
MAX_GROWTH = 200  # times a zip's own size that it may unpack to; real exports grow 5 to 20 times
FREE_GROWTH = 64 * 2**20  # what a zip of any size may unpack to

_ZIP_MARK = b"PK"
_ENCRYPTED = 1  # a bit of a zip entry's flags
_CONVERSATIONS = re.compile(r"conversations(-\d+)?\.json")  # ChatGPT splits a large export
_JSON = re.compile(r"[^.].*\.(jsonl?|ndjson)")  # macOS adds hidden files with the names of the real ones
_ZIP = re.compile(r"[^.].*\.zip")
_LONE_FILE = "conversations.json"  # the name given to a file that is neither a zip nor a folder
_FOLDER_LEVELS = 3
_UPLOAD = re.compile(r"file[-_][A-Za-z0-9]+")  # the id with which ChatGPT begins a file's name
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, UnicodeError)

Location = str | Path | IO[bytes]


class UnreadableError(LlmchatError):
    """The file cannot be opened at all."""


class _Entry(NamedTuple):
    size: int
    open: Callable[[], IO[bytes]]
    is_packed: bool = False


class ImportSource:
    """Named files, of which some hold conversations and others the uploads that those mention."""

    def __init__(self, stack: ExitStack) -> None:
        self._stack = stack  # closes what is opened here
        self._entries: dict[str, _Entry] = {}
        self._packed_size = self._unpacked = 0

    def add_folder(self, folder: Path) -> None:
        """Add a folder's files, as deep as ChatGPT keeps uploads. Links could lead anywhere, so none is followed."""
        folders = [folder]
        for _ in range(_FOLDER_LEVELS):
            paths = [path for inner in folders for path in inner.iterdir() if not path.is_symlink()]
            for path in filter(Path.is_file, paths):
                self._entries[path.relative_to(folder).as_posix()] = _Entry(path.stat().st_size, partial(_open, path))
            folders = [path for path in paths if path.is_dir() and os.access(path, os.R_OK | os.X_OK)]

    def add_stream(self, file: IO[bytes]) -> None:
        size, is_zip = 0, False
        if file.seekable():
            start = file.tell()
            is_zip, size = file.read(len(_ZIP_MARK)) == _ZIP_MARK, file.seek(0, os.SEEK_END)
            file.seek(start)
        if is_zip:
            self._packed_size = size
            self._add_zip(file, "")
        else:
            self._entries[_LONE_FILE] = _Entry(size, lambda: file)

    def _add_zip(self, file: IO[bytes], prefix: str) -> None:
        packed = self._stack.enter_context(zipfile.ZipFile(file))
        for member in packed.infolist():
            if not member.filename.endswith("/"):
                entry = _Entry(member.file_size, partial(_unpacking, packed, member), is_packed=True)
                self._entries[prefix + member.filename] = entry

    def _add_inner_zips(self) -> None:
        """Add the files of nested zips. Claude splits a large export into several, and OpenAI's portal wraps them."""
        for name in self._named(_ZIP):
            entry = self._entries[name]
            self._count_unpacked(entry)
            if entry.is_packed:  # a zip is read by jumping about, and inside another each jump would unpack it again
                file: IO[bytes] = self._stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
                with entry.open() as inner:
                    shutil.copyfileobj(inner, file)
            else:
                file = self._stack.enter_context(entry.open())
                self._packed_size += entry.size
            self._add_zip(file, f"{name}/")

    def documents(self, report: Report) -> Iterator[Iterator[bytes]]:
        """Return an iterator of chunks for each JSON file."""
        entries = [self._entries[name] for name in self._document_names()]
        done, total = 0, sum(entry.size for entry in entries)

        def chunks(entry: _Entry) -> Iterator[bytes]:
            nonlocal done
            with _explained(), entry.open() as file:
                while chunk := file.read(CHUNK):
                    done += len(chunk)
                    report(Progress("import", done, max(done, total)))
                    yield chunk

        for entry in entries:
            self._count_unpacked(entry)
        return map(chunks, entries)

    def _document_names(self) -> list[str]:
        if not self._named(_CONVERSATIONS):
            with _explained():
                self._add_inner_zips()
        if not (found := self._named(_CONVERSATIONS) or self._named(_JSON)):
            raise LlmchatError(
                "it holds no conversations.json, and no other JSON file. Give the export as it was sent."
            )
        return found

    def _named(self, pattern: re.Pattern[str]) -> list[str]:
        return sorted(name for name in self._entries if pattern.fullmatch(PurePosixPath(name).name.lower()))

    def upload(self, id: str, room: int) -> bytes | None:
        """Return the file that ChatGPT knows by this id, if it is here, whole and not too large."""
        entry = self._uploads.get(id)
        if entry is None or entry.size > min(MAX_UPLOAD, room):
            return None
        try:
            self._count_unpacked(entry)
            with _explained(), entry.open() as file:
                return file.read(MAX_UPLOAD)
        except LlmchatError:
            return None

    @cached_property
    def _uploads(self) -> dict[str, _Entry]:
        ids = {name: _UPLOAD.match(PurePosixPath(name).name) for name in self._entries}
        return {id[0]: self._entries[name] for name, id in ids.items() if id}

    def _count_unpacked(self, entry: _Entry) -> None:
        if not entry.is_packed:
            return
        if self._unpacked + entry.size > max(FREE_GROWTH, MAX_GROWTH * self._packed_size):
            raise LlmchatError(f"it unpacks to over {MAX_GROWTH} times its size. If you trust it, unpack it yourself.")
        self._unpacked += entry.size


@contextmanager
def open_source(location: Location) -> Iterator[ImportSource]:
    with ExitStack() as stack:
        source = ImportSource(stack)
        with _explained():
            if not isinstance(location, str | Path):
                source.add_stream(location)
            elif os.path.isdir(path := Path(os.path.expanduser(location))):
                source.add_folder(path)
            else:
                source.add_stream(stack.enter_context(_open(path)))
        yield source


def _open(path: Path) -> IO[bytes]:
    try:
        return open(path, "rb")
    except (OSError, ValueError) as error:  # the latter: a NUL in the name
        raise UnreadableError(f"Cannot read {one_line(str(path))}: {reason(error)}.") from None


def _unpacking(packed: zipfile.ZipFile, entry: zipfile.ZipInfo) -> IO[bytes]:
    """Open a stored or deflated entry. Only for those does Python unpack in pieces, up to the declared size."""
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
