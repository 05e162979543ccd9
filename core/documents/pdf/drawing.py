"""What a page draws besides text: pictures, filled areas, rules and the boxes of a printed form."""

from collections.abc import Callable, Iterator

import numpy as np

from llmchat.core.documents.pdf import boxes
from llmchat.core.documents.pdf.boxes import Frame, heights, widths
from llmchat.core.documents.pdf.bulk import Flags, Floats, call, each, outputs

ORDER, BRIGHTNESS = 4, 5  # the columns after a box: its place in the order of drawing, and its colour from 0 to 1

_TEXT, _PATH, _PICTURE, _SHADING, _FORM = range(1, 6)  # PDFium's types of object
_THICKEST_RULE = 3.5  # points
_SMALLEST_TICK_BOX, _LARGEST_TICK_BOX = 6, 20
_MOST_SMALL_PATHS = 3000  # more are a map or a chart, and no form


class Drawing:
    def __init__(self, page: int, frame: Frame) -> None:
        self.texts: dict[int, int] = {}  # the place of each text object in the order of drawing
        self.clipped: set[int] = set()  # the objects in a form XObject that is itself clipped
        self._shapes: list[tuple[list[int], Floats]] = []
        self._count = 0
        self._add(each("FPDFPage_GetObject", page, range(call("FPDFPage_CountObjects", page))), frame.matrix)
        self._objects = np.array([item for items, _ in self._shapes for item in items], np.int64)
        shapes = np.concatenate([rows for _, rows in self._shapes]) if self._shapes else np.zeros((0, 6))
        self.shapes = shapes[:, :5]
        self.pictures = self.rules = self.areas = shapes
        if len(shapes):
            self._is_path = shapes[:, 5] == _PATH
            is_thin = np.minimum(widths(shapes), heights(shapes)) <= _THICKEST_RULE
            self.pictures = self.shapes[shapes[:, 5] == _PICTURE]
            self.rules = self.shapes[is_thin & self._is_path]
            self.areas = self._filled_areas(~is_thin)

    def tick_boxes(self, has_label: Callable[[Floats], bool]) -> Iterator[tuple[Floats, bool]]:
        """Yield each small square or circle with a label that is empty or holds a mark, and whether it holds one."""
        if not len(self.shapes):
            return
        sides = np.maximum(widths(self.shapes), heights(self.shapes))
        is_small = self._is_path & (sides <= _LARGEST_TICK_BOX)
        is_square = is_small & (sides >= _SMALLEST_TICK_BOX) & (abs(widths(self.shapes) - heights(self.shapes)) < 1)
        if not is_square.any() or is_small.sum() > _MOST_SMALL_PATHS:
            return
        small, sides, is_square = self.shapes[is_small], sides[is_small], is_square[is_small]
        paths = self._objects[is_small]
        is_stroked = outputs("FPDFPath_GetDrawMode", None, paths.tolist(), np.int32, 2)[:, 1] != 0
        is_free = np.ones(len(small), bool)
        for at in sorted(np.flatnonzero(is_square), key=lambda at: -sides[at]):
            if not is_free[at]:
                continue
            inside = boxes.centred_in(small, small[at])
            is_free &= ~inside
            if has_label(small[at, :4]):
                # A box is often drawn twice, filled and then outlined. A cross may reach from corner to corner.
                is_ticked = (inside & ((sides < 0.75 * sides[at]) | ~is_square)).any() or any(
                    map(_is_open, paths[inside].tolist())
                )
                if is_ticked or (inside & is_stroked).any():
                    yield small[at, :4], bool(is_ticked)

    def _add(self, objects: list[int], matrix: Floats, is_clipped: bool = False) -> None:
        """Add the objects of the page, or of a form XObject with this transform."""
        kinds = each("FPDFPageObj_GetType", objects)
        if is_clipped:
            self.clipped.update(objects)
        if kinds.count(_TEXT) == len(kinds):
            self.texts.update(zip(objects, range(self._count, self._count + len(objects)), strict=True))
            self._count += len(objects)
            return
        shapes, facts = [], []
        for item, kind in zip(objects, kinds, strict=True):
            self._count += 1
            if kind == _TEXT:
                self.texts[item] = self._count - 1
            elif kind == _FORM:
                inner = outputs("FPDFPageObj_GetMatrix", None, [item], np.float32, 6, 1).reshape(3, 2) @ matrix[:2]
                inner[2] += matrix[2]
                indices = range(call("FPDFFormObj_CountObjects", item))
                self._add(each("FPDFFormObj_GetObject", item, indices), inner, is_clipped or are_clipped([item])[0])
            else:
                shapes.append(item)
                facts.append((self._count - 1, kind))
        if shapes:
            bounds = boxes.moved(outputs("FPDFPageObj_GetBounds", None, shapes, np.float32, 4), matrix)
            self._shapes.append((shapes, np.column_stack([bounds, facts])))

    def _filled_areas(self, is_wide: Flags) -> Floats:
        """Return what could lie behind text or cover it. The brightness of a picture or a gradient is NaN."""
        chosen = np.flatnonzero(is_wide)
        is_path = self._is_path[chosen]
        objects = self._objects[chosen].tolist()
        is_filled = outputs("FPDFPath_GetDrawMode", None, objects, np.int32, 2)[:, 0] != 0
        colours = fill_colours(objects)
        brightness = np.where(is_path & (colours[:, 1] == 1), colours[:, 0], np.nan)
        areas: Floats = np.column_stack([self.shapes[chosen], brightness])[is_filled | ~is_path]
        return areas


def _is_open(path: int) -> bool:
    """Return whether the path ends elsewhere than it began, as a cross or a tick does and a box does not."""
    ends = each("FPDFPath_GetPathSegment", [path, path], [0, call("FPDFPath_CountSegments", path) - 1])
    first, last = outputs("FPDFPathSegment_GetPoint", None, ends, np.float32, 2)
    return not (np.allclose(first, last, atol=0.1) or call("FPDFPathSegment_GetClose", ends[1]))


def are_clipped(objects: list[int]) -> Flags:
    return np.array(each("FPDFClipPath_CountPaths", each("FPDFPageObj_GetClipPath", objects))) > 0


def fill_colours(objects: list[int]) -> Floats:
    """Return the brightness and the opacity of each object, from 0 to 1."""
    colours = outputs("FPDFPageObj_GetFillColor", None, objects, np.uint32, 4)
    weighted: Floats = colours @ np.array([[299, 0], [587, 0], [114, 0], [0, 1000]]) / 255_000
    return weighted
