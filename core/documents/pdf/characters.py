"""A page's characters in PDFium's order, cut into pieces whose places on the page are known.

Asking for the place of every character would take too long. So a line of plain text stays one piece, any other line
is cut into words, and only a word whose characters differ in size or height is cut into characters.
"""

import ctypes
import re
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pypdfium2

from llmchat.core.documents.pdf import boxes
from llmchat.core.documents.pdf.boxes import BOTTOM, TOP, Frame, heights, widths
from llmchat.core.documents.pdf.bulk import Flags, Floats, Integers, address, call, each, outputs

BREAKING_HYPHEN = "\ufffe"  # PDFium's mark for a hyphen at the end of a line, which it joins to the next
RIGHT_TO_LEFT = re.compile("[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc]")

_LINE = re.compile(f"[^\r\n {BREAKING_HYPHEN}](?:[^\r\n{BREAKING_HYPHEN}]*[^\r\n ])?")
_SAMPLE = 50  # characters of a page
_MOST_CONTROLS = 0.08  # as a share; TeX keeps its ligatures among those codes
_LONGEST_NUMBER = 6  # digits
_WIDEST_PROSE = 0.45  # the mean width of a character, as a share of the line's height

_SPACE, _LETTER, _DIGIT, _PUNCTUATION, _BLANK = range(5)
_CLASSES = np.full(0x10000, _LETTER, np.uint8)
_CLASSES[[code for code in range(33, 127) if not chr(code).isalpha()]] = _PUNCTUATION
_CLASSES[ord("0") : ord("9") + 1] = _DIGIT
_CLASSES[ord("_")] = _BLANK
_CLASSES[[ord(space) for space in " \t\r\n\xa0"]] = _SPACE


@dataclass(frozen=True)
class Pieces:
    """Runs of characters, with a row for each in every array."""

    starts: Integers
    ends: Integers
    boxes: Floats
    is_mixed: Flags  # its first and last characters differ in size or height
    is_askew: Flags  # it is not written across the upright page

    def __getitem__(self, chosen: Flags | Integers) -> "Pieces":
        return Pieces(*(array[chosen] for array in vars(self).values()))

    def __len__(self) -> int:
        return len(self.starts)

    def replaced(self, chosen: Flags, others: "Pieces") -> "Pieces":
        pairs = zip(vars(self[~chosen]).values(), vars(others).values(), strict=True)
        both = Pieces(*map(np.concatenate, pairs))
        return both[np.argsort(both.starts)]


class Characters:
    def __init__(self, page: pypdfium2.PdfPage) -> None:
        self._page = page.get_textpage()
        self.handle = address(self._page.raw)
        self._codes = self._read_codes()
        # Each half of a surrogate pair stays a character, so that an index into the text is PDFium's index too.
        self.text = self._codes.astype("<u4").tobytes().decode("utf-32-le", "surrogatepass")
        lines = np.array([line.span() for line in _LINE.finditer(self.text)], np.int64).reshape(-1, 2)
        starts, ends = lines[:, 0], lines[:, 1]
        matrices = self._matrices(starts)
        quarters = np.bincount(np.rint(_quarters(matrices)).astype(int) % 4, ends - starts, 4)
        self.frame = Frame(page.get_bbox(), int(quarters.argmax()) if len(lines) else page.get_rotation() // 90)
        self.lines = self._measured(starts, ends)
        self.lines.is_askew[:] = self._are_askew(matrices)
        # Vertical Chinese and Japanese have upright characters.
        self.lines.is_askew[:] |= self.lines.is_mixed & (heights(self.lines.boxes) > 2 * widths(self.lines.boxes))

    def are_nonsense(self) -> bool:
        """Return whether the fonts fail to say which letters they draw. PDFium then gives their own codes."""
        sample = np.arange(0, len(self.text), max(len(self.text) // _SAMPLE, 1))
        is_unknown = np.array(each("FPDFText_HasUnicodeMapError", self.handle, sample.tolist())) == 1
        if is_unknown.sum() <= len(sample) / 2:
            return False
        # Old TeX fonts say nothing either, but their codes are ASCII.
        printed = self._codes[_CLASSES[self._codes] != _SPACE]
        return bool((printed < ord(" ")).sum() > _MOST_CONTROLS * len(printed))

    def pieces(self, is_touched: Flags) -> Pieces:
        """Return the page's text in pieces. The lines that a shape or a field touches are always cut into words."""
        lines = self.lines
        texts = [self.text[start:end] for start, end in zip(lines.starts.tolist(), lines.ends.tolist(), strict=True)]
        is_cut = is_touched | self._are_drawn_in_parts(lines)
        is_cut |= widths(lines.boxes) > _WIDEST_PROSE * heights(lines.boxes) * (lines.ends - lines.starts + 1)
        is_cut |= np.array(["  " in text for text in texts], bool)
        is_spelled = np.array([not text.isascii() and bool(RIGHT_TO_LEFT.search(text)) for text in texts], bool)
        is_cut, is_spelled = (is_cut | is_spelled) & ~lines.is_askew, is_spelled & ~lines.is_askew
        if not is_cut.any():
            return lines
        starts, ends = self._words
        line = np.searchsorted(lines.starts, starts, "right") - 1
        is_chosen = is_cut[line] & ~is_spelled[line] & (line >= 0) & (starts < lines.ends[line])
        words = self._measured(starts[is_chosen], ends[is_chosen])
        # A long run of digits may be the end of one cell, which runs into the next. Any may be padded with white ones.
        lengths = (words.ends - words.starts) * self.are_digits(words.starts)
        is_doubtful = words.is_mixed | (lengths > _LONGEST_NUMBER)
        if len(numbers := np.flatnonzero(lengths > 1)):
            is_doubtful[numbers] |= self._are_drawn_in_parts(words[numbers])
        if is_doubtful.any():
            words = words.replaced(is_doubtful, self._spelled(words[is_doubtful]))
        if is_spelled.any():
            words = words.replaced(np.zeros(len(words), bool), self._spelled(lines[is_spelled]))
        return words if is_cut.all() else lines.replaced(is_cut, words)

    def objects(self, indices: Integers) -> Integers:
        """Return the text object that draws each of these characters."""
        return np.array(each("FPDFText_GetTextObject", self.handle, indices.tolist()), np.int64)

    def _are_drawn_in_parts(self, pieces: Pieces) -> Flags:
        in_parts: Flags = self.objects(pieces.starts) != self.objects(pieces.ends - 1)
        return in_parts

    def baselines(self, indices: Integers) -> Floats:
        origins = outputs("FPDFText_GetCharOrigin", self.handle, indices.tolist(), np.float64, 2)
        return boxes.moved_points(origins, self.frame.matrix)[:, 1]

    def sizes(self, indices: Integers) -> tuple[Floats, Flags]:
        """Return the size of each character's font as it appears on the page, and whether the character is askew."""
        matrices = self._matrices(indices)
        return np.hypot(matrices[:, 2], matrices[:, 3]), self._are_askew(matrices)

    def are_placed_apart(self, ends: Integers, starts: Integers) -> Flags:
        """Return whether the text that ends and the text that starts there have no written space between them.

        That tells cells apart, but not in a file from TeX, which writes no spaces at all.
        """
        apart: Flags = (starts - ends != 1) | self._are_generated(starts - 1)
        if apart.any():
            writes_spaces = self._are_generated(np.flatnonzero(self._codes == ord(" "))[:30]).sum() < 27
            apart[apart] = writes_spaces and self.objects(ends[apart] - 1) != self.objects(starts[apart])
        return apart

    def are_digits(self, indices: Integers) -> Flags:
        found: Flags = _CLASSES[self._codes[indices]] == _DIGIT
        return found

    def font_name(self, index: int) -> bytes:
        name = ctypes.create_string_buffer(256)
        pypdfium2.raw.FPDFText_GetFontInfo(self._page, index, name, len(name), None)
        return name.value

    def _are_generated(self, indices: Integers) -> Flags:
        """Return whether each character is a space that PDFium put into a gap."""
        return np.array(each("FPDFText_IsGenerated", self.handle, indices.tolist()), bool)

    def _are_askew(self, matrices: Floats) -> Flags:
        askew: Flags = abs((_quarters(matrices) - self.frame.quarters + 2) % 4 - 2) > 0.05
        return askew

    def _read_codes(self) -> Integers:
        count = self._page.count_chars()
        codes = np.zeros(count + 1, np.uint16)
        # The whole text lacks some control characters, and then only single characters keep their indices.
        if call("FPDFText_GetText", self.handle, 0, count, codes.ctypes.data) != count + 1:
            found = np.array(each("FPDFText_GetUnicode", self.handle, range(count)), np.int64)
            for at in np.flatnonzero(found == 2).tolist():
                if call("FPDFText_IsHyphen", self.handle, at) == 1:
                    found[at] = ord(BREAKING_HYPHEN)
            codes[:count] = np.minimum(found, 0xFFFE) - (found > 0xFFFE)
        return codes[:count]

    def _matrices(self, indices: Integers) -> Floats:
        """Return each character's transform, scaled by the size of its font."""
        sizes = np.array(each("FPDFText_GetFontSize", self.handle, indices.tolist()))
        scaled: Floats = outputs("FPDFText_GetMatrix", self.handle, indices.tolist(), np.float32, 6, 1) * sizes[:, None]
        return scaled

    @cached_property
    def _words(self) -> tuple[Integers, Integers]:
        """The starts and ends of the runs of letters, of digits and of punctuation."""
        classes = _CLASSES[self._codes]
        is_edge = np.ones(len(classes) + 1, bool)
        is_edge[1:-1] = (classes[1:] != classes[:-1]) | (self._codes[:-1] == ord(BREAKING_HYPHEN))
        edges = np.flatnonzero(is_edge)
        is_word = classes[edges[:-1]] != _SPACE
        return edges[:-1][is_word], edges[1:][is_word]

    def _spelled(self, pieces: Pieces) -> Pieces:
        """Return a piece for each character of these."""
        ranges = map(range, pieces.starts.tolist(), pieces.ends.tolist())
        indices = np.array([index for some in ranges for index in some], np.int64)
        indices = indices[_CLASSES[self._codes[indices]] != _SPACE]
        return self._measured(indices, indices + 1)

    def _measured(self, starts: Integers, ends: Integers) -> Pieces:
        is_longer = ends - starts > 1
        indices = np.concatenate([starts, ends[is_longer] - 1]).tolist()
        corners = outputs("FPDFText_GetLooseCharBox", self.handle, indices, np.float32, 4, 1)
        both = boxes.moved(corners, self.frame.matrix)
        first = both[: len(starts)]
        last = np.copy(first)
        last[is_longer] = both[len(starts) :]
        around = np.concatenate([np.minimum(first, last)[:, :2], np.maximum(first, last)[:, 2:]], axis=1)
        return Pieces(starts, ends, around, differ(first, last), np.zeros(len(starts), bool))


def _quarters(matrices: Floats) -> Floats:
    """Return the direction of writing, in quarter turns against the clock."""
    turns: Floats = np.arctan2(matrices[:, 1], matrices[:, 0]) / (np.pi / 2)
    return turns


def differ(one: Floats, other: Floats) -> Flags:
    """Return whether the characters with these boxes may differ in their size or their baseline."""
    shift = np.maximum(abs(one[:, TOP] - other[:, TOP]), abs(one[:, BOTTOM] - other[:, BOTTOM]))
    different: Flags = shift > 0.15 * np.maximum(heights(one), heights(other))
    return different
