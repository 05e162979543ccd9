"""What a spreadsheet or a Word document hides from its reader is left out, and both the user and the model are told."""

import io
import random
import struct
import zipfile
from string import ascii_uppercase

import openpyxl
import pytest
import xlwt

from llmchat.core.documents.convert import _READERS
from llmchat.core.documents.converter import ConversionJob
from llmchat.core.documents.ranges import FileRange
from llmchat.core.values.events import Notice
from tests.documents.samples import docx, paragraph, record, run, wide, zipped


def read(kind, data):
    """The text of all pages, and the notices."""
    found = list(_READERS[kind](ConversionJob(kind, "a", data, FileRange())))
    notices = [one.text for one in found if isinstance(one, Notice)]
    return "\n".join(one.text for one in found if hasattr(one, "label")), notices


# Each writer makes a hidden sheet Pay, and then the sheet Costs. `cells` has the texts by row and column.


def xlsx(cells, rows, columns):
    book, file = openpyxl.Workbook(), io.BytesIO()
    book.active.title, book.active.sheet_state, book.active["A1"] = "Pay", "veryHidden", "secret"
    book.active = sheet = book.create_sheet("Costs")
    for (row, column), text in cells.items():
        sheet.cell(row + 1, column + 1, text)
    for row in rows:
        sheet.row_dimensions[row + 1].hidden = True
    for column in columns:
        sheet.column_dimensions[openpyxl.utils.get_column_letter(column + 1)].hidden = True
    book.save(file)
    return file.getvalue()


def xls(cells, rows, columns):
    book, file = xlwt.Workbook(), io.BytesIO()
    pay, sheet = book.add_sheet("Pay"), book.add_sheet("Costs")
    pay.write(0, 0, "secret")
    pay.visibility = 1
    for (row, column), text in cells.items():
        sheet.write(row, column, text)
    for line in [*map(sheet.row, rows), *map(sheet.col, columns)]:
        line.hidden = True
    book.save(file)
    return file.getvalue()


def ods(cells, rows, columns):
    def cell(text):
        content = f' office:value-type="string"><text:p>{text}</text:p>' if text else ">"
        return f"<table:table-cell{content}</table:table-cell>"

    def line(kind, hidden, count, inside=""):
        look = f'table:visibility="{hidden or "visible"}" table:number-{kind}s-repeated="{count}"'
        return f"<table:table-{kind} {look}>{inside}</table:table-{kind}>"

    top, left = min(cells)
    table = line("column", "", left) if left else ""
    table += "".join(line("column", at in columns and "collapse", 1) for at in range(left, 9))
    table += line("column", "collapse", 16000) + (line("row", "", top, cell("")) if top else "")
    for row in range(top, 9):
        table += line("row", row in rows and "filter", 1, "".join(cell(cells.get((row, at))) for at in range(9)))
    names = (f'xmlns:{one}="urn:oasis:names:tc:opendocument:xmlns:{one}:1.0"' for one in ("office", "table", "text"))
    content = (
        f'<office:document-content {" ".join(names)} xmlns:style="urn:oasis:names:tc:opendocument:xmlns:style:1.0">'
        '<office:automatic-styles><style:style style:name="unseen" style:family="table">'
        '<style:table-properties table:display="false"/></style:style></office:automatic-styles>'
        '<office:body><office:spreadsheet><table:table table:name="Pay" table:style-name="unseen">'
        f'{line("row", "", 1, cell("secret"))}</table:table><table:table table:name="Costs">{table}</table:table>'
        "</office:spreadsheet></office:body></office:document-content>"
    )
    kind = "application/vnd.oasis.opendocument.spreadsheet"
    return zipped({"mimetype": kind, "META-INF/manifest.xml": "<manifest/>", "content.xml": content})


def xlsb(cells, rows, columns):
    """By [MS-XLSB], since no Python library writes it."""

    def sheet(cells, rows, columns):
        data = record(129) + record(148, struct.pack("<4I", 0, 8, 0, 8)) + record(390)
        data += b"".join(record(60, struct.pack("<4IH", at, at, 2048, 0, at in columns)) for at in range(9))
        data += record(391) + record(145)
        for row in range(9):
            data += record(0, struct.pack("<IIHBBBI", row, 0, 300, 0, 16 * (row in rows), 0, 0))
            for at in (at for at in range(9) if (row, at) in cells):
                data += record(6, struct.pack("<II", at, 0) + wide(cells[row, at]))
        return data + record(146) + record(130)

    book = record(131) + record(143)
    for number, name in enumerate(("Pay", "Costs")):
        book += record(156, struct.pack("<II", name == "Pay", number + 1) + wide(f"r{number}") + wide(name))
    kinds = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
    link = f'<Relationship Id="r{{0}}" Type="{kinds}/worksheet" Target="worksheets/{{0}}.bin"/>'
    main = f'<Relationship Id="r" Type="{kinds}/officeDocument" Target="xl/workbook.bin"/>'
    return zipped(
        {
            "_rels/.rels": f"<Relationships>{main}</Relationships>",
            "xl/workbook.bin": book + record(144) + record(157, bytes(26)) + record(132),
            "xl/_rels/workbook.bin.rels": f"<Relationships>{link.format(0)}{link.format(1)}</Relationships>",
            "xl/worksheets/0.bin": sheet({(0, 0): "secret"}, (), ()),
            "xl/worksheets/1.bin": sheet(cells, rows, columns),
        }
    )


@pytest.mark.parametrize("write", [xlsx, xls, ods, xlsb])
@pytest.mark.parametrize("seed", range(8))
def test_hidden_rows_columns_and_sheets_are_left_out_and_named(write, seed):
    rng = random.Random(seed)
    rows, columns = range(rng.randrange(4), 8), range(rng.randrange(4), 8)
    cells = {(row, column): f"{ascii_uppercase[column]}{row + 1}" for row in rows for column in columns}
    no_rows, no_columns = sorted(rng.sample(rows, 2)), [rng.choice(columns)]
    text, notices = read("spreadsheet", write(cells, [*no_rows, 8], [*no_columns, 8]))  # the last ones are empty
    shown = [",".join(cells[row, at] for at in columns if at not in no_columns) for row in rows if row not in no_rows]
    named = f"hidden column {ascii_uppercase[no_columns[0]]}; hidden rows {no_rows[0] + 1}, {no_rows[1] + 1}"
    assert text.split("\n") == [*shown, "[left out: 1 hidden sheet]", f"[left out: {named}]"]
    assert notices == ["The hidden sheets of a are left out: Pay.", f"Left out of a, sheet Costs: {named}."]


def test_a_row_without_height_and_a_column_without_width_are_hidden():
    written = zipfile.ZipFile(io.BytesIO(xlsx({(0, 25): "a", (0, 26): "secret", (1, 25): "secret"}, [1], [26])))
    members, sheet = {name: written.read(name) for name in written.namelist()}, "xl/worksheets/sheet2.xml"
    members[sheet] = members[sheet].replace(b' width="13"', b' width="0"').replace(b'hidden="1"', b'ht="0"')
    text, _ = read("spreadsheet", zipped(members))
    assert text == "a\n[left out: 1 hidden sheet]\n[left out: hidden column AA; hidden row 2]"


VANISH, SHOW = "<w:vanish/>", '<w:vanish w:val="0"/>'


def style(id, kind="paragraph", look="", based_on="", default=0):
    inside = f'<w:basedOn w:val="{based_on}"/><w:rPr>{look}</w:rPr>'
    return f'<w:style w:type="{kind}" w:styleId="{id}" w:default="{default}">{inside}</w:style>'


STYLES = "".join(
    [
        style("Note", look=VANISH),
        style("Child", based_on="Note"),
        style("Grandchild", based_on="Child"),
        style("Shown", look=SHOW, based_on="Note"),
        style("Loop", based_on="Loop"),
        style("Word", "character", VANISH),
        style("Word2", "character", based_on="Word"),
        style("Grid", "table", VANISH),
    ]
)
WHITE, NAVY = '<w:color w:val="FFFFFF"/>', '<w:shd w:val="clear" w:fill="000080"/>'
DEFAULTS = f"<w:docDefaults><w:rPrDefault><w:rPr>{VANISH}</w:rPr></w:rPrDefault></w:docDefaults>"
TABLE = '<w:tbl><w:tblPr><w:tblStyle w:val="Grid"/></w:tblPr><w:tr><w:tc>{}</w:tc></w:tr></w:tbl>'


def styled(paragraph_style="", run_style="", look=""):
    word = run("secret", f'<w:rStyle w:val="{run_style}"/>{look}')
    return f'<w:p><w:pPr><w:pStyle w:val="{paragraph_style}"/></w:pPr>{word}</w:p>'


@pytest.mark.parametrize(
    ("body", "styles", "hidden"),
    [
        (styled(look=VANISH), "", True),
        (styled("Note"), STYLES, True),
        (styled("Grandchild"), STYLES, True),
        (styled("", "Word"), STYLES, True),
        (styled("Shown", "Word2"), STYLES, True),
        (TABLE.format(styled()), STYLES, True),
        (paragraph("secret"), style("Normal", look=VANISH, default=1), True),
        (paragraph("secret"), DEFAULTS, True),
        (f"<w:p><m:oMath><m:r><w:rPr>{VANISH}</w:rPr><m:t>secret</m:t></m:r></m:oMath></w:p>", "", True),
        (styled(look=WHITE), "", True),
        (styled("Pale"), style("Pale", look=WHITE), True),
        (styled(look=f'<w:color w:val="000080"/>{NAVY}'), "", True),
        (styled(look='<w:highlight w:val="black"/>'), "", True),
        (styled(look=WHITE + NAVY), "", False),
        (styled(look=WHITE + '<w:highlight w:val="red"/>'), "", False),
        (TABLE.format(f"<w:tcPr>{NAVY}</w:tcPr>{styled(look=WHITE)}"), "", False),
        (TABLE.format(styled(look=WHITE)), style("Grid", "table", NAVY), False),
        (styled(look=WHITE) + "<w:p><w:r><w:drawing><anchor/></w:drawing></w:r></w:p>", "", False),
        (styled(), STYLES, False),
        (styled("Shown"), STYLES, False),
        (styled("Loop"), STYLES, False),
        (styled("Note", look=SHOW), STYLES, False),
        (styled("Note", "Word"), STYLES, False),  # two styles toggle it back
        (styled() + f"<w:p><w:r><w:rPr>{VANISH}</w:rPr><w:instrText>XE</w:instrText></w:r></w:p>", "", False),
    ],
    ids=lambda _: "",
)
def test_hidden_text_in_word(body, styles, hidden):
    text, notices = read("Word document", docx(f"<w:p>{run('Plain', SHOW)}</w:p>{body}", styles=styles))
    assert text.startswith("Plain") and ("secret" not in text) == text.endswith("[left out: hidden text]") == hidden
    assert notices == ["Left out of a: hidden text."] * hidden


@pytest.mark.parametrize(
    ("look", "parts", "shown"),
    [
        ("0020", {"firstRow": f"<w:rPr>{VANISH}</w:rPr>"}, "cdef"),
        ("0000", {"firstRow": f"<w:rPr>{VANISH}</w:rPr>"}, "abcdef"),
        ("0100", {"lastCol": f"<w:rPr>{WHITE}</w:rPr>"}, "ace"),
        ("0020", {"firstRow": f"<w:rPr>{WHITE}</w:rPr><w:tcPr>{NAVY}</w:tcPr>"}, "abcdef"),
        ("0020", {"wholeTable": f"<w:rPr>{WHITE}</w:rPr>", "firstRow": f"<w:tcPr>{NAVY}</w:tcPr>"}, "ab"),
        ("0420", {"wholeTable": f"<w:rPr>{WHITE}</w:rPr>", "band1Horz": f"<w:tcPr>{NAVY}</w:tcPr>"}, "cd"),
    ],
)
def test_a_part_of_a_tables_style_hides_only_its_own_cells(look, parts, shown):
    inside = "".join(f'<w:tblStylePr w:type="{kind}">{xml}</w:tblStylePr>' for kind, xml in parts.items())
    rows = ("".join(f"<w:tc>{paragraph(cell)}</w:tc>" for cell in row) for row in ("ab", "cd", "ef"))
    table = f'<w:tblPr><w:tblStyle w:val="T"/><w:tblLook w:val="{look}"/></w:tblPr>'
    table += "".join(f"<w:tr>{row}</w:tr>" for row in rows)
    styles = f'<w:style w:type="table" w:styleId="T">{inside}</w:style>'
    text, notices = read("Word document", docx(f"<w:tbl>{table}</w:tbl>", styles=styles))
    assert "".join(filter(str.isalpha, text.partition("[")[0])) == shown and bool(notices) == (shown != "abcdef")


@pytest.mark.parametrize(
    ("pages", "switch", "hidden"), [("first", "", True), ("even", "", True), ("first", "<w:titlePg/>", False)]
)
def test_a_header_that_is_turned_off_is_hidden(pages, switch, hidden):
    section = f'<w:sectPr><w:headerReference w:type="{pages}" r:id="header"/>{switch}</w:sectPr>'
    text, notices = read("Word document", docx(paragraph("Plain") + section, header=paragraph("secret")))
    assert ("secret" not in text) == bool(notices) == hidden


def test_a_picture_within_a_word_document_is_named():
    picture = '<w:p><w:r><w:drawing><inline><extent cx="9" cy="9"/><pic/></inline></w:drawing></w:r></w:p>'
    text, notices = read("Word document", docx(paragraph("Plain") + picture))
    assert (text, notices) == ("Plain\n\n[picture]\n\n[left out: 1 picture]", ["Left out of a: 1 picture."])
