"""What styles decide: whether text is hidden, and a paragraph's heading mark, bullet, or number such as "4.2(b)".

The file does not hold those numbers. Word counts them as it draws, and people refer to clauses by them.
"""

import re
from collections import defaultdict
from collections.abc import Iterable
from functools import cache, lru_cache

from llmchat.core.documents.office_xml import Element, Package, attribute, find, find_all, is_on, name, value
from llmchat.core.documents.word.number_styles import spelled
from llmchat.core.documents.word.table_styles import parts_by_cell

_WHITE, _BLACK = "FFFFFF", "000000"
_HIGHLIGHTS = {"none": "", "white": _WHITE, "black": _BLACK}
_IN_WORDS = ("ordinal", "ordinalText", "cardinalText")
_HEADING = re.compile(r"title|heading ?([1-9]?)", re.IGNORECASE)


class Styles:
    def __init__(self, package: Package) -> None:
        def by_id(roots: list[Element], element: str, id: str) -> dict[str, Element]:
            return {attribute(one, id): one for root in roots for one in find_all(root, element)}

        roots = package.parts("styles")
        self._styles = by_id(roots, "style", "styleId")
        # Each run asks these the same few questions.
        self._lineage, self._from_styles = cache(self._find_lineage), cache(self._find_in_styles)
        self._level_format, self._fill_within = cache(self._find_level_format), lru_cache(1)(self._find_fill_within)
        self._usual = {
            attribute(style, "type"): id
            for id, style in self._styles.items()
            if attribute(style, "default") in ("1", "true", "on")
        }
        self._hides_by_default = any(is_on(find(root, "docDefaults/rPrDefault/rPr/vanish")) for root in roots)
        self._hiding = {style for style in self._styles if _hides(self._lineage(style))}
        looks = (look for style in self._styles.values() for look in style.iter("{*}rPr"))
        self._styled_properties = {name(one) for look in looks for one in look}
        self._cell_styles: dict[Element, list[Element]] = {}  # for the cells of the tables that were met so far
        languages = (value(root, "docDefaults/rPrDefault/rPr/lang") for root in roots)
        self._language = next(languages, "") or "en"
        # White text may lie on a coloured page, or on a drawing that floats on it.
        self._has_plain_paper = not any(
            name(one) != "shape" or "absolute" in one.get("style", "")
            for root in (package.document, *package.parts("header"))
            for one in root.iter("{*}background", "{*}anchor", "{*}rect", "{*}shape")
        )
        numberings = package.parts("numbering")
        self._lists = by_id(numberings, "num", "numId")
        self._definitions = by_id(numberings, "abstractNum", "abstractNumId")
        self._counts: dict[str, dict[int, int]] = defaultdict(dict)  # by definition, then by level
        self._begun: set[tuple[str, int]] = set()  # lists, with a level

    def is_hidden(self, run: Element) -> bool:
        """Return whether the run is formatted as hidden, or has the colour of its background."""
        return self._vanishes(run) or self._blends_in(run)

    def is_set(self, run: Element, switch: str) -> bool:
        """Return whether a switch such as "strike" is on, in the run or in its styles."""
        return is_on(self.run_property(run, switch))

    def run_property(self, run: Element, key: str) -> Element:
        """Return a property such as "color" from the run, or else the style of its characters, paragraph or table."""
        if (own := own_properties(run).get(key)) is not None:
            return own
        if key not in self._styled_properties:
            return None
        of_characters, of_paragraph, cell = _surroundings(run)
        return self._from_styles(key, of_characters, of_paragraph, *self._table_styles(cell))

    def _find_in_styles(self, key: str, of_characters: str, of_paragraph: str, *of_table: Element) -> Element:
        styles = [*self._lineage(of_characters), *self._lineage(of_paragraph), *of_table]
        return next((found for style in styles for found in find_all(style, f"rPr/{key}")), None)

    def _table_styles(self, cell: Element) -> list[Element]:
        """Return the parts of a table's style that hold for the cell, the strongest first."""
        if cell is not None and cell not in self._cell_styles:
            table = next(cell.iterancestors("{*}tbl"), cell)
            style = value(table, "tblPr/tblStyle", self._usual.get("table", ""))
            self._cell_styles |= parts_by_cell(table, self._lineage(style))
        return self._cell_styles.get(cell, [])

    def _blends_in(self, run: Element) -> bool:
        colour = attribute(self.run_property(run, "color"), "val", "auto").upper()
        if highlight := _HIGHLIGHTS.get(attribute(self.run_property(run, "highlight"), "val", "none"), "other"):
            return highlight == colour.replace("AUTO", _BLACK)  # on shading, an automatic colour stays readable
        return colour != "AUTO" and colour == self._background(run)

    def _background(self, run: Element) -> str | None:
        """Return the colour behind a run, or None if a drawing may paint it."""
        return self._fill_within(self.run_property(run, "shd"), *run.iterancestors("{*}p", "{*}tc", "{*}txbxContent"))

    def _find_fill_within(self, own_shading: Element, *holders: Element) -> str | None:
        shadings = [own_shading]
        for holder in holders:
            if name(holder) == "p":
                styles = self._lineage(value(holder, "pPr/pStyle"))
                shadings += [find(each, "pPr/shd") for each in (holder, *styles)]
            elif name(holder) == "tc":
                row, table = (next(holder.iterancestors(f"{{*}}{kind}"), None) for kind in ("tr", "tbl"))
                styles = self._table_styles(holder)
                shadings += [find(each, path) for path in ("pPr/shd", "tcPr/shd") for each in (holder, *styles)]
                shadings += [find(row, "tblPrEx/shd"), *(find(each, "tblPr/shd") for each in (table, *styles))]
            else:
                return _fill(shadings, None)
        return _fill(shadings, _WHITE if self._has_plain_paper else None)

    def _vanishes(self, run: Element) -> bool:
        """Follow ECMA-376, 17.7.3: the run's switch decides, or else the defaults, or else each style toggles it."""
        if (own := own_properties(run).get("vanish")) is not None:
            return is_on(own)
        if self._hides_by_default or "vanish" not in self._styled_properties:
            return self._hides_by_default
        of_characters, of_paragraph, cell = _surroundings(run)
        named = {"character": of_characters, "paragraph": of_paragraph}
        styles = (style if style in self._styles else self._usual.get(kind) for kind, style in named.items())
        table_hides = _hides(self._table_styles(cell))
        return (table_hides + sum(style in self._hiding for style in styles)) % 2 == 1

    def heading(self, paragraph: Element) -> str:
        """Return the Markdown that starts a heading of the paragraph's level, or nothing if it is none."""
        style = value(paragraph, "pPr/pStyle")
        found = _HEADING.fullmatch(value(self._styles.get(style), "name", style))
        return "#" * int(found[1] or 1) + " " if found else ""

    def label(self, paragraph: Element) -> str:
        """Count the paragraph in its list, and return its bullet or number, indented by its level."""
        number, level = self._place(paragraph)
        if (level_format := self._level_format(number, level)) is None:
            return ""
        counts = self._count(number, level)
        if value(level_format, "numFmt") == "bullet":
            return "  " * level + "- "

        def numbered(field: re.Match[str]) -> str:
            of_level = int(field[1]) - 1
            if of_level not in counts:
                return ""
            is_all_digits = is_on(find(level_format, "isLgl"))
            own_format = None if is_all_digits else self._level_format(number, of_level)
            return _label_of(counts[of_level], own_format, value(own_format, "rPr/lang", self._language))

        text = re.sub("%([1-9])", numbered, value(level_format, "lvlText"))
        return f"{'  ' * level}{text} " if text else ""

    def _place(self, paragraph: Element) -> tuple[str, int]:
        """Return the paragraph's list and its level, which it may have from its style."""
        number = level = ""
        for holder in (paragraph, *self._lineage(value(paragraph, "pPr/pStyle"))):
            number = number or value(holder, "pPr/numPr/numId")
            level = level or value(holder, "pPr/numPr/ilvl")
        return number, int(level) if re.fullmatch("[0-8]", level) else 0

    def _find_lineage(self, style: str) -> list[Element]:
        """Return the style, then the one that it is based on, and so on."""
        found: dict[str, Element] = {}
        while style in self._styles and style not in found:
            found[style] = self._styles[style]
            style = value(self._styles[style], "basedOn")
        return list(found.values())

    def _count(self, number: str, level: int) -> dict[int, int]:
        """Count one item, and return the count of each level. Lists of one definition share their counts."""
        counts = self._counts[self._definition(number)]
        restart = value(self._override(number, level), "startOverride")
        if restart and (number, level) not in self._begun:
            counts.pop(level, None)
        self._begun.add((number, level))
        counts[level] = counts[level] + 1 if level in counts else self._start(number, level)
        for above in range(level):
            counts.setdefault(above, self._start(number, above))
        for below in [deeper for deeper in counts if deeper > level]:
            if level < int(value(self._level_format(number, below), "lvlRestart", str(below))):
                del counts[below]
        return counts

    def _start(self, number: str, level: int) -> int:
        override = value(self._override(number, level), "startOverride")
        return int(override or value(self._level_format(number, level), "start", "0"))

    def _definition(self, number: str) -> str:
        definition = value(self._lists.get(number), "abstractNumId")
        if style := value(self._definitions.get(definition), "numStyleLink"):  # it only points to another
            return value(self._lists.get(value(self._styles.get(style), "pPr/numPr/numId")), "abstractNumId")
        return definition

    def _override(self, number: str, level: int) -> Element:
        return _of_level(find_all(self._lists.get(number), "lvlOverride"), level)

    def _find_level_format(self, number: str, level: int) -> Element:
        """Return the element that says how this level of the list is numbered, or None if there is no such list."""
        if (own := find(self._override(number, level), "lvl")) is not None:
            return own
        return _of_level(find_all(self._definitions.get(self._definition(number)), "lvl"), level)


@lru_cache(maxsize=1)
def own_properties(run: Element) -> dict[str, Element]:
    """Return the properties that the run itself has, by name. It is asked for about ten in a row."""
    return {name(one): one for properties in reversed(find_all(run, "rPr")) for one in reversed(properties)}


@lru_cache(maxsize=1)
def _surroundings(run: Element) -> tuple[str, str, Element]:
    """Return the styles that the run and its paragraph name, and its cell if it is in a table."""
    paragraph, cell = next(run.iterancestors("{*}p"), None), next(run.iterancestors("{*}tc"), None)
    return attribute(own_properties(run).get("rStyle"), "val"), value(paragraph, "pPr/pStyle"), cell


def _hides(styles: Iterable[Element]) -> bool:
    """Return whether the first of the styles that has a switch for hidden text turns it on."""
    return is_on(next((switch for style in styles for switch in find_all(style, "rPr/vanish")), None))


def _fill(shadings: list[Element], otherwise: str | None) -> str | None:
    """Return the colour of the first shading that paints anything, or None if that has a pattern."""
    for shading in shadings:
        if attribute(shading, "val", "clear") not in ("clear", "nil"):
            return None
        if (fill := attribute(shading, "fill", "auto").upper()) != "AUTO":
            return fill
    return otherwise


def _of_level(elements: list[Element], level: int) -> Element:
    return next((element for element in elements if attribute(element, "ilvl") == str(level)), None)


def _label_of(count: int, level_format: Element, language: str) -> str:
    """Return the count in the level's numbering style. Newer styles stand beside a fallback for older programs."""
    style = next(iter(() if level_format is None else level_format.iter("{*}numFmt")), None)
    if padded := re.match("0+1,", attribute(style, "format")):  # such as "001, 002, 003, ..."
        return str(count).zfill(len(padded[0]) - 1)
    if attribute(style, "val") in _IN_WORDS and not language.lower().startswith("en"):
        return str(count)  # Word spells it in the document's language, so English words would be wrong
    return spelled(count, attribute(style, "val"))
