"""The Markdown parser, and the text inside a block: emphasis, code spans and links.

It departs from CommonMark wherever that would drop what a model meant to show: HTML, a poem's line breaks and indents,
and what `keep_characters` spares.
"""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache

from markdown_it import MarkdownIt
from markdown_it.token import Token
from rich.segment import Segment
from rich.style import Style

from llmchat.core.base.markup import keep_characters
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


PARSER = _Parser("commonmark", {"html": False, "maxNesting": MAX_NESTING})
PARSER.enable(["table", "strikethrough"]).disable("autolink").use(keep_characters)


@lru_cache(maxsize=512)
def inline(source: str, width: int, palette: Palette, style: Style | None = None) -> list[Line]:
    source = re.sub(r"(?<=\n) +", lambda spaces: _INDENT * len(spaces[0]), source)
    tokens = PARSER.inline.parse(source, PARSER, {}, [])
    segments = _segments(tokens, palette, style or Style.null())
    return wrap((Segment(text.replace(_INDENT, " "), look) for text, look, _ in segments), width)


def _segments(tokens: Sequence[Token], palette: Palette, base: Style) -> Iterator[Segment]:
    stack = [(base, Segment(""))]  # each open span's style, and what to show when it closes
    for token in tokens:
        style = stack[-1][0]
        if token.type == "link_open":
            target = " ".join(str(value) for value in token.attrs.values())
            stack.append((style + palette.primary + Style(underline=True), Segment(f" ({target})", palette.muted)))
        elif token.nesting == 1:
            stack.append((style + _EMPHASIS[token.tag], Segment("")))
        elif token.nesting == -1:
            yield stack.pop()[1]
        elif token.type == "code_inline":
            yield Segment(token.content, style + palette.code)
        else:
            yield Segment("\n" if token.type.endswith("break") else token.content, style)
