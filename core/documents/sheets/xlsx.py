"""How the sheets of an XLSX file look, by ECMA-376."""

import re
from collections.abc import Callable, Iterator
from functools import cache

from llmchat.core.documents import markdown
from llmchat.core.documents.office_xml import (
    Element,
    Package,
    attribute,
    find,
    find_all,
    is_on,
    name,
    parse,
    streamed,
    texts,
    value,
)
from llmchat.core.documents.sheets.looks import WHITE, CellStyle, Place, SheetLook, Styles, indexed_colour, not_plain
from llmchat.core.documents.sheets.repeated_rows import without_repeated_rows

_LAST_CELL = (2**20 - 1, 2**14 - 1)


def looks(data: bytes, sheets: list[str]) -> Iterator[SheetLook]:
    package = Package(data, "xl/workbook.xml")
    links = {sheet.get("name"): attribute(sheet, "id") for sheet in find_all(package.document, "sheets/sheet")}
    styles, marked_strings = _styles(package), _marked_strings(package)
    parts = [package.path_of(links[sheet]) for sheet in sheets]
    zero_is_placeholder = cache(lambda: _was_never_computed(package))  # it reads every sheet, so it waits for a formula
    for part in parts:
        look = _look(package.read(part), styles, marked_strings, zero_is_placeholder)
        look.repainted += [_area(table.get("ref", "")) for table in package.parts("table", part)]
        look.objects["comment"] = sum(len(find_all(one, "commentList/*")) for one in package.parts("comments", part))
        add_drawings(look, package, part)
        yield look


def add_drawings(look: SheetLook, package: Package, part: str) -> None:
    """Add the sheet's text boxes, and count its pictures and charts. XLSB holds them in the same XML."""
    for drawing in package.parts("drawing", part):
        for shape in drawing.iter("{*}sp"):
            is_hidden = attribute(find(shape, "nvSpPr/cNvPr"), "hidden") in ("1", "true")
            is_stand_in = next(shape.iterancestors("{*}Fallback"), None) is not None  # for programs that lack a feature
            if not (is_hidden or is_stand_in):
                look.text_boxes.append(" ".join("".join(texts(line, "t")) for line in shape.iter("{*}p")))
        look.objects["picture"] += len(list(drawing.iter("{*}pic")))
        look.objects["chart"] += len(list(drawing.iter("{*}chart")))


def _look(
    xml: bytes, styles: Styles, marked_strings: dict[str, str], zero_is_placeholder: Callable[[], bool]
) -> SheetLook:
    look, row = SheetLook(), -1
    xml, repeats = without_repeated_rows(xml, marked_strings, zero_is_placeholder)
    # Looking into each cell takes most of the time, and many large sheets have nothing there to find.
    has_contents = bool(marked_strings or re.search(rb"[<:](f[ >/]|r>)", xml))  # formulas, or runs of rich text
    for element in streamed(xml, "col", "row", "mergeCell", "conditionalFormatting"):
        match name(element):
            case "col" if _is_hidden(element, "width"):
                look.hidden_columns.append(range(int(element.get("min")) - 1, int(element.get("max"))))
            case "mergeCell":
                look.merged.append(_area(element.get("ref", "")))
            case "conditionalFormatting":
                look.repainted += map(_area, element.get("sqref", "").split())
            case "row":
                row, column = int(element.get("r") or row + 2) - 1, -1
                if _is_hidden(element, "ht"):
                    look.hidden_rows.append(range(row, row + 1))
                for cell in element if styles or has_contents else ():
                    column = _column(address.rstrip("0123456789")) if (address := cell.get("r")) else column + 1
                    if style := styles.get(int(cell.get("s") or 0)):
                        look.styles[row][column] = style
                    if not (has_contents and len(cell)):
                        continue
                    if name(cell[0]) == "f" and _lacks_value(cell, zero_is_placeholder()):
                        look.uncomputed.add((row, column))
                    elif text := _marked_text(cell, marked_strings):
                        look.texts[row][column] = text
    hidden = {rows.start for rows in look.hidden_rows}
    for row, like in repeats.items():
        look.styles[row] = look.styles[like]
        if like in hidden:
            look.hidden_rows.append(range(row, row + 1))
    return look


def _marked_text(cell: Element, marked_strings: dict[str, str]) -> str | None:
    kind = cell.get("t")
    return marked_strings.get(cell[0].text) if kind == "s" else _marked(cell[0]) if kind == "inlineStr" else None


def _is_hidden(line: Element, size: str) -> bool:
    return line.get("hidden") in ("1", "true") or float(line.get(size) or 1) == 0


def _lacks_value(formula_cell: Element, zero_is_placeholder: bool) -> bool:
    if formula_cell.get("t") in ("str", "inlineStr"):  # its value may truly be empty
        return False
    saved = formula_cell.findtext("{*}v")
    return not saved or (zero_is_placeholder and saved == "0")


def _was_never_computed(package: Package) -> bool:
    """Return whether a script wrote the formulas. It saves nothing or 0 for all, and asks Excel to compute them."""
    if attribute(find(package.document, "calcPr"), "fullCalcOnLoad") not in ("1", "true"):
        return False
    with_value = re.compile(rb"(?:</f>|<f [^>]*/>)<v>(?!0?</v>)")
    return not any(with_value.search(package.read(part)) for part in package.paths("worksheet"))


@cache
def _column(letters: str) -> int:
    """Return 0 for A, and 26 for AA."""
    return sum(26**power * (ord(letter) - 64) for power, letter in enumerate(reversed(letters.upper()))) - 1


def _area(reference: str) -> tuple[Place, Place]:
    """Return the corners of "B2:C9" or of one cell. Any other form, such as whole columns, is the whole sheet."""
    corners = [(int(row) - 1, _column(letters)) for letters, row in re.findall(r"([A-Z]+)\$?([0-9]+)", reference)]
    return (corners[0], corners[-1]) if corners else ((0, 0), _LAST_CELL)


def _styles(package: Package) -> Styles:
    root = next(iter(package.parts("styles")), None)
    codes = {int(one.get("numFmtId")): one.get("formatCode", "") for one in find_all(root, "numFmts/numFmt")}
    fonts, fills = dict(enumerate(find_all(root, "fonts/font"))), dict(enumerate(find_all(root, "fills/fill")))
    styles = []
    for style in find_all(root, "cellXfs/xf"):
        number_format, font, fill = (int(style.get(key) or 0) for key in ("numFmtId", "fontId", "fillId"))
        colour = _colour(find(fonts.get(font), "color"))
        invisible = colour is not None and colour == _background(fills.get(fill))
        struck = is_on(find(fonts.get(font), "strike"))
        styles.append(CellStyle(codes.get(number_format, number_format), struck, invisible))
    return not_plain(styles)


def _background(fill: Element) -> str | None:
    if find(fill, "gradientFill") is not None:
        return None
    pattern = attribute(find(fill, "patternFill"), "patternType", "none")
    return {"none": WHITE, "solid": _colour(find(fill, "patternFill/fgColor"))}.get(pattern)


def _colour(colour: Element) -> str | None:
    if colour is None or colour.get("auto"):
        return None
    if colour.get("rgb"):
        base = colour.get("rgb")[-6:].upper()
    elif colour.get("theme"):
        base = WHITE if colour.get("theme") == "0" else f"theme {colour.get('theme')}"
    else:
        base = indexed_colour(int(colour.get("indexed") or 64))
    return f"{base}, tint {tint:.2f}" if (tint := float(colour.get("tint") or 0)) else base


def _marked_strings(package: Package) -> dict[str, str]:
    """Return, by their index, the shared strings that have raised or struck parts."""
    tables = [xml for xml in map(package.read, package.paths("sharedStrings")) if re.search(b"vertAlign|strike", xml)]
    strings = enumerate(string for xml in tables for string in find_all(parse(xml), "si"))
    return {str(index): text for index, string in strings if (text := _marked(string))}


def _marked(string: Element) -> str:
    """Return the text with its raised and struck parts marked, or nothing if it has none."""
    runs = [(_mark(run), run.findtext("{*}t") or "") for run in find_all(string, "r")]
    return "".join(markdown.marked(mark, text) for mark, text in runs) if any(mark for mark, _ in runs) else ""


def _mark(run: Element) -> str:
    if is_on(find(run, "rPr/strike")):
        return markdown.STRUCK
    return markdown.RAISED if value(run, "rPr/vertAlign") == "superscript" else ""
