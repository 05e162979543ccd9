"""A Word document as Markdown, with its tracked changes accepted."""

import re
from collections import Counter
from functools import cached_property
from itertools import groupby

from llmchat.core.documents import markdown
from llmchat.core.documents.cell_numbers import repeated
from llmchat.core.documents.office_xml import (
    Element,
    Package,
    attribute,
    find,
    find_all,
    is_on,
    name,
    parse,
    texts,
    value,
)
from llmchat.core.documents.reading import HIDDEN_TEXT, counts
from llmchat.core.documents.word.equations import latex
from llmchat.core.documents.word.styles import Styles, own_properties
from llmchat.core.documents.word.table_styles import nearest
from llmchat.core.text import decode
from llmchat.core.values.pictures import media_type

MAX_COLUMNS = 63  # Word's own limit
SCAN = "\ue000scan\ue000"  # stands in the text for each of `Document.scans`

_LEAST_SCAN = 45  # square inches; within Word's usual margins, a page has 58
_FEW_CHARACTERS = 200  # a document of scans has no more of its own, such as page numbers
_EMU_IN_AN_INCH, _POINTS_IN_AN_INCH = 914_400, 72
_CHARACTERS = {"tab": "\t", "ptab": "\t", "br": "\n", "cr": "\n", "noBreakHyphen": "-"}
# Properties, deleted text, and a word's pronunciation.
_UNSEEN = {"pPr", "rPr", "tcPr", "sdtPr", "del", "moveFrom", "rt"}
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
        self.scans: list[bytes] = []  # the pictures of whole pages that `text` has met
        self._objects = Counter[str]()
        self._has_hidden_text = False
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

    @property
    def left_out(self) -> list[str]:
        """The names of what `text` has left out."""
        return [HIDDEN_TEXT] * self._has_hidden_text + counts(self._objects)

    def _margins(self, kind: str) -> list[str]:
        """Return the headers or footers. Word keeps those for the first and for even pages when they are turned off."""
        document = self._package.document
        is_shown = {
            "first": any(map(is_on, document.iter("{*}titlePg"))),
            "even": any(is_on(find(root, "evenAndOddHeaders")) for root in self._package.parts("settings")),
        }
        references = [(attribute(one, "id"), attribute(one, "type")) for one in document.iter(f"{{*}}{kind}Reference")]
        unused = {id for id, _ in references} - {id for id, pages in references if is_shown.get(pages, True)}
        parts = self._package.linked_parts(kind)
        self._has_hidden_text |= any(text.strip() for id in unused for text in texts(parts.get(id), "t"))
        return markdown.margins(kind, (self._inside(part) for id, part in parts.items() if id not in unused))

    def _mark(self, element: Element) -> str:
        if name(element) != "r":
            return ""
        if self._styles.is_set(element, "strike") or self._styles.is_set(element, "dstrike"):
            return markdown.STRUCK
        if attribute(self._styles.run_property(element, "vertAlign"), "val") == "superscript":
            return markdown.RAISED
        own = own_properties(element)
        return "**" if is_on(own.get("b")) else "*" if is_on(own.get("i")) else ""

    def _picture(self, picture: Element) -> str:
        """Name a picture. One that fills most of a page is a scan, whose place in the text is marked."""
        frame = next(picture.iterancestors("{*}inline", "{*}anchor", "{*}shape"), None)
        if any(name(holder) in ("hdr", "ftr", "object") for holder in picture.iterancestors()):
            return ""  # a logo, or how an embedded object looks
        data = self._package.linked(attribute(find(picture, "blipFill/blip"), "embed") or attribute(picture, "id"))
        is_backdrop = attribute(frame, "behindDoc") in ("1", "true") and self._has_much_text
        if _square_inches(frame) >= _LEAST_SCAN and media_type(data) and not is_backdrop:
            self.scans.append(data)
            return f"\n\n{SCAN}\n\n"
        self._objects["picture"] += 1
        return "" if _description(find(frame, "docPr")) else markdown.picture(attribute(frame, "alt"))

    @cached_property
    def _has_much_text(self) -> bool:
        return sum(map(len, texts(self._package.document, "t"))) > _FEW_CHARACTERS

    def _inside(self, element: Element) -> str:
        """Return the text of the children. Word starts a run at every edit, so runs that look alike are joined."""
        pieces = [(self._mark(child), text) for child in element if (text := self._text(child))]
        alike = groupby(pieces, key=lambda piece: piece[0])
        return "".join(markdown.marked(mark, "".join(text for _, text in group)) for mark, group in alike)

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
                return self._table(element)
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
                return markdown.picture(description) if (description := _description(element)) else ""
            case "pic" | "imagedata":  # the latter in files that began as DOC
                return self._picture(element)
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
                self._objects["embedded object"] += 1
                return "[embedded object]"
        return _CHARACTERS.get(kind) or self._inside(element)

    def _leaves_out(self, run: Element) -> bool:
        """Return whether the run is hidden. One without words, such as an index entry, is worth no notice."""
        if hidden := self._styles.is_hidden(run):
            self._has_hidden_text |= any(text.strip() for text in texts(run, "t"))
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

    def _table(self, table: Element) -> str:
        rows = list[list[str]]()
        origins: dict[int, str] = {}  # by column, the last cell that is not a part of the one above it
        for row in nearest(table, "tr"):
            if find(row, "trPr/del") is not None:
                continue
            rows.append(cells := [""] * min(int(value(row, "trPr/gridBefore", "0")), MAX_COLUMNS))
            for cell in nearest(row, "tc"):
                merge, text = find(cell, "tcPr/vMerge"), self._inside(cell)
                if merge is not None and attribute(merge, "val") != "restart" and not text.strip():
                    text = repeated(origins.get(len(cells), ""))
                else:
                    origins[len(cells)] = text
                cells += [text] + [""] * (min(int(value(cell, "tcPr/gridSpan", "1")), MAX_COLUMNS) - 1)
        return markdown.table(rows)

    def _reference(self, kind: str, id: str) -> str:
        """Return a comment, or the mark of a footnote or endnote, whose text then follows the document."""
        if (note := self._notes.pop((kind, id), None)) is None:
            return ""
        if kind == "comment":
            return " " + markdown.comment(attribute(note, "author"), self._inside(note))
        self._cited.append(note)
        return f"[^{len(self._cited)}]"

    def _inserted_file(self, data: bytes) -> str:
        """Return the text of a web page or another document, which programs that export to Word often just wrap."""
        if data.startswith(b"PK"):
            document = Document(data)
            text = document.text()
            self._has_hidden_text |= document._has_hidden_text
            self._objects += document._objects
            self.scans += document.scans
            return text
        from llmchat.core.documents import web

        is_archive = re.match(rb"(?i)\s*mime-version:", data)
        text, hides = web.page_text(web.from_mhtml(data) if is_archive else decode(data, "A file inside the document"))
        self._has_hidden_text |= hides
        return text


def _description(properties: Element) -> str:
    return attribute(properties, "descr") or attribute(properties, "title")


def _square_inches(frame: Element) -> float:
    if (extent := find(frame, "extent")) is not None:
        return int(extent.get("cx", 0)) * int(extent.get("cy", 0)) / _EMU_IN_AN_INCH**2
    sides = re.findall(r"(?<![\w-])(?:width|height):([0-9]+)[.0-9]*(pt|in)", attribute(frame, "style"))
    inches = [int(number) / (_POINTS_IN_AN_INCH if unit == "pt" else 1) for number, unit in sides]
    return inches[0] * inches[1] if len(inches) == 2 else 0


def _form_field(field: Element) -> str:
    """Return a check box, or the entry that is chosen in a list."""
    if (box := find(field, "checkBox")) is not None:
        checked = find(box, "checked")
        return markdown.checkbox(is_on(find(box, "default") if checked is None else checked))
    choices = [attribute(entry, "val") for entry in find_all(field, "ddList/listEntry")]
    chosen = int(value(field, "ddList/result", "0"))
    return choices[chosen] if chosen < len(choices) else ""


def _chart(data: bytes) -> str:
    """Return a chart's titles, and a table of the values that it draws."""
    if not data:
        return ""
    chart, rows = parse(data), list[list[str]]()
    for series in chart.iter("{*}ser"):
        title = " ".join(texts(find(series, "tx"), "v"))
        places = ["", *texts(find(series, "cat"), "v"), *texts(find(series, "xVal"), "v")]
        if places not in rows:
            rows.append(places)
        rows.append([title, *texts(find(series, "val"), "v"), *texts(find(series, "yVal"), "v")])
    return f"[chart: {' '.join(texts(chart, 't'))}]{markdown.table(rows)}"


def _diagram(data: bytes) -> str:
    """Return the words in a SmartArt diagram."""
    boxes = ["".join(texts(box, "t")) for box in parse(data).iter("{*}p")] if data else []
    return f"[diagram: {'; '.join(filter(None, boxes))}]"
