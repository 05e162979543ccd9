"""What the styles of an OpenDocument text or spreadsheet decide."""

import zipfile
from collections.abc import Iterable
from functools import cache

from llmchat.core.documents.office_xml import Element, attribute, parse

_WHITE = "#ffffff"


def member(archive: zipfile.ZipFile, name: str) -> list[Element]:
    """Return the root of an XML file in the archive, as a list that is empty if there is no such file."""
    return [parse(archive.read(name))] if name in archive.namelist() else []


class Styles:
    def __init__(self, roots: Iterable[Element] = ()) -> None:
        self._properties: dict[str, dict[str, str]] = {}
        self._parents: dict[str, str] = {}
        self.properties = cache(self._inherited)
        for root in roots:
            self.add(root)

    def add(self, root: Element) -> None:
        for style in root.iter("{*}style"):
            name = attribute(style, "name")
            self._parents[name] = attribute(style, "parent-style-name")
            self._properties[name] = {key.rpartition("}")[2]: text for group in style for key, text in group.items()}

    def _inherited(self, name: str) -> dict[str, str]:
        """Return the properties of a style, with those that it inherits."""
        found, seen = dict[str, str](), set[str]()
        while name in self._properties and name not in seen:
            seen.add(name)
            found, name = self._properties[name] | found, self._parents[name]
        return found

    def is_invisible(self, names: Iterable[str]) -> bool:
        """Return whether text has the colour of its background. `names` are the styles around it, innermost first."""
        layers = [self.properties(name) for name in names]
        if any(layer.get("fill", "none") not in ("none", "solid") for layer in layers):  # a gradient or a picture
            return False
        fills = (layer.get("fill-color") if layer.get("fill") == "solid" else None for layer in layers)
        backgrounds = (fill or layer.get("background-color") for fill, layer in zip(fills, layers, strict=True))
        background = next((colour for colour in backgrounds if colour not in (None, "transparent")), None) or _WHITE
        coloured = next((layer for layer in layers if "color" in layer or "use-window-font-color" in layer), {})
        return (
            coloured.get("use-window-font-color") != "true" and coloured.get("color", "").lower() == background.lower()
        )

    def is_raised(self, name: str) -> bool:
        """Return whether the style's text position is "super", or a share of the line's height above 0."""
        position = self.properties(name).get("text-position", "0").split()[0]
        return position == "super" or (position != "sub" and float(position.rstrip("%")) > 0)
