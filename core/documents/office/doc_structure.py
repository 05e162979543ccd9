"""Where a DOC file keeps its text, its formatting and its styles. Structures have their names from [MS-DOC]."""

import struct
from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple

_PAGE = 512  # bytes
_VALUE_SIZES = (1, 1, 2, 4, 2, 2, None, 3)  # by the top three bits of a property's code; None if the value says it
_TABLE_DEFINITION = 0xD608  # the one property whose size takes two bytes
_IS_8_BIT = 1 << 30  # in the offset of a piece of text
_PARAGRAPH_STYLE, _CHARACTER_STYLE = 1, 2
# Where the head has the lengths of the main text, the footnotes, the headers and the comments, which follow each other
_MAIN_LENGTH, _LENGTHS_BEFORE_ENDNOTES = 0x4C, (0x4C, 0x50, 0x54, 0x5C)


class Part(IntEnum):
    """Offsets in the file's head, the FIB, that say where a structure lies in the table stream, and its size."""

    STYLE_SHEET, CHARACTER_PAGES, PARAGRAPH_PAGES, PIECES = 0xA2, 0xFA, 0x102, 0x1A2
    FOOTNOTE_MARKS, FOOTNOTES, ENDNOTE_MARKS, ENDNOTES = 0xAA, 0xB2, 0x20A, 0x212
    FLOATING_SHAPES, FLOATING_HEADER_SHAPES, DRAWINGS = 0x1DA, 0x1E2, 0x22A


class Run(NamedTuple):
    """Characters or a paragraph with the same formatting."""

    text: range  # bytes of the main stream
    properties: memoryview  # a paragraph's start with the index of its style


class Style(NamedTuple):
    based_on: int
    of_paragraphs: memoryview
    of_characters: memoryview


class Piece(NamedTuple):
    """A stretch of the text that is stored in one place."""

    characters: range  # counted through the whole document
    start: int  # in the main stream
    width: int  # bytes of a character


def properties_in(data: memoryview) -> Iterator[tuple[int, int, bytes]]:
    """Yield the offset, the code and the value of each property, which the standard calls a sprm."""
    at = 0
    while at + 2 < len(data):
        code, start = _number(data, at), at + 2
        if (size := _VALUE_SIZES[code >> 13]) is None:
            size = _number(data, start) if code == _TABLE_DEFINITION else data[start]
            start += 1
        yield at, code, bytes(data[start : start + size])
        at = start + size


def _number(data: memoryview, at: int, size: int = 2) -> int:
    return int.from_bytes(data[at : at + size], "little")


class Streams:
    """The two streams of a document. All that is returned are views, through which they can be edited."""

    def __init__(self, main: bytes, table: bytes) -> None:
        self.main, self.table = memoryview(bytearray(main)), memoryview(bytearray(table))

    def length(self, at: int) -> int:
        """Return the number of characters that the head has at this offset."""
        return _number(self.main, at, 4)

    def part(self, part: Part) -> memoryview:
        start, size = struct.unpack_from("<II", self.main, part)
        return self.table[start : start + size]

    def runs(self, pages: Part) -> Iterator[Run]:
        """Yield the runs of characters, or the paragraphs, in the order in which they are stored."""
        for _, entry in _ranges(self.part(pages), 4):
            page = self.main[(start := _number(entry, 0, 4) * _PAGE) : start + _PAGE]
            count, is_paragraph = page[-1], pages == Part.PARAGRAPH_PAGES
            entry_size = 13 if is_paragraph else 1
            for text, place in _ranges(page[: 4 + count * (4 + entry_size)], entry_size):
                at = 2 * place[0]
                size = page[at] if at else 0
                if is_paragraph and at:  # its size is in pairs of bytes, in one of two forms
                    at, size = (at, 2 * size - 1) if size else (at + 1, 2 * page[at + 1])
                yield Run(text, page[at + 1 : at + 1 + size])

    def styles(self) -> dict[int, Style]:
        """Return the styles of paragraphs and of characters, by their index."""
        head, *entries = list(_sized(self.part(Part.STYLE_SHEET))) or [self.table[:0]]
        name_at, styles = _number(head, 2), {}
        for index, entry in enumerate(entries):
            based_on, kind = divmod(_number(entry, 2), 16)
            groups = [*_sized(entry[name_at + 2 * _number(entry, name_at) + 4 :]), entry[:0], entry[:0]]
            if kind == _PARAGRAPH_STYLE:
                styles[index] = Style(based_on, groups[0][2:], groups[1])
            elif kind == _CHARACTER_STYLE:
                styles[index] = Style(based_on, entry[:0], groups[0])
        return styles

    def pieces(self) -> Iterator[Piece]:
        data = self.part(Part.PIECES)
        while data and data[0] == 1:  # formatting from a quick save comes first
            data = data[3 + _number(data, 1) :]
        for characters, entry in _ranges(data[5 : 5 + _number(data, 1, 4)], 8):
            start = _number(entry, 2, 4)
            yield Piece(characters, (start - _IS_8_BIT) // 2, 1) if start & _IS_8_BIT else Piece(characters, start, 2)

    def notes(self) -> Iterator[tuple[int, range]]:
        """Yield, for each footnote and endnote, the character that is its mark and the characters of its text."""
        for marks, texts, first in (
            (Part.FOOTNOTE_MARKS, Part.FOOTNOTES, self.length(_MAIN_LENGTH)),
            (Part.ENDNOTE_MARKS, Part.ENDNOTES, sum(map(self.length, _LENGTHS_BEFORE_ENDNOTES))),
        ):
            for (mark, _), (text, _) in zip(_ranges(self.part(marks), 2), _ranges(self.part(texts), 0), strict=False):
                yield mark.start, range(first + text.start, first + text.stop)


def _ranges(data: memoryview, entry_size: int) -> Iterator[tuple[range, memoryview]]:
    """Yield each range of a PLC with its entry. That is a list of the ranges' edges, and then one of the entries."""
    count = max(len(data) - 4, 0) // (4 + entry_size)
    for index in range(count):
        at = 4 * (count + 1) + index * entry_size
        yield range(*struct.unpack_from("<II", data, 4 * index)), data[at : at + entry_size]


def _sized(data: memoryview) -> Iterator[memoryview]:
    """Yield the entries of a list in which each follows its size, and is padded to an even one."""
    at = 0
    while at + 2 <= len(data):
        size = _number(data, at)
        yield data[at + 2 : at + 2 + size]
        at += 2 + size + size % 2
