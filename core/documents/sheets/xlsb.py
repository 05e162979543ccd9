"""How the sheets of an XLSB file look. Records have the names that [MS-XLSB] gives them, without "Brt"."""

import io
import struct
from collections.abc import Iterator
from enum import IntEnum

from llmchat.core.documents.office_xml import Package
from llmchat.core.documents.sheets.looks import WHITE, CellStyle, NumberFormat, Place, SheetLook, Styles, not_plain
from llmchat.core.documents.sheets.xlsx import add_drawings

BOOK = "xl/workbook.bin"


class _Record(IntEnum):
    ROW_HDR, COL_INFO, BUNDLE_SH, MERGE_CELL = 0, 60, 156, 176
    BEGIN_LIST, BEGIN_CONDITIONAL_FORMATTING, BEGIN_COMMENT = 343, 461, 635
    FONT, FMT, FILL, XF, BEGIN_CELL_XFS = 43, 44, 45, 47, 617


_CELLS = range(2, 12)  # the records of values and of formulas
_ROW_IS_HIDDEN, _COLUMNS_ARE_HIDDEN, _FONT_IS_STRUCK = 0x1000, 0x01, 0x08  # among their flags


def looks(data: bytes, sheets: list[str]) -> Iterator[SheetLook]:
    package, links = Package(data, BOOK), {}
    for kind, record in _records(package.main):
        if kind == _Record.BUNDLE_SH:
            link = _text(record, 8)
            links[_text(record, 12 + 2 * len(link))] = link
    styles = _styles(b"".join(map(package.read, package.paths("styles"))))
    for sheet in sheets:
        part = package.path_of(links[sheet])
        parts = [part, *package.paths("table", part), *package.paths("comments", part)]
        look = _look(b"".join(map(package.read, parts)), styles)
        add_drawings(look, package, part)
        yield look


def _look(data: bytes, styles: Styles) -> SheetLook:
    look, row = SheetLook(), 0
    for kind, record in _records(data):
        match kind:
            case _ if kind in _CELLS:
                column, index = struct.unpack_from("<II", record)
                if style := styles.get(index & 0xFFFFFF):
                    look.styles[row][column] = style
            case _Record.ROW_HDR:
                row, _style, _height, flags = struct.unpack_from("<IIHH", record)
                if flags & _ROW_IS_HIDDEN:
                    look.hidden_rows.append(range(row, row + 1))
            case _Record.COL_INFO:
                first, last, width, _style, flags = struct.unpack_from("<IIIIH", record)
                if flags & _COLUMNS_ARE_HIDDEN or not width:
                    look.hidden_columns.append(range(first, last + 1))
            case _Record.MERGE_CELL:
                look.merged.append(_area(record, 0))
            case _Record.BEGIN_LIST:  # a table
                look.repainted.append(_area(record, 0))
            case _Record.BEGIN_CONDITIONAL_FORMATTING:
                look.repainted += [_area(record, at) for at in range(12, len(record) - 15, 16)]
            case _Record.BEGIN_COMMENT:
                look.objects["comment"] += 1
    return look


def _area(record: bytes, at: int) -> tuple[Place, Place]:
    top, bottom, left, right = struct.unpack_from("<4I", record, at)
    return (top, left), (bottom, right)


def _styles(data: bytes) -> Styles:
    codes, fonts, backgrounds = dict[int, NumberFormat](), list[bytes](), list[str | None]()
    styles = list[CellStyle]()
    for kind, record in _records(data):
        match kind:
            case _Record.FMT:
                codes[int.from_bytes(record[:2], "little")] = _text(record, 2)
            case _Record.FONT:
                fonts.append(record)
            case _Record.FILL:  # none, or a solid one
                backgrounds.append({0: WHITE, 1: _colour(record[4:12])}.get(record[0]))
            case _Record.BEGIN_CELL_XFS:  # those before it were the named styles
                styles.clear()
            case _Record.XF:
                number_format, font, fill = struct.unpack_from("<2xHHH", record)
                colour = _colour(fonts[font][12:20])
                struck, invisible = fonts[font][2] & _FONT_IS_STRUCK, colour and colour == backgrounds[fill]
                styles.append(CellStyle(codes.get(number_format, number_format), bool(struck), bool(invisible)))
    return not_plain(styles)


def _colour(color: bytes) -> str | None:
    """Return the red, green and blue of a BrtColor, if its lowest bit says that they are filled in."""
    return color[4:7].hex().upper() if color[0] & 1 else None


def _records(data: bytes) -> Iterator[tuple[int, bytes]]:
    stream = io.BytesIO(data)
    while stream.tell() < len(data):
        kind = _varint(stream)
        yield kind, stream.read(_varint(stream))


def _varint(stream: io.BytesIO) -> int:
    """Read up to four bytes of seven bits each, the lowest first. A byte's top bit says that another follows."""
    number = 0
    for shift in range(0, 28, 7):
        byte = int.from_bytes(stream.read(1))
        number |= (byte & 0x7F) << shift
        if byte < 0x80:
            break
    return number


def _text(record: bytes, at: int) -> str:
    length = int.from_bytes(record[at : at + 4], "little")
    return record[at + 4 : at + 4 + 2 * length].decode("utf-16-le")
