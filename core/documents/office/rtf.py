"""An RTF file as Markdown, with its tracked changes accepted.

anydoc reports bold and italic text, but not hidden, deleted or raised text. So the file's control words are swapped
first: what cannot be seen becomes bold, raised text becomes italic, and true bold and italics are dropped.
"""

import re
from typing import NamedTuple

from llmchat.core.documents.converter import ConversionJob
from llmchat.core.documents.office.blocks import read_swapped
from llmchat.core.documents.reading import Converted

_CODE = re.compile(rb"\\(?:([a-z]+)(-?[0-9]+)? ?|.)|[{}]", re.DOTALL)
_SWAPS = {b"super": b"i", b"sub": b"i0", b"nosupersub": b"i0", b"b": b"ul", b"i": b"ul"}
_UNREAD = {"headers and footers": rb"\\(header|footer)[lrf]?\b(?![0-9])", "comments": rb"\\annotation\b"}
_COLOUR_TABLE = re.compile(rb"\\colortbl([^}]*)")
_FLOATING = re.compile(rb"\\(shp|do|background)\b")  # any text may lie on these
_CELL_SHADING = re.compile(rb"\\(cl|tr|tscell)(cbpat|shdng|pct)(?:raw)?[1-9]")
_WHITE = (255, 255, 255)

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


_WORDS = {word.encode() for word in _Look._fields}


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
        if look.cf not in self._table or look.chshdng or look.shading:
            return False
        behind = look.highlight or look.chcbpat or look.cb or look.cbpat
        background = self._table.get(behind) if behind else self._cell if look.intbl else self._paper
        return self._table[look.cf] == background


def read(job: ConversionJob) -> Converted:
    unread = [what for what, code in _UNREAD.items() if re.search(code, job.data)]
    return read_swapped(job, _swapped(job.data), "rtf", unread)


def _swapped(data: bytes) -> bytes:
    colours, look, outer_looks = _Colours(data), _Look(), list[_Look]()
    pieces, at = [], 0
    while code := _CODE.search(data, at):
        word, number = code[1], code[2] or b""
        end = code.end() + (max(int(number or 0), 0) if word == b"bin" else 0)  # so many bytes of a picture follow
        swapped = b"\\%s%s " % (_SWAPS[word], number) if word in _SWAPS else data[code.start() : end]
        if code[0] == b"{":
            outer_looks.append(look)
        elif code[0] == b"}":
            look = outer_looks.pop() if outer_looks else look
        elif word in _WORDS or word in (b"plain", b"pard"):
            was_hidden = word != b"plain" and colours.hides(look)  # that word ends bold, too
            look = _after(look, word.decode(), int(number or 1))
            if colours.hides(look) != was_hidden or (word == b"pard" and was_hidden):
                swapped += b"\\b%d " % colours.hides(look)
        elif code[0] == b"\\*" and data.startswith(b"\\cs", end) and b"{" not in data[code.start() - 3 : end]:
            swapped = b""  # OpenOffice wrote this within text, and anydoc would skip the rest of the group
        pieces += [data[at : code.start()], swapped]
        at = end
    return b"".join([*pieces, data[at:]])


def _after(look: _Look, word: str, number: int) -> _Look:
    if word == "plain":
        return _Look(cbpat=look.cbpat, shading=look.shading, intbl=look.intbl)
    if word == "pard":
        return look._replace(cbpat=0, shading=0, intbl=0)
    return look._replace(**{word: number})
