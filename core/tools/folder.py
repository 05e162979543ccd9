"""The tools that read files. They reach only what passes the gate of one folder."""

import os
import threading
import time
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from itertools import accumulate, islice
from pathlib import Path

from llmchat.core.documents.converter import SKIPPED_SCAN, Converter
from llmchat.core.documents.folders import walk
from llmchat.core.documents.gate import Gate
from llmchat.core.documents.kinds import NotTextError, read_file
from llmchat.core.documents.ranges import FileRange, listed
from llmchat.core.documents.search import Search
from llmchat.core.errors import LlmchatError
from llmchat.core.text import EncodingError, one_line
from llmchat.core.values.events import ignore
from llmchat.core.values.messages import File
from llmchat.core.values.request import Request

MOST_ENTRIES, MOST_HITS, MOST_LINES = 200, 40, 200
READ_AT_ONCE = 8000  # characters
MOST_PASSAGES = 4
MOST_RANKED = 2**24  # characters of the first files, among which the closest passages are looked for
HIT_WIDTH = 200
SEARCH_SECONDS = 60  # after which the remaining files are only named
_SCANS = "scanned pages are read only when the user attaches the file"  # they take seconds each


class _OutOfTimeError(Exception):
    pass


_CAUSES = {NotTextError: "not text", EncodingError: "not UTF-8", _OutOfTimeError: "time ran out; name a smaller folder"}


class Folder:
    def __init__(self, root: Path) -> None:
        self._root = root.resolve()

    def list_files(self, path: str) -> str:
        gate = Gate(self._root)
        folder = self._admitted(gate, path)
        if not folder.is_dir():
            raise LlmchatError(f"{path} is a file. Use read_file.")
        entries = sorted(entry for entry in folder.iterdir() if not gate.refusal(entry))
        lines = [self._name(entry) + ("/" if os.path.isdir(entry) else "") for entry in entries[:MOST_ENTRIES]]
        if len(entries) > MOST_ENTRIES:
            lines.append(f"[and {len(entries) - MOST_ENTRIES:,} more]")
        return "\n".join(lines) or "The folder holds nothing that may be read."

    def search_files(self, text: str, path: str, unwanted: threading.Event, request: Request) -> str:
        """Return the lines that hold the text, with the numbers that `read_file` takes, and name what was skipped.

        If no line holds it, return the passages that are closest to it.
        """
        gate = Gate(self._root)
        place, wanted = self._admitted(gate, path), _comparable(text)
        if not wanted.strip():
            raise LlmchatError("Give some text to search for.")
        hits, skipped, deadline = list[str](), defaultdict[str, list[str]](list), time.monotonic() + SEARCH_SECONDS
        files, size = list[File](), 0

        def check_time(event: object = None) -> None:
            if time.monotonic() > deadline or unwanted.is_set():
                raise _OutOfTimeError

        names = walk(gate, place, lambda cause, name: None) if place.is_dir() else [Path()]
        with closing(Converter(check_time, reads_scans=False)) as converter:
            for file in (place / name for name in names):
                try:
                    check_time()
                    content = self._text(file, converter)
                    hits += self._hits(file, content, wanted)
                    if SKIPPED_SCAN in content:
                        skipped[_SCANS].append(f"parts of {self._name(file)}")
                    if (size := size + len(content)) <= MOST_RANKED:
                        files.append(File.of(self._name(file), content))
                except (LlmchatError, _OutOfTimeError) as error:
                    skipped[_CAUSES.get(type(error), "unreadable")].append(self._name(file))
                if len(hits) > MOST_HITS:
                    return "\n".join([*hits[:MOST_HITS], "[There are more. Search for something more exact.]"])
        if request.conversation is None:  # an unsaved command leaves no vectors of the working folder
            request = replace(request, keeps_vectors=False)
        if not hits and (closest := Search(files, request).for_tool(text, MOST_PASSAGES, unwanted)):
            hits = ["No line holds that. These passages are the closest, and may be about something else:"]
            hits += [f"\n{passage.place}:\n{passage.text}" for passage in closest]
        remarks = [f"[Not searched, as {cause}: {listed(files)}]" for cause, files in skipped.items()]
        return "\n".join([*(hits or ["No file that was searched holds that."]), *remarks])

    def read_file(self, path: str, first_line: int) -> str:
        file = self._admitted(Gate(self._root), path)
        if not file.is_file():
            raise LlmchatError(f"{path} is not a file. Use list_files.")
        with closing(Converter(ignore, reads_scans=False)) as converter:
            lines, start = self._text(file, converter).split("\n"), max(int(first_line), 1) - 1
        if start >= len(lines):
            raise LlmchatError(f"{path} has only {len(lines):,} lines.")
        sizes = accumulate(len(line) + 1 for line in lines[start : start + MOST_LINES])
        end = start + max(1, sum(size <= READ_AT_ONCE for size in sizes))
        more = [f"[{len(lines):,} lines in all. For more, give first_line {end + 1}.]"] if end < len(lines) else []
        scans = [f"[The {_SCANS}.]"] if any(SKIPPED_SCAN in line for line in lines[start:end]) else []
        return "\n".join([*lines[start:end], *scans, *more])

    def _admitted(self, gate: Gate, path: str) -> Path:
        """Return where the path leads, or raise unless it passes the gate. Only a user can name a file past that."""
        place = Path(os.path.abspath(self._root / path))
        if refusal := gate.refusal(place):
            raise LlmchatError(f"{path} is {refusal}, so it is not read. Only the user can attach it.")
        if not os.path.exists(place):
            raise LlmchatError(f"There is no {path}. Use list_files to see what there is.")
        return place.resolve()

    def _name(self, path: Path) -> str:
        return path.relative_to(self._root).as_posix()

    def _text(self, file: Path, converter: Converter) -> str:
        part = read_file(file, self._name(file), FileRange(), converter, encoding=None, in_folder=True)
        assert isinstance(part, File)  # in a folder, a picture is refused
        return part.text

    def _hits(self, file: Path, content: str, wanted: str) -> Iterator[str]:
        """Yield the lines that hold the text, but only one more than a result shows."""
        if wanted not in (comparable := _comparable(content)):
            return
        lines = enumerate(zip(content.split("\n"), comparable.split("\n"), strict=True), 1)
        matches = ((number, line, folded.find(wanted)) for number, (line, folded) in lines if wanted in folded)
        for number, line, at in islice(matches, MOST_HITS + 1):
            start = max(0, at - HIT_WIDTH // 2)
            yield f"{self._name(file)}:{number}: {one_line(line[start : start + 2 * HIT_WIDTH], HIT_WIDTH)}"


def _comparable(text: str) -> str:
    """Return the text without differences of case, of width, or of how an accent is stored."""
    return unicodedata.normalize("NFKC", text).casefold()
