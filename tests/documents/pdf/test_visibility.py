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
    data = pdf([SHOWN + b"/OC /L BDC" + WORD + b"EMC"])
    data = data.replace(b"/Font <<", b"/Properties << /L 9 0 R >> /Font <<")
    data = data.replace(b"/Catalog", b"/Catalog /OCProperties << /OCGs [9 0 R] /D << /%s [9 0 R] >> >>" % state)
    assert read(with_object_9(data, b"<< /Type /OCG /Name (L) >>"))[0] == [f"{SENTENCE}\n{rest}"]
