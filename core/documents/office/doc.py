"""A DOC file as Markdown, with its tracked changes accepted."""

import io
import re

import olefile

from llmchat.core.documents.converter import ConversionJob
from llmchat.core.documents.office.blocks import read_edited
from llmchat.core.documents.office.doc_hidden import blank_hidden_text
from llmchat.core.documents.office.doc_structure import Part, Streams, properties_in
from llmchat.core.documents.reading import HIDDEN_TEXT, Converted, counts, locked
from llmchat.core.errors import LlmchatError

# The codes of properties. anydoc knows only the first two.
_ITALIC, _STRIKE, _DOUBLE_STRIKE, _RAISED_OR_LOWERED, _SHADOW = 0x0836, 0x0837, 0x2A53, 0x2A48, 0x0839
_PHONETIC_FIELD = re.compile(re.escape(r"EQ \* jc".encode("utf-16-le")))
# Where the file's head has the length of each text that anydoc does not read, and how long that is without any words
_UNREAD = {"headers and footers": (0x54, 26), "comments": (0x5C, 0), "text boxes": (0x64, 0)}
_WORD_97, _FLAGS, _IS_ENCRYPTED, _HAS_TABLE_1 = b"\xec\xa5", 11, 0x01, 0x02
_SHAPE_ENTRY = 30  # bytes


def read(job: ConversionJob) -> Converted:
    copy = io.BytesIO(job.data)
    file = olefile.OleFileIO(copy)
    main = file.openstream("WordDocument").read()
    if not main.startswith(_WORD_97):
        raise LlmchatError(f"{job.name} is from Word 95 or before. Save it as DOCX.")
    if main[_FLAGS] & _IS_ENCRYPTED:
        raise locked(job)
    table_name = "1Table" if main[_FLAGS] & _HAS_TABLE_1 else "0Table"
    streams = Streams(main, file.openstream(table_name).read())
    _check_sector_chains(file)
    left_out = [HIDDEN_TEXT] * blank_hidden_text(streams) + _unread(streams, file)
    _show_raised_as_italic(streams)
    file.write_stream("WordDocument", bytes(streams.main))
    file.write_stream(table_name, bytes(streams.table))
    # Some programs do not write the last, unused sectors that they list, and anydoc would call that damage.
    listed_size = (file.num_fat_sectors * file.sectorsize // 4 + 1) * file.sectorsize
    data = copy.getvalue().ljust(min(listed_size, len(job.data) + file.sectorsize**2), b"\0")
    return read_edited(job, data, "doc", left_out)


def _check_sector_chains(file: olefile.OleFileIO) -> None:
    """Raise if a stream's sectors form a loop, which olefile would follow without end when it writes."""
    for entry in filter(None, file.direntries):
        table = (file.minifat if entry.is_minifat else file.fat) or ()
        sector, seen = entry.isectStart, set()
        while sector < len(table):
            if sector in seen:
                raise ValueError("a loop of sectors")
            seen.add(sector)
            sector = table[sector]


def _unread(streams: Streams, file: olefile.OleFileIO) -> list[str]:
    """Return the names of what the file has and anydoc passes over."""
    objects = {path[1] for path in file.listdir() if len(path) > 2 and path[0] == "ObjectPool"}
    return [
        *(what for what, (at, empty) in _UNREAD.items() if streams.length(at) > empty),
        *counts({"drawing": len(streams.part(Part.FLOATING_SHAPES)) // _SHAPE_ENTRY, "embedded object": len(objects)}),
        *["words with a phonetic guide"] * bool(_PHONETIC_FIELD.search(streams.main)),
    ]


def _show_raised_as_italic(streams: Streams) -> None:
    """Drop true italics, make raised text italic, and make a double strike a single one."""
    groups = [run.properties for run in streams.runs(Part.CHARACTER_PAGES)]
    groups += [style.of_characters for style in streams.styles().values()]
    # All are found before any is changed, since runs share their properties.
    found = [(group, *one) for group in groups for one in properties_in(group)]
    for group, at, code, value in found:
        if code == _ITALIC:
            group[at : at + 2] = _SHADOW.to_bytes(2, "little")
        elif code == _RAISED_OR_LOWERED:
            group[at : at + 3] = _ITALIC.to_bytes(2, "little") + bytes([value == b"\x01"])
        elif code == _DOUBLE_STRIKE and value in (b"\x01", b"\x81"):
            group[at : at + 2] = _STRIKE.to_bytes(2, "little")
