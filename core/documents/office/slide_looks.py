"""What a slide shows of its layout and its master, and which of its text has the colour of its background."""

from collections.abc import Iterator
from typing import NamedTuple

from llmchat.core.documents.office_xml import Element, attribute, find, find_all, name

ON, OFF = ("1", "true"), ("0", "false")

_FILLS = ("noFill", "solidFill", "gradFill", "blipFill", "pattFill", "grpFill")
_NAMED_COLOURS = {"white": "FFFFFF", "black": "000000"}
_SHAPES = ("sp", "pic", "grpSp", "graphicFrame", "AlternateContent")


class _Box(NamedTuple):
    left: int
    top: int
    right: int
    bottom: int


class SlideLook:
    def __init__(self, layers: list[Element], theme: Element) -> None:
        """`layers` are the slide, its layout and its master. A colour is RRGGBB, or None if it is not known."""
        self._layers, self._palette = layers, find(theme, "themeElements/clrScheme")
        maps = (one for layer in layers for one in layer.iter("{*}overrideClrMapping", "{*}clrMap"))
        self._roles = dict(next((one.attrib for one in maps), {}))  # such as "bg1", with its name in the palette
        self.inherited = list(self._inherited_shapes())

    def _inherited_shapes(self) -> Iterator[Element]:
        """Yield the shapes that the slide shows from its layout and master. Their placeholders are only prompts."""
        for layer, below in zip(self._layers, self._layers[1:], strict=False):
            if layer.get("showMasterSp") in OFF:
                return
            yield from (shape for shape in _shapes(below) if not _is_placeholder(shape))

    def blends_in(self, run: Element) -> bool:
        """Return whether a run is given the very colour that lies behind it."""
        looks = find(run, "rPr")
        if any(find(looks, path) is not None for path in ("hlinkClick", "ln/solidFill", "effectLst/*", "highlight")):
            return False
        colour = self._colour(find(looks, "solidFill"))
        return colour is not None and colour == self._background(run)

    def _background(self, run: Element) -> str | None:
        holder: Element = next(run.iterancestors("{*}tc", "{*}sp"), None)
        fill = _fill(find(holder, "tcPr" if name(holder) == "tc" else "spPr"))
        if fill is not None and name(fill) != "noFill":
            return self._colour(fill)
        # A table's style, a shape's style or a placeholder's layout may paint it. In a group, places are relative.
        if name(holder) != "sp" or name(holder.getparent()) != "spTree" or self._may_paint(holder):
            return None
        others = [shape for shape in (*_shapes(self._layers[0]), *self.inherited) if shape is not holder]
        if any(self._may_paint(shape) and _may_overlap(_box(shape), _box(holder)) for shape in others):
            return None
        paper = next((one for layer in self._layers for one in find_all(layer, "cSld/bg/*")), None)
        if paper is None:
            return _NAMED_COLOURS["white"]
        if name(paper) == "bgRef":  # the first of a theme's backgrounds is the plain one
            return self._colour(paper) if paper.get("idx") == "1001" else None
        return self._colour(find(paper, "solidFill"))

    def _may_paint(self, shape: Element) -> bool:
        if name(shape) != "sp":
            return True
        if (fill := _fill(find(shape, "spPr"))) is not None:
            return name(fill) != "noFill"
        if _is_placeholder(shape):
            models = (one for layer in self._layers[1:] for one in _shapes(layer) if _is_placeholder(one))
            return any(name(_fill(find(one, "spPr"))) not in ("", "noFill") for one in models)
        return attribute(find(shape, "style/fillRef"), "idx", "0") != "0"

    def _colour(self, fill: Element) -> str | None:
        colour = find(fill, "*") if name(fill) in ("solidFill", "bgRef") else None
        if colour is None or len(colour):  # its children would lighten it, or let what is behind it through
            return None
        if name(colour) == "schemeClr":
            colour = find(self._palette, f"{self._roles.get(colour.get('val'), colour.get('val'))}/*")
        written = attribute(colour, "lastClr") or attribute(colour, "val")
        return _NAMED_COLOURS.get(written, written.upper()) or None


def _shapes(layer: Element) -> list[Element]:
    return [shape for shape in find_all(layer, "cSld/spTree/*") if name(shape) in _SHAPES]


def _is_placeholder(shape: Element) -> bool:
    return find(shape, "*/nvPr/ph") is not None


def _fill(properties: Element) -> Element:
    return next((one for one in find_all(properties, "*") if name(one) in _FILLS), None)


def _box(shape: Element) -> _Box | None:
    """Return where a shape lies, or None if it is turned or has its place from the layout."""
    frame = next(shape.iter("{*}xfrm"), None)
    if find(frame, "off") is None or attribute(frame, "rot", "0") != "0":
        return None
    left, top = (int(attribute(find(frame, "off"), key, "0")) for key in ("x", "y"))
    width, height = (int(attribute(find(frame, "ext"), key, "0")) for key in ("cx", "cy"))
    return _Box(left, top, left + width, top + height)


def _may_overlap(one: _Box | None, other: _Box | None) -> bool:
    if one is None or other is None:
        return True
    return one.left < other.right and other.left < one.right and one.top < other.bottom and other.top < one.bottom
