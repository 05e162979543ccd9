"""The HTML export: one page that holds no script and fetches nothing."""

from html import escape
from importlib.resources import files
from itertools import zip_longest
from string import Template
from xml.etree.ElementTree import tostring

from markdown_it.token import Token
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import get_lexer_by_name
from pygments.util import ClassNotFound

from llmchat.core.history.writers.markdown_export import MAX_MARKDOWN
from llmchat.core.history.writers.printout import PrintedPart, Printout, Section, picture_heading
from llmchat.core.markup import latex
from llmchat.core.markup.blocks import alignment, cells
from llmchat.core.markup.parser import MAX_NESTING, MarkdownParser
from llmchat.core.markup.spans import IN_CELL
from llmchat.core.values.messages import Image, Role, Text
from llmchat.core.values.openai_shape import data_url
from llmchat.core.values.pictures import prepared_for_export

MAX_HIGHLIGHT = 20_000  # characters; some lexers take quadratic time


def _highlighted(code: str, language: str) -> str:
    try:
        lexer = get_lexer_by_name(language, stripnl=False, handlecodeblocks=False)
    except ClassNotFound:
        return escape(code)
    return highlight(code, lexer, HtmlFormatter(nowrap=True)) if len(code) <= MAX_HIGHLIGHT else escape(code)


def _fence(token: Token) -> str:
    """Render a code block. Its info line is shown, as on the screen, since it may hold a file's name or code."""
    info = token.info.strip()
    caption = f"<small>{escape(info)}</small>" if info else ""
    return f"<pre>{caption}<code>{_highlighted(token.content, info.partition(' ')[0])}</code></pre>\n"


def _formula(token: Token) -> str:
    formula = token.meta["formula"]
    if (tree := latex.parse(formula.latex)) is None:
        return f'<span class="plain">{escape(formula.written)}</span>'
    display = "block" if formula.display else "inline"
    return f'<math display="{display}">{tostring(tree, encoding="unicode", short_empty_elements=False)}</math>'


def _table(token: Token) -> str:
    header, rule, *body = token.meta["rows"]
    sides = [alignment(cell) for cell in cells(rule)]

    def row(line: str, tag: str) -> str:
        contents = [_PARSER.renderInline(cell, {IN_CELL: True}) for cell in cells(line, len(sides))]
        aligned = zip_longest(contents, sides[: len(contents)], fillvalue="")
        return "<tr>" + "".join(f'<{tag} class="{side}">{content}</{tag}>' for content, side in aligned) + "</tr>\n"

    return f"<table>\n{row(header, 'th')}{''.join(row(line, 'td') for line in body)}</table>\n"


def _list_item(token: Token) -> str:
    """Open a list item. As on the screen, numbers stay as written, and so does a plus, which may be a sum or a diff."""
    box = token.meta.get("box", "")
    if token.info:
        return f'<li value="{token.info}">{box} '
    marker = box or ("+" if token.markup == "+" else "")
    return f"<li style=\"list-style-type: '{marker} '\">" if marker else "<li>"


def _parser() -> MarkdownParser:
    parser = MarkdownParser()
    for kind, show in (("fence", _fence), ("formula", _formula), ("table", _table), ("list_item_open", _list_item)):
        parser.add_render_rule(kind, lambda renderer, tokens, index, options, env, show=show: show(tokens[index]))
    return parser


_PARSER = _parser()


def render(page: Printout) -> str:
    template = Template(files("llmchat.assets").joinpath("export.html").read_text(encoding="utf-8"))
    return template.substitute(title=escape(page.title), date=page.date, turns="\n".join(map(_section, page.sections)))


def _section(section: Section) -> str:
    body = "".join(_block(block, section.role) for block in section.blocks)
    note = f"<footer>{escape(section.note)}</footer>" if section.note else ""
    return f'<article class="{section.role}"><header>{section.label}</header>\n{body}{note}</article>'


def _block(block: PrintedPart, role: Role) -> str:
    if isinstance(block, Text):
        return reply_html(block.text) if role == "assistant" else _plain(block.text)
    if isinstance(block, Image):
        image = prepared_for_export(block)
        picture = f'<img src="{data_url(image)}" alt="">' if image.data else ""
        return f"<figure>{picture}<figcaption>{escape(picture_heading(block))}</figcaption></figure>"
    text = block.text or ""
    body = _plain(text) if block.is_prose else f"<pre><code>{escape(text)}</code></pre>"
    return f"<details><summary>{escape(block.heading)}</summary>{body}</details>"


def reply_html(text: str) -> str:
    if len(text) <= MAX_MARKDOWN:
        tokens = _PARSER.parse(text)
        if all(token.level < MAX_NESTING - 1 for token in tokens):
            return f'<div dir="auto">{_PARSER.renderer.render(tokens, _PARSER.options, {})}</div>'
    return _plain(text)


def _plain(text: str) -> str:
    return f'<div class="plain" dir="auto">{escape(text)}</div>'
