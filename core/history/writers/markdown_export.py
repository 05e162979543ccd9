"""The Markdown export. No character is changed: what a viewer would run, fetch or hide goes into a code block."""

import re
from collections.abc import Iterable

from markdown_it import MarkdownIt
from markdown_it.rules_block.table import escapedSplit
from markdown_it.token import Token

from llmchat.core.history.writers.printout import PrintedPart, Printout, picture_heading, with_appendices
from llmchat.core.markup.parser import MAX_NESTING, is_web_link
from llmchat.core.text import fenced
from llmchat.core.values.messages import Image, Text

MAX_MARKDOWN = 200_000  # characters; a longer message is shown as it is, unparsed

_UNSAFE = ("html_block", "html_inline", "image", "definition")
# Without a tag, a link, a table, a fence or deep nesting, a text is safe, and the slow parsing is spared.
_MAY_MATTER = re.compile(r"[<\[|\t]|```|~~~|^[ >*+\-\d.)]{12}", re.MULTILINE)


class _Viewer(MarkdownIt):
    """A parser that trusts as much as the most trusting viewer."""

    def __init__(self) -> None:
        super().__init__("commonmark", {"inline_definitions": True, "maxNesting": MAX_NESTING})

    def validateLink(self, url: str) -> bool:
        return True


_WITH_TABLES, _WITHOUT_TABLES = _Viewer().enable("table"), _Viewer()


def render(page: Printout) -> str:
    parts = [f"# {_line(page.title)}", page.date]
    for section in with_appendices(page).sections:
        parts += [f"## {section.label}", *map(_block, section.blocks)]
        if section.note:
            parts.append(f"*{_line(section.note)}*")
    return "\n\n".join(filter(None, parts)) + "\n"


def _block(block: PrintedPart) -> str:
    if isinstance(block, Text):
        return _contained(block.text)
    if isinstance(block, Image):
        return f"**{_line(picture_heading(block))}**"
    heading = f"**{_line(block.heading)}**"
    return heading if block.text is None else f"{heading}\n\n{fenced(block.text)}"


def _drops_cells(tokens: Iterable[Token], lines: list[str]) -> bool:
    """Return whether a table has a row with more cells than its header, whose end a viewer would drop."""
    for token in tokens:
        if token.type == "table_open":
            start, end = token.map or (0, 0)
            header, *rows = (_cells(line) for line in lines[start:end])
            if max(rows) > header:
                return True
    return False


def _cells(row: str) -> int:
    return len(escapedSplit(row.lstrip("> \t").rstrip().removeprefix("|").removesuffix("|")))


def _line(text: str) -> str:
    """Return one line of text, as a code span if Markdown would read anything into it."""
    if not re.search(r"[<>\[\]`*\\&~]|\b_|#$", text):
        return text
    ticks = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    space = " " if "`" in text else ""
    return f"{ticks}{space}{text}{space}{ticks}"


def _contained(text: str) -> str:
    """Put each unsafe block of a text into a code block or, if that is not enough, the whole text."""
    if len(text) > MAX_MARKDOWN:
        return fenced(text)
    if not _MAY_MATTER.search(text) or ("|" not in text and _is_inert(text)):
        return text
    lines = text.split("\n")
    blocks = _blocks(_WITH_TABLES.parse(text))
    for block in reversed(blocks):
        start, end = block[0].map or (0, 0)
        if _unsafe(block) or _drops_cells(block, lines):
            lines[start:end] = [fenced("\n".join(lines[start:end]))]
    kept = "\n".join(lines)
    if _is_inert(kept):
        return kept
    closed = f"{kept}\n{blocks[-1][0].markup}" if blocks else kept  # a reply that was cut inside its code
    return closed if _is_inert(closed) else fenced(text)


def _blocks(tokens: Iterable[Token]) -> list[list[Token]]:
    """Group tokens by top-level block."""
    blocks: list[list[Token]] = []
    for token in tokens:
        if token.level == 0 and token.nesting >= 0:
            blocks.append([])
        blocks[-1].append(token)
    return blocks


def _unsafe(tokens: Iterable[Token]) -> bool:
    return any(
        token.type in _UNSAFE
        or token.level >= MAX_NESTING - 1
        or (token.type == "link_open" and not is_web_link(str(token.attrs["href"])))
        or _unsafe(token.children or ())
        for token in tokens
    )


def _is_inert(text: str) -> bool:
    """Return whether a text is safe, and leaves nothing open that would swallow the next heading."""
    viewers = [_WITH_TABLES, _WITHOUT_TABLES] if "|" in text else [_WITHOUT_TABLES]  # they end a code span elsewhere
    parsed = (viewer.parse(f"{text}\n\n## next") for viewer in viewers)
    return all(tokens[-1].type == "heading_close" and not _unsafe(tokens) for tokens in parsed)
