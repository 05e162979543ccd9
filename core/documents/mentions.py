"""Finding the names of files in what a user types, pastes or drops."""

import os
import re
import shlex
from collections.abc import Container
from pathlib import Path
from urllib.parse import unquote, urlsplit

from llmchat.core.documents.folders import split_glob
from llmchat.core.documents.ranges import split_range

LONGEST_DROP = 32_000  # characters; a longer paste is text

_CODE = re.compile(r"^ *```.*?(?:^ *```|\Z)|`[^`\n]+`", re.DOTALL | re.MULTILINE)
_MENTION = re.compile(r"""(?<![^\s(\[（，。：])@(?:"([^"\n]+)"|'([^'\n]+)'|((?:\\ |[^\s，。；：！？）])+))""")
_ENDINGS = ".,;:!?)]\"'"
_MOST_ENDINGS = 3  # closing marks that are tried as part of a name
_ABSOLUTE = re.compile(r"[/~]|[A-Za-z]:[\\/]|\\\\")
# Windows contacts a host, and logs in, only to see whether \\host\file or //host/file exists.
_ON_A_HOST = re.compile(r"[\\/]{2}")
_DROPPED_SHARE = re.compile(r'"?\\\\[\w.$-]+\\\w')  # unlike a comment, or a line break of LaTeX


def mentioned(text: str, signs: Container[int]) -> list[str]:
    """Return each `@path` outside code whose @ is at one of the offsets `signs`, if it exists, unlike `@property`."""
    names = []
    for found in _MENTION.finditer(_CODE.sub(lambda code: " " * len(code[0]), text)):
        if found.start() not in signs:
            continue
        word = found[1] or found[2] or found[3]
        shortest = len(word.rstrip(_ENDINGS))
        # Punctuation after it may be the sentence's or the name's. A bare "@." or "@?" is only punctuation.
        cuts = [word[:end] for end in range(shortest, min(len(word), shortest + _MOST_ENDINGS) + 1)] if shortest else []
        spellings = (name for cut in cuts for name in (cut, re.sub(r"\\(.)", r"\1", cut)))
        if name := next(filter(_is_mention, spellings), None):
            names.append(name)
    return list(dict.fromkeys(names))


def _is_mention(name: str) -> bool:
    """Return whether a mention names a file. `@/`, `@~` and `@/lib/*` are how JavaScript names a project's folders."""
    if not any(map(str.isalnum, name)) or _ON_A_HOST.match(name) or not _names_files(name):
        return False
    path = Path(os.path.expanduser(split_range(name)[0]))
    base, _ = split_glob(path) or (path, "")
    return not (base.root and len(base.parts) <= 2 and os.path.isdir(base))


def typed_paths(text: str) -> list[str]:
    """Return the names after `/attach`: one name as it stands, or any number as a terminal writes them."""
    text = text.strip()
    if _exists(text):
        return [text]
    readings = [words for words in (_words(text, posix=True), _words(text, posix=False)) if words]
    for words in readings:
        if all(map(_names_files, words)):
            return words
    return next((words for words in readings if len(words) == 1 and os.name != "nt"), [text])


def dropped_paths(text: str) -> list[str]:
    """Return the files of a paste that holds only whole paths, as dropping files on a terminal does."""
    if len(text) > LONGEST_DROP:
        return []
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    if not all(map(_may_be_dropped, lines)):
        return []
    paths = [path for line in lines for path in typed_paths(line)]
    whole = (_ABSOLUTE.match(path) and path.strip("/~") and os.path.exists(os.path.expanduser(path)) for path in paths)
    return paths if all(whole) else []


def _may_be_dropped(line: str) -> bool:
    """Return whether the line looks like dropped paths. Only its text counts, so that no host is contacted."""
    words = [line, *_words(line, posix=True), *_words(line, posix=False)]
    return bool(_DROPPED_SHARE.match(line)) or not any(map(_ON_A_HOST.match, words))


def _words(text: str, *, posix: bool) -> list[str]:
    """Split into paths as a terminal quotes them. On Windows a backslash escapes nothing."""
    try:
        words = shlex.split(text) if posix else [word.strip("\"'") for word in shlex.split(text, posix=False)]
        return [_from_url(word) if word.startswith("file://") else word for word in words]
    except ValueError:
        return []


def _from_url(url: str) -> str:
    return re.sub("^/(?=[A-Za-z]:)", "", unquote(urlsplit(url).path))


def _exists(name: str) -> bool:
    return os.path.exists(os.path.expanduser(split_range(name)[0]))


def _names_files(name: str) -> bool:
    if _exists(name):
        return True
    glob = split_glob(Path(os.path.expanduser(name))) if "*" in name and name.strip("*") else None
    return glob is not None and os.path.isdir(glob[0])
