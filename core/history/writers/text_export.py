"""The plain text export."""

from textwrap import indent

from llmchat.core.history.writers.printout import PrintedPart, Printout, Section, picture_heading, with_appendices
from llmchat.core.values.messages import Image, Text


def render(page: Printout) -> str:
    return "\n\n".join([f"{page.title}\n{page.date}", *map(_section, with_appendices(page).sections)]) + "\n"


def _section(section: Section) -> str:
    text = f"[{section.label}]\n" + "\n\n".join(map(_block, section.blocks))
    return f"{text}\n({section.note})" if section.note else text


def _block(block: PrintedPart) -> str:
    if isinstance(block, Text):
        return block.text
    if isinstance(block, Image):
        return f"({picture_heading(block)})"
    return f"({block.heading})" + ("" if block.text is None else f"\n{indent(block.text, '    ')}")
