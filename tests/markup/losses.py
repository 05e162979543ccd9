"""What a reply loses on its way to the screen or to HTML. It knows markup only by patterns of its own."""

import re
import unicodedata
from collections import Counter
from html.parser import HTMLParser

from llmchat.core.history.writers import html_export
from llmchat.tui.render.markdown import Markdown
from llmchat.tui.render.palette import PALETTES
from llmchat.tui.render.wrap import plain

OPERATORS = "+-*/=<>%!()[]"
MARKUP = [
    r"\\(?:begin|end)\{\w+\*?\}(?:\{[lcr| ]+\})?|\\\\\[\w+\]|\\sqrt\[(\d)\]|\\operatorname\*|\\not ?=",
    r"\\(?:left|right|middle|[bB]igg?[lr]?)\s*[<>]",  # an angle bracket
    r"\\[A-Za-z]+|\\[][()!]",
    r"(?m)^[ >]*[-=*|:][-=*|: ]{2,}$",  # a rule, an underline, or a table's second line
    r"(?m)^(?:[ \t]*(?:>|[-*](?= |$)|\d+[.)](?= )))+(?: \[[ xX]\])?",
    r"<br ?/?>|[<(](?=https?://)|\[(?=[^]]*\]\(http)|\](?=\(http)",
]
EMPHASIS = r"(?<![A-Za-z0-9)])(\*{1,3})(?=[^\s*])((?:.|\n(?!\n))+?)(?<=\S)\1(?![0-9*])"


class _Text(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.text = ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        """A browser shows an item's marker, and a link's address when it is pointed at."""
        found = dict(attributes)
        if tag == "a":
            self.text += f"({found['href']}){found.get('title', '')}>"
        elif tag == "li":
            self.text += found.get("value", "") + found.get("style", "").removeprefix("list-style-type:")

    def handle_data(self, data):
        self.text += data


def on_screen(reply, width=80):
    return "\n".join(plain(line).rstrip() for line in Markdown(width, PALETTES["dark"]).lines(reply))


def in_html(reply):
    return _Text(html_export.reply_html(reply)).text


def _counted(text):
    """A raised 2 is a 2, and a double-struck R an R."""
    text = unicodedata.normalize("NFKD", text).replace("−", "-")
    return Counter(character for character in text if character.isalnum() or character in OPERATORS)


def lost(reply, shown):
    for pattern in MARKUP:
        reply = re.sub(pattern, "·", reply)
    for _ in range(2):  # one may lie inside another
        reply = re.sub(EMPHASIS, r"\2", reply)
    return _counted(reply) - _counted(shown)
