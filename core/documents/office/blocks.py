"""anydoc's blocks as Markdown, in the forms that our other readers write."""

from collections import Counter
from collections.abc import Sequence
from itertools import groupby
from textwrap import indent

import anydoc

from llmchat.core.documents import markdown
from llmchat.core.documents.cell_numbers import repeated
from llmchat.core.documents.converter import ConversionJob
from llmchat.core.documents.reading import Converted, counts, locked, naming_left_out
from llmchat.core.documents.word.number_styles import spelled
from llmchat.core.errors import LlmchatError
from llmchat.core.text import fenced, one_line

_LIST_STYLES = {
    "lower_alpha": "lowerLetter",
    "upper_alpha": "upperLetter",
    "lower_roman": "lowerRoman",
    "upper_roman": "upperRoman",
}


def parsed(job: ConversionJob, data: bytes, format: anydoc.Format) -> anydoc.Document:
    try:
        return anydoc.to_document(data, format)
    except anydoc.EncryptedError:
        raise locked(job) from None
    except anydoc.ResourceLimitError:
        raise LlmchatError(f"{job.name} is too large or too deeply nested to read. Save it as PDF.") from None


def read_edited(job: ConversionJob, data: bytes, format: anydoc.Format, left_out: list[str]) -> Converted:
    """Yield the page of a DOC or RTF file that was edited so that italics stand for raised text."""
    document = parsed(job, data, format)
    writer = Writer(document, italic_is_raised=True)
    page = job.span.lines_of(writer.text(document.blocks), job.name)
    return naming_left_out(job.name, page, left_out + writer.left_out)


def _has_content(note: anydoc.Note) -> bool:
    """Return whether anything is left of a note. One that hidden text cites has been emptied."""
    return any(block.kind != "paragraph" or block.content for block in note.blocks)


class Writer:
    def __init__(self, document: anydoc.Document, *, italic_is_raised: bool = False) -> None:
        self._italic_is_raised = italic_is_raised
        self._notes = {note.id: note for note in document.notes}
        self._assets = document.assets
        self._cited: list[anydoc.Note] = []
        self._objects = Counter[str]()

    def text(self, blocks: Sequence[anydoc.Block]) -> str:
        """Return the blocks, followed by the footnotes that they cite."""
        self._cited = []
        parts = [self._blocks(blocks)]
        for number, note in enumerate(self._cited, 1):  # which may cite more
            parts.append(f"[^{number}]: {self._blocks(note.blocks).strip()}")
        return markdown.tidied("\n\n".join(parts))

    @property
    def left_out(self) -> list[str]:
        """The names of what all calls of `text` have left out."""
        return counts(self._objects)

    def _blocks(self, blocks: Sequence[anydoc.Block]) -> str:
        return "\n\n".join(text for block in blocks if (text := self._block(block).strip("\n")).strip())

    def _block(self, block: anydoc.Block) -> str:
        if block.table:
            return self._table(block.table)
        if block.list:
            return self._list(block.list)
        match block.kind:
            case "block_quote":
                return indent(self._blocks(block.blocks or ()), "> ")
            case "code_block":
                return fenced(block.text or "")
            case "math":
                return f"${block.text}$"
        text = self._inlines(block.content or ())
        return f"{'#' * block.level} {one_line(text)}" if block.level and text.strip() else text

    def _table(self, table: anydoc.Table) -> str:
        rows = list[list[str]]()
        for slots in table.grid:
            rows.append(row := [])
            for column, slot in enumerate(slots):
                if slot.cell:
                    row.append(self._blocks(slot.cell.blocks))
                else:  # a merged cell covers it, from above or from the left
                    row.append(repeated(rows[slot.origin_row or 0][column]) if slot.origin_col == column else "")
        return markdown.table(rows)

    def _list(self, listing: anydoc.List) -> str:
        lines = []
        for number, item in enumerate(listing.items, listing.start):
            counted = f"{spelled(number, _LIST_STYLES.get(listing.marker, 'decimal'))}."
            label = "-" if listing.marker == "bullet" else (item.marker_label or counted).strip()
            lines.append(markdown.list_item(label, self._blocks(item.blocks).replace("\n\n", "\n")))
        return "".join(lines)

    def _inlines(self, inlines: Sequence[anydoc.Inline]) -> str:
        pieces = [(self._mark(inline.style), text) for inline in inlines if (text := self._inline(inline))]
        alike = groupby(pieces, key=lambda piece: piece[0])
        return "".join(markdown.marked(mark, "".join(text for _, text in group)) for mark, group in alike)

    def _mark(self, style: anydoc.Style | None) -> str:
        if not style:
            return ""
        if self._italic_is_raised and style.italic:
            return markdown.RAISED
        return markdown.STRUCK if style.strike else "**" if style.bold else "*" if style.italic else ""

    def _inline(self, inline: anydoc.Inline) -> str:
        match inline.kind:
            case "link":
                return self._inlines(inline.content or ())
            case "image":
                asset = inline.source.asset_id if inline.source else None
                is_picture = asset is None or self._assets[asset].media_type.startswith("image/")
                self._objects["picture" if is_picture else "embedded object"] += 1
                return markdown.picture(inline.alt or "") if is_picture else "[embedded object]"
            case "note_ref" if (note := self._notes.pop(inline.note_id or "", None)) and _has_content(note):
                self._cited.append(note)
                return f"[^{len(self._cited)}]"
            case "line_break":
                return "\n"
            case "math":
                return f"${inline.text}$"
            case "checkbox":
                return markdown.checkbox(bool(inline.checked))
        return inline.text or ""
