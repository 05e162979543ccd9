"""The text inside a block: emphasis, code spans, links and formulas."""

from collections.abc import Iterator, Sequence
from functools import lru_cache

from markdown_it.token import Token
from rich.segment import Segment
from rich.style import Style

from llmchat.core.markup import latex
from llmchat.core.markup.formulas import Formula
from llmchat.core.markup.parser import MarkdownParser
from llmchat.core.markup.spans import IN_CELL
from llmchat.core.text import printable
from llmchat.tui.render import maths
from llmchat.tui.render.palette import Palette
from llmchat.tui.render.wrap import Line, wrap

_FORMULA_INDENT = "    "
_EMPHASIS = {"em": Style(italic=True), "strong": Style(bold=True), "s": Style(strike=True)}


class _Parser(MarkdownParser):
    """Addresses are only shown, never opened, so they stay as written."""

    def normalizeLink(self, url: str) -> str:
        return url


PARSER = _Parser().disable("autolink")


@lru_cache(maxsize=512)
def inline(source: str, width: int, palette: Palette, style: Style | None = None) -> list[Line]:
    return wrap(_segments(PARSER.inline.parse(source, PARSER, {}, []), palette, style, width), width)


def cell(source: str, palette: Palette, style: Style | None = None) -> list[Segment]:
    """Return a table cell's text unwrapped, since a column's width depends on all its cells."""
    return list(_segments(PARSER.inline.parse(source, PARSER, {IN_CELL: True}, []), palette, style, None))


def _segments(tokens: Sequence[Token], palette: Palette, base: Style | None, width: int | None) -> Iterator[Segment]:
    """Yield the styled text of inline tokens. Without a width, every formula stays in its line."""
    stack = [(base or Style.null(), Segment(""))]  # each open span's style, and what to show when it closes
    at_line_start, after_formula = True, False  # the second: the last thing shown was a displayed formula
    for token in tokens:
        style = stack[-1][0]
        if token.type == "link_open":
            target = printable(" ".join(map(str, token.attrs.values())))  # the parser turns &#13; into a CR here
            stack.append((style + palette.primary + Style(underline=True), Segment(f" ({target})", palette.muted)))
        elif token.nesting == 1:
            stack.append((style + _EMPHASIS[token.tag], Segment("")))
        elif token.nesting == -1:
            yield stack.pop()[1]
        elif token.type == "softbreak":
            yield Segment("\n")
            at_line_start = True
        elif token.type == "formula" and (lines := _displayed(token.meta["formula"], width)):
            gap = "\n" if after_formula else ""  # or the rows of two would read as one
            yield Segment(gap + ("" if at_line_start else "\n") + lines, style)
            at_line_start, after_formula = False, True
        elif text := _in_line(token.meta["formula"]) if token.type == "formula" else token.content:
            if after_formula and text.strip(" .,;"):
                text, after_formula = text if at_line_start else "\n" + text.lstrip(" "), False
            yield Segment(text, style + palette.code if token.type == "code_inline" else style)
            at_line_start = at_line_start and text.isspace()


@lru_cache(maxsize=512)
def _in_line(formula: Formula) -> str:
    tree = latex.parse(formula.latex)
    return formula.written if tree is None else maths.in_line(tree)


@lru_cache(maxsize=512)
def _displayed(formula: Formula, width: int | None) -> str:
    if not formula.display or not width or (tree := latex.parse(formula.latex)) is None:
        return ""
    return "\n".join(_FORMULA_INDENT + line for line in maths.displayed(tree, width - len(_FORMULA_INDENT)))
