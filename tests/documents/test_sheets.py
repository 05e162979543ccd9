"""Spreadsheets give their cells as they are shown, and keep the numbers that are stored."""

import csv
import io
import random
import struct
from decimal import Decimal

import pytest
import xlwt

from llmchat.core.documents.cell_numbers import read_number
from llmchat.core.documents.delimited import is_from_workbook
from llmchat.core.documents.sheets.number_formats import shown_numbers, simple_format
from llmchat.core.values.messages import Page
from tests.documents.samples import opendocument, record, saved, square, wide, xlsx, zipped

# What Excel shows, and in brackets what it stores if that cannot be read from the cell.
SHOWN = [
    (120, '"€"#,##0', "€120"),
    (120, "[$£-809]#,##0", "£120"),
    (501, "00000", "00501"),
    (1.5625, "[h]:mm", "37:30"),
    (1.5626157407407, "[h]:mm:ss", "37:30:10"),
    (4000123456789012, "General", "4000123456789012"),
    (4000123456789012, "0", "4000123456789010 [=4000123456789012]"),
    (20.0912, "0.00", "20.09 [=20.0912]"),
    (0.15, "0%", "15%"),
    (0.1534, "0.0%", "15.3% [=0.1534]"),
    (-1200.5, "#,##0.00;(#,##0.00)", "(1,200.50)"),
    (-3, "0;[Red]0", "3 [=-3]"),
    (12345, '#,##0,"k"', "12k [=12345]"),
    (0, '0;-0;"-"', "- [=0]"),
    (1.5, "# ?/?", "1 1/2 [=1.5]"),
    (46054, "dd/mm/yy", "2026-02-01"),
    ("007", "0.00", "007"),
]


def in_xlsx(cells):
    """Each cell is a value and a number format, in a row of its own."""

    def fill(book, sheet):
        for row, (value, code) in enumerate(cells):
            sheet.write_row(row, 0, [row])
            sheet.write(row, 1, value, book.add_format({"num_format": code}))

    return "a.xlsx", xlsx(fill)


def xls(fill):
    book, file = xlwt.Workbook(), io.BytesIO()
    fill(book.add_sheet("Sheet1"))
    book.save(file)
    return file.getvalue()


def in_xls(cells):
    def fill(sheet):
        for row, (value, code) in enumerate(cells):
            sheet.write(row, 0, row)
            sheet.write(row, 1, value, xlwt.easyxf(num_format_str=code))

    return "a.xls", xls(fill)


def in_xlsb(cells):
    """Written by [MS-XLSB], since no Python library does it."""

    count = struct.pack("<I", len(cells))
    styles = record(615, count)
    styles += b"".join(record(44, struct.pack("<H", 200 + at) + wide(code)) for at, (_, code) in enumerate(cells))
    styles += record(616) + record(43, bytes(21)) + record(45, bytes(20))
    styles += record(617, struct.pack("<I", len(cells) + 1)) + record(47, bytes(16))
    styles += b"".join(record(47, struct.pack("<HH12x", 0, 200 + at)) for at in range(len(cells))) + record(618)
    sheet = record(129) + record(148, struct.pack("<4I", 0, len(cells), 0, 1)) + record(145)
    for row, (value, _) in enumerate(cells):
        sheet += record(0, struct.pack("<IIH7x", row, 0, 300)) + record(5, struct.pack("<IId", 0, 0, row))
        place = struct.pack("<II", 1, row + 1)
        sheet += (
            record(6, place + wide(value)) if isinstance(value, str) else record(5, place + struct.pack("<d", value))
        )
    book = record(131) + record(143) + record(156, struct.pack("<II", 0, 1) + wide("worksheet") + wide("Sheet1"))
    kinds = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"

    def links(**targets):
        each = (f'<Relationship Id="{kind}" Type="{kinds}/{kind}" Target="{path}"/>' for kind, path in targets.items())
        return f"<Relationships>{''.join(each)}</Relationships>"

    return "a.xlsb", zipped(
        {
            "_rels/.rels": links(officeDocument="xl/workbook.bin"),
            "xl/workbook.bin": book + record(144) + record(157, bytes(26)) + record(132),
            "xl/_rels/workbook.bin.rels": links(worksheet="worksheets/1.bin", styles="styles.bin"),
            "xl/styles.bin": styles,
            "xl/worksheets/1.bin": sheet + record(146) + record(130),
        }
    )


def second_column(page):
    return [row[1] for row in csv.reader(page.text.split("\n")) if len(row) == 2]


@pytest.mark.parametrize("write", [in_xlsx, in_xls, in_xlsb])
def test_cells_are_as_shown_and_lose_no_stored_digit(read, write):
    (page,), notices = read(*write([(value, code) for value, code, _ in SHOWN]))
    assert second_column(page) == [shown for _, _, shown in SHOWN] and not notices


@pytest.mark.parametrize("seed", range(5))
def test_every_number_can_be_read_back_from_its_cell(read, seed):
    rng = random.Random(seed)
    codes = [code for value, code, _ in SHOWN if "h" not in code and "y" not in code] + ["0.00E+00", '#,##0.0 "kg"']
    numbers = [Decimal(rng.randrange(-(10**9), 10**9)).scaleb(-rng.randrange(12)) for _ in range(200)]
    (page,), _ = read(*in_xlsx([(float(number), rng.choice(codes)) for number in numbers]))
    assert [read_number(cell).value for cell in second_column(page)] == numbers


SIMPLE = [1, 4, 10, 39, "0.0%", '"€"#,##0', "#,##0.00;(#,##0.00)", "0;[Red]0", '0.000 "kg"', "#.00", "_($* #,##0.00_)"]
OTHERS = [
    "#.0%",
    "00000",
    "0.0#",
    "#,##0,",
    "0.00E+00",
    "# ?/?",
    "[>5000]0;0.00",
    "[=7]0.0;0",
    '#"-"######0',
    ";;;",
    "@",
]


@pytest.mark.parametrize("code", SIMPLE + OTHERS)
def test_the_quick_way_to_format_a_number_agrees_with_the_library(code):
    rng = random.Random(0)
    numbers = [rng.randrange(-(10**size), 10**size) / 10 ** rng.randrange(6) for size in [*range(1, 14)] * 30]
    numbers += [0.0, 7.0, 1.005, 2.5, 0.995, 999.9951, 1.1 * 3, 0.07 * 100]
    expected = shown_numbers((code, number) for number in numbers)
    quick = {(code, n): cell for n in numbers if (simple := simple_format(code, n < 0)) and (cell := simple.cell(n))}
    assert quick == {key: expected[key] for key in quick} and (len(quick) > 100 or code in OTHERS)


def test_rows_that_look_alike_keep_their_own_secrets_and_marks(read):
    def fill(book, sheet):
        money, white = book.add_format({"num_format": "0.00"}), book.add_format({"font_color": "white"})
        for row in range(10):
            sheet.write(row, 0, "a")
            sheet.write(row, 1, row + 1, white if row in (2, 3) else money)
            sheet.set_row(row, options={"hidden": row in (4, 5)})
        sheet.write_rich_string(6, 0, "m", book.add_format({"font_script": 1}), "2")
        for row, value in ((7, 8), (8, 9), (9, "")):
            sheet.write_formula(row, 1, "=B1", money, value)

    lines = ["a,1.00", "a,2.00", "a,", "a,", "m^2,7.00", "a,8.00", "a,9.00", "a,"]
    named = "hidden rows 5, 6; invisible cells B3, B4; 1 formula without a saved value"
    assert read("a.xlsx", xlsx(fill))[0][0].text.split("\n") == [*lines, f"[left out: {named}]"]


@pytest.mark.parametrize("write", [in_xlsx, in_xls, in_xlsb])
def test_a_format_that_shows_nothing_hides_its_cell(read, write):
    cells = [(987, ";;;"), ("secret", ";;;"), (-987, "0;;"), (5, "0;;"), ("seen", "0;;"), (0, "0;;")]
    (page,), notices = read(*write(cells))
    assert page.text == "0,\n1,\n2,\n3,5\n4,seen\n5,0\n[left out: invisible cells B1, B2, B3]"
    assert notices[0].endswith("sheet Sheet1: invisible cells B1, B2, B3.")


def test_text_in_the_colour_of_its_background_is_left_out_and_struck_text_is_marked(read):
    def fill(book, sheet):
        looks = [
            {"font_color": "white"},
            {"font_color": "red", "bg_color": "red"},
            {"font_color": "white", "bg_color": "navy"},
            {"font_strikeout": True},
        ]
        for column, look in enumerate(looks):
            sheet.write(0, column, "secret" if column < 2 else "seen", book.add_format(look))

    def fill_xls(sheet):
        solid = "; pattern: pattern solid, fore_colour "
        looks = ["colour white", f"colour red{solid}red", f"colour white{solid}blue", "struck_out on"]
        for column, look in enumerate(looks):
            sheet.write(0, column, "secret" if column < 2 else "seen", xlwt.easyxf(f"font: {look}"))

    expected = [Page(",,seen,~~seen~~\n[left out: invisible cells A1, B1]", "sheet Sheet1")]
    assert read("a.xlsx", xlsx(fill))[0] == read("a.xls", xls(fill_xls))[0] == expected


def test_white_text_stays_where_a_table_or_a_condition_may_paint_behind_it(read):
    def fill(book, sheet):
        white = book.add_format({"font_color": "white"})
        sheet.add_table("A1:A2", {"columns": [{"header": "Price", "header_format": white}]})
        sheet.write_row("B1", ["late", "secret"], white)
        sheet.conditional_format("B1", {"type": "no_blanks", "format": book.add_format({"bg_color": "red"})})

    assert read("a.xlsx", xlsx(fill))[0][0].text == "Price,late,\n[left out: invisible cell C1]"


def test_a_merged_cell_stands_in_each_of_its_rows(read):
    def fill(book, sheet):
        sheet.merge_range("A1:C1", "Sales")
        sheet.merge_range("A2:A4", "North")
        sheet.write_column("B2", [1, 2, 3])
        sheet.merge_range("C2:C3", 500)

    def fill_xls(sheet):
        for area in ((0, 0, 0, 2, "Sales"), (1, 3, 0, 0, "North"), (1, 2, 2, 2, 500)):
            sheet.write_merge(*area)
        for row in (1, 2, 3):
            sheet.write(row, 1, row)

    expected = [Page("Sales,,\nNorth,1,500\nNorth,2,500 [merged]\nNorth,3,", "sheet Sheet1")]
    assert read("a.xlsx", xlsx(fill))[0] == read("a.xls", xls(fill_xls))[0] == expected


def test_a_merged_cell_is_seen_although_its_first_row_and_column_are_hidden(read):
    def fill(book, sheet):
        sheet.merge_range("A1:B2", "North")
        sheet.write("C3", 5)
        sheet.set_column("A:A", options={"hidden": True})
        sheet.set_row(0, options={"hidden": True})

    assert read("a.xlsx", xlsx(fill))[0][0].text.startswith("North,\n,5\n")


def test_text_boxes_and_raised_digits_are_kept_and_other_objects_named(read):
    def fill(book, sheet):
        sheet.write_rich_string("A1", "10", book.add_format({"font_script": 1}), "6", " cells")
        sheet.write_comment("A1", "Check")
        sheet.insert_textbox("D2", "All figures\nin thousands")
        sheet.insert_image("D9", "logo.png", {"image_data": io.BytesIO(saved(square()))})
        chart = book.add_chart({"type": "bar"})
        chart.add_series({"values": "=Sheet1!$A$1:$A$2"})
        sheet.insert_chart("H2", chart)

    (page,), notices = read("a.xlsx", xlsx(fill))
    named = "1 comment; 1 picture; 1 chart"
    assert page.text == f"10^6 cells\n[text box: All figures in thousands]\n[left out: {named}]"
    assert notices == [f"Left out of a.xlsx, sheet Sheet1: {named}."]


def test_an_ods_file_gives_the_text_that_it_holds_for_each_cell(read):
    def cell(shown, value=None, more=""):
        kind = '"string"' if value is None else f'"float" office:value="{value}"'
        return f"<table:table-cell office:value-type={kind} {more}><text:p>{shown}</text:p></table:table-cell>"

    rows = [
        cell("North", more='table:number-rows-spanned="2"') + cell("1.200,50 €", 1200.5) + cell("", 987),
        "<table:covered-table-cell/>" + cell("00501", 501) + cell("secret", more='table:style-name="white"'),
    ]
    box = "<draw:frame><draw:text-box><text:p>In thousands</text:p></draw:text-box></draw:frame>"
    table = f"<table:shapes>{box}</table:shapes>" + "".join(f"<table:table-row>{row}</table:table-row>" for row in rows)
    data = opendocument("spreadsheet", f'<table:table table:name="a">{table}</table:table>', white='fo:color="#ffffff"')
    assert read("a.ods", data)[0][0].text.split("\n") == [
        'North,"1.200,50 € [=1200.5]",',
        "North,00501,",
        "[text box: In thousands]",
        "[left out: invisible cells C1, C2]",
    ]


@pytest.mark.parametrize("seed", range(5))
def test_rows_of_an_ods_file_that_look_alike_keep_their_own_texts_and_secrets(read, seed):
    rng = random.Random(seed)

    def cell(kind):
        """Its XML, and its texts in the CSV."""
        n = rng.randrange(1, 99)
        number = f'office:value-type="float" office:value="{n}.25"'
        attributes, shown, texts = {
            "rounded": (f'table:formula="of:=A{n}" {number}', f"{n}.3", [f"{n}.3 [={n}.25]"]),
            "twice": (f'table:number-columns-repeated="2" {number}', f"€{n}.25", [f"€{n}.25"] * 2),
            "escaped": (number, f"{n}&apos;", [f"{n}' [={n}.25]"]),
            "white": (f'table:style-name="white" {number}', f"{n}.25", [""]),
            "text": ('office:value-type="string"', f"no {n}", [f"no {n}"]),
        }[kind]
        return f"<table:table-cell {attributes}><text:p>{shown}</text:p></table:table-cell>", texts

    shapes = [["twice", *rng.sample(["rounded", "escaped", "white", "text"], 3)] for _ in range(4)]
    tables, expected = "", []
    for column_style in ("plain", "white"):  # the same rows look otherwise under other columns
        tables += f'<table:table table:name="{column_style}">'
        tables += f'<table:table-column table:default-cell-style-name="{column_style}"/>'
        expected.append([])
        for _ in range(30):
            cells, is_hidden = list(map(cell, rng.choice(shapes))), rng.random() < 0.2
            start = '<table:table-row table:visibility="collapse">' if is_hidden else "<table:table-row>"
            tables += start + "".join(xml for xml, _ in cells) + "</table:table-row>"
            first, *rest = (text for _, texts in cells for text in texts)
            expected[-1] += [] if is_hidden else [",".join([first * (column_style == "plain"), *rest])]
        tables += "</table:table>"
    pages, _ = read("a.ods", opendocument("spreadsheet", tables, white='fo:color="#ffffff"'))
    assert [page.text.partition("\n[left out")[0].split("\n") for page in pages] == expected


def test_a_sheet_whose_name_ends_as_an_exports_label_is_known_to_have_commas():
    assert is_from_workbook(Page("", "sheet Balance sheet 1"))
    assert not is_from_workbook(Page("", "attachment a.xls, sheet 1"))


XML_2003 = """<?xml version="1.0" encoding="windows-1252"?>
<Workbook xmlns="urn:schemas-microsoft-com:office:spreadsheet" xmlns:ss="urn:schemas-microsoft-com:office:spreadsheet">
<Worksheet ss:Name="1"><Table>
<Row><Cell><Data ss:Type="String">Payee</Data></Cell><Cell><Data ss:Type="String">Out</Data></Cell>
<Cell><Data ss:Type="String">In</Data></Cell></Row>
<Row><Cell><Data ss:Type="String">Café</Data></Cell><Cell ss:Index="3"><Data ss:Type="Number">5.5</Data></Cell></Row>
</Table></Worksheet></Workbook>"""
HTML = "<table><tr><th>Payee<th>Out<th>In<tr><td>Café<td>&nbsp;<td><b>5.5</b></table>"
TABS = "Payee\tOut\tIn\r\nCafé\t\t5.5\r\n"


@pytest.mark.parametrize(
    ("data", "delimiter"),
    [
        (HTML.encode(), ","),
        (f"<html><meta charset=windows-1252>{HTML}".encode("cp1252"), ","),
        (XML_2003.encode("cp1252"), ","),
        (TABS.encode(), "\t"),
        (TABS.encode("utf-16"), "\t"),
    ],
    ids=["html", "declared", "xml", "tabs", "utf-16"],
)
def test_what_banks_name_xls_is_read_as_a_sheet(read, data, delimiter):
    assert read("a.xls", data) == ([Page("Payee,Out,In\nCafé,,5.5".replace(",", delimiter), "sheet 1")], [])
