"""How the sheets of an ODS file look. Unlike Excel's formats, it holds each cell's text as it is shown."""

import io
import zipfile
from collections.abc import Iterator
from functools import lru_cache
from itertools import product

from llmchat.core.documents import markdown
from llmchat.core.documents.office_xml import Element, attribute, name, streamed
from llmchat.core.documents.opendocument import Styles, member
from llmchat.core.documents.sheets.looks import PLAIN, CellStyle, SheetLook
from llmchat.core.documents.sheets.ods_patterns import PATTERN, with_patterns

CONTENT = "content.xml"

# Each cell is asked for several names, which is many times faster with their namespaces.
_OFFICE, _TABLE, _TEXT = (f"{{urn:oasis:names:tc:opendocument:xmlns:{one}:1.0}}" for one in ("office", "table", "text"))
_PARAGRAPH = _TEXT + "p"
_OBJECTS = {"annotation": "comment", "object": "chart", "image": "picture"}
_SHAPES = ("{*}text-box", "{*}custom-shape", "{*}rect", "{*}ellipse")
_EVERY_CELL = ((0, 0), (2**31, 2**31))


def looks(data: bytes, sheets: list[str]) -> Iterator[SheetLook]:
    archive = zipfile.ZipFile(io.BytesIO(data))
    styles, found = Styles(member(archive, "styles.xml")), dict[str, SheetLook]()
    look, row, column_styles = SheetLook(), 0, list[str]()
    wanted = ("automatic-styles", "table", "table-row", "table-column", "shapes", "conditional-formats")
    xml, shown_rows = with_patterns(archive.read(CONTENT))
    shown, patterns = iter(shown_rows), dict[str, SheetLook]()
    for element in streamed(xml, *wanted):
        if number := element.get(PATTERN):
            if number not in patterns:
                _add_cells(patterns.setdefault(number, SheetLook()), element, range(1), styles, column_styles)
            pattern, texts = patterns[number], next(shown).split("\0")
            look.styles[row] = pattern.styles[0]
            look.texts[row] = {column: texts[int(paragraph)] for column, paragraph in pattern.texts[0].items()}
            row += 1
            continue
        is_hidden = attribute(element, "visibility") in ("collapse", "filter")
        match name(element):
            case "automatic-styles":
                styles.add(element)
            case "table":
                found.setdefault(attribute(element, "name"), look)
                look, row, column_styles = SheetLook(), 0, []
            case "conditional-formats":
                look.repainted.append(_EVERY_CELL)
            case "shapes":
                _add_drawings(look, element)
            case "table-column":
                first = len(column_styles)
                column_styles += [attribute(element, "default-cell-style-name")] * _count(element, "columns-repeated")
                if is_hidden:
                    look.hidden_columns.append(range(first, len(column_styles)))
            case "table-row":
                rows = range(row, row := row + _count(element, "rows-repeated"))
                if is_hidden:
                    look.hidden_rows.append(rows)
                else:
                    _add_drawings(look, element)
                _add_cells(look, element, rows, styles, column_styles)
    return map(found.__getitem__, sheets)


def _add_cells(look: SheetLook, row: Element, rows: range, styles: Styles, column_styles: list[str]) -> None:
    column = 0
    for cell in row:
        columns = range(column, column := column + _count(cell, "columns-repeated"))
        if not (kind := cell.get(_OFFICE + "value-type")):
            continue
        height, width = _count(cell, "rows-spanned"), _count(cell, "columns-spanned")
        if height * width > 1:
            look.merged.append(((rows[0], columns[0]), (rows[0] + height - 1, columns[0] + width - 1)))
        lines = [_text(line, styles) if len(line) else line.text or "" for line in cell if line.tag == _PARAGRAPH]
        text = "\n".join(lines)
        shows_nothing = bool(lines) and not text and kind != "string"  # by its format, which leaves an empty paragraph
        is_marked = markdown.RAISED in text or markdown.STRUCK in text
        for place in product(rows, columns):
            style_name = cell.get(_TABLE + "style-name") or "".join(column_styles[place[1] : place[1] + 1])
            if (style := _cell_style(styles, style_name, shows_nothing)) != PLAIN:
                look.styles[place[0]][place[1]] = style
            if text and (is_marked or kind in ("float", "percentage", "currency")):
                look.texts[place[0]][place[1]] = text


@lru_cache(maxsize=1024)
def _cell_style(styles: Styles, style: str, shows_nothing: bool) -> CellStyle:
    return CellStyle(0, _is_struck(styles, style), shows_nothing or styles.is_invisible([style]))


def _text(element: Element, styles: Styles) -> str:
    if name(element) in ("s", "tab", "line-break"):
        return " "
    text = (element.text or "") + "".join(_text(child, styles) + (child.tail or "") for child in element)
    if name(element) != "span":
        return text
    style = attribute(element, "style-name")
    if styles.is_raised(style):
        return markdown.marked(markdown.RAISED, text)
    return markdown.marked(markdown.STRUCK, text) if _is_struck(styles, style) else text


def _is_struck(styles: Styles, style: str) -> bool:
    return styles.properties(style).get("text-line-through-style", "none") != "none"


def _add_drawings(look: SheetLook, element: Element) -> None:
    for shape in element.iter(*_SHAPES):
        look.text_boxes.append(" ".join("".join(line.itertext()) for line in shape.iter("{*}p")))
    for drawn in element.iter(*(f"{{*}}{tag}" for tag in _OBJECTS)):
        if name(drawn) == "annotation" or drawn.getprevious() is None:  # a chart is followed by a picture of it
            look.objects[_OBJECTS[name(drawn)]] += 1


def _count(element: Element, what: str) -> int:
    return int(element.get(f"{_TABLE}number-{what}", 1))
