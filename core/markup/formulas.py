"""Telling formulas from prices and shell variables."""

import re
from dataclasses import dataclass

LONGEST = 4000  # characters

# A single dollar opens none after a letter or digit, and closes none before one, except in "the $n$th".
_FORMULA = re.compile(
    r"""(?<!\$)\$\$(?!\$)(?P<dollars>(?:\\.|[^\\])+?)\$\$(?!\$)
    | \\\[(?P<brackets>(?:\\[^[]|[^\\])+?)\\\]
    | \\\((?P<parentheses>(?:\\[^(]|[^\\])+?)\\\)
    | (?P<environment>\\begin\{(?P<name>[A-Za-z]+\*?)\}.+?\\end\{(?P=name)\})
    | (?<![$A-Za-z0-9])\$(?P<dollar>(?:\\.|[^\\$\n])+)\$(?![$0-9({]|(?!(?:th|st|nd|rd|s)\b)[A-Za-z])""",
    re.VERBOSE | re.DOTALL,
)
# A command or an operator, a call, one letter, or a list of letters.
_MATHS = re.compile(r"[\\^_=+<>]|\w ?[-*/] ?\w|\w\(|^\s*[A-Za-z]\s*$|^\s*\w(, ?\w)+\s*$")
_UNFINISHED = re.compile(r"[^\\^_][-–—(\[{/:\"]$")  # as the middle of $5-$10 is
# Two words, of which one is no variable; or Chinese or Japanese. It is slow to compile, and seldom needed.
_WORDS = r"[A-Za-z]{3}\W+\w|\w\W+[A-Za-z]{3}|[\u3000-\u9fff\uff00-\uffef]"
_DISPLAY_MARK = re.compile(r"`[^`]*`|(?<!\$)\$\$(?!\$)|\\(?:begin|end)\{|\\.")
_CLOSERS = {"$$": "$$", "\\[": "\\]", "\\begin{": "\\end{"}


@dataclass(frozen=True)
class Formula:
    written: str  # with its delimiters
    latex: str
    display: bool  # it stands on lines of its own


def formula_at(text: str, start: int, end: int) -> Formula | None:
    if text[start] not in "$\\" or not (found := _FORMULA.match(text, start, min(end, start + LONGEST))):
        return None
    kind = str(found.lastgroup)
    latex = found[kind]
    if "`" in latex or not latex.strip():
        return None
    alone = not text[max(start - LONGEST, 0) : start].rpartition("\n")[2].strip()
    if kind == "dollar":
        is_formula = _is_maths(latex)
    elif kind == "dollars":
        is_formula = "\n" in latex or _is_maths(latex) or (alone and latex.strip().isalnum())
    else:  # in a sentence, \[1\] is more likely a citation
        is_formula = kind != "brackets" or alone or bool(_MATHS.search(latex))
    return Formula(found[0], latex, kind not in ("dollar", "parentheses")) if is_formula else None


def _is_maths(latex: str) -> bool:
    """Tell a formula from the text between two prices, which has a space at one end, breaks off, or is prose."""
    if re.search(r"\\[A-Za-z]{2}", latex) and not latex.endswith(" ") and latex.count("{") == latex.count("}"):
        return True
    if latex[0].isspace() != latex[-1].isspace() or _UNFINISHED.search(latex.rstrip()):
        return False
    if latex[0].isspace():
        return bool(_MATHS.search(latex)) and latex.rstrip()[-1] not in "=+*"
    return not re.search(_WORDS, latex) or bool(re.search(r"[\\^_=+<>]|\w\(", latex))


def still_open(line: str, awaited: list[str]) -> list[str]:
    """Return the closing marks that a displayed formula awaits after this line, given those it awaited before."""
    awaited = list(awaited)
    for mark in _DISPLAY_MARK.findall(line):
        if awaited and mark == awaited[-1]:
            awaited.pop()
        elif mark in _CLOSERS and not awaited:
            awaited.append(_CLOSERS[mark])
        elif mark == "\\begin{" and awaited[-1] == "\\end{":
            awaited.append("\\end{")
    return awaited
