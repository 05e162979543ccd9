"""HTML as the text that a reader sees, in Markdown so that headings, lists and tables keep their shape."""

import re
from typing import Any

from bs4 import BeautifulSoup, Tag
from markdownify import MarkdownConverter

_UNSEEN = ("script", "style", "template", "svg", "nav", "iframe", "annotation", "annotation-xml")
_HIDING = re.compile(r"display\s*:\s*none")


class _Converter(MarkdownConverter):
    """Addresses are left out: they cost many tokens, and a picture's may hold the whole picture."""

    def convert_img(self, el: Tag, text: str, parent_tags: Any) -> str:
        return f"[picture: {el['alt']}]" if el.get("alt") else ""

    def convert_math(self, el: Tag, text: str, parent_tags: Any) -> str:
        return f"${el['alttext']}$" if el.get("alttext") else text

    def convert_sup(self, el: Tag, text: str, parent_tags: Any) -> str:
        """Without a mark, ten cubed would read as 103."""
        text = text.strip()
        if not text or text.startswith("["):  # a footnote's number
            return text
        return f"^{text}" if text.isalnum() else f"^({text})"

    def convert_title(self, el: Tag, text: str, parent_tags: Any) -> str:
        return f"{text.strip()}\n\n"


def page_text(html: str) -> str:
    soup = BeautifulSoup(html, "lxml")  # unlike Python's parser, it knows the end tags that HTML lets one leave out
    for formula in soup.select("math:has(annotation[encoding='application/x-tex'])"):
        formula["alttext"] = formula.find_all("annotation")[0].get_text()
    for tag in soup.find_all(_is_unseen):
        tag.extract()
    converter = _Converter(
        heading_style="atx",
        bullets="-",
        strip=["a", "video"],
        escape_asterisks=False,
        escape_underscores=False,
        table_infer_header=True,
    )
    text = converter.convert_soup(soup).replace("\xa0", " ").replace("\xad", "")
    return re.sub(r"\n{3,}", "\n\n", "\n".join(line.rstrip() for line in text.split("\n"))).strip()


def _is_unseen(tag: Tag) -> bool:
    if tag.name in _UNSEEN or "katex-html" in tag.get_attribute_list("class"):  # the formula again, in pieces
        return True
    # Some pages hide all of themselves until a script has run, and formulas are hidden behind pictures of them.
    hidden = tag.has_attr("hidden") or _HIDING.search(str(tag.get("style", "")))
    return bool(hidden) and tag.name not in ("html", "body") and not tag.find("math")
