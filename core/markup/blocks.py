"""markdown-it's rules for blocks. Each takes what begins at line `start`, or returns False."""

import re

from markdown_it import rules_block
from markdown_it.rules_block import StateBlock

from llmchat.core.markup.formulas import formula_at, still_open

BOXES = {" ": "☐", "x": "☑", "X": "☑"}

_CODE_INDENT = 4

_FENCE = re.compile(r"(`{3,}+|~{3,}+)\s*+([^`]*)")  # possessive, or a long run of tildes takes quadratic time
_UNDERLINE = re.compile(r"={3,}|-{3,}")  # a shorter one is an operator
_TASK = re.compile(r"\[([ xX])\] ")
_TABLE_RULE = re.compile(r"(?!- )\|? *:?-+:? *(?:\| *:?-+:? *)*\|?")
# In a table's row: a code span, an escaped bar, what may open a formula, or a bar.
_IN_ROW = re.compile(r"(?<!`)(`+)(?!`).+?(?<!`)\1(?!`)|\\\||[$\\|]")
_IN_ROW_WITH_OR = re.compile(rf"\|\||{_IN_ROW.pattern}")  # for a || b
_ONLY_BARS = re.compile(r"\\?\|")


def _line(state: StateBlock, number: int) -> str:
    return state.src[state.bMarks[number] + state.tShift[number] : state.eMarks[number]].rstrip()


def _is_in_block(state: StateBlock, number: int) -> bool:
    """Return whether a line is inside the open list item, and not indented as far as code."""
    return 0 <= state.sCount[number] - state.blkIndent < _CODE_INDENT


def _is_interrupted(state: StateBlock, number: int, by: str) -> bool:
    return any(rule(state, number, state.lineMax, True) for rule in state.md.block.ruler.getRules(by))


def paragraph(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    """Parse a paragraph or an underlined heading. Inside a displayed formula, `-` or `>` starts no new block."""
    parent, state.parentType = state.parentType, "paragraph"
    number, tag, awaited = start + 1, "p", still_open(_line(state, start), [])
    while number < state.lineMax and not state.isEmpty(number):
        line, indent = _line(state, number), state.sCount[number] - state.blkIndent
        in_formula = awaited and indent >= 0 and not _FENCE.match(line)
        is_lazy = state.sCount[number] < 0  # it continues a quote without a > of its own
        if not in_formula and not is_lazy and indent < _CODE_INDENT:
            if indent >= 0 and _UNDERLINE.fullmatch(line):
                tag = "h1" if line[0] == "=" else "h2"
                break
            if _is_interrupted(state, number, "paragraph"):
                break
        awaited = still_open(line, awaited)
        number += 1
    text = state.getLines(start, number, state.blkIndent, False).strip(" \t\n")
    state.line, state.parentType = number if tag == "p" else number + 1, parent

    if state.tokens and state.tokens[-1].type == "list_item_open" and (task := _TASK.match(text)):
        state.tokens[-1].meta["box"], text = BOXES[task[1]], text[task.end() :]
    kind = "paragraph" if tag == "p" else "heading"
    state.push(f"{kind}_open", tag, 1).map = [start, state.line]
    content = state.push("inline", "", 0)
    content.content, content.map, content.children = text, [start, number], []
    state.push(f"{kind}_close", tag, -1)
    return True


def fence(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    """Parse a code block. One of Markdown may hold code blocks whose fences are no shorter than its own."""
    outer = None if silent else _FENCE.fullmatch(_line(state, start))
    inner_ends, is_open = [], False
    if outer and outer[2].lower() in ("markdown", "md"):
        for number in range(start + 1, end):
            if state.sCount[number] < state.blkIndent and not state.isEmpty(number):  # its list item has ended
                break
            if not (inner := _FENCE.fullmatch(_line(state, number))) or not inner[1].startswith(outer[1]):
                continue
            if not inner[2] and not is_open:
                break
            is_open = bool(inner[2])
            inner_ends.append(number)
    for number in inner_ends:  # the standard rule passes over a fence that is indented as far as code
        state.sCount[number] += _CODE_INDENT
    found = rules_block.fence(state, start, end, silent)
    for number in inner_ends:
        state.sCount[number] -= _CODE_INDENT
    return found


def table(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    """Parse a table into one token with its lines. The standard rule would drop the cells that the header lacks."""
    if start + 1 >= end or state.is_code_block(start) or not _is_in_block(state, start + 1):
        return False
    header, rule = _line(state, start), _line(state, start + 1)
    if "|" not in header or "|" not in rule or not _TABLE_RULE.fullmatch(rule):
        return False
    if not header.startswith("|") and len(cells(header)) != len(cells(rule)):
        return False
    if silent:
        return True
    parent, state.parentType = state.parentType, "table"
    number = start + 2
    while number < end and "|" in _line(state, number) and _is_in_block(state, number):
        if _is_interrupted(state, number, "blockquote"):
            break
        number += 1
    token = state.push("table", "table", 0)
    token.map, token.meta = [start, number], {"rows": [_line(state, row) for row in range(start, number)]}
    state.line, state.parentType = number, parent
    return True


def cells(row: str, columns: int | None = None) -> list[str]:
    """Split a row into cells. A bar inside code or a formula is text, unless the row then lacks its `columns`."""
    row = row.strip()
    found = _split(row, _IN_ROW)
    if not columns or len(found) == columns:
        return found
    others = (_split(row, marks) for marks in (_IN_ROW_WITH_OR, _ONLY_BARS))
    return next((other for other in others if len(other) == columns), found)


def _split(row: str, marks: re.Pattern[str]) -> list[str]:
    """Split a row at each match of `marks` that is a single bar. Other matches are text, or may open a formula."""
    found, at = [""], 0
    while mark := marks.search(row, at):
        found[-1] += row[at : mark.start()]
        at = mark.end()
        if formula := formula_at(row, mark.start(), len(row)):
            found[-1] += formula.written
            at = mark.start() + len(formula.written)
        elif mark[0] == "|":
            found.append("")
        else:
            found[-1] += mark[0].replace("\\|", "|")
    found[-1] += row[at:]
    return _without_edges(found)


def _without_edges(parts: list[str]) -> list[str]:
    """Drop the empty parts before a row's first bar and after its last."""
    first, end = 0 if parts[0] else 1, len(parts) if parts[-1] else len(parts) - 1
    return [part.strip() for part in parts[first:end]]


def alignment(rule: str) -> str:
    """Return the alignment that a cell of a table's second line asks for."""
    if not rule.endswith(":"):
        return "left"
    return "center" if rule.startswith(":") else "right"
