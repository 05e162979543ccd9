"""Printing rows of text as aligned columns."""

from collections.abc import Iterable, Sequence

from llmchat.core.text import one_line


def print_table(rows: Iterable[Sequence[str]]) -> None:
    cells = [[one_line(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print("  ".join(map(str.ljust, row, widths)).rstrip())
