"""Word's older formats, DOC and RTF, as Markdown with their tracked changes accepted.

anydoc reports bold and italic text, but not hidden, deleted or raised text. So the file's formatting codes are swapped
first: hidden and deleted text becomes bold, raised text becomes italic, and true bold and italics are dropped.
"""

import io
import re
import struct

import anydoc
import olefile

from llmchat.core.documents.converter import ConversionJob
from llmchat.core.documents.office.blocks import Writer, parsed
from llmchat.core.documents.reading import Converted, locked, naming_left_out
from llmchat.core.errors import LlmchatError

_RTF_CODE = re.compile(rb"\\(?:([a-z]+)(-?[0-9]+)? ?|.)", re.DOTALL)
_RTF_SWAPS = {
    b"v": b"b",
    b"deleted": b"b",
    b"super": b"i",
    b"sub": b"i0",
    b"nosupersub": b"i0",
    b"b": b"ul",
    b"i": b"ul",
}
_RTF_UNREAD = {"headers and footers": rb"\\(header|footer)[lrf]?\b(?![0-9])", "comments": rb"\\annotation\b"}

# A property of characters is a code of two bytes and its value. By their names in [MS-DOC], these are sprmCFBold and
# sprmCFItalic, then sprmCFVanish and sprmCFRMarkDel, and then sprmCIss, which is 1 for raised text.
_BOLD, _ITALIC, _IGNORED = b"\x35\x08", b"\x36\x08", b"\x39\x08"  # the last is sprmCFShadow
_DOC_PROPERTY = re.compile(rb"[\x35\x36\x3c]\x08[\x00\x01\x80\x81]|\x00\x08[\x01\x81]|\x48\x2a[\x00-\x02]")
_DOC_SWAPS = {_BOLD: _IGNORED, _ITALIC: _IGNORED, b"\x3c\x08": _BOLD, b"\x00\x08": _BOLD}
# Offsets in the file's head, the FIB
_STYLE_SHEET, _CHARACTER_PAGES = 0xA2, 0xFA  # where each lies in the table stream, and its size
# Where the head has the length of each text that anydoc does not read, and how long that may be without any words.
_DOC_UNREAD = {"headers and footers": (0x54, 26), "comments": (0x5C, 0), "text boxes": (0x64, 0)}
_WORD_97, _IS_ENCRYPTED, _HAS_TABLE_1 = 0xA5EC, 0x100, 0x200
_PAGE = 512  # bytes


def read_rtf(job: ConversionJob) -> Converted:
    unread = [what for what, code in _RTF_UNREAD.items() if re.search(code, job.data)]
    return _read(job, _swapped_rtf(job.data), "rtf", unread)


def _swapped_rtf(data: bytes) -> bytes:
    pieces, at = [], 0
    while code := _RTF_CODE.search(data, at):
        word, number = code[1], code[2] or b""
        end = code.end() + (max(int(number or 0), 0) if word == b"bin" else 0)  # so many bytes of a picture follow
        swapped = b"\\%s%s " % (_RTF_SWAPS[word], number) if word in _RTF_SWAPS else data[code.start() : end]
        if code[0] == b"\\*" and data.startswith(b"\\cs", end) and b"{" not in data[code.start() - 3 : end]:
            swapped = b""  # OpenOffice wrote this within text, and anydoc would skip the rest of the group
        pieces += [data[at : code.start()], swapped]
        at = end
    return b"".join([*pieces, data[at:]])


def read_doc(job: ConversionJob) -> Converted:
    copy = io.BytesIO(job.data)
    file = olefile.OleFileIO(copy)
    main = bytearray(file.openstream("WordDocument").read())
    magic, flags = struct.unpack_from("<H8xH", main)
    if magic != _WORD_97:
        raise LlmchatError(f"{job.name} is from Word 95 or before. Save it as DOCX.")
    if flags & _IS_ENCRYPTED:
        raise locked(job)
    table_name = "1Table" if flags & _HAS_TABLE_1 else "0Table"
    table = bytearray(file.openstream(table_name).read())
    start, size = struct.unpack_from("<II", main, _STYLE_SHEET)
    _swap_properties(table, start, start + size)
    start, size = struct.unpack_from("<II", main, _CHARACTER_PAGES)
    count = max(size - 4, 0) // 8  # the list has count + 1 offsets, and then the numbers of count pages
    for page in struct.unpack_from(f"<{count}I", table, start + 4 * (count + 1)):
        end = (page + 1) * _PAGE - 1
        runs = main[end]  # the page starts with an offset and a byte for each, and one more offset
        _swap_properties(main, page * _PAGE + 5 * runs + 4, end)
    file.write_stream("WordDocument", bytes(main))
    file.write_stream(table_name, bytes(table))
    unread = [what for what, (at, empty) in _DOC_UNREAD.items() if _length(main, at) > empty]
    return _read(job, copy.getvalue(), "doc", unread)


def _length(main: bytearray, at: int) -> int:
    return int.from_bytes(main[at : at + 4], "little")


def _swap_properties(data: bytearray, start: int, end: int) -> None:
    def swapped(found: re.Match[bytes]) -> bytes:
        code, value = bytes(found[0][:2]), bytes(found[0][2:])
        return _DOC_SWAPS[code] + value if code in _DOC_SWAPS else _ITALIC + bytes([value == b"\x01"])

    data[start:end] = _DOC_PROPERTY.sub(swapped, data[start:end])


def _read(job: ConversionJob, data: bytes, format: anydoc.Format, unread: list[str]) -> Converted:
    document = parsed(job, data, format)
    writer = Writer(document, swapped=True)
    page = job.span.lines_of(writer.text(document.blocks), job.name)
    return naming_left_out(job.name, page, writer.left_out + unread)
