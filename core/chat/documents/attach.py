"""From the names that a user gives to the parts of a message."""

import os
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from llmchat.core.base.events import Report, ignore
from llmchat.core.base.messages import File, Image
from llmchat.core.base.text import read_text


def read_attachments(
    names: Iterable[str | Path], *, encoding: str | None = None, report: Report = ignore
) -> list[File | Image]:
    """Each file once, in the order given."""
    paths: dict[str, Path] = {}
    for name in names:
        paths.setdefault(os.path.abspath(os.path.expanduser(name)), Path(name))
    shown = distinct_names([Path(whole) for whole in paths])
    return [
        File.of(name, read_text(path, encoding=encoding).removesuffix("\n"))
        for name, path in zip(shown, paths.values(), strict=True)
    ]


def distinct_names(paths: list[Path]) -> list[str]:
    """The shortest end of each path that tells it from the others."""
    ends = Counter(path.parts[at:] for path in paths for at in range(len(path.parts)))
    names = []
    for path in paths:
        at = len(path.parts) - 1
        while at > 0 and ends[path.parts[at:]] > 1:
            at -= 1
        names.append(Path(*path.parts[at:]).as_posix())
    return names
