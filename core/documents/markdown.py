"""How the documents of every kind write what plain text has no form for."""

import re
from collections.abc import Sequence

from llmchat.core.text import one_line


def table(rows: Sequence[Sequence[str]]) -> str:
    """A table of one column, or around other tables, only lays out the page. Its cells then follow each other."""
    rows = [row for row in rows if any(map(str.strip, row))]
    width = max(map(len, rows), default=0)
    if width <= 1 or any("| --- |" in cell for row in rows for cell in row):
        return "".join(f"\n\n{cell}\n\n" for row in rows for cell in row)
    header, *body = ([one_line(cell).replace("|", r"\|") for cell in row] for row in rows)
    lines = [header + [""] * (width - len(header)), ["---"] * width, *body]
    return "\n\n" + "".join(f"| {' | '.join(cells)} |\n" for cells in lines) + "\n"


def picture(description: str) -> str:
    return f"[picture: {one_line(description)}]" if description.strip() else ""


def comment(author: str, text: str) -> str:
    return f"[comment by {one_line(author)}: {one_line(text)}]" if author else f"[comment: {one_line(text)}]"


def checkbox(checked: bool) -> str:
    return "☒" if checked else "☐"


def raised(text: str) -> str:
    """Without a mark, ten cubed would read as 103."""
    if not text or text.startswith("["):  # a footnote's number
        return text
    return f"^{text}" if text.isalnum() else f"^({text})"


def tidied(text: str) -> str:
    lines = text.replace("\xa0", " ").replace("\xad", "").split("\n")  # no-break spaces and soft hyphens
    return re.sub(r"\n{3,}", "\n\n", "\n".join(line.rstrip() for line in lines)).strip()
