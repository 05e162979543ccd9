"""Writing a code block to a file, in a way that can be undone."""

import difflib
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from llmchat.core.errors import LlmchatError
from llmchat.core.system.files import check_new_name, replacing
from llmchat.core.text import decode, one_line, reason

MAX_REPLACED = 2**20  # bytes; no reply rewrites a larger file


@dataclass(frozen=True)
class CodeFile:
    """A file's bytes before and after a code block is written to it. None stands for no file."""

    path: Path
    old: bytes | None
    new: bytes

    @classmethod
    def plan(cls, name: str, code: str) -> Self:
        """Look at the file, and write nothing yet. A link is followed, and Windows line ends are kept."""
        with _explained(name):
            check_new_name(name)
            if not os.path.basename(name):
                raise LlmchatError(f"{one_line(name)} is a folder. Give the name of a file.")
            path = Path(os.path.realpath(name))
            old = _contents(path)
        line_end = "\r\n" if b"\r\n" in (old or b"") else "\n"
        return cls(path, old, f"{code}\n".replace("\n", line_end).encode())

    def difference(self) -> list[str]:
        """Return the lines of a unified diff, without its two headings."""
        old, new = (decode(data or b"", str(self.path)).removesuffix("\n").split("\n") for data in (self.old, self.new))
        return list(difflib.unified_diff(old, new, lineterm=""))[2:]

    def write(self) -> None:
        self._change(self.old, self.new)

    def undo(self) -> None:
        self._change(self.new, self.old)

    def _change(self, expected: bytes | None, wanted: bytes | None) -> None:
        with _explained(str(self.path)):
            found = _contents(self.path)
            if found not in (expected, None):
                raise LlmchatError(f"{one_line(str(self.path))} has changed meanwhile, so it was left as it is.")
            if wanted is None:
                self.path.unlink(missing_ok=True)
            elif found is None:
                self.path.parent.mkdir(parents=True, exist_ok=True)
                with self.path.open("xb") as file:
                    file.write(wanted)
            else:
                self.path.open("ab").close()  # replacing would pass over the file's write protection
                with replacing(self.path, durable=True) as file:
                    file.write(wanted)
                    shutil.copymode(self.path, file.name)


def _contents(path: Path) -> bytes | None:
    if not path.exists():
        return None
    if not path.is_file() or path.stat().st_size > MAX_REPLACED:
        raise LlmchatError(
            f"{one_line(str(path))} is no file of up to 1 MiB, so it is not replaced. Give another name."
        )
    return path.read_bytes()


@contextmanager
def _explained(name: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        raise LlmchatError(f"Cannot write {one_line(name)}: {reason(error)}.") from None
