"""Files cut into passages."""

import re
from collections.abc import Iterator, Sequence

from llmchat.core.documents.delimited import is_table, layout_of
from llmchat.core.documents.ranges import lines_label
from llmchat.core.values.messages import File, Page, Passage

_BREAKS = ("\n\n", ".\n", ". ", "。", "\n", " ")  # where to cut, best first
FIRST_LINE = re.compile(r"lines? (\d+)")


def passages(files: Sequence[File], size: int) -> list[Passage]:
    """Cut each page into passages of at most `size` bytes. Overlapping ones would take longer and find no more."""
    return [passage for file in files for page in file.pages for passage in _of_page(file.name, page, size)]


def _of_page(name: str, page: Page, size: int) -> Iterator[Passage]:
    text, numbered = page.text, FIRST_LINE.match(page.label)
    header, header_end = "", 0  # a table's rows mean nothing without their column names, so each passage repeats them
    if is_table(name, page) and not numbered:
        layout = layout_of(text)
        header, header_end = text[layout.header_start : layout.header_end], layout.header_end
    if len(header.encode()) > size // 3:
        header = ""
    line, counted_to = int(numbered[1]) if numbered else 1, 0
    for start, end in _cuts(text, size - len(header.encode())):
        line, counted_to = line + text.count("\n", counted_to, start), start
        if body := text[start:end].rstrip():
            label = page.label if page.label and not numbered else lines_label(line, line + body.count("\n"))
            yield Passage(name, label, header + body if start >= header_end else body)


def _cuts(text: str, size: int) -> Iterator[tuple[int, int]]:
    """Yield the start and end of each passage, which ends at the best break in its second half."""
    start = 0
    while True:
        end = start + len(text[start : start + size].encode()[:size].decode(errors="ignore"))
        if end == len(text):
            yield start, end
            return
        middle = (start + end + 1) // 2
        end = next((at + len(mark) for mark in _BREAKS if (at := text.rfind(mark, middle, end)) >= 0), end)
        yield start, end
        start = end
