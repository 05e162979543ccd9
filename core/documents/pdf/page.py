"""The text of one page as a reader sees it."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass

import numpy as np
import pypdfium2
import regex

from llmchat.core.documents import markdown
from llmchat.core.documents.layout.cells import Cell
from llmchat.core.documents.layout.page import page_text
from llmchat.core.documents.layout.tables import Table
from llmchat.core.documents.pdf import boxes, forms
from llmchat.core.documents.pdf.annotations import EMPTY, Annotations, Corners, take_annotations
from llmchat.core.documents.pdf.boxes import centred_in, heights, shared, widths, with_any
from llmchat.core.documents.pdf.bulk import Flags, Floats, address, each
from llmchat.core.documents.pdf.characters import BREAKING_HYPHEN, Characters, Pieces
from llmchat.core.documents.pdf.drawing import Drawing
from llmchat.core.documents.pdf.spans import cells_of, crosses
from llmchat.core.documents.pdf.visibility import hidden_text

_SMALLEST_PICTURE = 40 * 40  # square points; a smaller one is an icon or a bullet
_THINNEST_PICTURE = 8  # points; a thinner one is a border
_SCAN_SHARE = 0.4  # of the page, which its pictures cover
_LONGEST_STAMP = 250  # characters of real text on a scan
_OUTLINES = 200  # paths, which may be letters if a page has next to no text
_LONGEST_PAGE_NUMBER = 30  # characters
_BROKEN_WORD = regex.compile(rf"(?<=\p{{Ll}}){BREAKING_HYPHEN}(?=\p{{Ll}})")


@dataclass(frozen=True)
class PageText:
    text: str
    is_scan: bool = False  # most of what it shows is no text, so it has to be recognised
    is_recognised: bool = False  # the text is what an OCR program put on a scan
    has_hidden_text: bool = False
    pictures: int = 0
    files: Sequence[str] = ()  # those pinned to the page
    table: Table | None = None  # the last one, which the next page may continue


def read_page(document: pypdfium2.PdfDocument, number: int, table: Table | None, has_layers: bool) -> PageText:
    """Read a page, counted from 1. `table` is the last one of the page before."""
    with closing(document[number - 1]) as page:
        notes = take_annotations(page, document.formenv)
        if not notes.has_painted:
            return _read(page, notes, table, has_layers)
        pypdfium2.raw.FPDFPage_Flatten(page, pypdfium2.raw.FLAT_NORMALDISPLAY)  # it shows once the page is loaded again
    with closing(document[number - 1]) as page:
        return _read(page, notes, table, has_layers)


def _read(page: pypdfium2.PdfPage, notes: Annotations, table: Table | None, has_layers: bool) -> PageText:
    characters = Characters(page)
    if characters.are_nonsense():
        values = [value for _, value in notes.values if value != EMPTY]  # the picture that is recognised lacks them
        return PageText("\n".join([*values, *notes.comments]), is_scan=True, files=notes.files)
    frame = characters.frame
    drawing = Drawing(address(page.raw), frame)

    def placed(corners: list[Corners]) -> Floats:
        return boxes.moved(np.array(corners).reshape(-1, 4), frame.matrix) if corners else np.zeros((0, 4))

    value_boxes, tick_boxes = placed([box for box, _ in notes.values]), placed([box for box, _ in notes.tick_boxes])
    strike_outs = placed(notes.strike_outs)
    on_top = np.concatenate([value_boxes, tick_boxes, strike_outs])
    pieces = characters.pieces(_are_touched(characters.lines.boxes, drawing, on_top))
    is_hidden = is_layer = np.zeros(len(pieces), bool)
    if len(pieces):
        is_hidden, is_layer = hidden_text(page, characters, pieces, drawing, has_layers=has_layers)
    has_hidden_text = is_hidden.any() and any(text.isalnum() for text in "".join(_texts(characters, pieces[is_hidden])))
    is_left_out = is_hidden | _are_blanks(characters, pieces, value_boxes, tick_boxes)
    shown = pieces[~is_left_out] if is_left_out.any() else pieces
    cells = cells_of(characters, shown, drawing.rules, strike_outs)

    ticks = [(box, is_ticked) for box, (_, is_ticked) in zip(tick_boxes, notes.tick_boxes, strict=True)]
    fields = [(box, text) for box, (_, text) in zip(value_boxes, notes.values, strict=True)]
    ticks += _printed_ticks(drawing, cells, on_top)
    fields += [(box, markdown.checkbox(is_ticked)) for box, is_ticked in ticks]
    if fields:
        cells = forms.with_fields(cells, fields)
    text, table = page_text(cells, table, is_in_order=True)

    length = int((shown.ends - shown.starts).sum())
    pictures = drawing.pictures
    pictures = pictures[np.minimum(widths(pictures), heights(pictures)) >= _THINNEST_PICTURE]
    picture_count = int((widths(pictures) * heights(pictures) >= _SMALLEST_PICTURE).sum())
    is_recognised = bool(is_layer.any())
    return PageText(
        "\n".join([_tidied(text), *notes.comments]).strip(),
        is_scan=not is_recognised and _is_scan(drawing, frame.width * frame.height, length),
        is_recognised=is_recognised,
        has_hidden_text=bool(has_hidden_text),
        pictures=(0 if is_recognised else picture_count) + notes.has_ink,
        files=notes.files,
        table=table,
    )


def remove_text(page: pypdfium2.PdfPage) -> None:
    """Keep the text that can be read as it is from being drawn, so that it is not recognised a second time."""
    characters = Characters(page)
    if not characters.are_nonsense():
        objects = np.unique(characters.objects(np.arange(len(characters.text))))
        each("FPDFPageObj_SetIsActive", objects.tolist(), False)


def _are_touched(lines: Floats, drawing: Drawing, on_top: Floats) -> Flags:
    """Return which lines may have words that are struck out, covered or in a field, beside others that are not."""

    def has_edge_in(line: Floats, shape: Floats) -> Flags:
        across = shared(line, shape, 0)
        return (across > 0) & (across < widths(line) - 1) & (shared(line, shape, 1) > heights(line) / 2)

    is_touched = with_any(lines, on_top, boxes.touch) | with_any(lines, drawing.rules, crosses)
    return is_touched | with_any(lines, drawing.shapes, has_edge_in)


def _texts(characters: Characters, pieces: Pieces) -> list[str]:
    return [characters.text[start:end] for start, end in zip(pieces.starts, pieces.ends, strict=True)]


def _are_blanks(characters: Characters, pieces: Pieces, value_boxes: Floats, tick_boxes: Floats) -> Flags:
    """Return which pieces only show where to write: a row of underscores under a value, or a box under a tick box."""
    is_blank = np.zeros(len(pieces), bool)
    if len(value_boxes) or len(tick_boxes):
        texts = _texts(characters, pieces)
        is_line = np.array([len(text) > 2 and not text.strip("_.…") for text in texts], bool)
        is_symbol = np.array([len(text) == 1 and not (text.isascii() and text.isalnum()) for text in texts], bool)
        is_blank |= is_line & with_any(pieces.boxes, value_boxes, boxes.touch)
        is_blank |= is_symbol & with_any(pieces.boxes, tick_boxes, centred_in)
    return is_blank


def _printed_ticks(drawing: Drawing, cells: list[Cell], on_top: Floats) -> list[tuple[Floats, bool]]:
    """Return the tick boxes that are drawn on the page, as those of a printed web page are."""
    return list(drawing.tick_boxes(lambda box: forms.has_label(box, cells) and not boxes.touch(on_top, box).any()))


def _is_scan(drawing: Drawing, area: float, length: int) -> bool:
    """Return whether a page with `length` characters of real text shows most of its content in another way."""
    if length > _LONGEST_STAMP:
        return False
    covered = (widths(drawing.pictures) * heights(drawing.pictures)).sum() / area
    if length <= _LONGEST_PAGE_NUMBER and (covered > _SCAN_SHARE / 4 or len(drawing.shapes) > _OUTLINES):
        return True
    return bool(covered > _SCAN_SHARE or (not length and len(drawing.shapes)))


def _tidied(text: str) -> str:
    if text.isascii():
        return text
    # A hyphen at the end of a line that has small letters on both sides only broke the word.
    text = _BROKEN_WORD.sub("", text).replace(BREAKING_HYPHEN, "-")
    return text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")
