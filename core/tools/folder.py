"""The tools that read files. They reach only what passes the gate of one folder."""

import os
from contextlib import closing, suppress
from itertools import accumulate
from pathlib import Path

from llmchat.core.documents.converter import Converter
from llmchat.core.documents.folders import walk
from llmchat.core.documents.gate import Gate
from llmchat.core.documents.kinds import read_file
from llmchat.core.documents.ranges import FileRange
from llmchat.core.errors import LlmchatError
from llmchat.core.text import one_line, read_text
from llmchat.core.values.events import ignore
from llmchat.core.values.messages import File

MOST_ENTRIES, MOST_HITS, MOST_LINES = 200, 40, 200
READ_AT_ONCE = 8000  # characters
HIT_WIDTH = 200
LARGEST_SEARCHED = 4 * 2**20  # bytes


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

    def search_files(self, text: str, path: str) -> str:
        gate = Gate(self._root)
        place, wanted, hits = self._admitted(gate, path), text.casefold(), list[str]()
        if not wanted.strip():
            raise LlmchatError("Give some text to search for.")
        names = walk(gate, place, lambda cause, name: None) if place.is_dir() else [Path()]
        for file in (place / name for name in names):
            with suppress(LlmchatError, OSError):  # it is not text, or is too large
                content = read_text(file, LARGEST_SEARCHED)
                if wanted in content.casefold():
                    hits += self._hits(file, content, wanted)
            if len(hits) > MOST_HITS:
                return "\n".join([*hits[:MOST_HITS], "[There are more. Search for something more exact.]"])
        return "\n".join(hits) or "No text file holds that."

    def read_file(self, path: str, first_line: int) -> str:
        file = self._admitted(Gate(self._root), path)
        if not file.is_file():
            raise LlmchatError(f"{path} is not a file. Use list_files.")
        with closing(Converter(ignore)) as converter:
            part = read_file(file, self._name(file), FileRange(), converter, encoding=None, in_folder=True)
        assert isinstance(part, File)  # in a folder, a picture is refused
        lines, start = part.text.split("\n"), max(first_line, 1) - 1
        if start >= len(lines):
            raise LlmchatError(f"{path} has only {len(lines):,} lines.")
        sizes = accumulate(len(line) + 1 for line in lines[start : start + MOST_LINES])
        end = start + max(1, sum(size <= READ_AT_ONCE for size in sizes))
        more = [f"[{len(lines):,} lines in all. For more, give first_line {end + 1}.]"] if end < len(lines) else []
        return "\n".join([*lines[start:end], *more])

    def _admitted(self, gate: Gate, path: str) -> Path:
        """Where the path leads. A model's naming of a file counts for nothing, unlike the user's."""
        place = Path(os.path.abspath(self._root / path))
        if refusal := gate.refusal(place):
            raise LlmchatError(f"{path} is {refusal}, so it is not read. Only the user can attach it.")
        if not os.path.exists(place):
            raise LlmchatError(f"There is no {path}. Use list_files to see what there is.")
        return place.resolve()

    def _name(self, path: Path) -> str:
        return path.relative_to(self._root).as_posix()

    def _hits(self, file: Path, content: str, wanted: str) -> list[str]:
        hits = []
        for number, line in enumerate(content.split("\n"), 1):
            if (at := line.casefold().find(wanted)) >= 0:
                start = max(0, at - HIT_WIDTH // 2)
                hits.append(f"{self._name(file)}:{number}: {one_line(line[start : start + 2 * HIT_WIDTH], HIT_WIDTH)}")
        return hits
