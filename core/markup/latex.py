"""LaTeX maths to a tree of MathML. It refuses what it does not know, which is then shown as it was written."""

import re
import unicodedata
from functools import lru_cache
from xml.etree.ElementTree import Element

from llmchat.core.markup import symbols

MAX_DEPTH = 40

# A command, a number with its decimals and thousands, one character, or the end.
_TOKEN = re.compile(r"\s*(\\[A-Za-z]+|\\.|[0-9]+(?:(?:\.|\{,\}|,(?=[0-9]{3}(?![0-9])))[0-9]+)*|.|$)", re.DOTALL)
_PLAIN_ARGUMENT = re.compile(r"\s*\{((?:\\[%$&#_{} ]|\$(?=[0-9])|[^\\{}$])*)\}")
_ROW_GAP = re.compile(r"\[-?[0-9.]+(?:pt|em|ex|mm|cm)\]")
_SPACED_WORDS = re.compile(r"(?<![\\A-Za-z])[A-Za-z]{3,} +(?=\w)|(?<=\w) +(?=[A-Za-z]{3})|(?<=[0-9]) +(?=[0-9])")
# TeX would raise or lower only the first character, which is not what e^(x+1), x^-1 or file_name mean.
_LOOSE_SCRIPT = re.compile(r"\s*(?:[(\[]|[-+]\w|[A-Za-z]{3})")
_ENDS_CELL = ("&", "\\\\", "\\end", "")


class _UnknownError(Exception):
    pass


@lru_cache(maxsize=1024)
def parse(latex: str) -> Element | None:
    """Return a formula's MathML, or None if it has something unknown. The result is shared, and must not be changed."""
    try:
        return _Parser(latex).formula()
    except _UnknownError:
        return None


def _node(tag: str, *children: Element, kind: str = "", **attributes: str) -> Element:
    element = Element(tag, {"class": kind, **attributes} if kind else attributes)
    element.extend(children)
    return element


def _leaf(tag: str, text: str, kind: str = "", **attributes: str) -> Element:
    element = _node(tag, kind=kind, **attributes)
    element.text = text
    return element


def _space(em: float) -> Element:
    return _node("mspace", width=f"{em}em")


def _fenced(opening: str, closing: str, *inside: Element) -> Element:
    """Put brackets around elements. An empty bracket is invisible."""
    return _node("mrow", _leaf("mo", opening), *inside, _leaf("mo", closing), kind="fenced")


def _character(character: str) -> Element:
    if character.isalpha() or character in "∞∂∇∅°%$#_…⋯⋮⋱∠△□" or unicodedata.category(character) == "Sc":
        return _leaf("mi", character, mathvariant="normal") if "Α" <= character <= "Ω" else _leaf("mi", character)
    if character in symbols.OPENING + symbols.CLOSING + "|‖/":
        return _leaf("mo", character, stretchy="false", lspace="0", rspace="0")
    return _leaf("mo", {"-": "−", "'": "′"}.get(character, character))


class _Parser:
    def __init__(self, latex: str) -> None:
        self._text, self._at, self._depth = latex, 0, 0
        self._word_gaps = {gap.end() for gap in _SPACED_WORDS.finditer(latex)}  # TeX would run the words together

    def formula(self) -> Element:
        rows = self._table("aligned" if re.search(r"(?<!\\)&", self._text) else "lines")
        self._expect("")
        is_one_cell = len(rows) == 1 and len(rows[0]) == 1
        return _node("mrow", *rows[0][0]) if is_one_cell else _node("mrow", rows)

    def _match(self) -> re.Match[str]:
        found = _TOKEN.match(self._text, self._at)
        assert found
        return found

    def _peek(self) -> str:
        """Return the next command, number or character, or "" at the end."""
        return self._match()[1]

    def _take(self) -> str:
        found = self._match()
        self._at = found.end()
        return found[1]

    def _expect(self, token: str) -> None:
        if self._take() != token:
            raise _UnknownError

    def _row(self, *ends: str) -> list[Element]:
        row: list[Element] = []
        while (token := self._peek()) not in ends:
            if token in symbols.IGNORED:
                self._take()
                continue
            if self._match().start(1) in self._word_gaps:
                row.append(_space(symbols.SPACES["~"]))
            row.append(self._with_scripts(_node("mrow") if token in ("^", "_") else self._atom()))
        return row

    def _group(self, end: str) -> Element:
        group = _node("mrow", *self._row(end))
        self._take()
        return group

    def _argument(self) -> Element:
        """Parse a command's argument. Without braces a number gives only one digit, as in \\frac12."""
        if (token := self._peek())[:1].isdigit():
            self._at = self._match().start(1) + 1
            return _leaf("mn", token[0])
        return self._atom()

    def _plain_argument(self) -> str:
        if not (found := _PLAIN_ARGUMENT.match(self._text, self._at)):
            raise _UnknownError
        self._at = found.end()
        return re.sub(r"\s+", " ", re.sub(r"\\(.)", r"\1", found[1]))

    def _with_scripts(self, base: Element) -> Element:
        scripts: dict[str, Element] = {}
        primes = ""
        while (token := self._peek()) in ("^", "_", "'", "\\limits", "\\nolimits"):
            self._take()
            if token == "'":
                primes += "′"
            elif token in ("^", "_"):
                if token in scripts or _LOOSE_SCRIPT.match(self._text, self._at):
                    raise _UnknownError
                scripts[token] = self._script()
        if primes:
            base = _node("msup", base, _leaf("mo", primes))
        if not scripts:
            return base
        is_stacked = base.get("class") in ("limit", "brace") or (base.tag == "mo" and base.text in tuple("∑∏⋃⋂"))
        below, above, both = ("munder", "mover", "munderover") if is_stacked else ("msub", "msup", "msubsup")
        if len(scripts) == 2:
            return _node(both, base, scripts["_"], scripts["^"])
        return _node(below, base, scripts["_"]) if "_" in scripts else _node(above, base, scripts["^"])

    def _script(self) -> Element:
        """Parse a subscript or superscript. Unlike TeX it takes all digits, since whoever writes 2^10 means 1024."""
        if digits := re.match("[0-9]+", self._peek()):
            self._at = self._match().start(1) + digits.end()
            return _leaf("mn", digits[0])
        return self._atom()

    def _atom(self) -> Element:
        token = self._take()
        self._depth += 1
        if token in (*_ENDS_CELL, "}", "^", "_", "\\", "\\right") or self._depth > MAX_DEPTH:
            raise _UnknownError
        if token == "{":
            atom = self._group("}")
        elif token in symbols.SPACES:
            atom = _space(symbols.SPACES[token])
        elif token.startswith("\\"):
            atom = self._word(token) if self._is_word(token) else self._structure(token)
        else:
            atom = _leaf("mn", token.replace("{,}", ",")) if token[0].isdigit() else _character(token)
        self._depth -= 1
        return atom

    @staticmethod
    def _is_word(command: str) -> bool:
        named = command in symbols.FUNCTIONS or command in symbols.LIMITS or command in symbols.TEXTS
        return named or command in ("\\operatorname", "\\bmod", "\\mod", "\\tag")

    def _word(self, command: str) -> Element:
        if command in symbols.TEXTS:  # browsers drop an ordinary space at either end
            return _leaf("mtext", self._plain_argument().replace(" ", "\xa0"), "bold" if command == "\\textbf" else "")
        if command == "\\tag":
            return _leaf("mtext", f"\xa0\xa0({self._plain_argument()})")
        if command in ("\\bmod", "\\mod"):
            return _leaf("mo", "mod")
        name, is_limit = command[1:], command in symbols.LIMITS
        if command == "\\operatorname":
            if is_limit := self._peek() == "*":
                self._take()
            name = self._plain_argument()
        return _leaf(
            "mo", name, "limit" if is_limit else "function", lspace="0.17em", rspace="0.17em", movablelimits="true"
        )

    def _structure(self, command: str) -> Element:
        if command in symbols.FRACTIONS:
            return _node("mfrac", self._argument(), self._argument())
        if command in symbols.BINOMIALS:
            return _fenced("(", ")", _node("mfrac", self._argument(), self._argument(), linethickness="0"))
        if command in symbols.ACCENTS:
            return _node("mover", self._argument(), _leaf("mo", symbols.ACCENTS[command][0]), accent="true")
        if command in symbols.STYLES:
            return _node("mrow", self._argument(), kind=symbols.STYLES[command])
        if command in symbols.ALPHABETS:
            letters = self._argument()
            for leaf in (*letters.iter("mi"), *letters.iter("mn")):
                leaf.text = "".join(symbols.in_alphabet(each, symbols.ALPHABETS[command]) for each in leaf.text or "")
            return letters
        if command in symbols.SIZES:
            return _character(bracket) if (bracket := self._bracket()) else _node("mrow")
        match command:
            case "\\sqrt" if self._peek() == "[":
                self._take()
                degree = self._group("]")
                return _node("mroot", self._argument(), degree)
            case "\\sqrt":
                return _node("msqrt", self._argument())
            case "\\left":
                opening, inside = self._bracket(), self._group("\\right")
                return _fenced(opening, self._bracket(), *inside)
            case "\\begin":
                return self._environment()
            case "\\ket":
                return _fenced("|", "⟩", self._argument())
            case "\\bra":
                return _fenced("⟨", "|", self._argument())
            case "\\pmod":
                modulus = _leaf("mo", "mod", "function", lspace="0"), self._argument()
                return _node("mrow", _space(symbols.SPACES["~"]), _fenced("(", ")", *modulus))
            case "\\not" if (relation := self._atom()).tag == "mo":
                return _leaf("mo", unicodedata.normalize("NFC", f"{relation.text}\u0338"))
            case "\\overset" | "\\stackrel" | "\\underset":
                script = self._argument()
                return _node("munder" if command == "\\underset" else "mover", self._argument(), script)
            case "\\xrightarrow" if self._peek() == "{":
                return _node("mover", _leaf("mo", "→"), self._argument())
            case "\\underbrace":
                return _node("munder", self._argument(), _leaf("mo", "⏟"), kind="brace")
            case "\\overbrace":
                return _node("mover", self._argument(), _leaf("mo", "⏞"), kind="brace")
        if command in ("\\not", "\\xrightarrow") or not (character := symbols.symbol(command)):
            raise _UnknownError
        return _character(character)

    def _bracket(self) -> str:
        token = self._take()
        bracket = {".": "", "<": "⟨", ">": "⟩"}.get(token, symbols.symbol(token) if len(token) > 1 else token)
        if not token or bracket is None or bracket not in symbols.OPENING + symbols.CLOSING + "|‖/":
            raise _UnknownError
        return bracket

    def _environment(self) -> Element:
        name = self._plain_argument()
        if name.removesuffix("*") not in symbols.ENVIRONMENTS:
            raise _UnknownError
        opening, closing, kind = symbols.ENVIRONMENTS[name.removesuffix("*")]
        columns = self._plain_argument().replace(" ", "") if name == "array" else ""
        if columns.strip("lcr|"):
            raise _UnknownError
        table = self._table(kind)
        self._expect("\\end")
        if self._plain_argument() != name:
            raise _UnknownError
        for row in table:  # the bar of an augmented matrix
            for cell, column in zip(row, re.findall(r"\|*[lcr]", columns), strict=False):
                if column.startswith("|"):
                    cell.set("class", "barred")
        return _fenced(opening, closing, table) if opening else table

    def _table(self, kind: str) -> Element:
        rows = [_node("mtr")]
        while True:
            rows[-1].append(_node("mtd", *self._row(*_ENDS_CELL)))
            if self._peek() not in ("&", "\\\\"):
                break
            if self._take() == "\\\\":
                if gap := _ROW_GAP.match(self._text, self._at):
                    self._at = gap.end()
                rows.append(_node("mtr"))
        if len(rows) > 1 and not any(len(cell) for cell in rows[-1]):
            rows.pop()
        return _node("mtable", *rows, kind=kind, displaystyle="true" if kind in ("aligned", "lines") else "false")
