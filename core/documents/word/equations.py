"""Word's equations as LaTeX, which is how models read maths. Letters and signs stay the Unicode that they are."""

import re

from llmchat.core.documents.office_xml import Element, find, find_all, is_on, name, value

# Each name in angle brackets stands for the child of that name.
_LAYOUTS = {
    "sSub": "{<e>}_{<sub>}",
    "sSup": "{<e>}^{<sup>}",
    "sSubSup": "{<e>}_{<sub>}^{<sup>}",
    "sPre": "{}_{<sub>}^{<sup>}{<e>}",
    "limLow": "{<e>}_{<lim>}",
    "limUpp": r"\overset{<lim>}{<e>}",
    "func": "<fName> <e>",
    "borderBox": r"\boxed{<e>}",
}
_ACCENTS = {
    "\u0300": "grave",
    "\u0301": "acute",
    "\u0302": "hat",
    "\u0303": "tilde",
    "\u0304": "bar",
    "\u0305": "bar",
    "\u0306": "breve",
    "\u0307": "dot",
    "\u0308": "ddot",
    "\u030c": "check",
    "\u20d7": "vec",
}
_ALPHABETS = {"double-struck": "mathbb", "script": "mathcal", "fraktur": "mathfrak"}


def latex(element: Element) -> str:
    """Return an element of Office Math as LaTeX."""
    kind = name(element)
    properties = find(element, f"{kind}Pr")

    def filled(layout: str) -> str:
        return re.sub(r"<(\w+)>", lambda slot: "".join(map(latex, find_all(element, slot[1]))), layout)

    if kind in _LAYOUTS:
        return filled(_LAYOUTS[kind])
    match kind:
        case "t":
            return _escaped(element.text or "")
        case "r":
            text, alphabet = "".join(map(latex, element)), _ALPHABETS.get(value(element, "rPr/scr"))
            return rf"\{alphabet}{{{text}}}" if alphabet else text
        case "f":
            is_stack = value(properties, "type") == "noBar"
            return filled(r"{<num> \atop <den>}" if is_stack else r"\frac{<num>}{<den>}")
        case "rad":
            has_degree = filled("<deg>") and not is_on(find(properties, "degHide"))
            return filled(r"\sqrt[<deg>]{<e>}" if has_degree else r"\sqrt{<e>}")
        case "nary":
            limits = [f"{mark}{{{text}}}" for mark, text in (("_", filled("<sub>")), ("^", filled("<sup>"))) if text]
            return value(properties, "chr", "∫") + "".join(limits) + filled(" <e>")
        case "d":
            inside = value(properties, "sepChr", "|").join(map(latex, find_all(element, "e")))
            return _escaped(value(properties, "begChr", "(")) + inside + _escaped(value(properties, "endChr", ")"))
        case "acc":
            accent = value(properties, "chr", "\u0302")
            return (rf"\{_ACCENTS[accent]}" if accent in _ACCENTS else rf"\overset{{{accent}}}") + filled("{<e>}")
        case "bar":
            return filled(r"\overline{<e>}" if value(properties, "pos") == "top" else r"\underline{<e>}")
        case "groupChr":
            side = "overset" if value(properties, "pos") == "top" else "underset"
            return rf"\{side}{{{value(properties, 'chr', '⏟')}}}" + filled("{<e>}")
        case "m":
            rows = [" & ".join(map(latex, find_all(row, "e"))) for row in find_all(element, "mr")]
            return r"\begin{matrix}" + r" \\ ".join(rows) + r"\end{matrix}"
        case "eqArr":
            return r"\begin{aligned}" + r" \\ ".join(map(latex, find_all(element, "e"))) + r"\end{aligned}"
        case "del" | "moveFrom":
            return ""
    return "".join(map(latex, element))


def _escaped(text: str) -> str:
    return re.sub("[{}%$#]", r"\\\g<0>", text)
