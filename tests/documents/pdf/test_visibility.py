import io

import pypdfium2
import pytest

from tests.documents.pdf.making import read
from tests.documents.samples import pdf

SHOWN = b"BT /F 10 Tf 50 750 Td (What the page says, in plain sight of all.) Tj ET "
SENTENCE = "What the page says, in plain sight of all."
WORD = b" BT /F 10 Tf 50 700 Td (word) Tj ET "
BOX = b" 45 695 60 20 re "
GREY_PICTURE = b" q 60 0 0 20 45 695 cm BI /W 1 /H 1 /BPC 8 /CS /G ID \x80 EI Q "


def with_object_9(data, body):
    """Return the file with one more object. That spoils its table of offsets, which PDFium rebuilds."""
    return data.replace(b"xref\n0", b"9 0 obj %s endobj\nxref\n0" % body)


def with_layer(content, state):
    data = pdf([content]).replace(b"/Font <<", b"/Properties << /L 9 0 R >> /Font <<")
    data = data.replace(b"/Catalog", b"/Catalog /OCProperties << /OCGs [9 0 R] /D << /%s [9 0 R] >> >>" % state)
    return with_object_9(data, b"<< /Type /OCG /Name (L) >>")


def as_form_xobject(data):
    """Return the first page as a form XObject at half its size, as programs that put pages together make it."""
    source, target, file = pypdfium2.PdfDocument(data), pypdfium2.PdfDocument.new(), io.BytesIO()
    form, page = source.page_as_xobject(0, target).as_pageobject(), target.new_page(595, 842)
    form.transform(pypdfium2.PdfMatrix().scale(0.5, 0.5).translate(100, 50))
    page.insert_obj(form)
    page.gen_content()
    target.save(file)
    return file.getvalue()


@pytest.mark.parametrize("wrap", [bytes, as_form_xobject])
@pytest.mark.parametrize(
    "content",
    [
        pytest.param(b"3 Tr" + WORD, id="invisible"),
        pytest.param(b"1 g" + WORD, id="white on white"),
        pytest.param(b"0.99 g" + WORD, id="nearly white"),
        pytest.param(BOX + b"f" + WORD, id="black on black"),
        pytest.param(WORD + BOX + b"f", id="under a black box"),
        pytest.param(WORD + b"1 g" + BOX + b"f", id="under a white box"),
        pytest.param(WORD + GREY_PICTURE, id="under a picture"),
        pytest.param(b"0 0 10 10 re W n" + WORD, id="clipped"),
        pytest.param(b"BT /F 10 Tf 2000 700 Td (word) Tj ET", id="off the page"),
        pytest.param(b"BT /F 0.5 Tf 50 700 Td (word) Tj ET", id="tiny"),
    ],
)
def test_text_that_a_reader_does_not_see_is_left_out_and_named(content, wrap):
    pages, notices = read(wrap(pdf([SHOWN + content])))
    assert pages == [f"{SENTENCE}\n[left out: hidden text]"]
    assert notices == ["Left out of a.pdf: hidden text on page 1."]


@pytest.mark.parametrize("wrap", [bytes, as_form_xobject])
@pytest.mark.parametrize(
    "content",
    [
        pytest.param(BOX + b"f 1 g" + WORD, id="white on black"),
        pytest.param(GREY_PICTURE + b"1 g" + WORD, id="white on a picture"),
        pytest.param(b"0.85 g" + WORD, id="light grey"),
        pytest.param(b"1 g 1 Tr" + WORD, id="outlined"),
        pytest.param(b"1 0 0 rg" + BOX + b"f 0 0.5 0 rg" + WORD, id="green on an equally bright red"),
        pytest.param(WORD + BOX + b"S", id="in a frame"),
    ],
)
def test_text_that_only_might_be_hidden_is_kept(content, wrap):
    assert read(wrap(pdf([SHOWN + content]))) == ([f"{SENTENCE}\nword"], [])


def test_a_box_over_one_word_hides_only_that():
    pages, _ = read(pdf([b"BT /F 10 Tf 50 700 Td (Paid to Miller in May) Tj ET 83 696 26 14 re f"]))
    assert pages == ["Paid to in May\n[left out: hidden text]"]


def test_a_black_box_that_was_added_as_an_annotation_hides_text():
    note = b"/Annots [<< /Subtype /Square /Rect [45 695 105 715] /AP << /N 9 0 R >> /F 4 >>]"
    appearance = b"<< /Subtype /Form /BBox [0 0 60 20] /Length 14 >> stream\n0 0 60 20 re f\nendstream"
    assert read(with_object_9(pdf([SHOWN + WORD], page_keys=note), appearance))[0] == [
        f"{SENTENCE}\n[left out: hidden text]"
    ]


@pytest.mark.parametrize(("state", "rest"), [(b"OFF", "[left out: hidden text]"), (b"ON", "word")])
def test_a_layer_counts_only_if_it_is_switched_on(state, rest):
    assert read(with_layer(SHOWN + b"/OC /L BDC" + WORD + b"EMC", state))[0] == [f"{SENTENCE}\n{rest}"]


@pytest.mark.parametrize("wrap", [bytes, as_form_xobject])
def test_a_correction_on_a_white_patch_hides_what_it_replaces(wrap):
    clip = b"0 0 m 2000 0 l 0 2000 l W n "  # so that the correction is in doubt too
    content = SHOWN + clip + WORD + b"1 g" + BOX + b"f 0 g BT /F 10 Tf 50 700 Td (other) Tj ET"
    assert read(wrap(pdf([content])))[0] == [f"{SENTENCE}\nother\n[left out: hidden text]"]


@pytest.mark.parametrize("order", [1, -1])
def test_a_layer_that_is_switched_off_stays_hidden_in_the_place_of_other_text(order):
    layers = [b"/OC /L BDC BT /F 10 Tf 50 700 Td (Wort) Tj ET EMC", WORD]
    assert read(with_layer(SHOWN + b" ".join(layers[::order]), b"OFF"))[0] == [
        f"{SENTENCE}\nword\n[left out: hidden text]"
    ]


def test_what_was_cropped_off_an_embedded_page_is_hidden():
    form = b"<< /Subtype /Form /BBox [0 0 595 842] /Length %d >> stream\n%s\nendstream" % (
        len(SHOWN + WORD),
        SHOWN + WORD,
    )
    data = pdf([b"0 740 595 50 re W n /X Do"]).replace(b"/Font <<", b"/XObject << /X 9 0 R >> /Font <<")
    assert read(with_object_9(data, form))[0] == [f"{SENTENCE}\n[left out: hidden text]"]


@pytest.mark.parametrize("number", [b"(125) Tj 1 g (00) Tj 0 g", b"1 g (00) Tj 0 g (125) Tj"])
def test_white_digits_that_pad_a_number_are_no_part_of_it(number):
    pages, _ = read(pdf([b"BT /F 10 Tf 50 700 Td (Due: ) Tj %s ( euros) Tj ET" % number]))
    assert pages == ["Due: 125 euros\n[left out: hidden text]"]


@pytest.mark.parametrize(
    ("colour", "rest"),
    [
        (b"/C [0 0 0]", "[left out: hidden text]"),
        (b"/C [0 0 0] /CA 0.3", "word"),
        (b"/C [1 1 0]", "word"),
        (b"", "word"),
    ],
)
def test_a_highlight_hides_text_only_if_it_is_black(colour, rest):
    note = b"/Annots [<< /Subtype /Highlight /Rect [45 695 105 715] /QuadPoints [45 715 105 715 45 695 105 695] %s >>]"
    assert read(pdf([SHOWN + WORD], page_keys=note % colour))[0] == [f"{SENTENCE}\n{rest}"]


def test_handwriting_a_pinned_file_and_a_picture_of_one_line_are_named():
    ink = b"<< /Subtype /Ink /Rect [0 0 90 90] /InkList [[5 5 80 80]] >>"
    pinned = b"<< /Subtype /FileAttachment /Rect [0 0 9 9] /FS << /F (sums.xlsx) >> >>"
    strip = GREY_PICTURE.replace(b"60 0 0 20", b"300 0 0 20")
    assert read(pdf([SHOWN + strip], page_keys=b"/Annots [%s %s]" % (ink, pinned))) == (
        [f"{SENTENCE}\n[left out: 2 pictures; the attached files sums.xlsx]"],
        ["Left out of a.pdf: pictures on page 1; the attached files sums.xlsx."],
    )
