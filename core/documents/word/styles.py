"""What styles decide: whether text is hidden, and a paragraph's heading mark, bullet, or number such as "4.2(b)".

The file does not hold those numbers. Word counts them as it draws, and people refer to clauses by them.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from string import ascii_lowercase

from llmchat.core.documents.word.package import Element, Package, attribute, find, find_all, is_on, value

_ROMAN = {"m": 1000, "cm": 900, "d": 500, "cd": 400, "c": 100, "xc": 90, "l": 50, "xl": 40}
_ROMAN |= {"x": 10, "ix": 9, "v": 5, "iv": 4, "i": 1}
_LAST_SPELLED = 3999  # larger numbers stay digits
_HEADING = re.compile(r"title|heading ?([1-9]?)", re.IGNORECASE)


class Styles:
    def __init__(self, package: Package) -> None:
        def by_id(part: str, element: str, id: str) -> dict[str, Element]:
            return {attribute(one, id): one for root in package.parts(part) for one in find_all(root, element)}

        self._styles = by_id("styles", "style", "styleId")
        self._usual = {
            attribute(style, "type"): id
            for id, style in self._styles.items()
            if attribute(style, "default") in ("1", "true", "on")
        }
        self._hides_by_default = any(
            is_on(find(root, "docDefaults/rPrDefault/rPr/vanish")) for root in package.parts("styles")
        )
        self._hiding = {style for style in self._styles if self._hides(style)}
        self._lists = by_id("numbering", "num", "numId")
        self._definitions = by_id("numbering", "abstractNum", "abstractNumId")
        self._counts: dict[str, dict[int, int]] = defaultdict(dict)  # by definition, then by level
        self._begun: set[tuple[str, int]] = set()  # lists, with a level

    def is_hidden(self, run: Element) -> bool:
        """By ECMA-376, 17.7.3: the run's own switch decides, or else the defaults, or else each style toggles it."""
        if (own := find(run, "rPr/vanish")) is not None:
            return is_on(own)
        if self._hides_by_default or not self._hiding:
            return self._hides_by_default
        named = {"character": value(run, "rPr/rStyle")}
        for kind, element, path in (("paragraph", "p", "pPr/pStyle"), ("table", "tbl", "tblPr/tblStyle")):
            if (holder := next(run.iterancestors(f"{{*}}{element}"), None)) is not None:
                named[kind] = value(holder, path)
        styles = (style if style in self._styles else self._usual.get(kind) for kind, style in named.items())
        return sum(style in self._hiding for style in styles) % 2 == 1

    def _hides(self, style: str) -> bool:
        switches = (switch for each in self._lineage(style) for switch in find_all(each, "rPr/vanish"))
        return is_on(next(switches, None))

    def heading(self, paragraph: Element) -> str:
        style = value(paragraph, "pPr/pStyle")
        found = _HEADING.fullmatch(value(self._styles.get(style), "name", style))
        return "#" * int(found[1] or 1) + " " if found else ""

    def label(self, paragraph: Element) -> str:
        """Indented by its level. Asking counts the paragraph."""
        number, level = self._place(paragraph)
        if (shape := self._shape(number, level)) is None:
            return ""
        counts = self._count(number, level)
        if value(shape, "numFmt") == "bullet":
            return "  " * level + "- "

        def spelled(field: re.Match[str]) -> str:
            of_level = int(field[1]) - 1
            style = "decimal" if is_on(find(shape, "isLgl")) else value(self._shape(number, of_level), "numFmt")
            return _spelled(counts[of_level], style) if of_level in counts else ""

        text = re.sub("%([1-9])", spelled, value(shape, "lvlText"))
        return f"{'  ' * level}{text} " if text else ""

    def _place(self, paragraph: Element) -> tuple[str, int]:
        """Its list and its level, which it may have from its style."""
        number = level = ""
        for holder in (paragraph, *self._lineage(value(paragraph, "pPr/pStyle"))):
            number = number or value(holder, "pPr/numPr/numId")
            level = level or value(holder, "pPr/numPr/ilvl")
        return number, int(level) if re.fullmatch("[0-8]", level) else 0

    def _lineage(self, style: str) -> Iterator[Element]:
        seen = set()
        while style in self._styles and style not in seen:
            seen.add(style)
            yield self._styles[style]
            style = value(self._styles[style], "basedOn")

    def _count(self, number: str, level: int) -> dict[int, int]:
        """Lists of one definition go on from each other, unless one says where it starts."""
        counts = self._counts[self._definition(number)]
        restart = value(self._override(number, level), "startOverride")
        if restart and (number, level) not in self._begun:
            counts.pop(level, None)
        self._begun.add((number, level))
        counts[level] = counts[level] + 1 if level in counts else self._start(number, level)
        for above in range(level):
            counts.setdefault(above, self._start(number, above))
        for below in [deeper for deeper in counts if deeper > level]:
            if level < int(value(self._shape(number, below), "lvlRestart", str(below))):
                del counts[below]
        return counts

    def _start(self, number: str, level: int) -> int:
        override = value(self._override(number, level), "startOverride")
        return int(override or value(self._shape(number, level), "start", "0"))

    def _definition(self, number: str) -> str:
        definition = value(self._lists.get(number), "abstractNumId")
        if style := value(self._definitions.get(definition), "numStyleLink"):  # it only points to another
            return value(self._lists.get(value(self._styles.get(style), "pPr/numPr/numId")), "abstractNumId")
        return definition

    def _override(self, number: str, level: int) -> Element:
        return _of_level(find_all(self._lists.get(number), "lvlOverride"), level)

    def _shape(self, number: str, level: int) -> Element:
        """How this level of the list is numbered; None if there is no such list."""
        if (own := find(self._override(number, level), "lvl")) is not None:
            return own
        return _of_level(find_all(self._definitions.get(self._definition(number)), "lvl"), level)


def _of_level(elements: list[Element], level: int) -> Element:
    return next((element for element in elements if attribute(element, "ilvl") == str(level)), None)


def _spelled(count: int, style: str) -> str:
    if style == "none":
        return ""
    if not (style.endswith(("Letter", "Roman")) and 1 <= count <= _LAST_SPELLED):
        return f"{count:02}" if style == "decimalZero" else str(count)
    if style.endswith("Letter"):
        rounds, letter = divmod(count - 1, len(ascii_lowercase))
        text = ascii_lowercase[letter] * (rounds + 1)  # after z come aa and bb
    else:
        text = ""
        for letters, worth in _ROMAN.items():
            times, count = divmod(count, worth)
            text += letters * times
    return text.upper() if style.startswith("upper") else text
