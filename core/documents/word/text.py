"""A Word document as Markdown, with its tracked changes accepted."""

import re
from collections.abc import Iterator
from itertools import groupby

from llmchat.core.documents import markdown
from llmchat.core.documents.word.equations import latex
from llmchat.core.documents.word.package import (
    Element,
    Package,
    attribute,
    find,
    find_all,
    is_on,
    name,
    parse,
    value,
)
from llmchat.core.documents.word.styles import Styles
from llmchat.core.text import decode, one_line

MAX_COLUMNS = 63  # Word's own limit

_CHARACTERS = {"tab": "\t", "ptab": "\t", "br": "\n", "cr": "\n", "noBreakHyphen": "-"}
_UNSEEN = {"pPr", "rPr", "sdtPr", "del", "moveFrom", "rt"}  # properties, deleted text, and a word's pronunciation
_MARKS = {"strike": "~~", "dstrike": "~~", "b": "**", "i": "*"}  # the first that a run has is shown
# Two old fonts draw these in the places of other characters.
_SYMBOLS = {
    "Symbol": dict(
        zip(
            "abcdefghiklmnpqrstuwxyzDFGLPQSWXY£¥¬®°±³´·¸¹»Öå",
            "αβχδεφγηικλμνπθρστυωξψζΔΦΓΛΠΘΣΩΞΨ≤∞←→°±≥×•÷≠≈√∑",
            strict=True,
        )
    ),
    "Wingdings": dict(zip("JLo¨ßàçèûüýþ", "☺☹☐☐←→←→✗✓☒☑", strict=True)),
}


class Document:
    def __init__(self, data: bytes) -> None:
        self.embedded = 0  # objects of other programs, which `text` left out
        self.has_hidden_text = False  # which `text` left out as well
        self._package = Package(data)
        self._styles = Styles(self._package)
        self._notes = {
            (kind, attribute(note, "id")): note
            for kind in ("footnote", "endnote", "comment")
            for part in self._package.parts(f"{kind}s")
            for note in part
        }
        self._cited: list[Element] = []

    def text(self) -> str:
        blocks = [*self._margins("header"), self._inside(self._package.document)]
        for number, note in enumerate(self._cited, 1):  # which may cite more
            blocks.append(f"[^{number}]: {self._inside(note).strip()}")
        return markdown.tidied("\n\n".join([*blocks, *self._margins("footer")]))

    def _margins(self, kind: str) -> list[str]:
        """Each header or footer once, unless it is only a page's number."""
        texts = dict.fromkeys(one_line(self._inside(part)) for part in self._package.parts(kind))
        return [f"[{kind}: {text}]" for text in texts if any(map(str.isalpha, text))]

    def _inside(self, element: Element) -> str:
        """Word cuts a sentence into runs at every edit, so neighbours that look alike are joined."""
        pieces = [(_mark(child), text) for child in element if (text := self._text(child))]
        alike = groupby(pieces, key=lambda piece: piece[0])
        return "".join(_marked(mark, "".join(text for _, text in group)) for mark, group in alike)

    def _text(self, element: Element) -> str:
        kind = name(element)
        if kind in _UNSEEN:
            return ""
        match kind:
            case "t":
                return element.text or ""
            case "r":
                return "" if self._leaves_out(element) else "".join(map(self._text, element))
            case "p":
                return self._paragraph(element)
            case "tbl":
                rows = [row for row in _nearest(element, "tr") if find(row, "trPr/del") is None]
                return markdown.table(list(map(self._cells, rows)))
            case "txbxContent":  # a text box
                return f"\n\n{self._inside(element)}"
            case "oMathPara":
                return "\n".join(f"${self._text(equation)}$" for equation in find_all(element, "oMath"))
            case "oMath":
                for run in list(filter(self._leaves_out, element.iter("{*}r"))):
                    run.getparent().remove(run)
                return f"${latex(element)}$"
            case "footnoteReference" | "endnoteReference" | "commentReference":
                return self._reference(kind.removesuffix("Reference"), attribute(element, "id"))
            case "AlternateContent":  # the same thing twice, the last for older programs
                return next(filter(None, map(self._inside, reversed(element))), "")
            case "docPr":
                return markdown.picture(element.get("descr") or element.get("title") or "")
            case "sym":
                code = int(attribute(element, "char"), 16) & 0xFF  # it may have been moved up to U+F000
                return _SYMBOLS.get(attribute(element, "font"), {}).get(chr(code), "\ufffd")
            case "ffData":
                return _form_field(element)
            case "chart":
                return _chart(self._package.linked(attribute(element, "id")))
            case "relIds":
                return _diagram(self._package.linked(attribute(element, "dm")))
            case "altChunk":
                return self._inserted_file(self._package.linked(attribute(element, "id"))) + "\n\n"
            case "OLEObject":
                self.embedded += 1
        return _CHARACTERS.get(kind) or self._inside(element)

    def _leaves_out(self, run: Element) -> bool:
        """Whether the run is hidden. One without words, such as the field of an index entry, is worth no notice."""
        if hidden := self._styles.is_hidden(run):
            self.has_hidden_text |= any(text.strip() for text in _texts(run, "t"))
        return hidden

    def _paragraph(self, paragraph: Element) -> str:
        is_initial = attribute(find(paragraph, "pPr/framePr"), "dropCap", "none") != "none"
        if is_initial or find(paragraph, "pPr/rPr/del") is not None:  # it runs on into the next
            return self._inside(paragraph)
        heading, label = self._styles.heading(paragraph), self._styles.label(paragraph)
        text = self._inside(paragraph)
        if not text.strip():
            return "\n\n"
        return f"{heading}{label.lstrip() if heading else label}{text}\n\n"

    def _cells(self, row: Element) -> list[str]:
        cells = [""] * min(int(value(row, "trPr/gridBefore", "0")), MAX_COLUMNS)
        for cell in _nearest(row, "tc"):
            columns = min(int(value(cell, "tcPr/gridSpan", "1")), MAX_COLUMNS)
            cells += [self._inside(cell)] + [""] * (columns - 1)
        return cells

    def _reference(self, kind: str, id: str) -> str:
        if (note := self._notes.pop((kind, id), None)) is None:
            return ""
        if kind == "comment":
            return " " + markdown.comment(attribute(note, "author"), self._inside(note))
        self._cited.append(note)
        return f"[^{len(self._cited)}]"

    def _inserted_file(self, data: bytes) -> str:
        """Programs that export to Word often wrap a web page or another document, which Word converts."""
        if data.startswith(b"PK"):
            document = Document(data)
            text = document.text()
            self.has_hidden_text |= document.has_hidden_text
            return text
        from llmchat.core.documents import web

        if re.match(rb"(?i)\s*mime-version:", data):
            return web.page_text(web.from_mhtml(data))
        return web.page_text(decode(data, "A file inside the document"))


def _nearest(element: Element, wanted: str) -> Iterator[Element]:
    """Rows and cells may be wrapped, such as in a form's control."""
    for child in element:
        if name(child) == wanted:
            yield child
        else:
            yield from _nearest(child, wanted)


def _mark(element: Element) -> str:
    if name(element) != "r":
        return ""
    properties = {name(one): one for one in find_all(element, "rPr/*")}
    if attribute(properties.get("vertAlign"), "val") == "superscript":
        return "^"
    return next((mark for switch, mark in _MARKS.items() if is_on(properties.get(switch))), "")


def _marked(mark: str, text: str) -> str:
    if not mark or not (core := text.strip()) or "\n" in core:
        return text
    return text.replace(core, markdown.raised(core) if mark == "^" else f"{mark}{core}{mark}", 1)


def _form_field(field: Element) -> str:
    if (box := find(field, "checkBox")) is not None:
        checked = find(box, "checked")
        return markdown.checkbox(is_on(find(box, "default") if checked is None else checked))
    choices = [attribute(entry, "val") for entry in find_all(field, "ddList/listEntry")]
    chosen = int(value(field, "ddList/result", "0"))
    return choices[chosen] if chosen < len(choices) else ""


def _chart(data: bytes) -> str:
    """Its titles, and the values that it draws."""
    if not data:
        return ""
    chart, rows = parse(data), list[list[str]]()
    for series in chart.iter("{*}ser"):
        title = " ".join(_texts(find(series, "tx"), "v"))
        places = ["", *_texts(find(series, "cat"), "v"), *_texts(find(series, "xVal"), "v")]
        if places not in rows:
            rows.append(places)
        rows.append([title, *_texts(find(series, "val"), "v"), *_texts(find(series, "yVal"), "v")])
    return f"[chart: {' '.join(_texts(chart, 't'))}]{markdown.table(rows)}"


def _diagram(data: bytes) -> str:
    """The words in SmartArt."""
    boxes = ["".join(_texts(box, "t")) for box in parse(data).iter("{*}p")] if data else []
    return f"[diagram: {'; '.join(filter(None, boxes))}]"


def _texts(element: Element, wanted: str) -> list[str]:
    return [] if element is None else [one.text or "" for one in element.iter(f"{{*}}{wanted}")]
