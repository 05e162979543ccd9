"""An RTF file as Markdown, with its tracked changes accepted."""

import re
from typing import NamedTuple

from llmchat.core.documents.converter import ConversionJob
from llmchat.core.documents.office.blocks import read_edited
from llmchat.core.documents.reading import HIDDEN_TEXT, Converted

_CODE = re.compile(rb"\\(?:([a-z]+)(-?[0-9]+)? ?|'..|.)|[{}]", re.DOTALL)
_SWAPS = {b"super": b"i", b"sub": b"i0", b"nosupersub": b"i0", b"i": b"ul"}
_CHARACTER = re.compile(rb"\\(u-?[0-9]|'|[\\{}])")  # the codes that stand for text
# Groups that hold no text of the page. Index and contents entries are always hidden.
_NOT_TEXT = (b"stylesheet", b"listtable", b"fldinst", b"xe", b"tc", b"pict", b"bkmkstart", b"bkmkend", b"datafield")
_UNREAD = {"headers and footers": rb"\\(header|footer)[lrf]?\b(?![0-9])", "comments": rb"\\annotation\b"}
_COLOUR_TABLE = re.compile(rb"\\colortbl([^}]*)")
_FLOATING = re.compile(rb"\\(shp|do|background)\b")  # any text may lie on these
_CELL_SHADING = re.compile(rb"\\(cl|tr|tscell)(cbpat|shdng|pct)(?:raw)?[1-9]")
_WHITE, _BLACK = (255, 255, 255), (0, 0, 0)

Colour = tuple[int, ...]


class _Look(NamedTuple):
    """What the control words so far say, under their names. A colour is an index in the file's table; 0 is none."""

    v: int = 0  # hidden
    deleted: int = 0
    cf: int = 0  # the colour of the text
    highlight: int = 0
    chcbpat: int = 0  # the colour behind the characters
    cb: int = 0  # the same, as macOS writes it
    chshdng: int = 0  # a pattern over that
    cbpat: int = 0  # the colour behind the paragraph
    shading: int = 0  # a pattern over that
    intbl: int = 0  # the paragraph is in a table


class _Group(NamedTuple):
    """The state between two braces."""

    look: _Look = _Look()
    holds_text: bool = True
    is_hidden_note: bool = False  # a footnote whose mark is hidden


_WORDS = {word.encode() for word in (*_Look._fields, "plain", "pard")}


class _Colours:
    def __init__(self, data: bytes) -> None:
        table = _COLOUR_TABLE.search(data)
        entries = (
            re.findall(rb"\\(?:red|green|blue)([0-9]+)", one) for one in (table[1] if table else b"").split(b";")
        )
        self._table: dict[int, Colour] = {at: tuple(map(int, entry)) for at, entry in enumerate(entries) if entry}
        self._paper = None if _FLOATING.search(data) else _WHITE
        self._cell = None if _CELL_SHADING.search(data) else self._paper

    def hides(self, look: _Look) -> bool:
        if look.v or look.deleted:
            return True
        if look.highlight and look.cf not in self._table:  # on shading, an automatic colour stays readable
            return self._table.get(look.highlight) == _BLACK
        if look.cf not in self._table or look.chshdng or look.shading:
            return False
        behind = look.highlight or look.chcbpat or look.cb or look.cbpat
        background = self._table.get(behind) if behind else self._cell if look.intbl else self._paper
        return self._table[look.cf] == background


def read(job: ConversionJob) -> Converted:
    data, has_hidden_text = _edited(job.data)
    unread = [what for what, code in _UNREAD.items() if re.search(code, job.data)]
    return read_edited(job, data, "rtf", [HIDDEN_TEXT] * has_hidden_text + unread)


def _edited(data: bytes) -> tuple[bytes, bool]:
    """Return the file with raised text as italics and without what cannot be seen, and whether that had any words."""
    colours, group, outer_groups = _Colours(data), _Group(), list[_Group]()
    kept, removed, at = list[bytes](), list[bytes](), 0
    while code := _CODE.search(data, at):
        word, number = code[1], code[2] or b""
        is_hidden = group.holds_text and (group.is_hidden_note or colours.hides(group.look))
        (removed if is_hidden else kept).append(data[at : code.start()])
        at = code.end() + (max(int(number or 0), 0) if word == b"bin" else 0)  # so many bytes of a picture follow
        written = b"\\%s%s " % (_SWAPS[word], number) if word in _SWAPS else data[code.start() : at]
        if code[0] == b"{":
            outer_groups.append(group)
        elif code[0] == b"}":
            group = outer_groups.pop() if outer_groups else group
        elif word in _WORDS:
            group = group._replace(look=_after(group.look, word.decode(), int(number or 1)))
        elif word in _NOT_TEXT or word == b"footnote":
            group = group._replace(holds_text=group.holds_text and word == b"footnote", is_hidden_note=is_hidden)
        elif is_hidden and _CHARACTER.match(written):
            removed.append(written)
            written = b""
        elif code[0] == b"\\*" and data.startswith(b"\\cs", at) and b"{" not in data[code.start() - 3 : at]:
            written = b""  # OpenOffice wrote this within text, and anydoc would skip the rest of the group
        kept.append(written)
    return b"".join([*kept, data[at:]]), any(text.strip() for text in removed)


def _after(look: _Look, word: str, number: int) -> _Look:
    if word == "plain":
        return _Look(cbpat=look.cbpat, shading=look.shading, intbl=look.intbl)
    if word == "pard":
        return look._replace(cbpat=0, shading=0, intbl=0)
    return look._replace(**{word: number})
