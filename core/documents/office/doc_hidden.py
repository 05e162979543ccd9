"""Blanking the text of a DOC file that is hidden, deleted, or in the colour of its background."""

import re
from bisect import bisect_right
from collections.abc import Iterator
from enum import IntEnum
from functools import cache

from llmchat.core.documents.office.doc_structure import Part, Streams, Style, properties_in


class _Code(IntEnum):
    """The codes of properties. Those that end in 80 are the older forms, with Word 97's sixteen colours."""

    VANISH, DELETED, CHARACTER_STYLE, HIGHLIGHT, IN_TABLE = 0x083C, 0x0800, 0x4A30, 0x2A0C, 0x2416
    COLOUR, COLOUR_80 = 0x6870, 0x2A42
    SHADING, SHADING_80, PARAGRAPH_SHADING, PARAGRAPH_SHADING_80 = 0xCA71, 0x4866, 0xC64D, 0x442D


# The shadings of a table and of its cells, a table's style, and properties that are too long to stand in their page
_MAY_PAINT_CELLS = {0xD609, 0xD60C, 0xD612, 0xD616, 0xD660, 0xD670, 0xD671, 0xD672, 0x563A, 0x6646}
_PAGE_FILL = re.compile(rb"\x81\x01(?!\xff\xff\xff\x00|...\x08)|\x80\x01[^\x00]\0\0\0", re.DOTALL)  # other than white
_WHITE, _BLACK, _AUTOMATIC, _UNKNOWN = "ffffff", "000000", "", "unknown"
_BLANK = "\x1f"  # an optional hyphen, which anydoc drops
_PRINTED = re.compile(r"[^\x00-\x1f]")  # the other characters end paragraphs, cells and fields
_FIELD_CODE = re.compile("\x13[^\x14\x15]*")  # such as an index entry, which is always hidden

Properties = dict[int, bytes]


def blank_hidden_text(streams: Streams) -> bool:
    """Overwrite what cannot be seen, and the notes that it cites. Return whether that had any words."""
    pieces, removed = list(streams.pieces()), list[str]()
    starts = [piece.characters.start for piece in pieces]
    hidden = list(_hidden_bytes(streams))
    stops = [stretch.stop for stretch in hidden]

    def blank(start: int, stop: int, width: int) -> None:
        text = "".join(map(chr, streams.main[start:stop].cast("B" if width == 1 else "H")))
        removed.append(text)
        streams.main[start:stop] = _PRINTED.sub(_BLANK, text).encode("latin-1" if width == 1 else "utf-16-le")

    def is_hidden(character: int) -> bool:
        piece = pieces[bisect_right(starts, character) - 1]
        at = piece.start + (character - piece.characters.start) * piece.width
        index = bisect_right(stops, at)
        return index < len(hidden) and at in hidden[index]

    notes = [text for mark, text in streams.notes() if hidden and is_hidden(mark)]
    for characters, start, width in pieces:
        stop = start + len(characters) * width
        for stretch in hidden[bisect_right(stops, start) : bisect_right(stops, stop) + 1]:
            blank(max(stretch.start, start), min(stretch.stop, stop), width)
        for note in notes:
            first, last = max(note.start, characters.start), min(note.stop, characters.stop)
            if first < last:
                blank(start + (first - characters.start) * width, start + (last - characters.start) * width, width)
    return any(map(str.isalnum, _FIELD_CODE.sub("", "".join(removed))))


def _hidden_bytes(streams: Streams) -> Iterator[range]:
    """Yield the stretches of the main stream that cannot be seen, in order. A run may span several paragraphs."""
    hides, paragraphs = cache(_Formatting(streams).hides), list(streams.runs(Part.PARAGRAPH_PAGES))
    stops = [paragraph.text.stop for paragraph in paragraphs]
    for text, properties in streams.runs(Part.CHARACTER_PAGES):
        for paragraph in paragraphs[bisect_right(stops, text.start) : bisect_right(stops, text.stop - 1) + 1]:
            if hides(bytes(properties), bytes(paragraph.properties)):
                yield range(max(text.start, paragraph.text.start), min(text.stop, paragraph.text.stop))


class _Formatting:
    def __init__(self, streams: Streams) -> None:
        self._styles = streams.styles()
        has_shapes = streams.part(Part.FLOATING_SHAPES) or streams.part(Part.FLOATING_HEADER_SHAPES)
        self._paper = _UNKNOWN if has_shapes or _PAGE_FILL.search(streams.part(Part.DRAWINGS)) else _WHITE
        codes = (code for run in streams.runs(Part.PARAGRAPH_PAGES) for code in _parsed(run.properties[2:]))
        self._cell = self._paper if _MAY_PAINT_CELLS.isdisjoint(codes) else _UNKNOWN

    def hides(self, of_run: bytes, of_paragraph: bytes) -> bool:
        """Return whether text with these properties cannot be seen. In each list of layers, the last one wins."""
        own, paragraph_styles = _parsed(of_run), self._lineage(of_paragraph[:2])
        styles = paragraph_styles + self._lineage(own.get(_Code.CHARACTER_STYLE, b""))
        run = [*(_parsed(style.of_characters) for style in styles), own]
        paragraph = [*(_parsed(style.of_paragraphs) for style in paragraph_styles), _parsed(of_paragraph[2:])]
        if _is_on(run, _Code.VANISH) or _is_on(run, _Code.DELETED):
            return True
        colour = _colour(_last(run, _Code.COLOUR, _Code.COLOUR_80))
        if highlight := _colour(_last(run, _Code.HIGHLIGHT)):
            return highlight == (colour or _BLACK)  # on shading, an automatic colour stays readable
        background = (
            _fill(_last(run, _Code.SHADING, _Code.SHADING_80))
            or _fill(_last(paragraph, _Code.PARAGRAPH_SHADING, _Code.PARAGRAPH_SHADING_80))
            or (self._cell if _is_on(paragraph, _Code.IN_TABLE) else self._paper)
        )
        return colour == background

    def _lineage(self, index_bytes: bytes) -> list[Style]:
        """Return the styles that this one is based on, and then itself."""
        index, found = int.from_bytes(index_bytes, "little"), dict[int, Style]()
        while index_bytes and index in self._styles and index not in found:
            found[index] = self._styles[index]
            index = found[index].based_on
        return list(reversed(found.values()))


def _parsed(data: bytes | memoryview) -> Properties:
    return {code: value for _, code, value in properties_in(memoryview(data))}


def _last(layers: list[Properties], *codes: int) -> bytes:
    """Return the value from the last layer that has one of the codes, of which the first is preferred."""
    return next((layer[code] for layer in reversed(layers) for code in codes if code in layer), b"")


def _is_on(layers: list[Properties], code: int) -> bool:
    """Follow a switch through the layers. 0x80 keeps what it was, and 0x81 turns that round."""
    is_on = False
    for layer in layers:
        is_on = {b"\x00": False, b"\x01": True, b"\x81": not is_on}.get(layer.get(code, b""), is_on)
    return is_on


def _colour(value: bytes) -> str:
    """Return a colour of four bytes, or of the old palette, in a form that equals another if they look the same."""
    if len(value) == 4:
        return _AUTOMATIC if value[3] == 0xFF else value[:3].hex()
    index = int.from_bytes(value)
    return {0: _AUTOMATIC, 1: _BLACK, 8: _WHITE}.get(index, f"index {index}")


def _fill(shading: bytes) -> str:
    """Return the colour that a shading paints, or nothing if it is clear."""
    if len(shading) == 2:  # five bits for the pattern's colour, five for the fill's, and six for the pattern
        pattern, colours = divmod(int.from_bytes(shading, "little"), 1 << 10)
        return _UNKNOWN if pattern else _colour(bytes([colours >> 5]))
    return _UNKNOWN if shading[8:] not in (b"", b"\0\0", b"\xff\xff") else _colour(shading[4:8])
