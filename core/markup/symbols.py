"""What LaTeX's commands stand for."""

import unicodedata
from contextlib import suppress


def _names(words: str) -> frozenset[str]:
    return frozenset("\\" + word for word in words.split())


FUNCTIONS = _names("arccos arcsin arctan arg cos cosh cot coth csc deg dim exp hom ker lg ln log sec sin sinh tan tanh")
LIMITS = _names("argmax argmin det gcd inf lcm lim liminf limsup max min Pr sup")  # with their script below
FRACTIONS = _names("frac dfrac tfrac cfrac")
BINOMIALS = _names("binom dbinom tbinom")
TEXTS = _names("text textrm textbf textit texttt textsf textnormal emph mbox")
SIZES = _names("middle big Big bigg Bigg bigl bigr Bigl Bigr biggl biggr Biggl Biggr")
IGNORED = _names("displaystyle textstyle scriptstyle limits nolimits nonumber notag hline ! rm bf it")
SPACES = {
    "\\,": 0.17,
    "\\:": 0.22,
    "\\;": 0.28,
    "\\ ": 0.33,
    "\\\n": 0.33,
    "~": 0.33,
    "\\quad": 1,
    "\\qquad": 2,
}  # in em
# The sign over the base, and the combining character that a terminal draws for it.
ACCENTS = {
    "\\hat": ("^", "\u0302"),
    "\\widehat": ("^", "\u0302"),
    "\\tilde": ("~", "\u0303"),
    "\\widetilde": ("~", "\u0303"),
    "\\bar": ("¯", "\u0304"),
    "\\overline": ("‾", "\u0305"),
    "\\dot": ("˙", "\u0307"),
    "\\ddot": ("¨", "\u0308"),
    "\\vec": ("→", "\u20d7"),
    "\\overrightarrow": ("→", "\u20d7"),
}
ALPHABETS = {"\\mathbb": "DOUBLE-STRUCK", "\\mathcal": "SCRIPT", "\\mathscr": "SCRIPT", "\\mathfrak": "FRAKTUR"}
# Classes for the export's style sheet: browsers no longer follow MathML's own ways to say these.
STYLES = {
    **dict.fromkeys(_names("mathbf boldsymbol bm"), "bold"),
    **dict.fromkeys(_names("mathrm mathsf mathtt"), "upright"),
    **dict.fromkeys(_names("mathit mathop mathrel mathbin"), ""),
    "\\boxed": "boxed",
    "\\cancel": "cancel",
    "\\underline": "underline",
}
# The brackets around the rows, and how the columns are aligned.
ENVIRONMENTS = {
    **dict.fromkeys(("aligned", "align", "split", "eqnarray"), ("", "", "aligned")),
    **dict.fromkeys(("gather", "gathered", "equation", "multline"), ("", "", "lines")),
    **dict.fromkeys(("matrix", "smallmatrix", "array"), ("", "", "matrix")),
    "cases": ("{", "", "cases"),
    "pmatrix": ("(", ")", "matrix"),
    "bmatrix": ("[", "]", "matrix"),
    "Bmatrix": ("{", "}", "matrix"),
    "vmatrix": ("|", "|", "matrix"),
    "Vmatrix": ("‖", "‖", "matrix"),
}
OPENING, CLOSING = "([{⟨⌊⌈", ")]}⟩⌋⌉"

# Where the table has none, or one that few terminals' fonts have.
_OWN = {
    **{f"\\{sign}": sign for sign in "{}%$&#_"},
    **dict.fromkeys(("\\|", "\\Vert", "\\lVert", "\\rVert"), "‖"),
    **dict.fromkeys(("\\vert", "\\lvert", "\\rvert"), "|"),
    "\\cdot": "·",
    "\\implies": "⇒",
    "\\iff": "⇔",
    "\\setminus": "∖",
    "\\perp": "⊥",
    "\\hbar": "ℏ",
    "\\colon": ":",
    "\\triangle": "△",
    "\\square": "□",
}


def symbol(command: str) -> str | None:
    if command in _OWN:
        return _OWN[command]
    from latex2mathml.symbols_parser import convert_symbol  # only its table: its converter drops `% of x` in `5% of x`

    if not (code := convert_symbol(command)) or unicodedata.category(character := chr(int(code, 16)))[0] in "MCZ":
        return None
    is_italic = unicodedata.name(character, "").startswith("MATHEMATICAL ITALIC")
    if is_italic:  # the plain letter, in the same shape
        return chr(int(unicodedata.decomposition(character).split()[-1], 16))
    return character


def in_alphabet(character: str, alphabet: str) -> str:
    """Return a letter in a mathematical alphabet. A few, such as the R of the reals, have older Unicode names."""
    name = unicodedata.name(character, "").replace("LATIN ", "").replace("LETTER ", "")
    for full in (f"MATHEMATICAL {alphabet} {name}", f"{alphabet.replace('FRAKTUR', 'BLACK-LETTER')} {name}"):
        with suppress(KeyError):
            return unicodedata.lookup(full)
    return character
