"""Each kind of document and picture, whole and broken."""

import datetime
import io
import json
import plistlib
import re
import zipfile
from email.message import EmailMessage
from pathlib import Path

import openpyxl
import PIL.Image
import psutil
import pytest

from llmchat.core.documents import converter
from llmchat.core.documents.attach import read_attachments
from llmchat.core.errors import LlmchatError
from llmchat.core.values import pictures
from llmchat.core.values.messages import Image, Page
from llmchat.core.values.pictures import checked_picture, upright_rgb
from tests.documents.samples import docx, paragraph, pdf, saved, square, zipped

LOCK = b"/ID [<00> <00>] /Encrypt << /Filter /Standard /V 1 /R 2 /P -4 /O <%s> /U <%s> >>" % (b"1" * 64, b"2" * 64)


def workbook(fill):
    book, data = openpyxl.Workbook(), io.BytesIO()
    fill(book)
    book.save(data)
    return data.getvalue()


def test_word(read):
    data = docx(paragraph("Plan", "Heading1") + paragraph("x &lt;y&gt;") + "<w:p><w:r><OLEObject/></w:r></w:p>")
    pages, notices = read("A.DOCX", data)
    assert pages == [Page("# Plan\n\nx <y>\n\n[embedded object]\n\n[left out: 1 embedded object]")]
    assert notices == ["Left out of A.DOCX: 1 embedded object."]


def test_spreadsheet(read):
    def fill(book):
        book.active.title = "Costs"
        for row in (["a, b", 3.0, 0.1 + 0.2], [], [datetime.datetime(2026, 2, 1), True, "#DIV/0!"], [0, "007", None]):
            book.active.append(row)
        book.create_sheet("Pay").sheet_state = "hidden"
        book.create_sheet("Más").append(["x"])

    pages, notices = read("a.xlsx", workbook(fill))
    assert pages == [
        Page('"a, b",3,0.3\n2026-02-01,TRUE,#DIV/0!\n0,007,', "sheet Costs"),
        Page("x\n[left out: 1 hidden sheet]", "sheet Más"),
    ]
    assert notices == ["The hidden sheets of a.xlsx are left out: Pay."]
    assert read("a.xlsx:2", workbook(fill))[0] == pages[1:]


@pytest.mark.parametrize(
    ("values", "asks_to_compute", "row"),
    [
        (("<v/>", "<v/>"), True, "2,,,3"),
        (("<v>0</v>", "<v>0</v>"), True, "2,,,3"),
        (("<v>0</v>", "<v>4</v>"), True, "2,0,4,3"),
        (("", "<v>4</v>"), True, "2,,4,3"),
        (("", "<v>0</v>"), False, "2,,0,3"),
        (("<v>0</v>", "<v>0</v>"), False, "2,0,0,3"),
    ],
)
def test_formulas_that_were_never_computed_are_left_out_and_named(read, values, asks_to_compute, row):
    """As openpyxl and XlsxWriter save them, and then with true values."""
    written = zipfile.ZipFile(io.BytesIO(workbook(lambda book: book.active.append([2, "=A1-2", "=A1*2", 3]))))
    members, sheet, saved = (
        {name: written.read(name) for name in written.namelist()},
        "xl/worksheets/sheet1.xml",
        iter(values),
    )
    members[sheet] = re.sub("(?<=</f>).*?(?=</c>)", lambda _: next(saved), members[sheet].decode())
    if not asks_to_compute:
        members["xl/workbook.xml"] = members["xl/workbook.xml"].replace(b'fullCalcOnLoad="1"', b"")
    pages, notices = read("a.xlsx", zipped(members))
    assert pages[0].text.split("\n")[0] == row and ("without a saved value" in str(notices)) == (",," in row)


def test_web_page(read):
    page = (
        '<meta charset="iso-8859-1"><title>T</title><style>p {}</style><nav>Menu</nav><script>x()</script>\r\n'
        '<h2>“Café”</h2><p>10<sup>3</sup>&nbsp;<a href="http://a">m</a><p hidden>no<ul><li>a<li>b</ul>'
        '<img src="data:image/png;base64,AAAA" alt="A cat"><pre>if x:\n  y</pre><!-- no -->'
    )
    text = "T\n\n## “Café”\n\n10^3 m\n\n- a\n- b\n\n[picture: A cat]\n\n```\nif x:\n  y\n```"
    text += "\n\n[left out: hidden text]"
    assert read("a.htm", page.encode("cp1252"))[0] == read("a.html", page.encode("utf-16"))[0] == [Page(text)]
    assert read("a.html:2", "<p>\n<b>source</b>")[0] == [Page("<b>source</b>", "line 2")]


@pytest.mark.parametrize(
    ("html", "text"),
    [
        (
            "<table><caption>Fees</caption><tr><th>Who<th>Year<th>Fee<tr><td rowspan=2>Ana<td>1<td>a|b<tr><td>2<td>9"
            "<tr><td colspan=2>Sum<td>14</table>",
            "Fees\n\n| Who | Year | Fee |\n| --- | --- | --- |\n| Ana | 1 | a\\|b |\n| Ana | 2 | 9 |\n| Sum |  | 14 |",
        ),
        (
            "<table><tr><td><h1>A</h1><pre>b\n c</pre><td><table><tr><td>1<td>2</table></table>",
            "# A\n\n```\nb\n c\n```\n\n| 1 | 2 |\n| --- | --- |",
        ),
        ("<ol start=4><li>a<ul><li>b</ul><li value=9>c<li>d</ol>", "4. a\n   - b\n9. c\n10. d"),
        ("<input type=checkbox checked> a <input type=checkbox> b", "☒ a ☐ b"),
    ],
    ids=["merged cells", "layout", "numbers", "boxes"],
)
def test_a_web_page_keeps_its_shape(read, html, text):
    assert read("a.html", html)[0] == [Page(text)]


def test_a_page_that_a_browser_saved_as_one_file(read):
    message = EmailMessage()
    message.add_related("<p>Café</p>", subtype="html", charset="cp1252", cte="quoted-printable")
    message.add_related(b"picture", "image", "png")
    resource = {"WebResourceData": "<p>Café</p>".encode(), "WebResourceTextEncodingName": "UTF-8"}
    archive = plistlib.dumps({"WebMainResource": resource}, fmt=plistlib.FMT_BINARY)
    assert read("a.mhtml", bytes(message))[0] == read("a.webarchive", archive)[0] == [Page("Café")]


def test_an_old_notebook_and_an_output_that_is_only_html(read):
    old = {"nbformat": 2, "worksheets": [{"cells": [{"cell_type": "code", "input": ["a", "b"]}]}]}
    assert read("a.ipynb", json.dumps(old))[0] == [Page("a\nb", "cell 1, code")]
    forms = {"text/plain": "<pandas.io.formats.style.Styler at 0x7f>", "text/html": ["<b>", "42</b>"]}
    cell = {"cell_type": "code", "source": "", "outputs": [{"data": forms}]}
    assert read("a.ipynb", json.dumps({"cells": [cell]}))[0] == [Page("**42**", "cell 1, output")]


def test_a_picture_within_a_notebooks_text_is_named(read):
    address = "data:image/png;base64," + "iVBO" * 20_000
    cell = {"cell_type": "markdown", "source": f'See ![map]({address}) and <img src="{address}">.'}
    pages, notices = read("a.ipynb", json.dumps({"cells": [cell]}))
    assert pages[0].text == 'See ![map]([picture]) and <img src="[picture]">.'
    assert notices == ["Left out of a.ipynb: 2 pictures."]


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
        Page("100%\n<Figure> [picture]\nE: v", "cell 2, output"),
    ]


@pytest.mark.parametrize(
    ("name", "data", "words"),
    [
        ("a.pdf", pdf(["x"], LOCK), "is locked"),
        ("a.pdf", pdf(["x"])[:200], "is damaged"),
        ("a.pdf", pdf([b""]), "holds no text"),
        ("a.pdf:3", pdf(["x"]), "has 1 page"),
        ("a.docx", b"\xd0\xcf\x11\xe0" + "EncryptedPackage".encode("utf-16-le"), "is locked"),
        ("a.ods", zipped({"META-INF/manifest.xml": "<manifest:encryption-data/>"}), "is locked"),
        ("a.docx", docx("<w:p>"), "is damaged"),
        ("a.xlsx", b"", "is damaged"),
        ("a.ipynb", b"[1]", "is damaged"),
        ("a.ppt", b"\xd0\xcf\x11\xe0\0", "Save it as PPTX or PDF"),
        ("a.doc", b"\xd0\xcf\x11\xe0\0", "is damaged"),
        *((name, zipped({"a": "b"}), "is damaged") for name in ("a.pptx", "a.odt", "a.epub")),
        ("download", zipped({"a": "b"}), "is an archive"),
        ("a.heic", b"\0\0\0\x18ftypheic", "is damaged"),
        ("a.png", saved(PIL.Image.effect_noise((64, 64), 50))[:999], "is damaged"),
        ("a.jpg", b"<html>", "is not a PNG, JPEG, WebP"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_read_is_named(read, name, data, words):
    with pytest.raises(LlmchatError, match=words):
        read(name, data)


def test_a_part_whose_name_is_damaged_does_not_pass_for_a_missing_one(read):
    before, _, after = workbook(lambda book: book.active.append([datetime.date(2026, 2, 1)])).rpartition(b"xl/styles")
    with pytest.raises(LlmchatError, match="is damaged"):
        read("a.xlsx", before + b"xl/sty,es" + after)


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


@pytest.mark.parametrize("format", ["PNG", "JPEG", "WEBP", "TIFF"])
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


@pytest.mark.parametrize("format", ["GIF", "TIFF", "BMP"])
def test_other_kinds_of_pictures_leave_as_png(put, format):
    put({"download": saved(square(), format)})
    (image,) = read_attachments(["download"])
    sent = PIL.Image.open(io.BytesIO(pictures.prepared(image).data))
    assert (image.media_type, sent.format, sent.getpixel((0, 0))) == (f"image/{format.lower()}", "PNG", (255, 0, 0))


def test_a_phones_heic_leaves_upright_and_without_its_place():
    (image,) = read_attachments([Path(__file__).with_name("files") / "turned.heic"])
    sent = PIL.Image.open(io.BytesIO(pictures.prepared(image).data))
    assert (sent.format, sent.size, pictures.upright_size(image)) == ("JPEG", (32, 64), (32, 64)) and not sent.getexif()
    assert min(sent.getpixel((16, 8))) > 240 and max(sent.getpixel((16, 56))) < 15


@pytest.mark.parametrize("format", ["GIF", "TIFF"])
def test_further_pages_of_a_picture_are_named_and_a_range_takes_one(put, format):
    put({"fax": saved(square(), format, save_all=True, append_images=[square("blue")])})
    events = []
    first, second = read_attachments(["fax", "fax:2"], report=events.append)
    assert [upright_rgb(image).getpixel((0, 0)) for image in (first, second)] == [(255, 0, 0), (0, 0, 255)]
    assert [event.text for event in events] == ["Only the first of the 2 pictures in fax is sent. fax:2 is the next."]


def test_the_encoding_is_only_for_files_that_are_not_utf_8(put):
    put({"d/a.csv": "Müller".encode("cp1252"), "d/b.txt": "Müller", "d/c.txt": "Müller".encode("utf-16")})
    assert [file.text for file in read_attachments(["d"], encoding="cp1252")] == ["Müller"] * 3
    put({"jp.txt": "猫".encode("iso2022_jp"), "wide.txt": "cat".encode("utf-16-le")})
    assert read_attachments(["jp.txt"], encoding="iso2022_jp")[0].text == "猫"
    assert read_attachments(["wide.txt"], encoding="utf-16-le")[0].text == "cat"


def test_too_many_pixels(monkeypatch):
    monkeypatch.setattr(pictures, "MAX_PIXELS", 63)
    with pytest.raises(LlmchatError, match="million pixels"):
        checked_picture("a", saved(square()))


def test_the_words_after_a_printed_picture_in_a_notebook_stay(read):
    cell = {"cell_type": "raw", "source": f"data:image/png;base64,{'A' * 76}\n{'A' * 76}\nAll tests passed"}
    assert read("a.ipynb", json.dumps({"cells": [cell]}))[0][0].text == "[picture]\nAll tests passed"
