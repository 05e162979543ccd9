"""Markdown as models write it, where CommonMark would drop characters that were meant to be seen."""

from markdown_it import MarkdownIt
from markdown_it.rules_inline import StateInline


def keep_characters(parser: MarkdownIt) -> None:
    """A plug-in. It spares `2*3*4`, `__init__`, entities, link definitions, and LaTeX's and Windows' backslashes."""
    parser.disable(["entity", "reference", "image"])
    parser.inline.ruler.at("escape", _escape)
    parser.inline.ruler2.after("emphasis", "literal_emphasis", _literal_emphasis)


def _escape(state: StateInline, silent: bool) -> bool:
    if state.src[state.pos : min(state.pos + 2, state.posMax)] not in ("\\*", "\\_", "\\`", "\\#"):
        return False
    if not silent:
        state.pending += state.src[state.pos + 1]
    state.pos += 2
    return True


def _literal_emphasis(state: StateInline) -> None:
    """Two underscores are a Python name, and a star that follows a letter or a digit is arithmetic."""
    literal, last = [], ""  # whether each open emphasis is
    for token in state.tokens:
        if token.tag in ("em", "strong"):
            if token.nesting == 1:
                literal.append(token.markup == "__" or (last.isascii() and last.isalnum()))
            if literal[-1] if token.nesting == 1 else literal.pop():
                token.type, token.tag, token.nesting, token.content = "text", "", 0, token.markup
        elif token.type != "text" or token.content:
            last = token.content[-1:]
