"""What banks and shops export under the name .xls: a web page, Excel 2003's XML, or tab-separated text."""

import re

from llmchat.core.documents import web
from llmchat.core.documents.converter import ConversionJob
from llmchat.core.documents.delimited import EXPORTED_SHEET, SHEET
from llmchat.core.documents.office_xml import Element, attribute, find, find_all, parse
from llmchat.core.documents.reading import HIDDEN_TEXT, Converted, naming_left_out
from llmchat.core.documents.sheets.cells import sheet_text
from llmchat.core.documents.sheets.looks import CellStyle, SheetLook
from llmchat.core.values.messages import Page

_NAMED_FORMATS = {"General": "", "Percent": "0.00%", "Fixed": "0.00", "Standard": "#,##0.00"}


def read(job: ConversionJob) -> Converted:
    """Yield the sheets of a file that has been decoded, and encoded again as UTF-8."""
    text = job.data.decode()
    if re.search(r"<(\w+:)?Workbook\b[^>]*urn:schemas-microsoft-com:office:spreadsheet", text):
        yield from _xml_sheets(job, parse(re.sub(r"^\s*<\?xml.*?\?>", "", text).encode()))
        return
    job.span.within(1, "sheet", job.name)
    has_hidden_text = False
    if re.search(r"(?i)<(table|html)\b", text):
        text, has_hidden_text = web.page_text(text, tables_as_csv=True)
    yield from naming_left_out(
        job.name, Page(text.strip("\n"), EXPORTED_SHEET), [HIDDEN_TEXT] * has_hidden_text, gap="\n"
    )


def _xml_sheets(job: ConversionJob, book: Element) -> Converted:
    codes = {attribute(one, "ID"): attribute(find(one, "NumberFormat"), "Format") for one in book.iter("{*}Style")}
    every = find_all(book, "Worksheet")
    shown = [sheet for sheet in every if "Hidden" not in (sheet.findtext("{*}WorksheetOptions/{*}Visible") or "")]
    for number in job.span.within(len(shown), "sheet", job.name):
        text, left_out = _xml_sheet(shown[number - 1], codes)
        left_out += ["hidden sheets"] * (number == len(shown) < len(every))
        label = SHEET + attribute(shown[number - 1], "Name")
        yield from naming_left_out(f"{job.name}, {label}", Page(text, label), left_out, gap="\n")


def _xml_sheet(sheet: Element, codes: dict[str, str]) -> tuple[str, list[str]]:
    look, cells, row, column = SheetLook(), dict[tuple[int, int], object](), 0, 0
    for element in find_all(sheet, "Table/Column"):
        columns = _extent(element, column, "Span")
        look.hidden_columns += [columns] * (attribute(element, "Hidden") == "1")
        column = columns.stop
    for line in find_all(sheet, "Table/Row"):
        rows, column = _extent(line, row, "Span"), 0
        look.hidden_rows += [rows] * (attribute(line, "Hidden") == "1")
        for cell in find_all(line, "Cell"):
            columns = _extent(cell, column, "MergeAcross")
            place, column = (rows.start, columns.start), columns.stop
            cells[place] = _value(find(cell, "Data"))
            look.merged.append((place, (rows.start + int(attribute(cell, "MergeDown", "0")), columns[-1])))
            code = codes.get(attribute(cell, "StyleID"), "")
            look.styles[rows.start][columns.start] = CellStyle(
                _NAMED_FORMATS.get(code, code if re.search("[0#;]", code) else "")
            )
        row = rows.stop
    width = max((column + 1 for _, column in cells), default=0)
    return sheet_text([[cells.get((at, column), "") for column in range(width)] for at in range(row)], (0, 0), look)


def _extent(element: Element, usual_start: int, more: str) -> range:
    """Return the rows or columns that an element covers. It says where it starts only after a gap."""
    start = int(attribute(element, "Index", str(usual_start + 1))) - 1
    return range(start, start + 1 + int(attribute(element, more, "0")))


def _value(data: Element) -> object:
    text = "" if data is None else "".join(data.itertext())
    match attribute(data, "Type"):
        case "Number" if text.strip():
            return float(text)
        case "DateTime":
            return text.removesuffix(".000").removesuffix("T00:00:00").replace("T", " ")
    return text
