"""Each kind of document and picture, whole and broken."""

import datetime
import io
import json
from contextlib import closing

import openpyxl
import PIL.Image
import psutil
import pytest

from llmchat.core.base import pictures
from llmchat.core.base.errors import LlmchatError
from llmchat.core.base.events import Notice
from llmchat.core.base.messages import Image, Page
from llmchat.core.base.pictures import checked_picture, upright_rgb
from llmchat.core.chat.documents import converter
from llmchat.core.chat.documents.attach import read_attachments
from llmchat.core.chat.documents.kinds import read_file
from llmchat.core.chat.documents.ranges import split_range
from tests.documents.samples import SCAN, docx, paragraph, pdf, saved, square, zipped

LOCK = b"/ID [<00> <00>] /Encrypt << /Filter /Standard /V 1 /R 2 /P -4 /O <%s> /U <%s> >>" % (b"1" * 64, b"2" * 64)


@pytest.fixture(scope="module")
def shared():
    events = []
    with closing(converter.Converter(events.append)) as one:
        yield one, events


@pytest.fixture
def read(put, shared):
    """The pages and the notices."""

    def pages(given, data):
        name, span = split_range(given)
        shared[1].clear()
        file = read_file(put({name: data}) / name, name, span, shared[0], encoding=None, in_folder=False)
        return list(file.pages), [event.text for event in shared[1] if isinstance(event, Notice)]

    return pages


def workbook(fill):
    book, data = openpyxl.Workbook(), io.BytesIO()
    fill(book)
    book.save(data)
    return data.getvalue()


def test_pdf(read):
    data = pdf(["Café €5\nan exam-\nple of Anglo-\nSaxon", SCAN, b"", "Last"])
    pages, notices = read("a.pdf", data)
    assert pages == [Page("Café €5\nan example of Anglo-Saxon", "page 1"), Page("Last", "page 4")]
    assert notices == ["a.pdf has pages that are scanned or only pictures, which are left out: 2."]
    assert read("download:3-", data) == ([Page("Last", "page 4")], [])


def test_word(read):
    row = "<w:tr><w:tc>{}</w:tc><w:tc>{}</w:tc></w:tr>".format
    table = f"<w:tbl>{row(paragraph('a'), paragraph('b'))}{row(paragraph('1'), paragraph('2*3_4'))}</w:tbl>"
    data = docx(paragraph("Plan", "Heading1") + paragraph("x &lt;y&gt;") + table + "<w:p><m:oMath/></w:p>")
    pages, notices = read("A.DOCX", data)
    assert pages == [Page("# Plan\n\nx <y>\n\n| a | b |\n| --- | --- |\n| 1 | 2*3_4 |")]
    assert "equations in A.DOCX are left out" in notices[0]


def test_spreadsheet(read):
    def fill(book):
        book.active.title = "Costs"
        for row in (["a, b", 3.0, 0.1 + 0.2], [], [datetime.datetime(2026, 2, 1), True, "#DIV/0!"], [0, "007", None]):
            book.active.append(row)
        book.create_sheet("Pay").sheet_state = "hidden"
        book.create_sheet("Más").append(["x"])

    pages, notices = read("a.xlsx", workbook(fill))
    assert pages == [Page('"a, b",3,0.3\n2026-02-01,TRUE,#DIV/0!\n0,007,', "sheet Costs"), Page("x", "sheet Más")]
    assert notices == ["The hidden sheets of a.xlsx are left out: Pay."]
    assert read("a.xlsx:2", workbook(fill))[0] == pages[1:]


def test_web_page(read):
    page = (
        '<meta charset="iso-8859-1"><title>T</title><style>p {}</style><nav>Menu</nav><script>x()</script>\r\n'
        '<h2>“Café”</h2><p>10<sup>3</sup>&nbsp;<a href="http://a">m</a><p hidden>no<ul><li>a<li>b</ul>'
        '<img src="data:image/png;base64,AAAA" alt="A cat"><pre>if x:\n  y</pre><!-- no -->'
    )
    text = "T\n\n## “Café”\n\n10^3 m\n\n- a\n- b\n\n[picture: A cat]\n\n```\nif x:\n  y\n```"
    assert read("a.htm", page.encode("cp1252"))[0] == read("a.html", page.encode("utf-16"))[0] == [Page(text)]
    assert read("a.html:2", "<p>\n<b>source</b>")[0] == [Page("<b>source</b>", "line 2")]


def test_notebook(read):
    outputs = [
        {"output_type": "stream", "text": ["10%\r100%\n"]},
        {"output_type": "display_data", "data": {"image/png": "AAAA", "text/plain": ["<Figure>"]}},
        {"output_type": "error", "ename": "E", "evalue": "v", "traceback": ["\x1b[0;31mE\x1b[0m: v"]},
    ]
    cells = [
        {"cell_type": "markdown", "source": "# é"},
        {"cell_type": "code", "source": ["a\n", "b"], "outputs": outputs},
    ]
    assert read("a.ipynb", "\ufeff" + json.dumps({"cells": cells}))[0] == [
        Page("# é", "cell 1, markdown"),
        Page("a\nb", "cell 2, code"),
        Page("100%\n<Figure>\nE: v", "cell 2, output"),
    ]


@pytest.mark.parametrize(
    ("name", "data", "words"),
    [
        ("a.pdf", pdf([SCAN]), "is scanned"),
        ("a.pdf", pdf(["x"], LOCK), "is locked"),
        ("a.pdf", pdf(["x"])[:200], "is damaged"),
        ("a.pdf", pdf([b""]), "holds no text"),
        ("a.pdf:3", pdf(["x"]), "has 1 page"),
        ("a.docx", b"\xd0\xcf\x11\xe0" + "EncryptedPackage".encode("utf-16-le"), "is locked"),
        ("a.ods", zipped({"META-INF/manifest.xml": "<manifest:encryption-data/>"}), "is locked"),
        ("a.docx", docx("<w:p>"), "is damaged"),
        ("a.xlsx", b"", "is damaged"),
        ("a.ipynb", b"[1]", "is damaged"),
        ("a.doc", b"\xd0\xcf\x11\xe0\0", "Save it as DOCX or PDF"),
        ("a.heic", b"\0\0\0\x18ftypheic", "Save it as PNG or JPEG"),
        ("a.png", saved(PIL.Image.effect_noise((64, 64), 50))[:999], "is damaged"),
        ("a.jpg", b"<html>", "is not a PNG, JPEG or WebP"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_read_is_named(read, name, data, words):
    with pytest.raises(LlmchatError, match=words):
        read(name, data)


def test_an_archive_that_says_that_it_is_huge_is_not_unpacked(read):
    data = bytearray(docx(""))
    size = data.index(b"PK\x01\x02") + 24  # in the central directory
    data[size : size + 4] = (2**31).to_bytes(4, "little")
    with pytest.raises(LlmchatError, match="unpacks to more than the limit"):
        read("a.docx", bytes(data))


@pytest.mark.parametrize(("corner", "words"), [("XFD1048576", "too vast"), ("ALL50000", "MiB of memory")])
def test_a_sheet_that_asks_for_all_memory_costs_one_error(read, monkeypatch, corner, words):
    def fill(book):
        book.active["A1"] = book.active[corner] = 1

    monkeypatch.setattr(converter, "MAX_MEMORY", 2**28)
    with pytest.raises(LlmchatError, match=words):
        read("a.xlsx", workbook(fill))
    assert read("a.pdf", pdf(["next"]))[0] == [Page("next", "page 1")]


def test_a_cancel_ends_the_process(put):
    def cancel(event):
        raise KeyboardInterrupt

    put({"a.pdf": pdf(["x"])})
    before = psutil.Process().children()
    with pytest.raises(KeyboardInterrupt):
        read_attachments(["a.pdf"], report=cancel)
    assert psutil.Process().children() == before


@pytest.mark.parametrize("format", ["PNG", "JPEG", "WEBP"])
def test_a_picture_is_kept_as_it_came_and_shown_upright(put, format):
    picture, exif = square("black", size=(32, 16)), PIL.Image.Exif()
    picture.paste("white", (0, 0, 16, 16))
    exif[0x0112] = 6  # the stored left side is the top
    data = saved(picture, format, exif=exif)
    put({"photo.jpg": data})
    (image,) = read_attachments(["photo.jpg"])
    assert image == Image("photo.jpg", f"image/{format.lower()}", data)
    upright = upright_rgb(image)
    assert upright.size == (16, 32) and min(upright.getpixel((8, 2))) > 240 and max(upright.getpixel((8, 29))) < 15
    assert upright_rgb(image, 8).size == (4, 8)


@pytest.mark.parametrize(
    ("data", "colour"),
    [
        (saved(square((0, 0, 0, 0), "RGBA")), (255, 255, 255)),
        (saved(square((0, 51), "LA")), (204, 204, 204)),
        (saved(square(0, "P"), transparency=0), (255, 255, 255)),
        (saved(square(0x8000, "I;16")), (128, 128, 128)),
        (saved(square((0, 255, 255, 0), "CMYK"), "JPEG"), (255, 0, 0)),
    ],
    ids=["clear", "faint", "palette", "16 bits", "print"],
)
def test_every_mode_becomes_rgb_on_white(data, colour):
    assert upright_rgb(checked_picture("a", data)).getpixel((0, 0)) == colour


def test_too_many_pixels(monkeypatch):
    monkeypatch.setattr(pictures, "MAX_PIXELS", 63)
    with pytest.raises(LlmchatError, match="million pixels"):
        checked_picture("a", saved(square()))
