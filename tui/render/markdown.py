"""Markdown blocks to lines. While a reply grows, only its last block or list item is parsed again."""

import re

from markdown_it.token import Token
from rich.segment import Segment
from rich.style import Style

from llmchat.core.markup.parser import MAX_NESTING
from llmchat.tui.render.code import CodeBlock
from llmchat.tui.render.inline import PARSER, inline
from llmchat.tui.render.palette import Palette
from llmchat.tui.render.table import Table
from llmchat.tui.render.wrap import Line, width_of, wrap_text

_CODE = ("fence", "code_block")
_NARROWEST = 16  # cells; lists and quotes are indented no further
_INNER_ITEM = 3  # the level of an item of a list within a list
_STARTS = (*_CODE, "paragraph_open", "heading_open", "hr", "blockquote_open", "list_item_open", "table")
_MORE_ROWS = re.compile(r"(?:\|.*\n)*(?:\|.*)?")
# In the text's own colour, so that none looks like the name over a message.
_MAJOR_HEADING, _MINOR_HEADING = Style(bold=True, underline=True), Style(bold=True, italic=True)


def _blocks(text: str) -> list[Token]:
    tokens: list[Token] = []
    PARSER.block.parse(text, PARSER, {}, tokens)
    return tokens


def _length(lines: list[str]) -> int:
    return sum(len(line) + 1 for line in lines)


def code_blocks(text: str) -> list[str]:
    """Return the code blocks in the order that `Markdown` numbers them."""
    return [token.content.removesuffix("\n") for token in _blocks(text) if token.type in _CODE]


class Markdown:
    """Draws one growing text, which must hold no control characters."""

    def __init__(self, width: int, palette: Palette) -> None:
        self._width, self._palette = width, palette
        self._settled: list[Line] = []  # what no later text can change
        self._offset = 0  # characters that `_settled` stands for
        self._numbered = 0  # code blocks in `_settled`
        self._code: dict[int, CodeBlock] = {}  # the unsettled code blocks, by number
        self._fence: tuple[list[Line], CodeBlock, int] | None = None  # an open fence: lines before, block, start
        self._table: tuple[list[Line], Table, int] | None = None  # an open table: lines before, table, first row
        self._seen = 0  # characters at the last call

    def lines(self, text: str) -> list[Line]:
        """Return the text's lines. `text` must begin with the text of the last call."""
        seen, self._seen = self._seen, len(text)
        changed = text[text.rfind("\n", 0, seen) + 1 :]  # from the start of the line that was open
        if self._table and _MORE_ROWS.fullmatch(changed):
            before, table, start = self._table
            return before + table.lines(text[start:].removesuffix("\n").split("\n"))
        if self._fence and not re.search("```|~~~", changed):
            before, block, start = self._fence
            return before + block.lines(text[start:])
        tail = text[self._offset :]
        tokens, self._fence, self._table = _blocks(tail), None, None
        if any(token.level >= MAX_NESTING - 1 for token in tokens):  # the parser skips what lies deeper
            return self._settled + wrap_text(tail, self._width)
        return self._draw(tokens, tail)

    def _draw(self, tokens: list[Token], tail: str) -> list[Line]:
        """Draw the unsettled blocks, and settle all before the last outer one. An item counts as an outer block."""
        source = tail.split("\n")
        page, number = _Page(self._width), self._numbered
        settled = (0, 0, number)  # lines of the source, lines of the page, code blocks
        for index, token in enumerate(tokens):
            if token.type in ("list_item_close", "blockquote_close"):
                page.leave()
            if token.type not in _STARTS or token.map is None:
                continue
            first, end = token.map
            top = token.level == (1 if token.type == "list_item_open" else 0)
            after_blank = first > 0 and not source[first - 1].strip("> \t")
            if page.lines and (after_blank or (top and token.type != "list_item_open")):
                page.gap()
            is_decided = first + 2 < len(source)  # a block's first two lines decide what it is
            if top and is_decided:
                settled = (first, len(page.lines), number)
            may_grow = top and end >= len(source) - 1 and not any(source[end:])
            if token.type in _CODE:
                number += 1
                block = self._code_block(token, number, page.room, is_decided)
                if may_grow and number in self._code and source[first].startswith(token.markup):
                    start = _length(source[: first + 1])
                    if tail[start:] == token.content:
                        self._fence = (self._settled + page.lines, block, self._offset + start)
                page.add(block.lines(token.content))
            elif token.type == "table":
                header, rule, *body = token.meta["rows"]
                table = Table(header, rule, page.room, self._palette)
                if may_grow and body:
                    start = _length(source[: first + 2])
                    self._table = (self._settled + page.lines, table, self._offset + start)
                page.add(table.lines(body))
            else:
                self._text_block(page, token, tokens[index + 1 : index + 2])
        lines = self._settled + page.lines
        source_lines, page_lines, self._numbered = settled
        self._settled += page.lines[:page_lines]
        self._offset += _length(source[:source_lines])
        self._code = {key: block for key, block in self._code.items() if key > self._numbered}
        return lines

    def _code_block(self, token: Token, number: int, width: int, is_decided: bool) -> CodeBlock:
        block = self._code.get(number) or CodeBlock(token.info.strip(), number, width, self._palette)
        if is_decided and token.type == "fence":  # an indented block's content ends in a newline that is not there yet
            self._code[number] = block
        return block

    def _text_block(self, page: "_Page", token: Token, following: list[Token]) -> None:
        palette = self._palette
        if token.type == "paragraph_open":
            page.add(inline(following[0].content, page.room, palette))
        elif token.type == "heading_open":
            style = _MAJOR_HEADING if token.tag in ("h1", "h2") else _MINOR_HEADING
            page.add(inline(following[0].content, page.room, palette, style))
        elif token.type == "hr":
            page.add([[Segment("─" * page.room, palette.rule)]])
        elif token.type == "blockquote_open":
            page.enter(Segment("▎ ", palette.muted), repeat=True)
        elif token.type == "list_item_open":
            # Numbers stay as written, and so does a plus, which may be a sum or a diff.
            bullet = "•" if token.level < _INNER_ITEM else "◦"
            marker = bullet if token.markup in ("-", "*") else token.info + token.markup
            if box := token.meta.get("box"):
                marker = f"{marker} {box}" if token.info else box
            page.enter(Segment(marker + " ", palette.primary), repeat=False)


class _Page:
    """Lines under the margins of the lists and quotes that are open."""

    def __init__(self, width: int) -> None:
        self.lines: list[Line] = []
        self._width = width
        self._next: Line = []  # the margin of the next line, with markers not yet shown
        self._later: Line = []
        self._fresh = False  # nothing was added since the last `enter` or `gap`

    @property
    def room(self) -> int:
        return self._width - width_of(self._later)

    def enter(self, marker: Segment, *, repeat: bool) -> None:
        if self.room - len(marker.text) < _NARROWEST:
            self.add([[marker]])
            marker = Segment("")
        self._next.append(marker)
        self._later.append(marker if repeat else Segment(" " * len(marker.text)))
        self._fresh = True

    def leave(self) -> None:
        if self._next != self._later:
            self.add([[]])  # an empty item still shows its marker
        del self._next[-1], self._later[-1]

    def gap(self) -> None:
        if not self._fresh:
            self.lines.append(list(self._later))
            self._fresh = True

    def add(self, lines: list[Line]) -> None:
        for line in lines:
            self.lines.append(self._next + line if self._next else line)
            self._next = list(self._later)
        self._fresh = False
