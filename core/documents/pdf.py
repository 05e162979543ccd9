"""The text of a PDF's pages, with what was filled into them and their comments."""

import ctypes
import re
from collections.abc import Iterator
from contextlib import closing

import pypdfium2
import regex
from pypdfium2 import raw

from llmchat.core.documents import markdown

_SAMPLE = 200  # characters of a page
_MOST_CONTROLS = 0.08  # as a share; TeX keeps its ligatures among those codes
_BREAKING_HYPHEN = "[\x02\ufffe]"
_WORD = r"(?P<word>[\p{Bidi_Class=R}\p{Bidi_Class=AL}][\p{Bidi_Class=R}\p{Bidi_Class=AL}\p{M}]*)"
_RIGHT_TO_LEFT = regex.compile(f"{_WORD}(?: {_WORD})*")


def opened(data: bytes) -> pypdfium2.PdfDocument | None:
    """None if it is locked."""
    try:
        document = pypdfium2.PdfDocument(data)
    except pypdfium2.PdfiumError as error:
        if error.err_code in (raw.FPDF_ERR_PASSWORD, raw.FPDF_ERR_SECURITY):
            return None
        raise
    document.init_forms()
    return document


def page_text(document: pypdfium2.PdfDocument, index: int) -> str | None:
    """None if the page shows something, but no text that can be read."""
    with closing(document[index]) as page:
        annotations = list(_annotations(page))
        comments = [markdown.comment(author, text) for kind, author, text in annotations if _is_comment(kind, text)]
        if not any(kind in (raw.FPDF_ANNOT_WIDGET, raw.FPDF_ANNOT_STAMP) for kind, _, _ in annotations):
            return _text(page, comments)
        raw.FPDFPage_Flatten(page, raw.FLAT_NORMALDISPLAY)  # before that, forms and stamps are no part of the page
    with closing(document[index]) as page:
        return _text(page, comments)


def _text(page: pypdfium2.PdfPage, comments: list[str]) -> str | None:
    characters = page.get_textpage()
    if _is_nonsense(characters):
        return None
    # Not `get_text_bounded`, which cuts off a turned page, and may join the last number of a row to the next.
    text = _in_reading_order(characters.get_text_range(), characters)
    # PDFium joins a line that ends in a hyphen to the next. Between small letters, that was one word.
    text = regex.sub(rf"(?<=\p{{Ll}}){_BREAKING_HYPHEN}(?=\p{{Ll}})", "", text)
    text = re.sub(r" *\r\n?", "\n", re.sub(_BREAKING_HYPHEN, "-", text)).strip()
    if not text and next(page.get_objects(), None):
        return None
    return "\n".join([text, *comments]).strip()


def _is_nonsense(characters: pypdfium2.PdfTextPage) -> bool:
    """If a font does not say which letters it draws, PDFium gives its codes. Old TeX fonts have ASCII as those."""
    count = characters.count_chars()
    sample = range(0, count, max(count // _SAMPLE, 1))
    unknown = [index for index in sample if raw.FPDFText_HasUnicodeMapError(characters, index) == 1]
    controls = sum(raw.FPDFText_GetUnicode(characters, index) < ord(" ") for index in unknown)
    return len(unknown) > len(sample) / 2 and controls > _MOST_CONTROLS * len(unknown)


def _in_reading_order(text: str, characters: pypdfium2.PdfTextPage) -> str:
    """PDFium gives some Arabic and Hebrew backwards, letters or words. Their places on the page tell."""

    def index(at: int) -> int:
        return int(raw.FPDFText_GetCharIndexFromTextIndex(characters, len(text[:at].encode("utf-16-le")) // 2))

    def left(at: int) -> float:
        return float(characters.get_charbox(index(at))[0])

    def ordered(run: regex.Match[str]) -> str:
        if raw.FPDFText_GetCharAngle(characters, index(run.start())):  # it is not upright
            return run[0]
        words = [(left(start), left(end - 1), text[start:end]) for start, end in run.spans("word")]
        return " ".join(word[::-1] if first < last else word for first, last, word in sorted(words, reverse=True))

    return text if text.isascii() else _RIGHT_TO_LEFT.sub(ordered, text)


def _annotations(page: pypdfium2.PdfPage) -> Iterator[tuple[int, str, str]]:
    """The kind, author and text of each."""
    for index in range(raw.FPDFPage_GetAnnotCount(page)):
        note = raw.FPDFPage_GetAnnot(page, index)
        yield raw.FPDFAnnot_GetSubtype(note), _field(note, b"T"), _field(note, b"Contents")
        raw.FPDFPage_CloseAnnot(note)


def _is_comment(kind: int, text: str) -> bool:
    """Also text that was typed over the page."""
    return bool(text.strip()) and kind not in (raw.FPDF_ANNOT_LINK, raw.FPDF_ANNOT_POPUP, raw.FPDF_ANNOT_WIDGET)


def _field(note: object, key: bytes) -> str:
    buffer = (ctypes.c_ushort * (raw.FPDFAnnot_GetStringValue(note, key, None, 0) // 2))()
    raw.FPDFAnnot_GetStringValue(note, key, buffer, ctypes.sizeof(buffer))
    return bytes(buffer).decode("utf-16-le", errors="replace").rstrip("\0")
