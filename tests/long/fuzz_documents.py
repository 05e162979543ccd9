"""Fuzz the readers of documents with damaged files: python -m tests.long.fuzz_documents [SECONDS [FIRST_SEED]].

Each file is one of the tests' own, damaged in its bytes or in one member of its archive. It must be read, or refused in
one line, and in time. An archive has checksums, so damage to its bytes must not change the text without a word.
"""

import io
import random
import re
import sys
import time
import zipfile
from collections import Counter
from contextlib import closing
from itertools import count
from unittest.mock import patch

from reportlab.pdfgen.canvas import Canvas

from llmchat.core.documents.converter import Converter
from llmchat.core.documents.kinds import read_upload
from llmchat.core.errors import LlmchatError
from llmchat.core.text import printable
from llmchat.core.values.events import Notice
from tests.documents import test_hidden, test_office, test_sheets
from tests.documents.pdf.making import STATEMENT
from tests.documents.samples import docx, opendocument, paragraph, pdf, zipped

MAX_CASE_SECONDS = 10
MAX_MEMORY = 2**28  # far below the product's limit, so that a sheet of absurd size is stopped soon
MAX_FAILURES = 20
NUMBERS = [b"0", b"-1", b"1", b"99", b"65536", b"2000000000", b"1e999", b"nan", b""]


def samples():
    cells = {(row, column): text for row, line in enumerate(STATEMENT) for column, text in enumerate(line) if text}
    shown = [(value, code) for value, code, _ in test_sheets.SHOWN]
    table = test_hidden.TABLE.replace("<w:tc>", '<w:tc><w:tcPr><w:gridSpan w:val="2"/></w:tcPr>')
    odt = '<text:h text:outline-level="2">Offer</text:h><text:p>a<text:s text:c="2"/>b</text:p><table:table>'
    odt += '<table:table-row table:number-rows-repeated="2"><table:table-cell table:number-columns-repeated="2">'
    odt += "<text:p>Tea</text:p></table:table-cell></table:table-row></table:table>"
    mail = test_office.mail("Grüße", "Plain")
    mail.add_alternative("<table><tr><td colspan=2>Pay<tr><td rowspan=2>80<td>90</table>", subtype="html")
    mail.add_attachment(pdf(["Due"]), "application", "pdf", filename="bill ü.pdf")
    for number, part in enumerate(part for part in mail.walk() if part.is_multipart()):
        part.set_boundary(f"part{number}")  # or it would be random
    canvas = Canvas(None, pageCompression=0, invariant=True)  # so that damage reaches the page's operators
    canvas.grid(range(45, 500, 90), range(655, 712, 14))
    for (row, column), text in cells.items():
        canvas.drawString(50 + 90 * column, 700 - 14 * row, text)
    canvas.acroForm.textfield(name="town", value="Leeds", x=50, y=600)
    canvas.showPage()
    sheet_writers = (test_hidden.xlsx, test_hidden.xls, test_hidden.ods, test_hidden.xlsb)
    return [
        *((path.name, path.read_bytes()) for path in sorted(test_office.FILES.glob("*.[dr][ot][cf]"))),
        *((f"hidden.{write.__name__}", write(cells, [1], [2])) for write in sheet_writers),
        *(write(shown) for write in (test_sheets.in_xlsx, test_sheets.in_xls, test_sheets.in_xlsb)),
        ("a.docx", docx(test_hidden.styled("Note") + table.format(paragraph("Tea")), styles=test_hidden.STYLES)),
        ("a.pptx", test_office.deck()),
        ("a.odt", opendocument("text", odt, "<text:p>Draft</text:p>")),
        ("a.epub", test_office.book()),
        ("a.eml", bytes(mail)),
        ("a.pdf", canvas.getpdfdata()),
    ]


def damaged(data, rng):
    at, length = rng.randrange(len(data)), rng.choice([1, 4, 64, 512])
    numbers = list(re.finditer(rb"(?<![/.\d])\d+(?![/\d])", data))
    match rng.choice(["flip", "fill", "cut", "drop", "repeat", *["number"] * 4 * bool(numbers)]):
        case "flip":
            return data[:at] + bytes([data[at] ^ 1 << rng.randrange(8)]) + data[at + 1 :]
        case "fill":
            return data[:at] + rng.choice([b"\0", b"\xff"]) * length + data[at + length :]
        case "cut":
            return data[:at]
        case "drop":
            return data[:at] + data[at + length :]
        case "repeat":
            return data[: at + length] + data[at:]
        case "number":
            number = rng.choice(numbers)
            return data[: number.start()] + rng.choice(NUMBERS) + data[number.end() :]


def with_a_damaged_member(data, rng):
    archive = zipfile.ZipFile(io.BytesIO(data))
    members = {name: archive.read(name) for name in archive.namelist()}
    name = rng.choice([name for name in members if not re.search("slideLayouts|theme|docProps", name)])
    return zipped(members | {name: damaged(members[name], rng)})


class Reader:
    def __init__(self):
        self.converter = Converter(self.report, reads_scans=False)

    def report(self, event):
        assert time.monotonic() < self.deadline, f"over {MAX_CASE_SECONDS} s"
        self.notices += [event.text] if isinstance(event, Notice) else []

    def read(self, name, data):
        """The file's text and the notices, or "refused", or "stopped" if the reader crashed or passed a limit."""
        self.deadline, self.notices = time.monotonic() + MAX_CASE_SECONDS, []
        try:
            return read_upload(self.converter, name, data).text, self.notices
        except LlmchatError as error:
            assert str(error) == printable(str(error)) and "\n" not in str(error), error
            return "stopped" if "of memory" in str(error) else "refused"


def outcome(reader, name, data, sound, rng):
    is_archive = data.startswith(b"PK")
    in_member = is_archive and rng.random() < 0.7
    found = reader.read(name, (with_a_damaged_member if in_member else damaged)(data, rng))
    if isinstance(found, str):
        return found
    if found == sound:
        return "whole"
    assert in_member or not is_archive or found[1] != sound[1], f"it became {found[0]!r}"
    return "changed"


def main(seconds=300, first_seed=0):
    reader, files, outcomes = Reader(), samples(), Counter()
    with closing(reader.converter), patch("llmchat.core.documents.converter.MAX_MEMORY", MAX_MEMORY):
        sound = [reader.read(*file) for file in files]
        assert not any(isinstance(one, str) for one in sound)
        end = time.monotonic() + seconds
        for seed in count(first_seed):
            if time.monotonic() > end or outcomes["failed"] >= MAX_FAILURES:
                break
            name, data = files[which := seed % len(files)]
            try:
                outcomes[outcome(reader, name, data, sound[which], random.Random(seed))] += 1
            except Exception as error:
                outcomes["failed"] += 1
                print(f"Seed {seed}, {name}: {error!r:.300}", flush=True)
    print(f"{outcomes['failed']} failures in {outcomes.total():,} files: {dict(outcomes)}")
    return outcomes["failed"] > 0


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
