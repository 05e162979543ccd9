"""What lies on top of a page: the fields of a form, comments, strike-outs and stamps."""

import ctypes
from dataclasses import dataclass, field
from typing import Any

import pypdfium2
from pypdfium2 import raw

from llmchat.core.documents import markdown

EMPTY = "[empty]"

Corners = tuple[float, float, float, float]  # x and y of two opposite corners, in the PDF's own coordinates

_UNSEEN = raw.FPDF_ANNOT_FLAG_HIDDEN | raw.FPDF_ANNOT_FLAG_NOVIEW
_TICKED = (raw.FPDF_FORMFIELD_CHECKBOX, raw.FPDF_FORMFIELD_RADIOBUTTON)
_CHOSEN = (raw.FPDF_FORMFIELD_COMBOBOX, raw.FPDF_FORMFIELD_LISTBOX)
_WITHOUT_COMMENT = (raw.FPDF_ANNOT_LINK, raw.FPDF_ANNOT_POPUP, raw.FPDF_ANNOT_WIDGET)
# These may show text of their own, or cover the page's.
_PAINTED = (
    raw.FPDF_ANNOT_WIDGET,
    raw.FPDF_ANNOT_STAMP,
    raw.FPDF_ANNOT_SQUARE,
    raw.FPDF_ANNOT_CIRCLE,
    raw.FPDF_ANNOT_POLYGON,
    raw.FPDF_ANNOT_INK,
)
_DARKEST_HIGHLIGHT = 16  # from 0 to 255; a darker one blacks its text out


@dataclass
class Annotations:
    values: list[tuple[Corners, str]] = field(default_factory=list)  # of fields, and what was typed onto the page
    tick_boxes: list[tuple[Corners, bool]] = field(default_factory=list)
    strike_outs: list[Corners] = field(default_factory=list)
    comments: list[str] = field(default_factory=list)
    has_ink: bool = False  # something drawn by hand, such as a signature
    files: list[str] = field(default_factory=list)
    has_painted: bool = False  # some count only once they are flattened into the page


def take_annotations(page: pypdfium2.PdfPage, form: Any) -> Annotations:
    """Read the annotations, and hide all but the painted ones, so that flattening the page adds only those."""
    found = Annotations()
    for index in range(raw.FPDFPage_GetAnnotCount(page)):
        note = raw.FPDFPage_GetAnnot(page, index)
        if not raw.FPDFAnnot_GetFlags(note) & _UNSEEN and _read(note, form, found):
            found.has_painted = True
        else:
            raw.FPDFAnnot_SetFlags(note, raw.FPDF_ANNOT_FLAG_HIDDEN)
        raw.FPDFPage_CloseAnnot(note)
    return found


def _read(note: Any, form: Any, found: Annotations) -> bool:
    """Add what the annotation says to `found`, and return whether it remains to be painted."""
    kind = raw.FPDFAnnot_GetSubtype(note)
    if kind == raw.FPDF_ANNOT_WIDGET and form and _read_field(note, form, found):
        return False
    if kind == raw.FPDF_ANNOT_STRIKEOUT:
        found.strike_outs += _marked_lines(note)
    found.has_ink |= kind == raw.FPDF_ANNOT_INK
    if kind == raw.FPDF_ANNOT_FILEATTACHMENT and (file := raw.FPDFAnnot_GetFileAttachment(note)):
        found.files.append(_text(raw.FPDFAttachment_GetName, file))
    if kind not in _WITHOUT_COMMENT and (text := _text(raw.FPDFAnnot_GetStringValue, note, b"Contents")):
        if kind == raw.FPDF_ANNOT_FREETEXT:
            found.values.append((_corners(note), text))
        else:
            found.comments.append(markdown.comment(_text(raw.FPDFAnnot_GetStringValue, note, b"T"), text))
    return kind in _PAINTED or (kind == raw.FPDF_ANNOT_HIGHLIGHT and _black_out(note))


def _black_out(note: Any) -> bool:
    """If the highlight is black, give it the appearance of black boxes, and return True."""
    raw.FPDFAnnot_SetAP(note, 0, None)  # PDFium tells the colour only of an annotation without an appearance
    channels = [ctypes.c_uint(255) for _ in range(4)]
    raw.FPDFAnnot_GetColor(note, raw.FPDFANNOT_COLORTYPE_Color, *channels)
    *colour, opacity = (channel.value for channel in channels)
    if max(colour) >= _DARKEST_HIGHLIGHT or opacity < 255:
        return False
    content = "".join(f"0 g {x:f} {y:f} {x2 - x:f} {y2 - y:f} re f " for x, y, x2, y2 in _marked_lines(note))
    return bool(raw.FPDFAnnot_SetAP(note, 0, (ctypes.c_ushort * (len(content) + 1))(*content.encode())))


def _read_field(note: Any, form: Any, found: Annotations) -> bool:
    """Add the field to `found`, and return whether it is of a type that has a value."""
    kind, corners = raw.FPDFAnnot_GetFormFieldType(form, note), _corners(note)
    if corners[0] == corners[2] or corners[1] == corners[3]:
        return True
    if kind in _TICKED:
        found.tick_boxes.append((corners, _is_ticked(note, form)))
        return True
    if kind != raw.FPDF_FORMFIELD_TEXTFIELD and kind not in _CHOSEN:
        return False
    value = _text(raw.FPDFAnnot_GetFormFieldValue, form, note)
    if kind in _CHOSEN:  # the value is the code of an option, and its label is shown
        chosen = [
            at
            for at in range(raw.FPDFAnnot_GetOptionCount(form, note))
            if raw.FPDFAnnot_IsOptionSelected(form, note, at)
        ]
        value = ", ".join(_text(raw.FPDFAnnot_GetOptionLabel, form, note, at) for at in chosen) or value
    elif raw.FPDFAnnot_GetFormFieldFlags(form, note) & raw.FPDF_FORMFLAG_TEXT_PASSWORD:
        value = "*" * len(value)
    elif any(mark in _text(raw.FPDFAnnot_GetAP, note, 0) for mark in ("Tj", "TJ")) and _is_formatted(note, form, value):
        return False
    found.values.append((corners, value or EMPTY))
    return True


def _is_ticked(note: Any, form: Any) -> bool:
    """Return whether the box is on. LibreOffice may give a single box a state that it has no appearance for."""
    is_single = raw.FPDFAnnot_GetFormControlCount(form, note) == 1
    is_on = _text(raw.FPDFAnnot_GetStringValue, note, b"AS") not in ("", "Off")
    return bool(raw.FPDFAnnot_IsChecked(form, note)) or (is_single and is_on)


def _is_formatted(note: Any, form: Any, value: str) -> bool:
    """Return whether a script of the form shows the value differently, as 15% for 0.15."""
    return bool(
        value and _text(raw.FPDFAnnot_GetFormAdditionalActionJavaScript, form, note, raw.FPDF_ANNOT_AACTION_FORMAT)
    )


def _corners(note: Any) -> Corners:
    box = raw.FS_RECTF()
    raw.FPDFAnnot_GetRect(note, box)
    return box.left, box.top, box.right, box.bottom


def _marked_lines(note: Any) -> list[Corners]:
    lines = []
    for index in range(raw.FPDFAnnot_CountAttachmentPoints(note)):
        quad = raw.FS_QUADPOINTSF()
        raw.FPDFAnnot_GetAttachmentPoints(note, index, quad)
        across, down = (quad.x1, quad.x2, quad.x3, quad.x4), (quad.y1, quad.y2, quad.y3, quad.y4)
        lines.append((min(across), min(down), max(across), max(down)))
    return lines or [_corners(note)]


def _text(getter: Any, *arguments: Any) -> str:
    """Return the string of a function that takes a buffer for UTF-16 and its length last."""
    buffer = (ctypes.c_ushort * (getter(*arguments, None, 0) // 2))()
    getter(*arguments, buffer, ctypes.sizeof(buffer))
    return " ".join(bytes(buffer).decode("utf-16-le", errors="replace").rstrip("\0").split())
