"""markdown-it's rules for the text inside a block. Each takes what stands at `state.pos`, or returns False."""

import re
from unicodedata import east_asian_width

from markdown_it import rules_inline
from markdown_it.rules_inline.state_inline import Delimiter, StateInline

from llmchat.core.markup.formulas import formula_at

IN_CELL = "in_cell"  # set in a parse's `env` for a table's cell

_ESCAPES = ("\\*", "\\_", "\\`", "\\#", "\\$")  # any other backslash is LaTeX's, Windows' or a pattern's
_BREAK_TAG = re.compile(r"<br ?/?>", re.IGNORECASE)
_RUN = re.compile(r"\*+|_+")
_GLOB = re.compile(r"/\S{0,200}?(?<=/)\*|/\*")  # what follows the first stars of **/build/**
_ENDS_OPERAND = ")]}.!%\\′°"


def formula(state: StateInline, silent: bool) -> bool:
    if not (found := formula_at(state.src, state.pos, state.posMax)):
        return False
    if not silent:
        state.push("formula", "math", 0).meta = {"formula": found}
    state.pos += len(found.written)
    return True


def line_break(state: StateInline, silent: bool) -> bool:
    """Parse a line break. The next line keeps its indent, as a poem needs. In a table's cell, `<br>` is one too."""
    if state.src[state.pos] == "\n":
        state.pos += 1
    elif state.env.get(IN_CELL) and (tag := _BREAK_TAG.match(state.src, state.pos, state.posMax)):
        state.pos = tag.end()
    else:
        return False
    if not silent:
        state.pending = state.pending.rstrip(" ")
        state.push("softbreak", "br", 0)
    return True


def escape(state: StateInline, silent: bool) -> bool:
    if not state.src.startswith(_ESCAPES, state.pos, state.posMax):
        return False
    if not silent:
        state.pending += state.src[state.pos + 1]
    state.pos += 2
    return True


def link(state: StateInline, silent: bool) -> bool:
    """Parse a link, but only one to the web, so that code such as `handlers[i](event)` stays text."""
    if state.src[state.pos] != "[":
        return False
    end = state.md.helpers.parseLinkLabel(state, state.pos, True)
    address = end + len("](")
    if end < 0 or not state.md.validateLink(state.src[address : address + len("<https://")].lstrip("<")):
        return False
    return rules_inline.link(state, silent)


def emphasis(state: StateInline, silent: bool) -> bool:
    """Mark the stars and underscores that may open or close. markdown-it pairs them later, and leaves the rest."""
    if silent or not (run := _RUN.match(state.src, state.pos, state.posMax)):
        return False
    marks = run[0]
    before = state.src[run.start() - 1] if run.start() else " "
    after = state.src[run.end()] if run.end() < state.posMax else " "
    opens, closes = _roles(marks, before, after)
    if opens and _GLOB.match(state.src, run.end()):
        opens = False
    for mark in marks:
        state.push("text", "", 0).content = mark
        state.delimiters.append(Delimiter(ord(mark), len(marks), len(state.tokens) - 1, -1, opens, closes))
    state.pos = run.end()
    return True


def _roles(marks: str, before: str, after: str) -> tuple[bool, bool]:
    """Return whether marks can open and close emphasis. Unlike CommonMark it allows punctuation inside, for Chinese."""
    if marks.startswith("__") or (before == after and before in "'\""):  # a Python name; a quoted star
        return False, False
    follows_operand = _is_narrow_letter(before) or before in _ENDS_OPERAND
    opens, closes = not after.isspace() and not follows_operand, not before.isspace()
    if len(marks) > 1:
        is_power = (follows_operand and before not in ".!") and (after.isdigit() or after == "(")
        return opens, closes and not is_power
    # A single mark is far more often a product, a wildcard or part of a name.
    opens = opens and not before.isalnum() and before != "/" and after not in ").,/;]"
    return opens, closes and not (_is_narrow_letter(after) or after == "(" or before in "(/")


def _is_narrow_letter(character: str) -> bool:
    """Return whether it is a letter or digit outside Chinese and Japanese, which put no space around emphasis."""
    return character.isalnum() and east_asian_width(character) not in "WF"
