"""The `:10-40` after a file's name: lines, pages, sheets or cells, counted from 1."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass

from llmchat.core.errors import LlmchatError
from llmchat.core.text import one_line
from llmchat.core.values.messages import Page

MOST_LISTED = 5

_WITH_RANGE = re.compile(r"(.+):(?:text|([0-9]{1,9})(-([0-9]{1,9})?)?)", re.DOTALL)


@dataclass(frozen=True)
class FileRange:
    first: int | None = None  # None for the whole file
    last: int | None = None  # None for up to its end
    as_text: bool = False  # `:text` asks for the text in a picture

    def within(self, count: int, unit: str, name: str) -> range:
        """Return the numbers that the range covers of the `count` that there are. Raise if it covers none."""
        if self.first is None:
            return range(1, count + 1)
        numbers = range(self.first, 1 + (count if self.last is None else min(self.last, count)))
        if self.first < 1 or not numbers:
            raise LlmchatError(f"{name} has {counted(count, unit)}. Give a range within 1-{count}, lowest first.")
        return numbers

    def lines_of(self, text: str, name: str) -> Page:
        text = text.removesuffix("\n")
        if self.first is None:
            return Page(text)
        lines = text.split("\n")
        numbers = self.within(len(lines), "line", name)
        return Page("\n".join(lines[numbers[0] - 1 : numbers[-1]]), lines_label(numbers[0], numbers[-1]))


def split_range(name: str) -> tuple[str, FileRange]:
    """Return the path and the range after it. If a file has that whole name, there is no range."""
    found = _WITH_RANGE.fullmatch(name)
    if not found or os.path.lexists(os.path.expanduser(name)):
        return name, FileRange()
    path, first, dash, last = found.groups()
    if not first:
        return path, FileRange(as_text=True)
    if not dash:
        last = first
    return path, FileRange(int(first), int(last) if last else None)


def lines_label(first: int, last: int) -> str:
    return f"line {first}" if first == last else f"lines {first}-{last}"


def counted(count: int, unit: str) -> str:
    return f"{count:,} {unit}" if count == 1 else f"{count:,} {unit}s"


def listed(names: Sequence[str]) -> str:
    shown = ", ".join(one_line(name, 80) for name in names[:MOST_LISTED])
    return shown if len(names) <= MOST_LISTED else f"{shown} and {len(names) - MOST_LISTED:,} more"
