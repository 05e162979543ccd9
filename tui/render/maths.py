"""A formula's tree as Unicode text. Brackets are added wherever one line of text would change the meaning."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Literal
from unicodedata import category, name
from xml.etree.ElementTree import Element

from rich.cells import cell_len

from llmchat.core.markup.symbols import ACCENTS, CLOSING, OPENING

_RAISED = dict(
    zip(
        "0123456789+−=()abcdefghijklmnoprstuvwxyzABDEGHIJKLMNOPRTUVWβγδθφχ⊤∘′*∗†",
        "⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻⁼⁽⁾ᵃᵇᶜᵈᵉᶠᵍʰⁱʲᵏˡᵐⁿᵒᵖʳˢᵗᵘᵛʷˣʸᶻᴬᴮᴰᴱᴳᴴᴵᴶᴷᴸᴹᴺᴼᴾᴿᵀᵁⱽᵂᵝᵞᵟᶿᵠᵡᵀ°′**†",
        strict=True,
    )
)
_LOWERED = dict(zip("0123456789+−=()aehijklmnoprstuvxβγρφχ", "₀₁₂₃₄₅₆₇₈₉₊₋₌₍₎ₐₑₕᵢⱼₖₗₘₙₒₚᵣₛₜᵤᵥₓᵦᵧᵨᵩᵪ", strict=True))
_COMBINING = dict(ACCENTS.values())
_TALL = {"(": "⎛⎜⎝", ")": "⎞⎟⎠", "[": "⎡⎢⎣", "]": "⎤⎥⎦", "{": "⎧⎪⎩", "}": "⎫⎪⎭", "|": "│││"}  # top, middle, bottom
_HOLE = "\0"  # stands for an operand that is set apart, so that a sign beside it gets its spaces
_STRUCK, _UNDERLINED = "\u0336", "\u0332"  # combining characters
_DIFFERENTIAL = re.compile(r"[d∂Δ][^\W\d][²³ⁿ]?")

# "loose" is what would come apart beside a factor, such as a/b; "open-ended" would only swallow one after it, as √x.
Kind = Literal["factor", "loose", "open-ended", "function", "sign", "relation", "comma", "opening", "closing", "space"]
_OPERANDS = ("factor", "loose", "open-ended")


@dataclass(frozen=True)
class _Piece:
    text: str
    kind: Kind = "factor"


def in_line(formula: Element) -> str:
    return _joined(_pieces(formula, spaced=True), spaced=True)


def displayed(formula: Element, width: int) -> list[str]:
    """Return a formula's lines: one for each row of a matrix, cases or equations, in columns if there is room."""
    blocks: list[list[str]] = []
    run: list[_Piece] = []
    for child in formula:
        if tall := _tall(child):
            blocks += [[_joined([*run, _Piece(_HOLE)], spaced=True).removesuffix(_HOLE)], tall]
            run = [_Piece(_HOLE)]
        else:
            run += _pieces(child, spaced=True)
    blocks.append([_joined(run, spaced=True)])
    lines = _side_by_side([[line.replace(_HOLE, "") for line in block] for block in blocks])
    if max(map(cell_len, lines)) <= width:
        return lines
    if len(formula) == 1 and formula[0].tag == "mtable":
        return [_row_in_line(row, formula[0]) for row in formula[0]]
    return [in_line(formula)]


def _pieces(node: Element, spaced: bool) -> list[_Piece]:
    """Return a node's pieces. `spaced` is off inside fractions and scripts, so that they read as one thing."""
    text, style = (node.text or "").replace("\xa0", " "), node.get("class")
    match node.tag:
        case "mo":
            return [_Piece(text, "function" if style else _kind_of_operator(text))] if text else []
        case "mspace":
            return [_Piece("  " if node.get("width") in ("1em", "2em") else " ", "space")]
        case "mi" | "mn" | "mtext":
            return [_Piece(text)] if text else []
        case "mfrac":
            above, below = _pieces(node[0], spaced=False), _pieces(node[1], spaced=False)
            if node.get("linethickness") == "0":
                return [_Piece(f"{_joined(above)} choose {_joined(below)}")]
            whole = len(below) == 1 or _DIFFERENTIAL.fullmatch(_joined(below))
            return [_Piece(f"{_as_product(above)}/{_as_product(below) if whole else _as_one(below)}", "loose")]
        case "msqrt" | "mroot":
            return [_root(node)]
        case "mtable":
            rows = "; ".join(_row_in_line(row, node) for row in node)
            return [_Piece(rows, "loose")] if rows else []
        case "mrow":
            return _group(node, spaced)
    scripted = _scripted(node, spaced)
    return [scripted] if scripted.text else []


def _root(node: Element) -> _Piece:
    degree = _script(node[1], "^")[0] if node.tag == "mroot" else ""
    sign, inside = {"³": "∛", "⁴": "∜"}.get(degree, f"{degree}√"), _as_base(node[0])
    if len(sign) > 1:  # its degree would read as a power of what comes before
        return _Piece(sign + inside, "loose")
    return _Piece(sign + inside, "factor" if inside.endswith(")") else "open-ended")


def _as_base(node: Element) -> str:
    """Return a node for under a root or a power, where another needs brackets: {x^2}^3 is not x²³."""
    while node.tag == "mrow" and len(node) == 1 and node.get("class") != "boxed":
        node = node[0]
    pieces = _pieces(node, spaced=False)
    is_nested = node.tag in ("msup", "msubsup", "msqrt", "mroot") and not _joined(pieces).endswith("′")
    return f"({_joined(pieces)})" if is_nested else _as_one(pieces)


def _group(node: Element, spaced: bool) -> list[_Piece]:
    style = node.get("class")
    if style == "fenced" and len(node):
        opening, *inside, closing = node
        text = _joined([piece for child in inside for piece in _pieces(child, spaced)], spaced)
        closer = closing.text or ("}" if opening.text == "{" else "")  # cases on one line need an end
        if opening.text or closer:
            return [_Piece(f"{opening.text}{text}{closer}")]
    pieces = [piece for child in node for piece in _pieces(child, spaced)]
    if style == "boxed":
        return [_Piece(f"[ {_joined(pieces, spaced)} ]")]
    if style in ("cancel", "underline"):
        mark = _STRUCK if style == "cancel" else _UNDERLINED
        return [_Piece(_marked(piece.text, mark), piece.kind) for piece in pieces]
    return pieces


def _kind_of_operator(text: str) -> Kind:
    if text in OPENING:
        return "opening"
    if text in CLOSING or text in "!′.?":
        return "closing"
    if text in ",;":
        return "comma"
    if text in "+−±∓×÷·*∗∘∪∩∧∨⊕⊗∖/":
        return "sign"
    if re.search("N-ARY|INTEGRAL", name(text[0], "")):
        return "function"
    is_relation = text in ("mod", ":") or category(text[0]) == "Sm"
    return "relation" if is_relation and text not in "|¬∀∃∄⊤" else "factor"


def _scripted(node: Element, spaced: bool) -> _Piece:
    base, *scripts = node
    if node.get("class") == "brace":
        return _Piece(_as_one(_pieces(base, spaced)))
    if node.get("accent"):
        mark, text = str(scripts[0].text), _joined(_pieces(base, spaced))
        if cell_len(text) == 1 or (mark in "‾¯" and text.isalnum()):
            return _Piece(_marked(text, _COMBINING[mark]))
        return _Piece(f"({text}){mark}")
    kind: Kind = "factor"
    if len(base):
        text = _as_base(base)
    else:  # a sum, a function or an arrow stays one with its scripts
        text = (base.text or "").replace("\xa0", " ")
        kind = _pieces(base, spaced)[0].kind if base.tag == "mo" and text else kind
    marks = {"msub": "_", "munder": "_", "msup": "^", "mover": "^"}.get(node.tag, "_^")
    for mark, script in zip(marks, scripts, strict=True):
        written, is_bare = _script(script, mark)
        text += written
    return _Piece(text, "open-ended" if is_bare and kind == "factor" else kind)


def _script(node: Element, mark: str) -> tuple[str, bool]:
    """Return a script in small characters if Unicode has them, else after the mark; and whether its end is unmarked."""
    pieces, small = _pieces(node, spaced=False), _RAISED if mark == "^" else _LOWERED
    text = _joined(pieces)
    if all(character in small for character in text):
        return "".join(small[character] for character in text), False
    is_bare = len(text) == 1 or (mark == "_" and text.isalnum())
    return (mark + text, True) if is_bare else (f"{mark}({text})", False)


def _marked(text: str, combining: str) -> str:
    return "".join(character + combining for character in text)


def _depths(pieces: Sequence[_Piece]) -> Iterator[int]:
    """Yield how many brackets are open after each piece."""
    depth = 0
    for piece in pieces:
        if piece.kind == "opening":
            depth += 1
        elif piece.kind == "closing" and piece.text[0] in CLOSING:
            depth -= 1
        yield depth


def _is_bracketed(pieces: Sequence[_Piece]) -> bool:
    for index, depth in enumerate(_depths(pieces)):
        if depth <= 0:
            return index == len(pieces) - 1 and index > 0
    return False


def _as_one(pieces: Sequence[_Piece]) -> str:
    """Return the pieces, in brackets if they need them as a base, under a root or after a slash."""
    text = _joined(pieces)
    is_single = len(pieces) == 1 and pieces[0].kind == "factor" and (" " not in text or text[0] in OPENING)
    is_factorial = len(pieces) == 2 and pieces[1].text == "!" and pieces[0].kind == "factor"
    return text if is_single or is_factorial or _is_bracketed(pieces) else f"({text})"


def _as_product(pieces: Sequence[_Piece]) -> str:
    """Return the pieces for before a slash, where factors need no brackets but a sum does."""
    for index, (piece, depth) in enumerate(zip(pieces, _depths(pieces), strict=True)):
        is_call = piece.kind == "function" and index + 1 < len(pieces) and pieces[index + 1].text[0] == "("
        is_tight = piece.kind in ("factor", "open-ended", "closing") and " " not in piece.text.split("(")[0]
        if depth <= 0 and not (is_tight or is_call):
            return f"({_joined(pieces)})"
    return _joined(pieces)


def _joined(pieces: Sequence[_Piece], spaced: bool = False) -> str:
    solid = [piece for piece in pieces if piece.kind != "space"]
    edge = _Piece("", "relation")
    neighbours = zip([edge, *solid], [*solid[1:], edge], strict=False)
    text, gap = "", ""
    for piece in pieces:
        if piece.kind == "space":
            gap = max(gap, piece.text)
            continue
        written, space_before, space_after = _placed(piece, *next(neighbours), spaced)
        if text and not text.endswith(" ") and not written.startswith(" "):
            text += gap or (" " if space_before else "")
        text, gap = text + written, " " if space_after else ""
    return text


def _placed(piece: _Piece, before: _Piece, after: _Piece, spaced: bool) -> tuple[str, bool, bool]:
    """Return a piece's text between these neighbours, and whether a space goes before and after it."""
    follows_operand = before.kind in (*_OPERANDS, "closing")
    precedes_operand = after.kind in (*_OPERANDS, "opening", "function") and not after.text.startswith(" ")
    match piece.kind:
        case "relation":
            apart = spaced or len(piece.text) > 1
            return piece.text, apart and before.kind != "opening", apart and after.kind != "closing"
        case "sign":
            apart = spaced and follows_operand and piece.text != "/"
            return piece.text, apart, apart
        case "comma":
            return piece.text, False, spaced
        case "function":
            is_called = after.text[:1] in ("(", "[") and piece.text[0].isalpha() and "_" not in piece.text
            return piece.text, follows_operand, precedes_operand and not is_called
        case "loose":
            if before.text.isdigit() and re.fullmatch("[0-9]+/[0-9]+", piece.text) and not precedes_operand:
                return piece.text, True, False  # a mixed number
            is_multiplied = (follows_operand and not before.text.endswith(" ")) or precedes_operand
            is_bound = before.text in ("/", "÷") or after.text in ("/", "!") or before.kind == "function"
            return f"({piece.text})" if is_multiplied or is_bound else piece.text, False, False
        case "open-ended":
            return piece.text, False, precedes_operand
    return piece.text, piece.text[0].isdigit() and before.text[-1:].isdigit() and before.text[-1].isascii(), False


def _row_in_line(row: Element, table: Element) -> str:
    if table.get("class") != "aligned":
        return ", ".join(in_line(_as_row(cell)).removesuffix(",") for cell in row)
    return in_line(_as_row(*row))


def _as_row(*cells: Element) -> Element:
    row = Element("mrow")
    row.extend(child for cell in cells for child in cell)
    return row


def _tall(node: Element) -> list[str] | None:
    """Return the lines of a table with the brackets around it, or None for any other node."""
    if node.tag == "mtable":
        return _grid(node)
    if node.get("class") != "fenced" or len(node) != 3 or node[1].tag != "mtable" or len(node[1]) < 2:
        return None
    lines = _grid(node[1])
    left, right = (_tall_bracket(bracket.text or "", len(lines)) for bracket in (node[0], node[2]))
    return [f"{start} {line} {end}".rstrip() for start, line, end in zip(left, lines, right, strict=True)]


def _tall_bracket(bracket: str, height: int) -> list[str]:
    top, middle, bottom = list(_TALL.get(bracket, "")) or [bracket] * 3
    return [top, *[middle] * (height - 2), bottom]


def _grid(table: Element) -> list[str]:
    """Return a table's lines. Aligned equations meet at every second column; a matrix's numbers align right."""
    kind, lines = table.get("class"), [""] * len(table)
    for index, column in enumerate(zip_longest(*table, fillvalue=Element("mtd"))):
        continues = kind == "aligned" and index % 2 == 1
        start = [_Piece(_HOLE)] if continues else []
        texts = [_joined(start + _pieces(_as_row(cell), spaced=True), spaced=True).lstrip(_HOLE) for cell in column]
        width = max(map(cell_len, texts))
        gap = " │ " if column[0].get("class") == "barred" else "" if continues or index == 0 else "  "
        for number, text in enumerate(texts):
            padding = " " * (width - cell_len(text))
            to_the_right = kind == "matrix" or (kind == "aligned" and not continues)
            lines[number] += gap + (padding + text if to_the_right else text + padding)
    return lines


def _side_by_side(blocks: list[list[str]]) -> list[str]:
    height = max(map(len, blocks))
    lines = [""] * height
    for block in blocks:
        width, top = max(map(cell_len, block)), (height - len(block)) // 2
        for number in range(height):
            text = block[number - top] if 0 <= number - top < len(block) else ""
            lines[number] += text + " " * (width - cell_len(text))
    return [line.rstrip() for line in lines]
