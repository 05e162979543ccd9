"""From the names that a user gives to the parts of a message."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

from llmchat.core.documents.converter import Converter
from llmchat.core.documents.delimited import PIPED
from llmchat.core.documents.folders import EVERYTHING, files_in, split_glob
from llmchat.core.documents.kinds import NotTextError, read_file, read_pipe
from llmchat.core.documents.ranges import FileRange, listed, split_range
from llmchat.core.errors import LlmchatError, OptionName
from llmchat.core.text import MAX_TEXT_BYTES, EncodingError, one_line
from llmchat.core.values.events import Notice, Progress, Report, ignore
from llmchat.core.values.messages import File, Image

MAX_FILES = 10_000
MAX_TOTAL = 2 * MAX_TEXT_BYTES  # characters of text and bytes of pictures

LeftOut = dict[str, list[str]]  # names within a folder, by their cause
Version = tuple[int, ...]  # changes with a file
Key = tuple[str, FileRange]  # a file's real path, and the range of it
Remembered = dict[Key, tuple[Version, File | Image, list[Notice]]]


def read_attachments(
    names: Iterable[str | Path],
    *,
    encoding: str | None = None,
    report: Report = ignore,
    pipe: BinaryIO | None = None,
    remembered: Remembered | None = None,
    converter: Converter | None = None,
) -> list[File | Image]:
    """Read files, folders and globs. Each file comes once, in the order given, under a name that no other has.

    The name `-` stands for the `pipe`, if there is one. A file in `remembered` is read only if it has changed.
    """
    with closing(converter or Converter(report)) as converter:
        found = _Attachments(converter, encoding, report, {} if remembered is None else remembered)
        for name in names:
            found.add(os.fspath(name), pipe)
    found.tell_what_is_left_out()
    return found.parts()


class _Attachments:
    def __init__(self, converter: Converter, encoding: str | None, report: Report, remembered: Remembered) -> None:
        self._converter, self._encoding, self._report, self._remembered = converter, encoding, report, remembered
        self._parts: dict[Key, tuple[Path, File | Image]] = {}  # with the path as given
        self._size = 0
        self._left_out: list[tuple[str, Path, LeftOut]] = []  # of each folder or glob: its name and its folder

    def add(self, name: str, pipe: BinaryIO | None) -> None:
        name, span = split_range(name)
        path = Path(os.path.expanduser(name))
        if name == "-" and pipe:
            self._keep(path, _key(path, span), read_pipe(pipe, PIPED, span, self._converter, self._encoding), PIPED)
        elif name and os.path.isdir(path):
            self._add_all(name, path, EVERYTHING, span)
        elif not os.path.lexists(path) and (glob := split_glob(path)) and os.path.isdir(glob[0]):
            self._add_all(name, *glob, span)
        else:
            try:
                self._keep(path, key := _key(path, span), self._read(path, key, name), path.name)
            except EncodingError as error:
                raise error.with_offer() from None

    def parts(self) -> list[File | Image]:
        """Return the files. Where two have the same name, each name gets as many of its folders as tell them apart."""
        names = {path: Path(part.name) for path, part in self._parts.values()}
        while clashing := {name for name, count in Counter(names.values()).items() if count > 1}:
            for path, name in names.items():
                if name in clashing:
                    names[path] = Path(*path.parts[-len(name.parts) - 1 :])
        # A name that is not UTF-8 could be neither stored nor sent.
        shown = {path: os.fsencode(name.as_posix()).decode(errors="replace") for path, name in names.items()}
        return [replace(part, name=shown[path]) for path, part in self._parts.values()]

    def tell_what_is_left_out(self) -> None:
        """Report what folders and globs left out. It comes last, since a file that was also named is sent after all."""
        sent = {real for real, _ in self._parts}
        holders = map(Path, set(map(os.path.dirname, sent)))
        partly_sent = {str(above) for holder in holders for above in (holder, *holder.parents)}
        for name, folder, left_out in self._left_out:
            unsent: LeftOut = defaultdict(list)
            for cause, labels in left_out.items():
                for label in labels:
                    if (real := _key(folder / label, FileRange())[0]) not in sent:
                        is_partly_sent = real in partly_sent and not os.path.islink(folder / label)
                        unsent[cause].append(f"the rest of {label}" if is_partly_sent else label)
            if unsent:
                self._report(Notice(f"Left out of {one_line(name)}, as {_causes(unsent)}.", *_encoding_advice(unsent)))

    def _add_all(self, name: str, folder: Path, pattern: str, span: FileRange) -> None:
        if span.first is not None:
            raise LlmchatError(f"A range is for one file, but {one_line(name)} is a folder or a glob. Leave it out.")
        left_out: LeftOut = defaultdict(list)
        files = list(files_in(folder, pattern, lambda cause, label: left_out[cause].append(label)))
        if len(files) > MAX_FILES:
            raise LlmchatError(
                f"{one_line(name)} has {len(files):,} files, and the limit is {MAX_FILES:,}. Name fewer."
            )
        shown = Path(folder.name) if folder.is_absolute() or ".." in folder.parts else folder
        taken = 0
        for done, file in enumerate(files):
            self._report(Progress("document", done, len(files)))
            path, label = folder / file, (shown / file).as_posix()
            try:
                part = self._read(path, key := _key(path, span), label, in_folder=pattern == EVERYTHING)
            except NotTextError:
                left_out["not text"].append(file.as_posix())
            except EncodingError:
                left_out["in another encoding"].append(file.as_posix())
            except LlmchatError as error:
                self._report(Notice("Left out: ", *error.args))
            else:
                self._keep(path, key, part, label)
                taken += 1
        if not taken:
            why = (
                [f"Left out, as {_causes(left_out)}.", *_encoding_advice(left_out)] if left_out else ["Check the name."]
            )
            raise LlmchatError(f"{one_line(name)} has no file to attach. ", *why)
        self._left_out.append((name, folder, left_out))

    def _read(self, path: Path, key: Key, name: str, *, in_folder: bool = False) -> File | Image:
        if known := self._parts.get(key):
            return known[1]
        span, version = key[1], _version(path)
        old_version, part, notices = self._remembered.get(key, (None, None, []))
        if part and version and version == old_version:
            for notice in notices:
                self._report(notice)
            return part
        told = len(self._converter.notices)
        part = read_file(path, one_line(name), span, self._converter, encoding=self._encoding, in_folder=in_folder)
        self._remembered[key] = version, part, self._converter.notices[told:]
        return part

    def _keep(self, path: Path, key: Key, part: File | Image, name: str) -> None:
        if key in self._parts:
            return
        self._parts[key] = Path(os.path.abspath(path)), replace(part, name=name)
        self._size += len(part.data) if isinstance(part, Image) else sum(len(page.text) for page in part.pages)
        if self._size > MAX_TOTAL:
            raise LlmchatError(f"The attachments are larger than the limit of {MAX_TOTAL >> 20} MiB. Attach fewer.")


def _causes(left_out: LeftOut) -> str:
    return "; ".join(f"{cause}: {listed(labels)}" for cause, labels in left_out.items())


def _encoding_advice(left_out: LeftOut) -> list[str]:
    return [" Name it with ", OptionName("encoding"), "."] if "in another encoding" in left_out else []


def _version(path: Path) -> Version:
    try:
        status = path.stat()
    except (OSError, ValueError):  # which reading will report
        return ()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _key(path: Path, span: FileRange) -> Key:
    """Return what is equal for any two names of the same part of the same file."""
    try:
        return os.path.normcase(os.path.realpath(path)), span
    except ValueError:  # a NUL in the name, which reading will report
        return str(path), span
