"""A DOC file as Markdown, with its tracked changes accepted. Structures have the names that [MS-DOC] gives them.

As for RTF, the file's properties are swapped before anydoc reads it: what cannot be seen becomes bold, raised text
becomes italic, and true bold and italics are dropped.
"""

import io
import re
import struct
from bisect import bisect_right
from collections.abc import Iterator
from functools import cached_property

import olefile

from llmchat.core.documents.converter import ConversionJob
from llmchat.core.documents.office.blocks import read_swapped
from llmchat.core.documents.reading import Converted, counts, locked
from llmchat.core.errors import LlmchatError

# A property is a code of two bytes and its value. These are sprmCFBold and sprmCFItalic, then sprmCFVanish and
# sprmCFRMarkDel, and then sprmCIss, which is 1 for raised text.
_BOLD, _ITALIC, _IGNORED = b"\x35\x08", b"\x36\x08", b"\x39\x08"  # the last is sprmCFShadow
_PROPERTY = re.compile(rb"[\x35\x36\x3c]\x08[\x00\x01\x80\x81]|\x00\x08[\x01\x81]|\x48\x2a[\x00-\x02]")
_SWAPS = {_BOLD: _IGNORED, _ITALIC: _IGNORED, b"\x3c\x08": _BOLD, b"\x00\x08": _BOLD}
# White as sprmCCv or, in a run without that, as the older and coarser sprmCIco
_WHITE = re.compile(rb"\x70\x68\xff\xff\xff\x00|\x42\x2a\x08(?!.*\x70\x68)", re.DOTALL)
# What may paint behind a run: sprmCHighlight, a shading of characters or of a paragraph in its older or its newer
# form, unless that is clear or white, or sprmPFInTable
_PAINT = re.compile(
    rb"\x0c\x2a[^\x00\x08]|(?:\x66\x48|\x2d\x44)(?!\x00[\x00\x01])"
    rb"|(?:\x71\xca|\x4d\xc6)\x0a(?!.{4}(?:...\xff|\xff\xff\xff\x00)\x00\x00)|\x16\x24\x01",
    re.DOTALL,
)
_CHARACTER_STYLE = re.compile(rb"\x30\x4a(..)", re.DOTALL)  # sprmCIstd
_FILL_COLOUR = re.compile(rb"\x81\x01(?!\xff\xff\xff\x00|...\x08)|\x80\x01[^\x00]\0\0\0", re.DOTALL)  # of OfficeArt
_PHONETIC_FIELD = re.compile(rb"E\0Q\0 \0\\\0\*\0 \0j\0c\0")

# Offsets in the file's head, the FIB. These say where a structure lies in the table stream, and its size.
_STYLE_SHEET, _CHARACTER_PAGES, _PARAGRAPH_PAGES = 0xA2, 0xFA, 0x102
_FLOATING_SHAPES, _FLOATING_HEADER_SHAPES, _DRAWINGS = 0x1DA, 0x1E2, 0x22A
# Where the head has the length of each text that anydoc does not read, and how long that may be without any words.
_UNREAD = {"headers and footers": (0x54, 26), "comments": (0x5C, 0), "text boxes": (0x64, 0)}
_WORD_97, _IS_ENCRYPTED, _HAS_TABLE_1 = 0xA5EC, 0x100, 0x200
_PAGE, _SHAPE_ENTRY = 512, 30  # bytes


def read(job: ConversionJob) -> Converted:
    copy = io.BytesIO(job.data)
    file = olefile.OleFileIO(copy)
    main = bytearray(file.openstream("WordDocument").read())
    magic, flags = struct.unpack_from("<H8xH", main)
    if magic != _WORD_97:
        raise LlmchatError(f"{job.name} is from Word 95 or before. Save it as DOCX.")
    if flags & _IS_ENCRYPTED:
        raise locked(job)
    table_name = "1Table" if flags & _HAS_TABLE_1 else "0Table"
    streams = _Streams(main, bytearray(file.openstream(table_name).read()))
    streams.swap_properties()
    file.write_stream("WordDocument", bytes(streams.main))
    file.write_stream(table_name, bytes(streams.table))
    unread = [what for what, (at, empty) in _UNREAD.items() if struct.unpack_from("<I", main, at)[0] > empty]
    objects = {path[1] for path in file.listdir() if len(path) > 2 and path[0] == "ObjectPool"}
    unread += counts({"drawing": len(streams.part(_FLOATING_SHAPES)) // _SHAPE_ENTRY, "embedded object": len(objects)})
    unread += ["words with a phonetic guide"] * bool(_PHONETIC_FIELD.search(main))
    # Some programs do not write the last, unused sectors that they list, and anydoc would call that damage.
    size = (file.num_fat_sectors * file.sectorsize // 4 + 1) * file.sectorsize
    return read_swapped(job, copy.getvalue().ljust(min(size, len(job.data) + file.sectorsize**2), b"\0"), "doc", unread)


class _Streams:
    def __init__(self, main: bytearray, table: bytearray) -> None:
        self.main, self.table = main, table

    def part(self, at: int) -> bytearray:
        """Return the structure in the table stream that the head names at this offset."""
        start, size = struct.unpack_from("<II", self.main, at)
        return self.table[start : start + size]

    def swap_properties(self) -> None:
        # A page may give the same properties to several runs, so they are hidden only if they hide each of them.
        is_invisible: dict[tuple[int, int], bool] = {}
        for text, first, end in self._runs(_CHARACTER_PAGES):
            blends_in = self._blends_in(text, self.main[first:end])
            is_invisible[first, end] = blends_in and is_invisible.get((first, end), True)
        for (first, end), invisible in is_invisible.items():
            properties = _swapped(self.main[first:end])
            if invisible:
                properties = _WHITE.sub(lambda white: (_BOLD + b"\x01") * (len(white[0]) // 3), properties)
            self.main[first:end] = properties
        start, size = struct.unpack_from("<II", self.main, _STYLE_SHEET)
        self.table[start : start + size] = _swapped(self.part(_STYLE_SHEET))

    def _runs(self, pages_at: int) -> Iterator[tuple[range, int, int]]:
        """Yield, for each run or paragraph, where its text lies, and where its properties start and end."""
        pages = self.part(pages_at)
        count = max(len(pages) - 4, 0) // 8  # the list has count + 1 offsets, and then the numbers of count pages
        for number in struct.unpack_from(f"<{count}I", pages, 4 * (count + 1)) if count else ():
            page = number * _PAGE
            runs = self.main[page + _PAGE - 1]
            edges = struct.unpack_from(f"<{runs + 1}I", self.main, page)
            for run in range(runs):
                entry = page + 4 * (runs + 1) + run * (1 if pages_at == _CHARACTER_PAGES else 13)
                first = page + 2 * self.main[entry] + 1
                size = self.main[first - 1] if self.main[entry] else 0
                if pages_at == _PARAGRAPH_PAGES and self.main[entry]:  # whose size is in words, in one of two forms
                    first, size = (first, 2 * size - 1) if size else (first + 1, 2 * self.main[first])
                yield range(edges[run], edges[run + 1]), first, first + size

    def _blends_in(self, text: range, properties: bytearray) -> bool:
        """Return whether a run is white, and nothing may paint behind it."""
        if not _WHITE.search(properties) or _PAINT.search(properties) or not self._has_plain_paper:
            return False
        if any(self._style_paints(style) for style in _CHARACTER_STYLE.findall(properties)):
            return False
        nearest = bisect_right(self._painted, text.start, key=lambda painted: painted.stop)
        return nearest == len(self._painted) or self._painted[nearest].start >= text.stop

    @cached_property
    def _has_plain_paper(self) -> bool:
        has_shapes = self.part(_FLOATING_SHAPES) or self.part(_FLOATING_HEADER_SHAPES)
        return not (has_shapes or _FILL_COLOUR.search(self.part(_DRAWINGS)))

    @cached_property
    def _painted(self) -> list[range]:
        """Where the paragraphs lie that are shaded or in a table. Their properties start with their style."""
        paragraphs = ((text, self.main[first:end]) for text, first, end in self._runs(_PARAGRAPH_PAGES))
        return [text for text, own in paragraphs if _PAINT.search(own) or self._style_paints(own[:2])]

    def _style_paints(self, style: bytes | bytearray) -> bool:
        """Return whether the style of this index, or one that it is based on, may paint behind its text."""
        index, seen = int.from_bytes(style, "little"), set[int]()
        while index < len(self._styles) and index not in seen:
            if _PAINT.search(self._styles[index]):
                return True
            seen.add(index)
            index = int.from_bytes(self._styles[index][2:4], "little") >> 4
        return False

    @cached_property
    def _styles(self) -> list[bytearray]:
        """The styles by their index. Each follows its size, as does the head before them."""
        sheet, entries, at = self.part(_STYLE_SHEET), [], 0
        while at < len(sheet):
            size = int.from_bytes(sheet[at : at + 2], "little")
            entries.append(sheet[at + 2 : at + 2 + size])
            at += 2 + size + size % 2
        return entries[1:]


def _swapped(properties: bytearray) -> bytes:
    def swapped(found: re.Match[bytes]) -> bytes:
        code, value = found[0][:2], found[0][2:]
        return _SWAPS[code] + value if code in _SWAPS else _ITALIC + bytes([value == b"\x01"])

    return _PROPERTY.sub(swapped, bytes(properties))
