import io
import subprocess
import sys
import threading
import zipfile
from itertools import count
from pathlib import Path

import PIL.Image
import pypdfium2
import pytest
from reportlab.lib.utils import ImageReader
from reportlab.pdfbase import pdfmetrics
from reportlab.pdfbase.ttfonts import TTFont

from llmchat.core.documents import ocr, scans
from llmchat.core.documents.attach import read_attachments
from llmchat.core.documents.converter import SKIPPED_SCAN, WaitNotice
from llmchat.core.errors import LlmchatError
from llmchat.core.tools.folder import Folder
from llmchat.core.values.events import Notice, Progress
from llmchat.core.values.messages import Image, Page
from llmchat.core.values.request import Request
from tests.documents.pdf.making import STATEMENT, drawn, read, table_rows
from tests.documents.samples import docx, saved, square, zipped

LINES = "The lease ends on 31 March 2031.\nAnimals are not permitted."
RECOGNISED = f"{scans.MARK}\n{LINES}"


@pytest.fixture(autouse=True)
def small_pages(monkeypatch):
    """Large print reads as well from fewer pixels, and far faster."""
    monkeypatch.setattr(scans, "LONGEST_SIDE", 900)


def picture_of(draw):
    return pypdfium2.PdfDocument(drawn(draw))[0].render().to_pil()


def letter(canvas):
    canvas.setFont("Helvetica", 22)
    for number, line in enumerate(LINES.split("\n")):
        canvas.drawString(60, 700 - 32 * number, line)


def scanned(picture, stamp=""):
    def draw(canvas):
        canvas.drawImage(ImageReader(picture), 0, 0, 595, 842, preserveAspectRatio=True)
        canvas.drawString(250, 20, stamp)

    return draw


@pytest.mark.parametrize("stamp", ["", "Scanned with a phone", "7"])
def test_a_scan_is_read_whatever_is_stamped_on_it(stamp):
    pages, notices = read(drawn(lambda canvas: canvas.drawString(50, 700, "Main"), scanned(picture_of(letter), stamp)))
    assert pages == ["Main", f"{RECOGNISED}\n{stamp}".strip()]
    assert notices == ["Text in page 2 of a.pdf was recognised from a picture, so it may have mistakes."]


@pytest.mark.parametrize("degrees", [3, 90, 180, 270])
def test_a_page_may_lie_any_way_up(degrees):
    assert (
        scans.recognise(picture_of(letter).rotate(degrees, PIL.Image.BICUBIC, True, fillcolor="white")).words == LINES
    )


@pytest.mark.parametrize("degrees", [-3, -1, 0, 2])
def test_a_tilted_statement_keeps_its_empty_cells(degrees):
    def draw(canvas):
        canvas.setFont("Helvetica", 16)
        for number, row in enumerate(STATEMENT):
            for column, text in enumerate(row):
                canvas.drawString(40 + 110 * column, 600 - 28 * number, text)

    tilted = picture_of(draw).rotate(degrees, PIL.Image.BICUBIC, fillcolor="white")
    assert table_rows(scans.recognise(tilted).words) == STATEMENT


@pytest.mark.parametrize("is_under", [False, True])
def test_the_text_layer_of_a_scan_is_taken_without_recognising_it_again(is_under):
    def draw(canvas):
        text = canvas.beginText(60, 700)
        text.setTextRenderMode(0 if is_under else 3)
        text.textLine("What another program read")
        steps = [lambda: scanned(picture_of(letter))(canvas), lambda: canvas.drawText(text)]
        for step in reversed(steps) if is_under else steps:
            step()

    assert read(drawn(draw))[0] == [f"{scans.MARK}\nWhat another program read"]


def test_a_page_whose_font_does_not_name_its_letters_is_recognised():
    def draw(canvas):
        canvas.setFont("Vera", 22)
        canvas.drawString(60, 700, "Überall Äpfel")
        canvas.acroForm.textfield(name="town", value="Leeds", x=60, y=600, borderWidth=0)

    pdfmetrics.registerFont(TTFont("Vera", "Vera.ttf", asciiReadable=False))  # ReportLab brings this font along
    data = drawn(draw).replace(b"/ToUnicode", b"/NoUnicode")
    assert read(data)[0] == [f"{scans.MARK}\nÜberall Äpfel\nLeeds"]


def test_a_picture_without_text_is_named_and_alone_it_is_refused():
    photo = square("white", size=(60, 80))
    photo.paste("red", (0, 40, 60, 80))
    assert read(drawn(scanned(photo, "Our house"))) == (
        ["Our house\n[left out: 1 picture]"],
        ["Left out of a.pdf: pictures on page 1."],
    )
    with pytest.raises(LlmchatError, match=r"No text could be recognised in the pictures of a\.pdf"):
        read(drawn(scanned(photo)))


def test_a_photo_is_read_as_text_only_when_that_is_asked_for(put):
    put({"page.jpg": saved(picture_of(letter), "JPEG")})
    picture, text = read_attachments(["page.jpg", "*.jpg:text"])
    assert isinstance(picture, Image) and text.pages == (Page(RECOGNISED),)


def test_each_page_of_a_tiff_is_read_and_one_that_fails_is_named(put):
    smudge = square("white", size=(200, 200))
    smudge.paste("black", (0, 0, 200, 100))
    put({"fax.tif": saved(picture_of(letter), "TIFF", save_all=True, append_images=[smudge])})
    events = []
    (file,) = read_attachments(["fax.tif:text"], report=events.append)
    assert file.pages == (Page(RECOGNISED, "page 1"), Page(scans.UNREAD, "page 2"))
    notices = [event.text for event in events if isinstance(event, Notice)]
    assert notices[-1] == "Left out of fax.tif: text that could not be recognised on page 2."


def test_a_scan_in_a_word_document_is_read_in_its_place(put):
    frame = (
        '<inline><extent cx="5900000" cy="8300000"/><pic><blipFill><blip r:embed="image"/></blipFill></pic></inline>'
    )
    archive = zipfile.ZipFile(io.BytesIO(docx(f"<w:p><w:r><w:t>Annex</w:t>{frame}</w:r></w:p>", image="")))
    members = {name: archive.read(name) for name in archive.namelist()}
    put({"a.docx": zipped(members | {"word/image.xml": saved(picture_of(letter))})})
    assert read_attachments(["a.docx"])[0].text == f"Annex\n\n{RECOGNISED}"
    assert Folder(Path()).read_file("a.docx", 1).startswith(f"Annex\n\n{SKIPPED_SCAN}")


def test_a_long_wait_is_told_once_the_first_page_has_shown_the_pace(monkeypatch):
    monkeypatch.setattr(scans.time, "monotonic", count(step=6).__next__)
    steps = list(scans.with_progress("a.pdf", range(41)))
    assert [step.text for step in steps if isinstance(step, WaitNotice)] == [steps[2].text]
    assert steps[2].text == "a.pdf has 40 more scanned pages. Reading them takes about 4 minutes."
    assert steps[3:5] == [Progress("document", 1, 41), 1]


def test_recognising_can_be_stopped_within_a_page(put):
    put({"a.pdf": drawn(lambda canvas: canvas.drawString(50, 700, "Main"), *[scanned(picture_of(letter))] * 2)})
    seen = []

    def stop_at_the_scans(event):
        seen.append(event)
        if seen.count(Progress("document", 0, 2)) == 2:  # the repeat comes while the first scan is being read
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        read_attachments(["a.pdf"], report=stop_at_the_scans)


def test_recognising_opens_no_socket_and_switches_telemetry_off(tmp_path):
    picture_of(letter).save(tmp_path / "page.png")
    script = """
import os, sys, PIL.Image
def watch(event, details):
    if event in ("socket.connect", "socket.getaddrinfo"):
        os._exit(1)  # a library could catch an exception
    if event == "import" and details[0] == "onnxruntime":
        print(os.environ.get("ORT_DISABLE_TELEMETRY"))
os.environ.pop("ORT_DISABLE_TELEMETRY", None)
sys.addaudithook(watch)
from llmchat.core.documents.scans import recognise
print(recognise(PIL.Image.open(sys.argv[1])).words)
"""
    done = subprocess.run([sys.executable, "-c", script, tmp_path / "page.png"], capture_output=True, text=True)
    assert done.stdout == f"1\n{LINES}\n", done.stderr


def test_a_page_on_which_the_library_fails_is_named_and_the_others_are_kept(monkeypatch):
    monkeypatch.setattr(ocr._engine(), "run_ocr_steps", lambda *_: 1 / 0)
    pages, notices = read(drawn(lambda canvas: canvas.drawString(50, 700, "Main"), scanned(picture_of(letter))))
    assert pages == ["Main", scans.UNREAD]
    assert notices == ["Left out of a.pdf: text that could not be recognised on page 2."]


def test_a_line_in_a_script_that_the_model_lacks_is_named():
    def draw(canvas):
        letter(canvas)
        canvas.setFont("Symbol", 22)
        canvas.drawString(60, 600, "το συμβολαιο ληγει τον μαρτιο")

    assert scans.recognise(picture_of(draw)).text == f"{RECOGNISED}\n{scans.UNREAD}"


def test_capitals_that_look_latin_are_kept_only_on_a_page_in_latin_script():
    def page(*lines):
        def draw(canvas):
            for number, line in enumerate(lines):
                canvas.setFont("Helvetica" if line.isascii() else "Symbol", 22)
                canvas.drawString(60, 700 - 40 * number, line)

        return scans.recognise(picture_of(draw)).text

    # MOCKBA is how the Russian for Moscow looks in capitals.
    assert page("MOCKBA PECTOPAH BETEP", "το συμβολαιο ληγει", "1500.00") == f"{scans.MARK}\n1500.00\n{scans.UNREAD}"
    assert page(*LINES.split("\n"), "TAX", "το συμβολαιο ληγει") == f"{RECOGNISED}\nTAX\n{scans.UNREAD}"


def test_the_files_tool_searches_the_text_and_names_the_scans_without_reading_them(put):
    data = drawn(scanned(picture_of(letter)), lambda canvas: canvas.drawString(50, 700, "Animals"))
    tool = Folder(put({"a.pdf": data}))
    hit, remark = tool.search_files("animals", ".", threading.Event(), Request()).split("\n")
    assert remark == "[Not searched, as scanned pages are read only when the user attaches the file: parts of a.pdf]"
    assert tool.read_file("a.pdf", int(hit.split(":")[1])) == "Animals"
    assert "only when the user attaches" in tool.read_file("a.pdf", 1)


def test_without_onnx_runtime_the_scans_are_named_and_the_text_is_kept(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    pages, (notice,) = read(drawn(lambda canvas: canvas.drawString(50, 700, "Main"), scanned(picture_of(letter))))
    assert pages == ["Main", SKIPPED_SCAN] and "Install llmchat with Python 3.14" in notice
