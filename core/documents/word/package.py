"""The parts of a Word or Excel file. Names are taken without their namespace, of which the standard has two sets."""

import io
import posixpath
import zipfile
from collections.abc import Iterator
from functools import cached_property
from typing import Any
from urllib.parse import unquote

from lxml import etree

Element = Any  # lxml has no type annotations

_PARSER = etree.XMLParser(resolve_entities=False, remove_comments=True, remove_pis=True)


class Package:
    def __init__(self, data: bytes, usual_main: str = "word/document.xml") -> None:
        self._archive = zipfile.ZipFile(io.BytesIO(data))
        self._names = {entry.lower().replace("\\", "/"): entry for entry in self._archive.namelist()}
        main = next((path for _, kind, path in self._links("") if kind == "officeDocument"), usual_main)
        self.main = self._read(main)
        self._linked = list(self._links(main))
        self._paths = {id: path for id, _, path in self._linked}

    @cached_property
    def document(self) -> Element:
        return parse(self.main)

    def parts(self, kind: str) -> list[Element]:
        """Those that the document links to as its "styles", "header" and so on."""
        return [self._parsed(path) for _, linked_as, path in self._linked if linked_as == kind]

    def linked(self, id: str) -> bytes:
        """Nothing, for what lies outside the package."""
        return self._read(self._paths[id]) if id in self._paths else b""

    def _links(self, source: str) -> Iterator[tuple[str, str, str]]:
        """The id, kind and path of each part that `source` refers to."""
        folder, file = posixpath.split(source)
        links = posixpath.join(folder, "_rels", f"{file}.rels")
        if links.lower() not in self._names:
            return
        for link in self._parsed(links):
            path = posixpath.normpath(posixpath.join(folder, unquote(link.get("Target", "")))).lstrip("/")
            if path.lower() in self._names:
                yield link.get("Id"), link.get("Type", "").rpartition("/")[2], path

    def _read(self, path: str) -> bytes:
        return self._archive.read(self._names[path.lower()])

    def _parsed(self, path: str) -> Element:
        return parse(self._read(path))


def parse(data: bytes) -> Element:
    return etree.fromstring(data, _PARSER)


def name(element: Element) -> str:
    return str(element.tag).rpartition("}")[2]


def find_all(element: Element, path: str) -> list[Element]:
    """By a path of names, such as "pPr/numPr"."""
    found = [] if element is None else [element]
    for step in path.split("/"):
        found = [child for parent in found for child in parent.iterchildren(f"{{*}}{step}")]
    return found


def find(element: Element, path: str) -> Element:
    """The first, or None."""
    return next(iter(find_all(element, path)), None)


def attribute(element: Element, wanted: str, usual: str = "") -> str:
    attributes = () if element is None else element.items()
    return next((text for key, text in attributes if key.rpartition("}")[2] == wanted), usual)


def value(element: Element, path: str, usual: str = "") -> str:
    """Most properties are an element with one attribute, `val`."""
    return attribute(find(element, path), "val", usual)


def is_on(switch: Element) -> bool:
    """A switch that is there is on, unless it says otherwise."""
    return switch is not None and attribute(switch, "val") not in ("0", "false", "off")
