"""One web page, printed by Chromium and by LibreOffice, must read the same."""

import shutil
import subprocess

import pytest

from tests.documents.pdf.making import STATEMENT, table_rows, text_of

ROWS = "".join(
    "<tr>" + "".join(f"<td align={'right' if number and at > 1 else 'left'}>{cell}" for at, cell in enumerate(row))
    for number, row in enumerate(STATEMENT)
)
HEBREW = "שלום עולם, המחיר הוא 120 שקלים (כולל מס)."
ARABIC = "السلام عليكم، السعر 1,250 دولار في متجر Acme Shop اليوم"
PAGE = f"""<!doctype html><meta charset="utf-8"><body style="font: 10pt 'DejaVu Sans'">
<p>The account for May.</p><table width="100%" cellpadding=4>{ROWS}</table>
<p>About 10<sup>5</sup> cells in 25<sup>1</sup>, for <s>1200</s> 950 <u>euros</u>.</p>
<p>Shown <font color="#ffffff">white secret</font> words.</p>
<table><tr><td bgcolor="#000080"><font color="#ffffff">White on navy</font><td bgcolor="#000000">black secret</table>
<p dir=rtl>{HEBREW}</p><p>He wrote שלום עולם on the wall.</p><p dir=rtl>{ARABIC}</p>
<form><p><input type=checkbox name=p checked> Pets <input type=checkbox name=s> Smoker</p>
<p>Street <input name=a value="Mill Lane"></p><p>Flat <input name=b></p><p>Town <input name=c value="Leeds"></p></form>
"""
WITH_FIELDS = 'pdf:writer_web_pdf_Export:{"ExportFormFields":{"type":"boolean","value":"true"}}'


@pytest.fixture(scope="module", params=["chromium", "soffice"])
def text(request, tmp_path_factory):
    if not (program := shutil.which(request.param)):
        pytest.skip(f"{request.param} is not on PATH")
    folder = tmp_path_factory.mktemp("printed")
    (folder / "page.html").write_text(PAGE, encoding="utf-8")
    options = {
        "chromium": [
            *(
                "--no-sandbox",
                "--disable-background-networking",
                "--disable-component-update",
                "--no-pdf-header-footer",
            ),
            *("--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND"),
            *(f"--user-data-dir={folder / 'profile'}", "--print-to-pdf=page.pdf"),
        ],
        "soffice": [f"-env:UserInstallation={(folder / 'profile').as_uri()}", "--convert-to", WITH_FIELDS],
    }
    command = [program, "--headless", *options[request.param], "page.html"]
    subprocess.run(command, cwd=folder, capture_output=True, check=True, timeout=300)
    return text_of((folder / "page.pdf").read_bytes())


def test_the_statement_keeps_its_empty_cells(text):
    assert table_rows(text) == STATEMENT


def test_raised_and_struck_text_is_marked(text):
    assert "About 10^5 cells in 25^1, for ~~1200~~ 950 euros." in text


def test_text_without_contrast_is_left_out(text):
    assert "Shown words.\nWhite on navy\n" in text and "secret" not in text


def test_right_to_left_lines_are_as_they_were_typed(text):
    assert f"{HEBREW}\nHe wrote שלום עולם on the wall.\n{ARABIC}" in text


def test_the_form_has_its_values_and_its_tick(text):
    assert "☒ Pets | ☐ Smoker\nStreet Mill Lane\nFlat\nTown Leeds" in text.replace(":", "").replace(" [empty]", "")
