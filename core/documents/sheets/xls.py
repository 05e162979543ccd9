"""How the sheets of an XLS file look. Records have the names that [MS-XLS] gives them."""

import io
import struct
from collections.abc import Iterator
from enum import IntEnum

import olefile

from llmchat.core.documents.sheets.looks import (
    WHITE,
    CellStyle,
    NumberFormat,
    Place,
    SheetLook,
    Styles,
    indexed_colour,
    not_plain,
)


class _Record(IntEnum):
    BOF, EOF, BOUND_SHEET, CONTINUE = 0x809, 0x0A, 0x85, 0x3C
    FONT, FORMAT, XF, PALETTE = 0x31, 0x41E, 0xE0, 0x92
    ROW, COL_INFO, MERGE_CELLS, COND_FMT, FEATURE_11, OBJ, TXO = 0x208, 0x7D, 0xE5, 0x1B0, 0x872, 0x5D, 0x1B6
    MUL_RK = 0xBD


_CELLS = {0x06, 0xFD, 0x203, 0x204, 0x205, 0x27E}  # Formula, LabelSst, Number, Label, BoolErr and RK
_NESTING = {_Record.BOF: 1, _Record.EOF: -1}
_RECORD_START = struct.Struct("<HH")  # its kind and its size
_CELL_START = struct.Struct("<HHH")  # its row, its column and the index of its style
_NUMBER_IN_RUN = struct.Struct("<H4x")  # the index of its style, and its value
_OBJECTS = {5: "chart", 8: "picture", 25: "comment"}  # by their type in an Obj record
_ROW_IS_HIDDEN, _COLUMNS_ARE_HIDDEN, _FONT_IS_STRUCK = 0x20, 0x01, 0x08  # among their flags
_BIFF8 = b"\x00\x06"  # the version since Excel 97


def looks(data: bytes, all_sheets: list[str], sheets: list[str]) -> Iterator[SheetLook]:
    with olefile.OleFileIO(io.BytesIO(data)) as file:
        book = file.openstream("Workbook" if file.exists("Workbook") else "Book").read()  # the latter before Excel 97
    head = list(_records(book, 0))
    offsets = [int.from_bytes(record[:4], "little") for kind, record in head if kind == _Record.BOUND_SHEET]
    starts, is_biff8 = dict(zip(all_sheets, offsets, strict=True)), book[4:6] == _BIFF8
    styles = _styles(head) if is_biff8 else {}
    for sheet in sheets:
        yield _look(_records(book, starts[sheet]), styles)


def _look(records: Iterator[tuple[int, bytes]], styles: Styles) -> SheetLook:
    look, object_type, unread_characters = SheetLook(), 0, 0
    for kind, record in records:
        match kind:
            case _ if kind in _CELLS:
                row, column, index = _CELL_START.unpack_from(record)
                if style := styles.get(index):
                    look.styles[row][column] = style
            case _Record.MUL_RK:
                row, first = struct.unpack_from("<HH", record)
                for column, (index,) in enumerate(_NUMBER_IN_RUN.iter_unpack(record[4:-2]), first):
                    if style := styles.get(index):
                        look.styles[row][column] = style
            case _Record.ROW:
                row, flags = struct.unpack_from("<H10xB", record)
                if flags & _ROW_IS_HIDDEN:
                    look.hidden_rows.append(range(row, row + 1))
            case _Record.COL_INFO:
                first, last, width, _style, flags = struct.unpack_from("<HHHHB", record)
                if flags & _COLUMNS_ARE_HIDDEN or not width:
                    look.hidden_columns.append(range(first, last + 1))
            case _Record.MERGE_CELLS:
                look.merged += [_area(record, at) for at in range(2, len(record) - 7, 8)]
            case _Record.COND_FMT | _Record.FEATURE_11:  # the latter is a table
                look.repainted.append(_area(record, 4))
            case _Record.OBJ:
                object_type = int.from_bytes(record[4:6], "little")
                if object_type in _OBJECTS:
                    look.objects[_OBJECTS[object_type]] += 1
            case _Record.TXO if object_type not in _OBJECTS:  # its text follows in the next records
                unread_characters = int.from_bytes(record[10:12], "little")
                look.text_boxes.append("")
            case _Record.CONTINUE if unread_characters:
                text = _characters(record)[:unread_characters]
                look.text_boxes[-1] += text
                unread_characters -= len(text)
    return look


def _area(record: bytes, at: int) -> tuple[Place, Place]:
    top, bottom, left, right = struct.unpack_from("<4H", record, at)
    return (top, left), (bottom, right)


def _characters(data: bytes) -> str:
    """Decode a string whose first byte says whether a character has two bytes."""
    return data[1:].decode("utf-16-le" if data[:1] == b"\x01" else "latin-1", errors="replace")


def _styles(head: list[tuple[int, bytes]]) -> Styles:
    def of_kind(wanted: _Record) -> list[bytes]:
        return [record for kind, record in head if kind == wanted]

    palette = {
        index: record[at : at + 3].hex().upper()
        for record in of_kind(_Record.PALETTE)
        for index, at in enumerate(range(2, len(record), 4), 8)
    }
    codes: dict[int, NumberFormat] = {
        int.from_bytes(record[:2], "little"): _characters(record[4:]) for record in of_kind(_Record.FORMAT)
    }
    # There is no font 4.
    fonts = {at + (at >= 4): struct.unpack_from("<2xHH", record) for at, record in enumerate(of_kind(_Record.FONT))}
    styles = []
    for record in of_kind(_Record.XF):
        font, number_format, pattern, fill = struct.unpack_from("<HH13xBH", record)
        flags, colour = fonts.get(font, (0, 0))
        fill_colour = palette.get(fill & 0x7F) or indexed_colour(fill & 0x7F)
        background = {0: WHITE, 1: fill_colour}.get(pattern >> 2)  # no fill, or a solid one
        invisible = (palette.get(colour) or indexed_colour(colour)) == background
        styles.append(CellStyle(codes.get(number_format, number_format), bool(flags & _FONT_IS_STRUCK), invisible))
    return not_plain(styles)


def _records(book: bytes, at: int) -> Iterator[tuple[int, bytes]]:
    """Yield each record's kind and contents, for the book's head or the sheet that starts `at`, without its charts."""
    depth, last_start = 0, len(book) - 4
    while at <= last_start:
        kind, size = _RECORD_START.unpack_from(book, at)
        at += 4 + size
        if kind in _NESTING and (depth := depth + _NESTING[kind]) <= 0:
            return
        if depth <= 1:
            yield kind, book[at - size : at]
