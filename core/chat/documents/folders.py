"""The files that a folder or a glob stands for, without those that are hidden or that git ignores."""

import os
import re
import sys
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from llmchat.core.base.errors import LlmchatError
from llmchat.core.base.files import is_hidden, is_link
from llmchat.core.base.text import one_line

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

MAX_ENTRIES = 100_000  # looked at, for one folder or glob
EVERYTHING = "**"

Rules = list[tuple[Path, "GitIgnoreSpec"]]  # each with the folder that it speaks of, the innermost last
LeaveOut = Callable[[str, str], None]  # takes the cause and the name

_WILDCARD = re.compile(r"[*?[]")


def split_glob(path: Path) -> tuple[Path, str] | None:
    """The folder before the first wildcard, and the pattern after it."""
    for at, part in enumerate(path.parts):
        if _WILDCARD.search(part) and not os.path.exists(Path(*path.parts[: at + 1])):
            return Path(*path.parts[:at]), "/".join(path.parts[at:])
    return None


def files_in(folder: Path, pattern: str, leave_out: LeaveOut) -> Iterator[Path]:
    """In the order of their names, relative to `folder`. As in a shell, a pattern may match a folder, for all in it."""
    root = folder.resolve()
    wanted, steps = _parsed(["/" + pattern]), pattern.split("/")
    hidden_too = any(step.startswith(".") for step in steps)
    waiting, seen = [(root, _rules_above(root))], 0
    while waiting:
        path, rules = waiting.pop()
        name, is_folder = path.relative_to(root), os.path.isdir(path)
        label = name.as_posix() + ("/" if is_folder else "")
        may_hold_matches = is_folder and (EVERYTHING in steps or len(name.parts) < len(steps))
        if path != root:
            if not (may_hold_matches or wanted.match_file(_comparable(label))):
                continue
            if cause := _cause_to_leave_out(path, root, rules, hidden_too):
                leave_out(cause, label)
                continue
        if not is_folder:
            yield name
            continue
        try:
            entries = sorted(path.iterdir(), reverse=True)
        except OSError:
            leave_out("unreadable", label)
            continue
        seen += len(entries)
        if seen > MAX_ENTRIES:
            problem = f"{one_line(str(folder))} holds more than the limit of {MAX_ENTRIES:,} files."
            raise LlmchatError(f"{problem} Name a folder inside it.")
        rules = rules + _rules_in(path, ".gitignore")
        waiting += [(entry, rules) for entry in entries]


def _cause_to_leave_out(path: Path, root: Path, rules: Rules, hidden_too: bool) -> str | None:
    try:
        status = path.lstat()
    except OSError:
        return "unreadable"
    if not hidden_too and is_hidden(path):
        return "hidden"
    if _is_ignored(path, rules):
        return "ignored by git"
    # A link in somebody's repository could lead to the user's keys, or in a circle.
    if is_link(status) and not (os.path.isfile(path) and path.resolve().is_relative_to(root)):
        return "links"
    return None if path.is_file() or path.is_dir() else "not text"


def _is_ignored(path: Path, rules: Rules) -> bool:
    ending = "/" if os.path.isdir(path) else ""
    for base, spec in reversed(rules):
        verdict = spec.check_file(_comparable(path.relative_to(base).as_posix() + ending)).include
        if verdict is not None:
            return verdict
    return False


def _comparable(name: str) -> str:
    """As git matches names there: macOS may store é as e and an accent, and neither it nor Windows minds case."""
    if sys.platform == "darwin":
        name = unicodedata.normalize("NFC", name)
    return name.lower() if sys.platform in ("darwin", "win32") else name


def _rules_above(folder: Path) -> Rules:
    """Those of the repository that it lies in. If they ignore the folder itself, the user has overruled them."""
    top = next((above for above in (folder, *folder.parents) if os.path.exists(above / ".git")), None)
    if top is None:
        return []
    rules = _rules_in(top, ".git/info/exclude")
    for above in reversed(folder.parents):
        if above.is_relative_to(top):
            rules += _rules_in(above, ".gitignore")
    return [] if folder != top and _is_ignored(folder, rules) else rules


def _rules_in(folder: Path, name: str) -> Rules:
    path = folder / name
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return []
    return [(folder, _parsed(path.read_text(encoding="utf-8-sig", errors="surrogateescape").split("\n")))]


def _parsed(lines: list[str]) -> "GitIgnoreSpec":
    from pathspec import GitIgnoreSpec

    patterns: list[Any] = []
    for line in lines:
        with suppress(ValueError, re.error):  # git passes over a pattern that makes no sense
            patterns += GitIgnoreSpec.from_lines([_comparable(line)]).patterns
    return GitIgnoreSpec(patterns)
