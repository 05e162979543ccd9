import io

import pypdfium2
import pytest
from reportlab.lib.styles import ParagraphStyle
from reportlab.lib.utils import ImageReader
from reportlab.platypus import Paragraph

from llmchat.core.documents.attach import read_attachments
from llmchat.core.values.messages import Page
from tests.documents.pdf.making import drawn, read, text_of
from tests.documents.samples import pdf, square

# The letters a to d stand for the first four of the Hebrew alphabet.
HEBREW = b"/Encoding << /Differences [97 /uni05D0 /uni05D1 /uni05D2 /uni05D3] >>"
HEBREW += b" /FirstChar 32 /LastChar 126 /Widths [%s]" % (b"500 " * 95)
ALEF_BET, GIMEL_DALET = "\u05d0\u05d1", "\u05d2\u05d3"


def marked_up(markup):
    def draw(canvas):
        paragraph = Paragraph(markup, ParagraphStyle("plain"))
        paragraph.wrap(500, 100)
        paragraph.drawOn(canvas, 50, 700)

    return drawn(draw)


def test_pages_are_numbered_from_the_first_of_the_file(put):
    put({"download": pdf(["Café €5\nan exam-\nple of Anglo-\nSaxon", b"", "Last"])})
    first, last = Page("Café €5\nan example of Anglo-Saxon", "page 1"), Page("Last", "page 3")
    assert [file.pages for file in read_attachments(["download", "download:2-"])] == [(first, last), (last,)]


def test_a_turned_page_keeps_its_edge_and_its_rows_apart():
    rows = b"0 1 -1 0 100 50 Tm (first 1) Tj 0 1 -1 0 120 50 Tm (2 second) Tj 0 1 -1 0 140 700 Tm (edge) Tj"
    assert text_of(pdf([b"BT /F 10 Tf %s ET" % rows], page_keys=b"/Rotate 90")) == "first 1\n2 second\nedge"


def test_a_label_that_runs_up_the_margin_stays_whole():
    content = b"BT /F 10 Tf 50 700 Td (The main text of the page) Tj 0 1 -1 0 30 600 Tm (Draft copy) Tj ET"
    assert text_of(pdf([content])).split() == ["The", "main", "text", "of", "the", "page", "Draft", "copy"]


def test_comments_follow_the_page():
    notes = b"<< /Subtype /Text /T (Ana) /Contents (Too low) >> << /Subtype /Link /Contents (no) >>"
    notes += b" << /Subtype /Text /F 2 /Contents (hidden) >>"
    assert text_of(pdf(["Price"], page_keys=b"/Annots [%s]" % notes)) == "Price\n[comment by Ana: Too low]"


@pytest.mark.parametrize(
    ("markup", "expected"),
    [
        ("about 10<super>5</super> cells", "about 10^5 cells"),
        ("10<super>-3</super>", "10^(-3)"),
        ("it was 25<super>1</super>, not more", "it was 25^1, not more"),
        ("<super>1</super>Without tax", "^1 Without tax"),
        ("on the 1<super>st</super> day", "on the 1st day"),
        ("H<sub>2</sub>O and 101<sub>2</sub>", "H2O and 101_2"),
        ("a <font size=6>small</font> word", "a small word"),
        ("was <strike>1200</strike> now 950", "was ~~1200~~ now 950"),
        ("<strike>1,200.00 a month</strike>", "~~1,200.00 a month~~"),
        ("was <u>1200</u> now 950", "was 1200 now 950"),
    ],
)
def test_raised_and_struck_text_is_marked(markup, expected):
    assert text_of(marked_up(markup)) == expected


def test_a_strike_out_that_a_reviewer_added():
    note = b"/Annots [<< /Subtype /StrikeOut /Rect [70 762 95 775] /QuadPoints [70 775 95 775 70 762 95 762] >>]"
    assert text_of(pdf(["was 1200 now 950"], page_keys=note)) == "was ~~1200~~ now 950"


def test_a_line_of_a_chart_strikes_nothing():
    assert text_of(pdf([b"50 703 m 500 703 l S BT /F 10 Tf 200 700 Td (1200) Tj ET"])) == "1200"


@pytest.mark.parametrize(
    ("shown", "expected"),
    [
        (b"(see dc ba now) Tj", f"see {ALEF_BET} {GIMEL_DALET} now"),
        (b"(see ) Tj /ReversedChars BMC (dc ba) Tj EMC ( now) Tj", f"see {ALEF_BET} {GIMEL_DALET} now"),
        (b"(.dc 1,250 ba) Tj", f"{ALEF_BET} 1,250 {GIMEL_DALET}."),
    ],
)
def test_one_line_of_hebrew_is_read_from_the_right(shown, expected):
    assert text_of(pdf([b"BT /F 10 Tf 50 700 Td %s ET" % shown], font_keys=HEBREW)) == expected


@pytest.mark.parametrize("is_line_by_line", [False, True])
def test_columns_are_read_one_after_the_other(is_line_by_line):
    columns = [[f"and line {n} of the {side} column goes on to its end" for n in "abcde"] for side in ("left", "right")]
    places = [(column, line) for column in range(2) for line in range(5)]

    def draw(canvas):
        for column, line in sorted(places, key=lambda place: place[::-1] if is_line_by_line else place):
            canvas.drawString(50 + 230 * column, 700 - 12 * line, columns[column][line])

    assert text_of(drawn(draw)).split("\n") == columns[0] + columns[1]


def test_a_picture_is_named_and_an_icon_is_not():
    def draw(canvas):
        canvas.drawString(50, 700, "The figure shows how the turnover has grown.")
        canvas.drawImage(ImageReader(square()), 50, 500, 200, 150)
        canvas.drawImage(ImageReader(square()), 30, 700, 10, 10)

    pages, notices = read(drawn(draw))
    assert pages == ["The figure shows how the turnover has grown.\n[left out: 1 picture]"]
    assert notices == ["Left out of a.pdf: pictures on page 1."]


def test_a_page_with_more_words_than_one_batch_of_calls_holds():
    lines = [f"{number} <{'a b ' * 30}>" for number in range(100)]
    shown = b" ".join(b"(%s) ' (!) Tj" % line.encode() for line in lines)
    assert text_of(pdf([b"BT /F 6 Tf 8 TL 50 830 Td %s ET" % shown])).split("\n") == [f"{line}!" for line in lines]


def test_files_within_the_pdf_are_named():
    document, file = pypdfium2.PdfDocument(pdf(["See the annex"])), io.BytesIO()
    document.new_attachment("annex.csv").set_data(b"1,2")
    document.save(file)
    assert read(file.getvalue()) == (
        ["See the annex\n[left out: the attached files annex.csv]"],
        ["Left out of a.pdf: the attached files annex.csv."],
    )
