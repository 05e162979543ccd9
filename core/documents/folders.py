"""The files that a folder or a glob stands for: those that match, and pass the gate."""

import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from llmchat.core.documents.gate import Gate
from llmchat.core.errors import LlmchatError
from llmchat.core.system.files import is_link
from llmchat.core.text import one_line

MAX_ENTRIES = 100_000  # looked at, for one folder or glob
EVERYTHING = "**"

LeaveOut = Callable[[str, str], None]  # takes the cause and the name, which ends in a slash for a folder

_WILDCARD = re.compile(r"[*?[]")


def split_glob(path: Path) -> tuple[Path, str] | None:
    """Return the folder before the first wildcard and the pattern after it, or None if the path is no glob."""
    for at, part in enumerate(path.parts):
        if _WILDCARD.search(part) and not os.path.exists(Path(*path.parts[: at + 1])):
            return Path(*path.parts[:at]), "/".join(path.parts[at:])
    return None


def files_in(folder: Path, pattern: str, leave_out: LeaveOut) -> Iterator[Path]:
    """Yield the matches in a folder that the user named. As in a shell, a hidden name needs its dot in the glob."""
    dotted = [_matcher(step) for step in pattern.split("/") if step.startswith(".")]
    gate = Gate(folder, lambda name: any(matches(name) for matches in dotted))
    return walk(gate, gate.root, leave_out, pattern)


def walk(gate: Gate, start: Path, leave_out: LeaveOut, pattern: str = EVERYTHING) -> Iterator[Path]:
    """Yield the files that match, sorted and relative to `start`. A folder that matches stands for all in it."""
    matches, steps = _matcher(pattern), pattern.split("/")
    waiting, seen = [(start, "", False)], 0
    while waiting:
        path, name, wanted = waiting.pop()
        is_folder = os.path.isdir(path)
        label = (name or ".") + ("/" if is_folder else "")
        if name:
            wanted = wanted or matches(name)
            may_hold_matches = is_folder and (EVERYTHING in steps or name.count("/") + 1 < len(steps))
            if not (wanted or may_hold_matches):
                continue
            if cause := gate.refusal(path) or _obstacle(path, is_folder):
                leave_out(cause, label)
                continue
        if not is_folder:
            yield Path(name)
            continue
        try:
            entries = sorted(os.listdir(path), key=os.path.normcase, reverse=True)
        except OSError:
            leave_out("unreadable", label)
            continue
        seen += len(entries)
        if seen > MAX_ENTRIES:
            problem = f"{one_line(str(start))} holds more than the limit of {MAX_ENTRIES:,} files."
            raise LlmchatError(f"{problem} Name a folder inside it.")
        waiting += [(path / entry, f"{name}/{entry}" if name else entry, wanted) for entry in entries]


def _obstacle(path: Path, is_folder: bool) -> str | None:
    """Return why a path that passes the gate is still neither entered nor read, or None."""
    try:
        status = path.lstat()
    except OSError:
        return "unreadable"
    if is_folder:
        return "linked to a folder" if is_link(status) else None  # which could lead in a circle
    if os.path.isfile(path):
        return None
    return "not text" if os.path.exists(path) else "linked to nothing"


def _matcher(glob: str) -> Callable[[str], bool]:
    from llmchat.core.documents.git_ignore import comparable, pattern

    parsed = pattern("/" + glob)
    return lambda name: parsed.matches(comparable(name), False)
