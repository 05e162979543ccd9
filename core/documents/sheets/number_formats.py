"""Values as Excel's number formats show them.

anydoc knows the formats, but only converts whole workbooks, and does not say which cell a text came from. So it is
given a workbook of our own, with one value in each row.
"""

import io
import zipfile
from collections.abc import Iterable, Iterator
from xml.sax.saxutils import quoteattr

import anydoc

from llmchat.core.documents.sheets.looks import NumberFormat
from llmchat.core.text import printable

_FIRST_CUSTOM = 164  # lower numbers are the built-in formats
_MAIN = 'xmlns="http://schemas.openxmlformats.org/spreadsheetml/2006/main"'
_LINKS = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
_FIXED_PARTS = {
    "xl/workbook.xml": f'<workbook {_MAIN} xmlns:r="{_LINKS}"><sheets><sheet name="a" r:id="a"/></sheets></workbook>',
    "xl/_rels/workbook.xml.rels": '<Relationships xmlns="http://schemas.openxmlformats.org/package/2006/relationships">'
    f'<Relationship Id="a" Type="{_LINKS}/worksheet" Target="sheet.xml"/></Relationships>',
}

Formatted = tuple[NumberFormat, float]


def shown_numbers(numbers: Iterable[Formatted]) -> dict[Formatted, str]:
    """Return the text of each number in its format. It is empty if the format shows nothing."""
    distinct = list(dict.fromkeys(numbers))
    return dict(zip(distinct, _texts(distinct), strict=True)) if distinct else {}


def _texts(numbers: list[Formatted]) -> Iterator[str]:
    (block,) = anydoc.to_document(_workbook(numbers), "xlsx").blocks
    assert block.table
    for _, slot in block.table.grid[1:]:
        blocks = slot.cell.blocks if slot.cell else []
        yield "".join(inline.text or "" for block in blocks for inline in block.content or ()).strip()


def _workbook(numbers: list[Formatted]) -> bytes:
    styles = {each: index for index, each in enumerate(dict.fromkeys([0, *(each for each, _ in numbers)]))}
    ids = {each: each if isinstance(each, int) else _FIRST_CUSTOM + index for each, index in styles.items()}
    codes = [(id, quoteattr(printable(each))) for each, id in ids.items() if isinstance(each, str)]
    code_xml = "".join(f'<numFmt numFmtId="{id}" formatCode={code}/>' for id, code in codes)
    style_xml = "".join(f'<xf numFmtId="{id}"/>' for id in ids.values())
    # The first row and column are filled, so that no empty one is trimmed.
    rows = [f'<row><c><v>0</v></c><c s="{styles[each]}"><v>{n!r}</v></c></row>' for each, n in [(0, 0), *numbers]]
    style_sheet = f"<numFmts>{code_xml}</numFmts><cellXfs>{style_xml}</cellXfs>"
    parts = _FIXED_PARTS | {
        "xl/styles.xml": f"<styleSheet {_MAIN}>{style_sheet}</styleSheet>",
        "xl/sheet.xml": f"<worksheet {_MAIN}><sheetData>{''.join(rows)}</sheetData></worksheet>",
    }
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        for name, xml in parts.items():
            archive.writestr(name, xml)
    return data.getvalue()
