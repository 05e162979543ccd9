import pytest

from tests.documents.pdf.making import drawn, table_rows, text_of
from tests.documents.samples import pdf

ADDRESS = {"Street": "Mill Lane", "Flat": "", "Town": "Leeds"}


def field(canvas, value, x, y, **options):
    canvas.acroForm.textfield(name=f"f{x}_{y}", value=value, x=x, y=y - 4, width=100, height=16, fontSize=10, **options)


@pytest.mark.parametrize("place", [(120, 0), (50, -16)], ids=["beside", "below"])
@pytest.mark.parametrize("ending", ["", ":"])
def test_each_value_stands_with_its_label(place, ending):
    def draw(canvas):
        for number, (label, value) in enumerate(ADDRESS.items()):
            canvas.drawString(50, 700 - 40 * number, label + ending)
            field(canvas, value, place[0], 700 - 40 * number + place[1])

    assert text_of(drawn(draw)) == "Street: Mill Lane\nFlat: [empty]\nTown: Leeds"


def test_values_replace_the_underscores_that_they_are_written_on():
    def draw(canvas):
        canvas.drawString(50, 700, f"Name: {'_' * 19} Town: {'_' * 19}")
        field(canvas, "Ann", 84, 700)
        field(canvas, "Leeds", 222, 700)

    assert text_of(drawn(draw)) == "Name: Ann | Town: Leeds"


def test_a_grid_of_fields_is_a_table():
    rows = [["Item", "Out", "In"], ["Rent", "700", ""], ["Wage", "", "900"]]

    def draw(canvas):
        for number, row in enumerate(rows):
            for column, text in enumerate(row):
                x, y = 50 + 110 * column, 700 - 20 * number
                field(canvas, text, x, y) if number and column else canvas.drawString(x, y, text)

    assert table_rows(text_of(drawn(draw))) == [[cell or "[empty]" for cell in row] for row in rows]


@pytest.mark.parametrize(
    ("ticked", "box_at", "expected"),
    [
        ("Pets", -15, "☒ Pets | ☐ Smoker"),
        ("Smoker", -15, "☐ Pets | ☒ Smoker"),
        ("Pets", 40, "Pets ☒ | Smoker ☐"),
    ],
)
@pytest.mark.parametrize("kind", ["checkbox", "radio", "printed"])
def test_the_ticked_label_is_marked(kind, ticked, box_at, expected):
    def draw(canvas):
        for x, label in ((70, "Pets"), (135, "Smoker")):
            canvas.drawString(x, 700, label)
            place = {"x": x + box_at, "y": 699, "size": 10}
            if kind == "checkbox":
                canvas.acroForm.checkbox(name=label, checked=label == ticked, **place)
            elif kind == "radio":
                canvas.acroForm.radio(name="choice", value=label, selected=label == ticked, **place)
            else:
                left = x + box_at
                canvas.rect(left, 699, 10, 10)
                if label == ticked:
                    canvas.lines([(left, 699, left + 10, 709), (left, 709, left + 10, 699)])

    assert text_of(drawn(draw)) == expected


def test_a_choice_gives_its_label_and_a_password_or_a_hidden_field_stays_out():
    def draw(canvas):
        canvas.drawString(50, 700, "Country")
        options = [("France", "FR"), ("Spain", "ES")]
        canvas.acroForm.choice(name="c", value="ES", options=options, x=120, y=696, width=100, height=16)
        canvas.drawString(50, 660, "PIN")
        field(canvas, "1234", 120, 660, fieldFlags="password")
        field(canvas, "internal", 120, 620, annotationFlags="hidden")

    assert text_of(drawn(draw)) == "Country: Spain\nPIN: ****"


def test_text_that_was_typed_onto_the_page_stands_with_its_label():
    note = b"/Annots [<< /Subtype /FreeText /Rect [120 762 200 776] /Contents (Mill Lane) >>]"
    assert text_of(pdf(["Street\nTown"], page_keys=note)) == "Street: Mill Lane\nTown"
