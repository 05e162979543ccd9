"""Which text a reader does not see: invisible, tiny, off the page, without contrast, covered, clipped or switched off.

Colours and boxes clear nearly all text of suspicion. For the rest, the page is drawn with it and without it.
"""

import re
import zlib
from collections.abc import Iterator
from contextlib import suppress

import numpy as np
import pypdfium2

from llmchat.core.documents.pdf import boxes
from llmchat.core.documents.pdf.boxes import Frame, centred_in, heights, shared, widths, with_any
from llmchat.core.documents.pdf.bulk import Flags, Floats, Integers, each
from llmchat.core.documents.pdf.characters import Characters, Pieces
from llmchat.core.documents.pdf.drawing import BRIGHTNESS, ORDER, Drawing, are_clipped, fill_colours

_FILLED, _INVISIBLE = 0, 3  # modes of rendering text
_SMALLEST = 1.0  # points
_CLEAR_CONTRAST = 0.2  # in brightness, from 0 to 1
_FAINTEST = 8  # the change of a pixel, from 0 to 255
_LONGEST_SIDE = 2000  # pixels
_CHANNELS = 4  # bytes of a pixel
_MOST_LAYERS = 6  # of text in one place that are told apart
_LAYER_OFF = re.compile(rb"/OFF\s*(?:\[\s*)?\d|State\s*/OFF")
_OBJECT_STREAM = re.compile(rb"/ObjStm.{0,300}?stream\r?\n", re.DOTALL)
_LONGEST_OBJECT_STREAM = 2**20


def may_hide_layers(data: bytes) -> bool:
    """Return whether the file switches any optional content off. PDFium obeys that, but has no call that tells."""
    if b"/OFF" in data and _LAYER_OFF.search(data):
        return True
    for found in _OBJECT_STREAM.finditer(data):
        with suppress(zlib.error):
            packed = memoryview(data)[found.end() : data.find(b"endstream", found.end())]
            objects = zlib.decompressobj().decompress(packed, _LONGEST_OBJECT_STREAM)
            if b"/OFF" in objects and _LAYER_OFF.search(objects):
                return True
    return False


def hidden_text(
    page: pypdfium2.PdfPage, characters: Characters, pieces: Pieces, drawing: Drawing, *, has_layers: bool
) -> tuple[Flags, Flags]:
    """Return which pieces are hidden, and which are the text layer that an OCR program put on a scan."""
    frame = characters.frame
    unique, which = np.unique(characters.objects(pieces.starts), return_inverse=True)
    objects = unique.tolist()
    modes = np.array(each("FPDFTextObj_GetTextRenderMode", objects))[which]
    brightness, opacity = fill_colours(objects)[which].T
    order = np.array([drawing.texts.get(item, 0) for item in objects])[which]
    text = np.column_stack([pieces.boxes, order, brightness])

    is_invisible = (modes == _INVISIBLE) | ((modes == _FILLED) & (opacity == 0))
    is_layer = _is_text_layer(text, is_invisible, drawing.pictures, frame)
    is_outside = ~boxes.touch(text, np.array([0, 0, frame.width, frame.height]))
    # Some fonts give no heights, so the size of the font decides.
    is_tiny = heights(text) < 2 * _SMALLEST
    if is_tiny.any():
        is_tiny[is_tiny] = widths(text)[is_tiny] < _SMALLEST / 2 * (pieces.ends - pieces.starts)[is_tiny]
        is_tiny[is_tiny] = characters.sizes(pieces.starts[is_tiny])[0] <= _SMALLEST
    is_hidden = ((is_invisible | is_tiny) & ~is_layer) | is_outside

    is_clipped = are_clipped(objects)
    if drawing.clipped:
        is_clipped |= [item in drawing.clipped for item in objects]
    is_suspect = is_clipped[which] | (opacity < _CLEAR_CONTRAST) | _may_blend_in(text, drawing.areas) | has_layers
    is_suspect &= ~is_hidden & ~is_layer
    if is_suspect.any():
        is_hidden[is_suspect] = _leave_no_ink(page, frame, text[is_suspect], unique[which[is_suspect]])
    return is_hidden, is_layer


def _is_text_layer(text: Floats, is_invisible: Flags, pictures: Floats, frame: Frame) -> Flags:
    """Return which text is invisible on a picture, or lies under one of half the page, if most text on them is so."""
    if not len(pictures):
        return np.zeros(len(text), bool)
    is_on_picture = with_any(text, pictures, centred_in)
    large = pictures[widths(pictures) * heights(pictures) > frame.width * frame.height / 2]
    is_layer = (is_on_picture & is_invisible) | with_any(text, large, _is_under)
    is_layer &= widths(text)[is_layer].sum() > widths(text)[is_on_picture].sum() / 2
    return is_layer


def _is_under(text: Floats, area: Floats) -> Flags:
    return centred_in(text, area) & (text[..., ORDER] < area[..., ORDER])


def _may_blend_in(text: Floats, areas: Floats) -> Flags:
    """Return which text is under an area, or has about the brightness of what is behind it."""
    is_light = text[:, BRIGHTNESS] > 1 - _CLEAR_CONTRAST
    if not len(areas):
        return is_light

    def threatens(text: Floats, area: Floats) -> Flags:
        is_alike = abs(text[..., BRIGHTNESS] - area[..., BRIGHTNESS]) < _CLEAR_CONTRAST
        return centred_in(text, area) & (is_alike | (text[..., ORDER] < area[..., ORDER]))

    if is_light.any():
        is_light[is_light] = ~with_any(
            text[is_light], areas[areas[:, BRIGHTNESS] < 1 - 2 * _CLEAR_CONTRAST], centred_in
        )
    return is_light | with_any(text, areas, threatens)


def _leave_no_ink(page: pypdfium2.PdfPage, frame: Frame, places: Floats, objects: Integers) -> Flags:
    """Return for each place whether it looks the same without these text objects."""
    scale = min(1.0, _LONGEST_SIDE / max(frame.width, frame.height))
    page.set_rotation(90 * frame.quarters)
    # Only the middle of a box counts, since its edges may hold ink of the neighbours.
    margins = np.column_stack([np.minimum(widths(places), heights(places)), heights(places)]) * [0.15, 0.2]
    inner = np.column_stack([np.floor((places[:, :2] + margins) * scale), np.ceil((places[:, 2:4] - margins) * scale)])
    inner = np.where((heights(places) < 3)[:, None], inner + np.array([-1, -3, 1, 1]), inner)
    size = np.ceil([frame.width * scale, frame.height * scale])
    inner = np.clip(inner, 0, [*size, *size]).astype(int)
    area = [*inner[:, :2].min(axis=0).tolist(), *inner[:, 2:].max(axis=0).tolist()]
    inner -= area[:2] * 2

    def drawn() -> Integers:
        bitmap = pypdfium2.PdfBitmap.new_native(
            max(area[2] - area[0], 1), max(area[3] - area[1], 1), pypdfium2.raw.FPDFBitmap_BGRx
        )
        bitmap.fill_rect((255, 255, 255, 255), 0, 0, bitmap.width, bitmap.height)
        pypdfium2.raw.FPDF_RenderPageBitmap(bitmap, page, -area[0], -area[1], int(size[0]), int(size[1]), 0, 0)
        pixels: Integers = bitmap.to_numpy().reshape(bitmap.height, -1)
        return pixels

    leaves_no_ink, before = np.zeros(len(places), bool), drawn()
    for layer in _layers(places, objects):
        each("FPDFPageObj_SetIsActive", np.unique(objects[layer]).tolist(), False)
        after = drawn()
        changed = np.maximum(before, after) - np.minimum(before, after) > _FAINTEST
        leaves_no_ink[layer] = [
            not np.count_nonzero(changed[top:bottom, _CHANNELS * left : _CHANNELS * right])
            for left, top, right, bottom in inner[layer].tolist()
        ]
        before = after
    each("FPDFPageObj_SetIsActive", np.unique(objects).tolist(), True)
    return leaves_no_ink


def _layers(text: Floats, objects: Integers) -> Iterator[Integers]:
    """Yield the indices of the text from the bottom up, so that a correction's ink is not taken for the original's."""

    def lies_on(upper: Floats, lower: Floats) -> Flags:
        is_level = shared(upper, lower, 1) > 0.7 * np.minimum(heights(upper), heights(lower))
        return is_level & (shared(upper, lower, 0) > heights(upper) / 2) & (lower[..., ORDER] < upper[..., ORDER])

    left = np.arange(len(text))
    for _ in range(_MOST_LAYERS - 1):
        is_higher = np.isin(objects[left], objects[left][with_any(text[left], text[left], lies_on)])
        if not is_higher.any():
            break
        yield left[~is_higher]
        left = left[is_higher]
    yield left
