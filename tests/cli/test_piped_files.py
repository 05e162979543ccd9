"""-f - attaches what is piped in, whatever its kind."""

import pytest

from tests.cli.shell import refusal, run
from tests.documents.samples import docx, paragraph, pdf, xlsx

DOCUMENTS = {
    "pdf": pdf(["Due today"]),
    "docx": docx(paragraph("Due today")),
    "xlsx": xlsx(lambda book, sheet: sheet.write(0, 0, "Due today")),
    "rtf": rb"{\rtf1 Due today}",
}


@pytest.mark.parametrize("data", [*DOCUMENTS.values(), b"Due today"], ids=[*DOCUMENTS, "text"])
def test_a_piped_file_is_attached_once(scripted, data):
    assert run("--generate", "When?", "-f", "-", piped=data).status == 0
    prompt = scripted.asked[0][0]
    assert "File: stdin" in prompt and prompt.count("Due today") == 1


@pytest.mark.parametrize("kind", ["pdf", "docx", "xlsx"])
def test_a_document_that_is_piped_as_text_gets_the_advice(scripted, kind):
    status, _, err = run("--generate", "When?", piped=DOCUMENTS[kind])
    assert status == 1 and "add -f -" in err and not scripted.opened


def test_an_empty_pipe_is_named(scripted):
    assert "Nothing was piped in" in refusal("--generate", "When?", "-f", "-")
