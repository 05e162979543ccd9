"""The Markdown that all readers write for tables, pictures, comments, and raised or struck text."""

import re
from collections.abc import Iterable, Sequence
from textwrap import indent

from llmchat.core.text import one_line

RAISED, STRUCK = "^", "~~"


def table(rows: Sequence[Sequence[str]]) -> str:
    """Return a Markdown table. One with a single column, or around other tables, is layout and gives paragraphs."""
    rows = [row for row in rows if any(map(str.strip, row))]
    width = max(map(len, rows), default=0)
    if width <= 1 or any("| --- |" in cell for row in rows for cell in row):
        return "".join(f"\n\n{cell}\n\n" for row in rows for cell in row)
    header, *body = ([one_line(cell).replace("|", r"\|") for cell in row] for row in rows)
    lines = [header + [""] * (width - len(header)), ["---"] * width, *body]
    return "\n\n" + "".join(f"| {' | '.join(cells)} |\n" for cells in lines) + "\n"


def picture(description: str) -> str:
    return f"[picture: {one_line(description)}]" if description.strip() else "[picture]"


def comment(author: str, text: str) -> str:
    return f"[comment by {one_line(author)}: {one_line(text)}]" if author else f"[comment: {one_line(text)}]"


def checkbox(checked: bool) -> str:
    return "☒" if checked else "☐"


def margins(kind: str, texts: Iterable[str]) -> list[str]:
    """Return each text of a kind such as "header" once, unless it is only a page's number."""
    return [f"[{kind}: {text}]" for text in dict.fromkeys(map(one_line, texts)) if any(map(str.isalpha, text))]


def list_item(label: str, text: str) -> str:
    """Return the item's lines, with the later ones indented under the first."""
    return f"{label} {indent(text.strip(), ' ' * (len(label) + 1)).lstrip()}\n" if text.strip() else "\n"


def marked(mark: str, text: str) -> str:
    """Return the text as raised, or between two marks such as ~~. The spaces around it stay outside."""
    if not mark:
        return text
    if "\n" in text:
        return "\n".join(marked(mark, line) for line in text.split("\n"))
    core = text.strip()
    return text.replace(core, raised(core) if mark == RAISED else f"{mark}{core}{mark}", 1) if core else text


def raised(text: str) -> str:
    """Return the text behind a caret, without which ten cubed would read as 103."""
    if not text or text.startswith("["):  # a footnote's number
        return text
    return f"^{text}" if text.isalnum() else f"^({text})"


def tidied(text: str) -> str:
    """Return the text without spaces at the ends of lines, and with at most one blank line in a row."""
    lines = text.replace("\xa0", " ").replace("\xad", "").split("\n")  # no-break spaces and soft hyphens
    return re.sub(r"\n{3,}", "\n\n", "\n".join(line.rstrip() for line in lines)).strip()
