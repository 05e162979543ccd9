"""HTML as the text that a reader sees, in Markdown so that headings, lists and tables keep their shape."""

import email
import plistlib
import re
from collections.abc import Callable, Sequence
from typing import Any

import webencodings
from bs4 import BeautifulSoup, Tag
from bs4.dammit import EncodingDetector
from markdownify import MarkdownConverter

from llmchat.core.documents import markdown
from llmchat.core.documents.cell_numbers import repeated
from llmchat.core.documents.delimited import as_csv
from llmchat.core.documents.web_styles import apply_styles, child_tags
from llmchat.core.text import codec, decode, one_line

MAX_SPAN = 1000  # columns of one cell, as in HTML's standard

_MACHINERY = ("script", "style", "template", "nav", "iframe", "annotation", "annotation-xml", "datalist")
_UNDRAWN = ("title", "desc", "metadata", "defs", "symbol")  # within SVG
_MATHML = {  # by element, how its children are laid out
    **dict.fromkeys(("msup", "mover"), "{%s}^{%s}"),
    **dict.fromkeys(("msub", "munder"), "{%s}_{%s}"),
    **dict.fromkeys(("msubsup", "munderover"), "{%s}_{%s}^{%s}"),
    "mfrac": r"\frac{%s}{%s}",
    "mroot": "{%s}^{1/{%s}}",
}
_MATHML_ROWS = {"msqrt": r"\sqrt{%s}", "mfenced": "(%s)", "mtd": "%s & ", "mtr": r"%s \\ "}  # around all children
_LONGEST_LABEL = 200  # characters of a merged cell that is repeated in each row
_LARGEST_ICON = 32  # pixels
_INPUTS_WITHOUT_TEXT = ("hidden", "password", "file", "image", "submit", "reset", "button")
_BLOCK_START = re.compile(r"(?m)^( *(?:#+|-|[0-9]+\.) +)?(?!\|)(\S.*)")  # a line, after its heading's or item's mark


class _Converter(MarkdownConverter):
    """Writes Markdown without addresses: they cost many tokens, and a picture's may hold the whole picture."""

    tables_as_csv = False

    def convert_img(self, el: Tag, text: str, parent_tags: Any) -> str:
        """Name a picture, unless it is an icon or says with an empty `alt` that it is decoration."""
        description = str(el.get("alt", "")).strip()
        is_icon = min(_number(el, side, _LARGEST_ICON + 1) for side in ("width", "height")) <= _LARGEST_ICON
        return markdown.picture(description) if description or not (is_icon or el.has_attr("alt")) else ""

    def convert_input(self, el: Tag, text: str, parent_tags: Any) -> str:
        if (kind := str(el.get("type", "")).lower()) in ("checkbox", "radio"):
            return markdown.checkbox(el.has_attr("checked"))
        return "" if kind in _INPUTS_WITHOUT_TEXT else one_line(str(el.get("value", "")))

    def convert_select(self, el: Tag, text: str, parent_tags: Any) -> str:
        """Return what is chosen. If nothing is, a drop-down list shows its first entry."""
        options = el.find_all("option")
        chosen = [option for option in options if option.has_attr("selected")]
        shown = chosen if el.has_attr("multiple") else chosen[-1:] or options[:1]
        return ", ".join(one_line(str(option.get("label") or option.get_text())) for option in shown)

    def convert_math(self, el: Tag, text: str, parent_tags: Any) -> str:
        return f"${el.get('alttext') or _formula(el)}$"

    def convert_sup(self, el: Tag, text: str, parent_tags: Any) -> str:
        return markdown.raised(text.strip())

    def convert_title(self, el: Tag, text: str, parent_tags: Any) -> str:
        return f"{text.strip()}\n\n"

    def convert_li(self, el: Tag, text: str, parent_tags: Any) -> str:
        """Use the number that `page_text` has set. The library would count all earlier items for each one."""
        return markdown.list_item(f"{el['value']}." if el.has_attr("value") else "-", text)

    def process_tag(self, node: Tag, parent_tags: Any = None) -> str:
        convert: Any = super().process_tag  # type: ignore[misc]
        is_struck = node.name in ("s", "del", "strike") or node.has_attr("data-struck")
        if node.name in ("s", "del"):
            node.name = "span"  # or the library would mark it as well
        if node.name == "svg":
            return _drawing(node)
        text = self._table(node, parent_tags) if node.name == "table" else str(convert(node, parent_tags))
        return _struck(text) if is_struck else text

    def _table(self, node: Tag, parent_tags: Any) -> str:
        """Write a table ourselves. The library moves the cells beside a merged one, and puts a layout on one line."""
        convert = self.process_tag
        rows, beside = list[list[Tag]](), list[str]()
        for child in child_tags(node):
            for row in child_tags(child) if child.name in ("thead", "tbody", "tfoot") else [child]:
                if cells := [cell for cell in child_tags(row) if cell.name in ("td", "th")]:
                    rows.append(cells)
                else:
                    beside.append(convert(row, parent_tags))  # such as the caption

        def cell_text(cell: Tag) -> str:
            cell.name = "div"
            text = convert(cell, parent_tags)
            return _struck(text) if cell.parent and cell.parent.has_attr("data-struck") else text

        grid = _grid(rows, cell_text)
        if self.tables_as_csv:
            is_layout = node.find("table") is not None
            lines = ([cell.strip() if is_layout else one_line(cell) for cell in row] for row in grid if any(row))
            text = "\n".join(cell for line in lines for cell in line) if is_layout else as_csv(lines)
            return "\n".join(["", *beside, text, ""])
        return "\n\n".join(["", *beside, markdown.table(grid)])


def _drawing(svg: Tag) -> str:
    """Return the labels in a chart or a diagram."""
    for choices in svg.find_all("switch"):  # a browser draws the first, and the others are for simpler programs
        for fallback in child_tags(choices)[1:]:
            fallback.extract()
    for line in svg.find_all(lambda tag: tag.name in ("br", "p", "div") or tag.has_attr("x") or tag.has_attr("dy")):
        line.insert(0, " ")
    labels = [one_line(label.get_text()) for label in svg.find_all(["text", "foreignobject"])]
    return f" [drawing: {'; '.join(filter(None, labels))}] " if any(labels) else ""


def _formula(element: Tag) -> str:
    """Return MathML as LaTeX. Its bare text would make x squared "x2", and one half "12"."""
    parts = [_formula(child) for child in child_tags(element)]
    layout = _MATHML.get(element.name, "")
    if layout and layout.count("%s") == len(parts):
        return layout % tuple(parts)
    text = "".join(parts) if parts else element.get_text().strip()
    return _MATHML_ROWS.get(element.name, "%s") % text


def _struck(text: str) -> str:
    """Mark each line as struck, once, and leave the marks of headings and lists outside."""
    return _BLOCK_START.sub(
        lambda line: (line[1] or "") + markdown.marked(markdown.STRUCK, line[2].replace(markdown.STRUCK, "")), text
    )


def _grid(rows: list[list[Tag]], text_of: Callable[[Tag], str]) -> list[list[str]]:
    """Return the texts by row and column. A merged cell stands in each of its rows, in its first column."""
    grid: list[list[str]] = []
    covered: dict[int, tuple[int, str]] = {}  # for each column, the first row in which it is free again, and its text
    for number, cells in enumerate(rows):
        line: list[str] = []
        grid.append(line)
        for cell in [*cells, None]:
            while (above := covered.get(len(line), (0, "")))[0] > number:
                line.append(above[1])
            if cell is None:
                break
            texts = [text_of(cell)] + [""] * (min(_number(cell, "colspan", 1), MAX_SPAN) - 1)
            for column, text in enumerate(texts, len(line)):
                is_label = len(text) <= _LONGEST_LABEL  # a longer one is a column of a page's layout
                covered[column] = number + _number(cell, "rowspan", 1), repeated(text) if is_label else ""
            line += texts
    return grid


def _number(tag: Tag, attribute: str, usual: int) -> int:
    text = str(tag.get(attribute, "")).strip()
    return int(text) if re.fullmatch("[0-9]{1,9}", text) else usual


def page_text(
    html: str, *, linked_styles: Sequence[str] | None = None, tables_as_csv: bool = False
) -> tuple[str, bool]:
    """Return the page's text, and whether it has hidden words, which are left out."""
    soup = BeautifulSoup(html, "lxml")  # unlike Python's parser, it knows the end tags that HTML lets one leave out
    for formula in soup.find_all("math"):
        if source := formula.find("annotation", encoding="application/x-tex"):
            formula["alttext"] = source.get_text()
    for tag in _machinery(soup):
        if tag.name != "style":
            tag.clear()  # it keeps its place, by which a selector may count
    has_hidden_text = apply_styles(soup, linked_styles)
    for tag in _machinery(soup):
        tag.extract()
    for numbered in soup.find_all("ol"):
        number = _number(numbered, "start", 1)
        for item in numbered.find_all("li", recursive=False):
            number = _number(item, "value", number)
            item["value"] = str(number)
            number += 1
    converter = _Converter(
        heading_style="atx",
        strip=["a", "video", *(("b", "strong", "i", "em") if tables_as_csv else ())],
        escape_asterisks=False,
        escape_underscores=False,
    )
    converter.tables_as_csv = tables_as_csv
    return markdown.tidied(converter.convert_soup(soup)), has_hidden_text


def from_mhtml(data: bytes) -> str:
    """Return the HTML of a page that Chrome, Edge or Word saved as a single file."""
    page = next(part for part in email.message_from_bytes(data).walk() if part.get_content_type() == "text/html")
    content = page.get_payload(decode=True)
    assert isinstance(content, bytes)
    return decoded(content, "The saved page", page.get_content_charset())


def from_web_archive(data: bytes) -> str:
    """Return the HTML of a page that Safari saved."""
    page = plistlib.loads(data)["WebMainResource"]
    return decoded(page["WebResourceData"], "The saved page", page.get("WebResourceTextEncodingName"))


def decoded(page: bytes, name: str, label: str | None = None, *, lenient: bool = False) -> str:
    """Return the text in the encoding that `label` or the page declares. If `lenient`, bad bytes become U+FFFD."""
    encoding = declared_encoding(page, label)
    if lenient:  # as a mail program shows it, since the user cannot ask the sender to save it again
        return str(webencodings.decode(page, codec(encoding))[0]).replace("\r\n", "\n").replace("\r", "\n")
    return decode(page, name, encoding=encoding)


def declared_encoding(page: bytes, label: str | None = None) -> str | None:
    """Return the encoding as a browser takes it: "iso-8859-1" is Windows-1252, and a declared UTF-16 is a mistake."""
    declared = webencodings.lookup(label or EncodingDetector.find_declared_encoding(page, is_html=True) or "utf-8")
    return None if not declared or declared.name.startswith("utf-") else str(declared.codec_info.name)


def _machinery(soup: BeautifulSoup) -> list[Tag]:
    return [tag for tag in soup.descendants if isinstance(tag, Tag) and _is_machinery(tag)]


def _is_machinery(tag: Tag) -> bool:
    """Return whether the element is code, a menu or an icon, which is dropped without a notice."""
    if tag.name == "svg":
        return tag.find(["text", "foreignobject"]) is None
    if tag.name in _UNDRAWN:
        return tag.find_parent("svg") is not None
    return tag.name in _MACHINERY or "katex-html" in tag.get_attribute_list("class")  # the formula again, in pieces
