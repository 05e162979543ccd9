"""HTML as the text that a reader sees, in Markdown so that headings, lists and tables keep their shape."""

import email
import plistlib
import re
from collections.abc import Callable
from textwrap import indent
from typing import Any

import webencodings
from bs4 import BeautifulSoup, Tag
from bs4.dammit import EncodingDetector
from markdownify import MarkdownConverter

from llmchat.core.documents import markdown
from llmchat.core.text import decode

MAX_SPAN = 1000  # columns of one cell, as in HTML's standard

_UNSEEN = ("script", "style", "template", "svg", "nav", "iframe", "annotation", "annotation-xml")
_HIDING = re.compile(r"display\s*:\s*none")


class _Converter(MarkdownConverter):
    """Addresses are left out: they cost many tokens, and a picture's may hold the whole picture."""

    def convert_img(self, el: Tag, text: str, parent_tags: Any) -> str:
        return markdown.picture(str(el.get("alt", "")))

    def convert_input(self, el: Tag, text: str, parent_tags: Any) -> str:
        return markdown.checkbox(el.has_attr("checked")) if el.get("type") == "checkbox" else ""

    def convert_math(self, el: Tag, text: str, parent_tags: Any) -> str:
        return f"${el['alttext']}$" if el.get("alttext") else text

    def convert_sup(self, el: Tag, text: str, parent_tags: Any) -> str:
        return markdown.raised(text.strip())

    def convert_title(self, el: Tag, text: str, parent_tags: Any) -> str:
        return f"{text.strip()}\n\n"

    def convert_li(self, el: Tag, text: str, parent_tags: Any) -> str:
        """The library would count all the items before each one."""
        marker = f"{el['value']}. " if el.has_attr("value") else "- "
        return marker + indent(text.strip(), " " * len(marker)).lstrip() + "\n" if text.strip() else "\n"

    def process_tag(self, node: Tag, parent_tags: Any = None) -> str:
        """The library's tables move the cells that stand beside a merged one, and put a page's layout on one line."""
        convert: Any = super().process_tag  # type: ignore[misc]
        if node.name != "table":
            return str(convert(node, parent_tags))
        rows, beside = list[list[Tag]](), list[str]()
        for child in node.find_all(recursive=False):
            for row in child.find_all(recursive=False) if child.name in ("thead", "tbody", "tfoot") else [child]:
                if cells := row.find_all(["td", "th"], recursive=False):
                    rows.append(cells)
                else:
                    beside.append(convert(row, parent_tags))  # such as the caption

        def cell_text(cell: Tag) -> str:
            cell.name = "div"
            return str(convert(cell, parent_tags))

        return "\n\n".join(["", *beside, markdown.table(_grid(rows, cell_text))])


def _grid(rows: list[list[Tag]], text_of: Callable[[Tag], str]) -> list[list[str]]:
    """With an empty cell in each place that a merged one covers."""
    grid: list[list[str]] = []
    covered_until: dict[int, int] = {}  # for each column, the first row in which it is free again
    for number, cells in enumerate(rows):
        line: list[str] = []
        grid.append(line)
        for cell in cells:
            while covered_until.get(len(line), 0) > number:
                line.append("")
            columns = max(1, min(_number(cell, "colspan", 1), MAX_SPAN))
            for column in range(len(line), len(line) + columns):
                covered_until[column] = number + _number(cell, "rowspan", 1)
            line += [text_of(cell)] + [""] * (columns - 1)
    return grid


def _number(tag: Tag, attribute: str, usual: int) -> int:
    text = str(tag.get(attribute, "")).strip()
    return int(text) if re.fullmatch("[0-9]{1,9}", text) else usual


def page_text(html: str) -> str:
    soup = BeautifulSoup(html, "lxml")  # unlike Python's parser, it knows the end tags that HTML lets one leave out
    for formula in soup.find_all("math"):
        if source := formula.find("annotation", encoding="application/x-tex"):
            formula["alttext"] = source.get_text()
    for tag in soup.find_all(_is_unseen):
        tag.extract()
    for numbered in soup.find_all("ol"):
        number = _number(numbered, "start", 1)
        for item in numbered.find_all("li", recursive=False):
            number = _number(item, "value", number)
            item["value"] = str(number)
            number += 1
    converter = _Converter(heading_style="atx", strip=["a", "video"], escape_asterisks=False, escape_underscores=False)
    return markdown.tidied(converter.convert_soup(soup))


def from_mhtml(data: bytes) -> str:
    """The page in what Chrome, Edge and Word save as a single file."""
    page = next(part for part in email.message_from_bytes(data).walk() if part.get_content_type() == "text/html")
    content = page.get_payload(decode=True)
    assert isinstance(content, bytes)
    return _decoded(content, page.get_content_charset())


def from_web_archive(data: bytes) -> str:
    """The page in what Safari saves."""
    page = plistlib.loads(data)["WebMainResource"]
    return _decoded(page["WebResourceData"], page.get("WebResourceTextEncodingName"))


def _decoded(page: bytes, label: str | None) -> str:
    return decode(page, "The saved page", encoding=declared_encoding(page, label))


def declared_encoding(page: bytes, label: str | None = None) -> str | None:
    """As a browser takes it, for which "iso-8859-1" is Windows-1252 and a declared UTF-16 is a mistake."""
    declared = webencodings.lookup(label or EncodingDetector.find_declared_encoding(page, is_html=True) or "utf-8")
    return None if not declared or declared.name.startswith("utf-") else str(declared.codec_info.name)


def _is_unseen(tag: Tag) -> bool:
    if tag.name in _UNSEEN or "katex-html" in tag.get_attribute_list("class"):  # the formula again, in pieces
        return True
    # Some pages hide all of themselves until a script has run, and formulas are hidden behind pictures of them.
    hidden = tag.has_attr("hidden") or _HIDING.search(str(tag.get("style", "")))
    return bool(hidden) and tag.name not in ("html", "body") and not tag.find("math")
