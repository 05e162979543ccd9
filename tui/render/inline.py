"""The Markdown parser, and the text inside a block: emphasis, code spans and links.

It departs from CommonMark wherever that would drop what a model meant to show: HTML, entities, link definitions,
LaTeX and Windows backslashes, `2*3*4`, `__init__`, and a poem's line breaks and indents.
"""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache

from markdown_it import MarkdownIt
from markdown_it.rules_inline import StateInline
from markdown_it.token import Token
from rich.segment import Segment
from rich.style import Style

from llmchat.tui.render.palette import Palette
from llmchat.tui.render.wrap import Line, wrap

MAX_NESTING = 40
_INDENT = "\x01"  # stands for a space that the parser would strip; text to show holds no control characters
_EMPHASIS = {"em": Style(italic=True), "strong": Style(bold=True), "s": Style(strike=True)}


class _Parser(MarkdownIt):
    """Addresses are only shown, never opened, so they stay as written."""

    def normalizeLink(self, url: str) -> str:
        return url

    def normalizeLinkText(self, link: str) -> str:
        return link

    def validateLink(self, url: str) -> bool:
        return True


def _escape(state: StateInline, silent: bool) -> bool:
    if state.src[state.pos : min(state.pos + 2, state.posMax)] not in ("\\*", "\\_", "\\`", "\\#"):
        return False
    if not silent:
        state.pending += state.src[state.pos + 1]
    state.pos += 2
    return True


PARSER = _Parser("commonmark", {"html": False, "maxNesting": MAX_NESTING})
PARSER.enable(["table", "strikethrough"]).disable(["entity", "reference", "autolink", "image"])
PARSER.inline.ruler.at("escape", _escape)


@lru_cache(maxsize=512)
def inline(source: str, width: int, palette: Palette, style: Style | None = None) -> list[Line]:
    source = re.sub(r"(?<=\n) +", lambda spaces: _INDENT * len(spaces[0]), source)
    tokens = PARSER.inline.parse(source, PARSER, {}, [])
    segments = _segments(tokens, palette, style or Style.null())
    return wrap((Segment(text.replace(_INDENT, " "), look) for text, look, _ in segments), width)


def _segments(tokens: Sequence[Token], palette: Palette, base: Style) -> Iterator[Segment]:
    stack, last = [(base, Segment(""))], ""  # each open span's style, and what to show when it closes
    for token in tokens:
        style = stack[-1][0]
        if token.type == "link_open":
            target = " ".join(str(value) for value in token.attrs.values())
            stack.append((style + palette.primary + Style(underline=True), Segment(f" ({target})", palette.muted)))
        elif token.nesting == 1:
            if token.markup == "__" or (token.tag != "s" and last.isascii() and last.isalnum()):
                stack.append((style, Segment(token.markup, style)))
                yield stack[-1][1]
            else:
                stack.append((style + _EMPHASIS[token.tag], Segment("")))
        elif token.nesting == -1:
            yield stack.pop()[1]
        elif token.type == "code_inline":
            yield Segment(token.content, style + palette.code)
        else:
            yield Segment("\n" if token.type.endswith("break") else token.content, style)
        if token.type != "text" or token.content:
            last = token.content[-1:] if token.type == "text" else ""
