"""The HTML export: one page that holds no script and fetches nothing."""

import re
from html import escape
from importlib.resources import files
from string import Template

from markdown_it import MarkdownIt
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import get_lexer_by_name
from pygments.util import ClassNotFound

from llmchat.core.base.markup import keep_characters
from llmchat.core.base.text import detach
from llmchat.core.history.markdown_export import MAX_MARKDOWN, MAX_NESTING, drops_cells, is_web_link
from llmchat.core.history.transcript import Transcript, Turn

MAX_HIGHLIGHT = 20_000  # characters; some lexers take quadratic time

_THOUGHT = re.compile(r"\s*<think>(.*?)(?:</think>|\Z)", re.DOTALL)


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


def render(page: Transcript) -> str:
    template = Template(files("llmchat.assets").joinpath("export.html").read_text(encoding="utf-8"))
    return template.substitute(title=escape(page.title), date=page.date, turns="\n".join(map(_turn, page.turns)))


def _turn(turn: Turn) -> str:
    body = _reply(turn.text) if turn.role == "assistant" else _typed(turn.text)
    note = f"<footer>{escape(turn.note)}</footer>" if turn.note else ""
    return f'<article class="{turn.role}"><header>{turn.label}</header>\n{body}{note}</article>'


def _typed(text: str) -> str:
    attached, typed = detach(text)
    folds = "".join(_fold(name, f"<pre><code>{escape(content)}</code></pre>") for name, content in attached)
    return folds + _plain(typed)


def _reply(text: str) -> str:
    fold = ""
    if thought := _THOUGHT.match(text):
        fold, text = _fold("Thinking", _plain(thought[1].strip())), text[thought.end() :]
    if len(text) <= MAX_MARKDOWN:
        tokens = _MARKDOWN.parse(text)
        if drops_cells(tokens, text.split("\n")):
            tokens = _WITHOUT_TABLES.parse(text)
        if all(token.level < MAX_NESTING - 1 for token in tokens):
            return f'{fold}<div dir="auto">{_MARKDOWN.renderer.render(tokens, _MARKDOWN.options, {})}</div>'
    return fold + _plain(text)


def _plain(text: str) -> str:
    return f'<div class="plain" dir="auto">{escape(text)}</div>'


def _fold(summary: str, body: str) -> str:
    return f"<details><summary>{escape(summary)}</summary>{body}</details>"
