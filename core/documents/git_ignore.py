"""Git's ignore rules. dulwich reads and matches them, so git need not be installed, and no repository runs anything."""

import codecs
import io
import os
import sys
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from dulwich.config import ConfigFile, StackedConfig
from dulwich.ignore import Pattern, default_user_ignore_filter_path, read_ignore_patterns
from dulwich.wildmatch import MalformedPattern

from llmchat.core.errors import LlmchatError
from llmchat.core.text import one_line

Rule = tuple[str, Pattern]  # with the folder that it speaks of, as a prefix of paths


@dataclass(frozen=True)
class IgnoreRules:
    """The rules that hold for the entries of one folder."""

    # One list for each repository around the folder, since any of them may ignore a file. In each, the last match wins.
    repositories: tuple[tuple[Rule, ...], ...]

    @classmethod
    def of_named(cls, folder: Path) -> "IgnoreRules":
        """Return the rules for a folder that the user named. That lifts the rules which ignore it, and no others."""
        way_down = [*reversed(folder.parents), folder]
        top = next((above for above in way_down if _is_repository(above)), folder)
        rules = cls((_rules_of_repository(top),))._with_own_file(top)
        for step in way_down[way_down.index(top) + 1 :]:
            if rules.ignores(step, is_folder=True):
                rules = rules._without_those_that_ignore(step)
            rules = rules.inside(step)
        return rules

    def inside(self, folder: Path) -> "IgnoreRules":
        """Return the rules one folder further down."""
        nested = (_rules_of_repository(folder),) if _is_repository(folder) else ()
        return IgnoreRules(self.repositories + nested)._with_own_file(folder)

    def ignores(self, path: Path, *, is_folder: bool) -> bool:
        for rules in self.repositories:
            last = next(_matching(rules, path, is_folder), None)
            if last and last[1].is_exclude:
                return True
        return False

    def _with_own_file(self, folder: Path) -> "IgnoreRules":
        own = _rules_in(folder / ".gitignore", folder)
        return IgnoreRules(tuple(rules + own for rules in self.repositories))

    def _without_those_that_ignore(self, folder: Path) -> "IgnoreRules":
        overruled = [rule for rules in self.repositories for rule in _matching(rules, folder, is_folder=True)]
        return IgnoreRules(tuple(tuple(rule for rule in rules if rule not in overruled) for rules in self.repositories))


def pattern(text: str, *, any_case: bool = False) -> Pattern:
    """Parse one line in the syntax of .gitignore. As in git, one that makes no sense matches nothing."""
    try:
        return Pattern(comparable(text), any_case)
    except MalformedPattern:
        return Pattern(b"")


def comparable(name: str) -> bytes:
    """Return a name as git compares it: macOS may store é as e and an accent, and it and Windows ignore case."""
    if sys.platform == "darwin":
        name = unicodedata.normalize("NFC", name)
    return (name.lower() if sys.platform in ("darwin", "win32") else name).encode(errors="surrogateescape")


def _matching(rules: tuple[Rule, ...], path: Path, is_folder: bool) -> Iterator[Rule]:
    """Yield the rules that match the path, from the last to the first."""
    whole, names = path.as_posix(), dict[str, bytes]()
    for base, each in reversed(rules):
        if base not in names:
            names[base] = comparable(whole.removeprefix(base))
        if each.matches(names[base], is_folder):
            yield base, each


def _is_repository(folder: Path) -> bool:
    return os.path.exists(folder / ".git")


def _rules_of_repository(top: Path) -> tuple[Rule, ...]:
    """Return the rules of the user's global ignore file and, inside a repository, of its info/exclude."""
    # In a worktree or a submodule, .git is a file that names the real folder; worktrees share a common one.
    git_folder = top / (_line_in(top / ".git").removeprefix("gitdir: ") or ".git")
    common = git_folder / _line_in(git_folder / "commondir")
    users_file = top / os.path.expanduser(default_user_ignore_filter_path(_settings(git_folder, common)))
    return _rules_in(users_file, top) + _rules_in(common / "info" / "exclude", top)


def _settings(git_folder: Path, common: Path) -> StackedConfig:
    """Read git's settings. dulwich's `Repo` would pass over `includeIf` in the user's own."""
    conditions = {
        "gitdir:": partial(_is_git_folder, git_folder, False),
        "gitdir/i:": partial(_is_git_folder, git_folder, True),
    }
    read = partial(ConfigFile.from_path, file_opener=lambda path: io.BytesIO(_bytes_in(path)))
    try:
        general = [settings.path for settings in StackedConfig.default_backends() if settings.path]
        paths: list[Path | str] = [git_folder / "config.worktree", common / "config", *general]
        return StackedConfig([read(path, condition_matchers=conditions) for path in paths])
    except (OSError, ValueError) as error:
        problem = f"Cannot tell what git ignores, as its settings are unreadable: {one_line(str(error))}."
        raise LlmchatError(f"{problem} See `git config --list`, or name each file.") from None


def _is_git_folder(git_folder: Path, any_case: bool, glob: str) -> bool:
    """Evaluate the condition of `[includeIf "gitdir:GLOB"]`."""
    glob = os.path.expanduser(glob).replace(os.sep, "/")
    glob = ("" if os.path.isabs(glob) else "**/") + glob + ("**" if glob.endswith("/") else "")
    return pattern(glob, any_case=any_case).matches(comparable(git_folder.resolve().as_posix().lstrip("/")), True)


def _rules_in(file: Path, folder: Path) -> tuple[Rule, ...]:
    base = folder.as_posix().rstrip("/") + "/"
    lines = read_ignore_patterns(io.BytesIO(_bytes_in(file).removeprefix(codecs.BOM_UTF8)))
    return tuple((base, pattern(line.decode(errors="surrogateescape"))) for line in lines)


def _line_in(file: Path) -> str:
    return os.fsdecode(_bytes_in(file)).strip()


def _bytes_in(file: str | os.PathLike[str]) -> bytes:
    """Return a file's contents, or nothing if it is missing or is a pipe or a device, which might never end."""
    return Path(file).read_bytes() if os.path.isfile(file) and os.access(file, os.R_OK) else b""
