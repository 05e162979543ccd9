"""A highlighted code block, which can grow without being drawn again."""

import re
from functools import lru_cache
from itertools import accumulate, pairwise

from pygments import token as kinds
from pygments.lexer import Lexer
from pygments.lexers import get_lexer_by_name
from pygments.token import is_token_subtype
from pygments.util import ClassNotFound
from rich.segment import Segment
from rich.style import Style

from llmchat.tui.render.palette import Palette
from llmchat.tui.render.wrap import Line, filled, plain, spread, wrap, wrap_text

_LOOK_BACK = 12  # lines that are lexed again to colour a new one, unless a string or comment began earlier
# In characters. Some lexers take quadratic time, so a block is lexed in steps, and what is longer stays plain.
_STEP, _MOST_HIGHLIGHTED, _LONGEST_LINE = 8_000, 20_000, 2_000
_MARGINS, _NUMBER_ROOM = 2, 8  # cells
_VISIBLE = re.compile(r"[^ \t]")
_OVER_LINES = (kinds.String, kinds.Comment.Multiline)


@lru_cache(maxsize=32)
def _lexer(language: str) -> Lexer | None:
    try:
        # Markdown's lexer would follow blocks within blocks to any depth.
        return get_lexer_by_name(language, handlecodeblocks=False) if language else None
    except ClassNotFound:
        return None


@lru_cache(maxsize=512)
def _style(kind: kinds._TokenType, palette: Palette) -> Style | None:
    looks = (
        (kinds.Comment.Preproc, palette.secondary),
        (kinds.Comment, palette.muted + Style(italic=True)),
        (kinds.Keyword, palette.bold if palette.plain else palette.secondary),
        (kinds.Operator.Word, palette.secondary),
        (kinds.String, palette.success),
        (kinds.Number, palette.accent),
        (kinds.Name.Function, palette.primary),
        (kinds.Name.Builtin, palette.primary),
        (kinds.Name.Tag, palette.primary),
        (kinds.Name.Class, palette.accent),
        (kinds.Name.Decorator, palette.accent),
        (kinds.Name.Attribute, palette.accent),
        (kinds.Generic.Inserted, palette.success),
        (kinds.Generic.Deleted, palette.error),
        (kinds.Generic.Heading, palette.heading),
    )
    return next((style for family, style in looks if is_token_subtype(kind, family)), None)


class CodeBlock:
    def __init__(self, info: str, number: int, width: int, palette: Palette) -> None:
        self._width, self._palette = width, palette
        self._lexer = _lexer(info.partition(" ")[0].lower())
        *titles, last = wrap_text(info, width - _NUMBER_ROOM, palette.muted)
        titles.append(spread(last, [Segment(f"[{number}]", palette.muted)], width - _MARGINS))
        self._lines = [self._framed(title, "") for title in titles]
        self._done = 0  # characters of the code in `_lines`: whole lines only
        self._restarts = [0]  # where lines begin outside strings and comments, so that a lexer can start there

    def lines(self, code: str) -> list[Line]:
        """Return the block's lines. `code` must begin with the whole lines that it had at the last call."""
        end = code.rfind("\n") + 1
        while self._done < end:
            stop = code.find("\n", min(self._done + _STEP, end - 1)) + 1
            start = self._restarts[max(len(self._restarts) - _LOOK_BACK, 0)]
            rows, restarts = self._highlight(code, start, stop)
            self._lines += self._drawn(rows[code.count("\n", start, self._done) :])
            self._restarts += [restart for restart in restarts if restart > self._done]
            self._done = stop
        if end == len(code):
            return self._lines
        rows, _ = self._highlight(code + "\n", self._restarts[-1], len(code) + 1)
        return self._lines + self._drawn([rows[-1]])  # the line that is still being written

    def _highlight(self, code: str, start: int, end: int) -> tuple[list[Line], list[int]]:
        """Return the coloured lines between two offsets, and the offsets among them where a lexer can restart."""
        text = code[start:end]
        tokens = [(kinds.Text, text)]
        if self._lexer and len(text) < _MOST_HIGHLIGHTED and max(map(len, text.split("\n"))) < _LONGEST_LINE:
            lexed = [(kind, value) for _, kind, value in self._lexer.get_tokens_unprocessed(text)]
            if "".join(value for _, value in lexed) == text:  # a few lexers drop what they do not understand
                tokens = lexed
        rows: list[Line] = [[]]
        restarts = []
        for kind, value in tokens:
            for part in value.splitlines(keepends=True):
                start += len(part)
                rows[-1].append(Segment(part.removesuffix("\n"), _style(kind, self._palette)))
                if part.endswith("\n"):
                    rows.append([])
                    if not any(is_token_subtype(kind, family) for family in _OVER_LINES):
                        restarts.append(start)
        return rows[:-1], restarts

    def _drawn(self, rows: list[Line]) -> list[Line]:
        drawn = []
        for row in rows:
            lines = wrap(Segment.simplify(row), self._width - _MARGINS)
            for index, (line, source) in enumerate(zip(lines, _sources(plain(row), lines), strict=True)):
                drawn.append(self._framed(line, source, "↪" if index else " "))
        return drawn

    def _framed(self, line: Line, source: str, margin: str = " ") -> Line:
        """Add the margin, whose style carries the line's source so that a drag over it copies that."""
        palette, copied = self._palette, Style(meta={"code": source})
        if palette.plain:
            return [Segment(margin.replace(" ", "│") + " ", palette.rule + copied), *line]
        return filled([Segment(margin, palette.muted + copied), *line], self._width, palette.card)


def _sources(code: str, lines: list[Line]) -> list[str]:
    """Cut one line of code where it was wrapped, keeping its tabs, the spaces at each break, and its end."""
    if len(lines) == 1:
        return [code + "\n"]
    visible = [found.start() for found in _VISIBLE.finditer(code)] + [len(code)]
    counts = accumulate(len(_VISIBLE.findall(plain(line))) for line in lines[:-1])
    cuts = [0, *(visible[count] for count in counts), len(code) + 1]
    return [(code + "\n")[start:end] for start, end in pairwise(cuts)]
