"""Which rows and columns of a workbook are hidden. The library that reads the cells does not tell."""

import io
import struct
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, field

from lxml import etree

from llmchat.core.documents.word.package import Element, Package, attribute, find_all, name

_BINARY_BOOK = "xl/workbook.bin"
# Kinds of records. [MS-XLS] calls them Row, ColInfo, BoundSheet8 and EOF.
_XLS_ROW, _XLS_COLUMNS, _XLS_SHEET, _XLS_END = 0x208, 0x7D, 0x85, 0x0A
_XLSB_ROW, _XLSB_COLUMNS, _XLSB_SHEET = 0, 60, 156  # in [MS-XLSB]: BrtRowHdr, BrtColInfo and BrtBundleSh
_XLS_ROW_IS_HIDDEN, _XLSB_ROW_IS_HIDDEN, _COLUMNS_ARE_HIDDEN = 0x20, 0x1000, 0x01  # among their flags


@dataclass(frozen=True)
class Hidden:
    """Rows and columns of one sheet, counted from 0."""

    rows: list[range] = field(default_factory=list)
    columns: list[range] = field(default_factory=list)


def hidden_cells(data: bytes, all_sheets: list[str], sheets: list[str]) -> Iterator[Hidden]:
    """For each of `sheets`, what the user, a filter or a folded group hides in it."""
    if not data.startswith(b"PK"):
        return _of_xls(data, all_sheets, sheets)
    archive = zipfile.ZipFile(io.BytesIO(data))
    if "content.xml" in archive.namelist():
        return map(_of_ods(archive.read("content.xml")).__getitem__, sheets)
    return _of_xlsb(data, sheets) if _BINARY_BOOK in archive.namelist() else _of_xlsx(data, sheets)


def among(ranges: list[range], first: int, count: int) -> set[int]:
    """The places, in a list of `count` rows or columns that starts at `first`, that the ranges cover."""
    return {at for one in ranges for at in range(max(one.start - first, 0), min(one.stop - first, count))}


def _elements(xml: bytes, *names: str) -> Iterator[Element]:
    """Each element as it ends. It is then dropped, so that a large sheet is never in memory as a tree."""
    tags = [f"{{*}}{one}" for one in names]
    for _, element in etree.iterparse(io.BytesIO(xml), tag=tags, resolve_entities=False, huge_tree=True):
        yield element
        element.clear()
        if (before := element.getprevious()) is not None:
            element.getparent().remove(before)


def _of_xlsx(data: bytes, sheets: list[str]) -> Iterator[Hidden]:
    package = Package(data, "xl/workbook.xml")
    links = {sheet.get("name"): attribute(sheet, "id") for sheet in find_all(package.document, "sheets/sheet")}
    for sheet in sheets:
        hidden, row = Hidden(), 0
        for element in _elements(package.linked(links[sheet]), "col", "row"):
            if is_row := name(element) == "row":
                row = int(element.get("r") or row + 1)
            if element.get("hidden") in ("1", "true") or float(element.get("ht" if is_row else "width") or 1) == 0:
                if is_row:
                    hidden.rows.append(range(row - 1, row))
                else:
                    hidden.columns.append(range(int(element.get("min")) - 1, int(element.get("max"))))
        yield hidden


def _of_ods(content: bytes) -> dict[str, Hidden]:
    found, hidden, row, column = dict[str, Hidden](), Hidden(), 0, 0
    for element in _elements(content, "table", "table-row", "table-column"):
        is_hidden = attribute(element, "visibility") in ("collapse", "filter")
        match name(element):
            case "table":
                found.setdefault(attribute(element, "name"), hidden)
                hidden, row, column = Hidden(), 0, 0
            case "table-row":
                first, row = row, row + int(attribute(element, "number-rows-repeated", "1"))
                if is_hidden:
                    hidden.rows.append(range(first, row))
            case "table-column":
                first, column = column, column + int(attribute(element, "number-columns-repeated", "1"))
                if is_hidden:
                    hidden.columns.append(range(first, column))
    return found


def _of_xls(data: bytes, all_sheets: list[str], sheets: list[str]) -> Iterator[Hidden]:
    import olefile

    with olefile.OleFileIO(io.BytesIO(data)) as file:
        book = file.openstream("Workbook" if file.exists("Workbook") else "Book").read()  # the latter before Excel 97
    places = [int.from_bytes(record[:4], "little") for kind, record in _xls_records(book, 0) if kind == _XLS_SHEET]
    starts = dict(zip(all_sheets, places, strict=True))
    for sheet in sheets:
        hidden = Hidden()
        for kind, record in _xls_records(book, starts[sheet]):
            if kind == _XLS_ROW:
                row, flags = struct.unpack_from("<H10xB", record)
                if flags & _XLS_ROW_IS_HIDDEN:
                    hidden.rows.append(range(row, row + 1))
            elif kind == _XLS_COLUMNS:
                first, last, width, _style, flags = struct.unpack_from("<HHHHB", record)
                if flags & _COLUMNS_ARE_HIDDEN or not width:
                    hidden.columns.append(range(first, last + 1))
        yield hidden


def _xls_records(book: bytes, at: int) -> Iterator[tuple[int, bytes]]:
    """The kind and the contents of each record, up to the end of the book's head or of the sheet that starts `at`."""
    while at + 4 <= len(book):
        kind, size = struct.unpack_from("<HH", book, at)
        if kind == _XLS_END:
            return
        at += 4 + size
        yield kind, book[at - size : at]


def _of_xlsb(data: bytes, sheets: list[str]) -> Iterator[Hidden]:
    package, links = Package(data, _BINARY_BOOK), {}
    for kind, record in _xlsb_records(package.main):
        if kind == _XLSB_SHEET:
            record.seek(8)  # past its state and its number
            link = _text(record)
            links[_text(record)] = link
    for sheet in sheets:
        hidden = Hidden()
        for kind, record in _xlsb_records(package.linked(links[sheet])):
            if kind == _XLSB_ROW:
                row, _style, _height, flags = struct.unpack("<IIHH", record.read(12))
                if flags & _XLSB_ROW_IS_HIDDEN:
                    hidden.rows.append(range(row, row + 1))
            elif kind == _XLSB_COLUMNS:
                first, last, width, _style, flags = struct.unpack("<IIIIH", record.read(18))
                if flags & _COLUMNS_ARE_HIDDEN or not width:
                    hidden.columns.append(range(first, last + 1))
        yield hidden


def _xlsb_records(data: bytes) -> Iterator[tuple[int, io.BytesIO]]:
    """The kind and the contents of each record in a part of an XLSB file."""
    stream = io.BytesIO(data)
    while stream.tell() < len(data):
        kind = _varint(stream)
        yield kind, io.BytesIO(stream.read(_varint(stream)))


def _varint(stream: io.BytesIO) -> int:
    """Up to four bytes give seven bits each, the lowest first. A byte's top bit says that another follows."""
    number = 0
    for shift in range(0, 28, 7):
        byte = int.from_bytes(stream.read(1))
        number |= (byte & 0x7F) << shift
        if byte < 0x80:
            break
    return number


def _text(record: io.BytesIO) -> str:
    return record.read(2 * int.from_bytes(record.read(4), "little")).decode("utf-16-le")
