"""The XML parts of an Office file. Names are taken without their namespace, of which the standard has two sets."""

import io
import posixpath
import zipfile
from collections.abc import Iterator, Mapping
from functools import cache, cached_property, lru_cache
from typing import Any
from urllib.parse import unquote

from lxml import etree

Element = Any  # lxml has no type annotations

_XML = (".xml", ".rels")
_HEAD = 1024  # bytes that are kept of any other part, so that its kind can be told
_PARSER = etree.XMLParser(resolve_entities=False, remove_comments=True, remove_pis=True)


class Package:
    """A DOCX, XLSX or PPTX file: a ZIP archive of parts, which refer to each other by links with an id and a kind."""

    def __init__(self, data: bytes, usual_main: str = "word/document.xml") -> None:
        self._archive = zipfile.ZipFile(io.BytesIO(data))
        self._names = {entry.lower().replace("\\", "/"): entry for entry in self._archive.namelist()}
        self._links = cache(self._read_links)
        self._main_path = next(iter(self.paths("officeDocument", "")), usual_main)
        self.main = self.read(self._main_path)

    @cached_property
    def document(self) -> Element:
        return parse(self.main)

    def paths(self, kind: str, source: str | None = None) -> list[str]:
        """Return the parts that `source`, or else the main part, links to as its "styles", "header" and so on."""
        links = self._links(self._main_path if source is None else source)
        return [path for linked_as, path in links.values() if linked_as == kind]

    def parts(self, kind: str, source: str | None = None) -> list[Element]:
        """Return the parts of `paths`, parsed."""
        return [parse(self.read(path)) for path in self.paths(kind, source)]

    def linked_parts(self, kind: str) -> dict[str, Element]:
        """Return the main part's parts of that kind, parsed, by the ids of their links."""
        links = self._links(self._main_path).items()
        return {id: parse(self.read(path)) for id, (linked_as, path) in links if linked_as == kind}

    def path_of(self, id: str) -> str:
        """Return where a link of the main part leads. Raise KeyError if that lies outside the package."""
        return self._links(self._main_path)[id][1]

    def linked(self, id: str) -> bytes:
        """Return the part that a link of the main part leads to, or nothing if that lies outside the package."""
        return self.read(self.path_of(id)) if id in self._links(self._main_path) else b""

    def read(self, path: str) -> bytes:
        return self._archive.read(self._names[path.lower()])

    def _read_links(self, source: str) -> dict[str, tuple[str, str]]:
        """Return, by its id, the kind and the path of each link from `source` to another part."""
        folder, file = posixpath.split(source)
        list_path, links = posixpath.join(folder, "_rels", f"{file}.rels"), {}
        for link in parse(self.read(list_path)) if list_path.lower() in self._names else ():
            target = unquote(link.get("Target", "")).replace("\\", "/")
            path = posixpath.normpath(posixpath.join(folder, target)).lstrip("/")
            if path.lower() in self._names:
                links[link.get("Id")] = link.get("Type", "").rpartition("/")[2], path
        return links


def with_parts(data: bytes, parts: Mapping[str, Element]) -> bytes:
    """Return a copy of a ZIP archive in which these members are replaced."""
    archive, copy = zipfile.ZipFile(io.BytesIO(data)), io.BytesIO()
    edited = {path.lower(): root for path, root in parts.items()}
    with zipfile.ZipFile(copy, "w") as written:
        for path in dict.fromkeys(archive.namelist()):
            if path.lower() in edited:
                written.writestr(path, etree.tostring(edited[path.lower()], encoding="utf-8"))
            else:  # pictures and films are only named, and they are most of a file
                written.writestr(path, archive.read(path) if path.endswith(_XML) else archive.open(path).read(_HEAD))
    return copy.getvalue()


def parse(data: bytes) -> Element:
    return etree.fromstring(data, _PARSER)


def streamed(xml: bytes, *names: str) -> Iterator[Element]:
    """Yield each element of these names as it ends, and then drop it, so that a large sheet is never one tree."""
    tags = [f"{{*}}{one}" for one in names]
    options = {"resolve_entities": False, "remove_comments": True, "remove_pis": True, "huge_tree": True}
    for _, element in etree.iterparse(io.BytesIO(xml), tag=tags, **options):
        yield element
        element.clear()
        if (before := element.getprevious()) is not None:
            element.getparent().remove(before)


def texts(element: Element, wanted: str) -> list[str]:
    """Return the text of each descendant of that name."""
    return [] if element is None else [one.text or "" for one in element.iter(f"{{*}}{wanted}")]


def name(element: Element) -> str:
    return "" if element is None else _without_namespace(element.tag)


@lru_cache(maxsize=4096)
def _without_namespace(tag: object) -> str:
    return str(tag).rpartition("}")[2]


@cache
def _steps(path: str) -> list[str]:
    return [f"{{*}}{step}" for step in path.split("/")]


def find_all(element: Element, path: str) -> list[Element]:
    """Return the elements at a path of names, such as "pPr/numPr". None has no children."""
    found = [] if element is None else [element]
    for step in _steps(path):
        if len(found) == 1:  # as is usual, and twice as fast
            found = list(found[0].iterchildren(step))
        elif found:
            found = [child for parent in found for child in parent.iterchildren(step)]
    return found


def find(element: Element, path: str) -> Element:
    """Return the first element at the path, or None."""
    found = find_all(element, path)
    return found[0] if found else None


def attribute(element: Element, wanted: str, usual: str = "") -> str:
    for key, text in () if element is None else element.items():
        if _without_namespace(key) == wanted:
            return str(text)
    return usual


def value(element: Element, path: str, usual: str = "") -> str:
    """Return the attribute `val` of the element at the path, which is how most properties are written."""
    return attribute(find(element, path), "val", usual)


def is_on(switch: Element) -> bool:
    """Return whether a switch such as <b/> is there, and does not say that it is off."""
    return switch is not None and attribute(switch, "val") not in ("0", "false", "off")
