"""Lines with Arabic or Hebrew, put into reading order by the places of their characters.

A PDF draws such a line in any order, and PDFium's guess at the order is often wrong.
"""

import unicodedata
from dataclasses import dataclass
from itertools import groupby

import regex

from llmchat.core.documents.pdf.characters import RIGHT_TO_LEFT

_SPACE = 0.15  # the narrowest gap between words, as a share of the font's size
# These match the bidirectional classes of a line's characters: L, R, D for a digit, S for a sign within a number,
# T for one beside it, and N for the others.
_NUMBER = r"T*D+(?:SD+)*T*"
_LEFT_TO_RIGHT_RUN = regex.compile(rf"L(?:[^R]*L)?(?:[NS]*{_NUMBER})?|{_NUMBER}")
_RIGHT_TO_LEFT_RUN = regex.compile(r"R(?:[^L]*R)?")
_CLASSES = {"L": "L", "R": "R", "AL": "R", "EN": "D", "AN": "D", "CS": "S", "ES": "S", "ET": "T"}
_LAM = "\u0644"
_OPENING, _CLOSING = "([{", ")]}"
_MIRRORED = str.maketrans(_OPENING + _CLOSING, _CLOSING + _OPENING)
_PRESENTATION_FORM = regex.compile("[\ufb1d-\ufdff\ufe70-\ufefc]")


@dataclass
class Glyph:
    text: str  # a ligature has several letters
    left: float
    right: float


def in_reading_order(glyphs: list[Glyph], size: float) -> str:
    """Return the text of glyphs that stand side by side."""
    units = _from_the_left(glyphs, size)
    classes = "".join(_CLASSES.get(unicodedata.bidirectional(unit[0]), "N") for unit in units)

    def reversed_run(start: int, end: int) -> list[str]:
        run = units[start:end]
        for kept in _LEFT_TO_RIGHT_RUN.finditer(classes[start:end]):
            run[kept.start() : kept.end()] = run[kept.start() : kept.end()][::-1]
        return run[::-1]

    if classes.count("R") >= classes.count("L"):
        units = reversed_run(0, len(units))
    else:
        for run in _RIGHT_TO_LEFT_RUN.finditer(classes):
            units[run.start() : run.end()] = reversed_run(*run.span())
    text = _PRESENTATION_FORM.sub(lambda form: unicodedata.normalize("NFKC", form[0]), "".join(units))
    return _with_brackets_facing_in(text)


def _from_the_left(glyphs: list[Glyph], size: float) -> list[str]:
    """Return the glyphs and the spaces between them from the left, with each vowel mark after its letter."""
    letters = []
    for (left, right), same in groupby(glyphs, lambda glyph: (glyph.left, glyph.right)):
        text = "".join(glyph.text for glyph in same)
        # PDFium also reverses the letters within a ligature. Nearly all Arabic ones begin with lam.
        letters.append(Glyph(text[::-1] if RIGHT_TO_LEFT.match(text) and text[0] != _LAM else text, left, right))
    marks = [glyph for glyph in letters if all(map(unicodedata.combining, glyph.text))]
    letters = sorted((glyph for glyph in letters if glyph not in marks), key=lambda glyph: glyph.left + glyph.right)
    if not letters:
        letters, marks = marks, []
    for mark in marks:
        nearest = min(letters, key=lambda glyph: abs(glyph.left + glyph.right - mark.left - mark.right))
        nearest.text += mark.text
    units, edge = [], letters[0].left
    for glyph in letters:
        units += [" ", glyph.text] if glyph.left - edge > _SPACE * size else [glyph.text]
        edge = max(edge, glyph.right)
    return units


def _with_brackets_facing_in(text: str) -> str:
    """Return the text with its brackets opening before they close. Writers differ in whether they mirror them."""

    def turned(pair: regex.Match[str]) -> str:
        return pair[0].translate(_MIRRORED) if RIGHT_TO_LEFT.search(text) else pair[0]

    # A bracket after a space and before a word opens, and one after a word and before a space closes.
    return regex.sub(r"(?<=^|\s)[)\]}](?=\w)|(?<=\S)[(\[{](?=$|[\s.,:;\u060c])", turned, text)
