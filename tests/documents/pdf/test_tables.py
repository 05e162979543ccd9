import random

import pytest
from reportlab.platypus import Table

from tests.documents.pdf.making import STATEMENT, drawn, read, table_rows, text_of
from tests.documents.samples import pdf


def table(rows, style=(), widths=90):
    def draw(canvas):
        flowable = Table(rows, widths, style=list(style))
        flowable.drawOn(canvas, 30, 780 - flowable.wrap(550, 750)[1])

    return draw


@pytest.mark.parametrize(
    "style",
    [
        pytest.param([], id="plain"),
        pytest.param([("GRID", (0, 0), (-1, -1), 0.5, "black")], id="ruled"),
        pytest.param([("ALIGN", (2, 0), (-1, -1), "RIGHT")], id="on the right"),
        pytest.param([("ALIGN", (2, 1), (-1, -1), "RIGHT")], id="only the amounts on the right"),
        pytest.param([("BACKGROUND", (0, 0), (-1, 0), "navy"), ("TEXTCOLOR", (0, 0), (-1, 0), "white")], id="white"),
    ],
)
def test_a_statement_keeps_its_empty_cells(style):
    assert table_rows(text_of(drawn(table(STATEMENT, style)))) == STATEMENT


@pytest.mark.parametrize("seed", range(30))
def test_random_tables_come_back_cell_for_cell(seed):
    rng = random.Random(seed)
    count = rng.randrange(2, 6)
    rows = [["Item", *(f"Sum {letter}" for letter in "ABCDE"[:count])], ["All", *["9.00"] * count]]
    for number in range(rng.randrange(2, 20)):
        amounts = [
            f"{rng.randrange(10 ** rng.randrange(1, 7)):,}.00" if rng.random() < 0.6 else "" for _ in range(count)
        ]
        amounts[rng.randrange(count)] = "1.50"
        rows.append([f"Part {number}", *amounts])
    style = [("ALIGN", (1, 1), (-1, -1), "RIGHT"), ("ALIGN", (1, 0), (-1, 0), rng.choice(["LEFT", "CENTER", "RIGHT"]))]
    assert table_rows(text_of(drawn(table(rows, style)))) == rows


def test_a_table_that_is_drawn_column_by_column():
    def draw(canvas):
        for column in range(5):
            for number, row in enumerate(STATEMENT):
                canvas.drawString(50 + 90 * column, 700 - 15 * number, row[column])

    assert table_rows(text_of(drawn(draw))) == STATEMENT


def test_a_table_that_is_lined_up_with_spaces():
    def draw(canvas):
        canvas.setFont("Courier", 10)
        for number, row in enumerate(STATEMENT):
            canvas.drawString(50, 700 - 12 * number, "".join(f"{cell:12}" for cell in row))

    assert table_rows(text_of(drawn(draw))) == STATEMENT


def test_a_table_whose_rows_are_single_strings_with_gaps_as_in_tex():
    rows = b"[(Item) -4000 (Out) -4000 (In)] TJ T* [(Rent) -4000 (700)] TJ T* [(Wage) -8900 (90)] TJ"
    expected = [["Item", "Out", "In"], ["Rent", "700", ""], ["Wage", "", "90"]]
    assert table_rows(text_of(pdf([b"BT /F 10 Tf 14 TL 50 700 Td %s ET" % rows]))) == expected


def test_a_table_on_a_page_that_lies_on_its_side():
    def draw(canvas):
        canvas.rotate(90)
        canvas.translate(0, -842)
        table(STATEMENT)(canvas)

    assert table_rows(text_of(drawn(draw))) == STATEMENT


def test_the_lines_of_a_cell_are_joined():
    rows = [*STATEMENT[:2], ["2 May", "Rent for\nthe flat", "700.00", "", "800.00"], STATEMENT[3]]
    for place in ("TOP", "MIDDLE"):
        text = text_of(drawn(table(rows, [("VALIGN", (0, 0), (-1, -1), place)])))
        assert table_rows(text)[2] == ["2 May", "Rent for the flat", "700.00", "", "800.00"]


def test_a_title_over_two_columns_does_not_join_them():
    titles = ["Day", "What", "Amounts in pounds sterling", "", "Rest"]
    rows = table_rows(text_of(drawn(table([titles, *STATEMENT], [("SPAN", (2, 0), (3, 0))]))))
    assert rows[1:] == STATEMENT[1:]
    assert rows[0] == ["Day Date", "What Details", "Amounts in pounds sterling Paid out", "Paid in", "Rest Balance"]


def test_a_table_that_goes_on_without_its_header_gets_it_again():
    pages, _ = read(drawn(table(STATEMENT), table(STATEMENT[2:]), table(STATEMENT[2:])))
    assert table_rows(pages[1]) == table_rows(pages[2]) == [STATEMENT[0], *STATEMENT[2:]]


def test_a_list_is_no_table():
    rows = [["1.", "Open the lid"], ["2.", "Pour"], ["3.", "Wait"]]
    assert text_of(drawn(table(rows, widths=40))) == "1. Open the lid\n2. Pour\n3. Wait"


def test_text_that_runs_beside_a_table_is_no_column_of_it():
    lines = [f"and line {letter} of the text goes on beside it" for letter in "abcd"]

    def draw(canvas):
        for number, row in enumerate(STATEMENT):
            for column, cell in enumerate(row):
                canvas.drawString(30 + 60 * column, 700 - 12 * number, cell)
        for number, line in enumerate(lines):
            canvas.drawString(350, 700 - 12 * number, line)

    text = text_of(drawn(draw))
    assert table_rows(text) == STATEMENT and text.endswith("\n".join(lines))
