"""The HTML export: one page that holds no script and fetches nothing."""

from html import escape
from importlib.resources import files
from string import Template

from markdown_it import MarkdownIt
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import get_lexer_by_name
from pygments.util import ClassNotFound

from llmchat.core.base.markup import keep_characters
from llmchat.core.base.messages import Image, Role, Text
from llmchat.core.base.openai_shape import data_url
from llmchat.core.history.markdown_export import MAX_MARKDOWN, MAX_NESTING, drops_cells, is_web_link
from llmchat.core.history.printout import Block, Entry, Printout, picture_heading

MAX_HIGHLIGHT = 20_000  # characters; some lexers take quadratic time
PICTURE_TYPES = ("image/png", "image/jpeg", "image/webp", "image/gif")  # not SVG, which can hold a script


def _highlighted(code: str, language: str, _attributes: str) -> str:
    """Nothing, to have the code shown plain."""
    try:
        lexer = get_lexer_by_name(language, stripnl=False)
    except ClassNotFound:
        return ""
    return highlight(code, lexer, HtmlFormatter(nowrap=True)) if len(code) <= MAX_HIGHLIGHT else ""


class _Markdown(MarkdownIt):
    def __init__(self) -> None:
        options = {"html": False, "breaks": True, "highlight": _highlighted, "maxNesting": MAX_NESTING}
        super().__init__("js-default", options)
        self.use(keep_characters)

    def validateLink(self, url: str) -> bool:
        return is_web_link(url)


_MARKDOWN, _WITHOUT_TABLES = _Markdown(), _Markdown().disable("table")


def render(page: Printout) -> str:
    template = Template(files("llmchat.assets").joinpath("export.html").read_text(encoding="utf-8"))
    return template.substitute(title=escape(page.title), date=page.date, turns="\n".join(map(_entry, page.entries)))


def _entry(entry: Entry) -> str:
    body = "".join(_block(block, entry.role) for block in entry.blocks)
    note = f"<footer>{escape(entry.note)}</footer>" if entry.note else ""
    return f'<article class="{entry.role}"><header>{entry.label}</header>\n{body}{note}</article>'


def _block(block: Block, role: Role) -> str:
    if isinstance(block, Text):
        return _reply(block.text) if role == "assistant" else _plain(block.text)
    if isinstance(block, Image):
        picture = f'<img src="{data_url(block)}" alt="">' if block.media_type in PICTURE_TYPES else ""
        return f"<figure>{picture}<figcaption>{escape(picture_heading(block))}</figcaption></figure>"
    body = _plain(block.text) if block.is_prose else f"<pre><code>{escape(block.text)}</code></pre>"
    return f"<details><summary>{escape(block.heading)}</summary>{body}</details>"


def _reply(text: str) -> str:
    if len(text) <= MAX_MARKDOWN:
        tokens = _MARKDOWN.parse(text)
        if drops_cells(tokens, text.split("\n")):
            tokens = _WITHOUT_TABLES.parse(text)
        if all(token.level < MAX_NESTING - 1 for token in tokens):
            return f'<div dir="auto">{_MARKDOWN.renderer.render(tokens, _MARKDOWN.options, {})}</div>'
    return _plain(text)


def _plain(text: str) -> str:
    return f'<div class="plain" dir="auto">{escape(text)}</div>'
