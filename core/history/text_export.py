"""The plain text export."""

from textwrap import indent

from llmchat.core.base.messages import Image, Text
from llmchat.core.history.printout import Block, Entry, Printout, picture_heading


def render(page: Printout) -> str:
    return "\n\n".join([f"{page.title}\n{page.date}", *map(_entry, page.entries)]) + "\n"


def _entry(entry: Entry) -> str:
    text = f"[{entry.label}]\n" + "\n\n".join(map(_block, entry.blocks))
    return f"{text}\n({entry.note})" if entry.note else text


def _block(block: Block) -> str:
    if isinstance(block, Text):
        return block.text
    if isinstance(block, Image):
        return f"({picture_heading(block)})"
    return f"({block.heading})\n{indent(block.text, '    ')}"
