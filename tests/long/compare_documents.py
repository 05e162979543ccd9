"""Compare the text that we take from each document in a folder with an independent reader's.

    python -m tests.long.compare_documents FOLDER

The readers are poppler's `pdftotext` and `pdfinfo`, `pandoc` (DOCX, HTML, EPUB), LibreOffice (DOC, ODT, RTF),
`python-pptx`, `openpyxl`, `xlrd`, `nbformat` and Python's `email`. It lists each file that one side refuses, or of
whose words we lack more than 1%, and then sums up by the program that saved it.

On the test files of Apache Tika, calamine and anydoc, this share of the other reader's words was in our text:

    Kind   Files  Words   Where the other reader found more, or we refuse a file that it reads
    DOCX      89  99%     Hidden text
    DOC       54  98.8%   Hidden and deleted text, some lists' labels; Word 6, and files with a faulty container
    RTF       51  99.9%
    ODT       24  99.9%
    PPTX      37  99%
    EPUB       7  99.9%   Hidden text
    EML        9  95.8%   We read the HTML form of a message, and it the plain one
    XLS       69  99.6%   Hidden cells; durations, which it gives as dates
    XLSX     103  98%     Hidden cells
    HTML      40  68%     Menus, entries of a list that are not chosen, and pages that it decodes wrongly

The counts include locked, empty and deliberately damaged files, which are refused.
"""

import csv
import datetime
import email.policy
import io
import re
import subprocess
import sys
import tempfile
import unicodedata
import warnings
import zipfile
from collections import Counter, defaultdict
from contextlib import closing, suppress
from pathlib import Path

import nbformat
import openpyxl
import pptx
import xlrd

from llmchat.core.documents.cell_numbers import read_number
from llmchat.core.documents.converter import Converter
from llmchat.core.documents.kinds import read_file
from llmchat.core.documents.ranges import FileRange
from llmchat.core.errors import LlmchatError
from llmchat.core.values.events import ignore

TOLERATED = 0.01


def output(*command):
    return subprocess.run(command, capture_output=True, check=True, timeout=120).stdout.decode(errors="replace")


def pandoc(path):
    return output("pandoc", "--to=plain", "--wrap=none", "--columns=100000", path)


def cell(value):
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return str(value.date())
    return f"{value:.15g}" if isinstance(value, float) else str(value)


def xlsx(path):
    sheets = openpyxl.load_workbook(path, data_only=True).worksheets
    cells = (one for sheet in sheets if sheet.sheet_state == "visible" for one in sheet._cells.values())
    return " ".join(cell(one.value) for one in cells if one.value is not None)


def xls(path):
    book = xlrd.open_workbook(path, logfile=sys.stderr)
    cells = [one for sheet in book.sheets() if not sheet.visibility for row in sheet.get_rows() for one in row]
    plain = [one.value for one in cells if one.ctype in (xlrd.XL_CELL_TEXT, xlrd.XL_CELL_NUMBER)]
    dates = [xlrd.xldate_as_datetime(one.value, book.datemode) for one in cells if one.ctype == xlrd.XL_CELL_DATE]
    return " ".join(map(cell, plain + dates))


def notebook(path):
    cells = nbformat.read(path, as_version=4).cells
    outputs = [one for each in cells for one in each.get("outputs", ())]
    printed = [one.get("text") or one.get("data", {}).get("text/plain", "") for one in outputs]
    return " ".join([each.source for each in cells] + printed)


def slides(path):
    deck = pptx.Presentation(path)
    shown = [slide for slide in deck.slides if slide.element.get("show") != "0"]
    notes = [slide.notes_slide.notes_text_frame for slide in shown if slide.has_notes_slide]
    lines = ["".join(line.xpath("a:r/a:t/text()")) for slide in shown for line in slide.element.xpath(".//a:p")]
    return " ".join(lines + [frame.text for frame in notes if frame])


def mail(path):
    message = email.message_from_bytes(path.read_bytes(), policy=email.policy.default)
    body = message.get_body(["plain"])
    return f"{message['From'] or ''} {message['Subject'] or ''} {body.get_content() if body else ''}"


def libreoffice(folder, suffix):
    """Return a reader for the files of one kind. They are converted together, since LibreOffice is slow to start."""
    with tempfile.TemporaryDirectory() as out:
        options = [f"-env:UserInstallation={Path(out, 'profile').as_uri()}", "--convert-to", "txt:Text (encoded):UTF8"]
        if paths := sorted(folder.rglob(f"*{suffix}")):
            subprocess.run(["soffice", *options, "--outdir", out, *paths], capture_output=True, check=False)
        texts = {path.stem: path.read_text(encoding="utf-8-sig") for path in Path(out).glob("*.txt")}
    return lambda path: texts[path.stem]


def as_stored(sheets):
    """Return our text, and the number of each cell as the other readers write it: 0.15 for 15%."""
    amounts = [read_number(one) for row in csv.reader(io.StringIO(sheets)) for one in row]
    return " ".join([sheets, *(cell(float(amount.value)) for amount in amounts if amount)])


READERS = {
    ".epub": pandoc,
    ".pptx": slides,
    ".eml": mail,
    ".pdf": lambda path: output("pdftotext", path, "-"),
    ".docx": pandoc,
    ".html": pandoc,
    ".xlsx": xlsx,
    ".xlsm": xlsx,
    ".xls": xls,
    ".ipynb": notebook,
    **dict.fromkeys((".xlsb", ".ods"), lambda path: ""),  # for these it shows only that they open
}


def program(path):
    """Return the program that saved the file, as its metadata names it, without the version."""
    found = None
    with suppress(subprocess.SubprocessError, zipfile.BadZipFile, KeyError):
        if path.suffix == ".pdf":
            found = re.search("Producer:(.*)", output("pdfinfo", path))
        else:
            found = re.search("<Application>(.*?)<", zipfile.ZipFile(path).read("docProps/app.xml").decode())
    return " ".join(re.sub(r"\(.*?\)|[/$]\S*|\S*\d\S*", " ", found[1] if found else "").split())[:40]


def words(text):
    return Counter(re.findall(r"[^\W\d_]+|\d+", unicodedata.normalize("NFKC", text).casefold()))


def main(folder):
    warnings.simplefilter("ignore")
    totals = defaultdict(Counter)
    readers = READERS | {suffix: libreoffice(folder, suffix) for suffix in (".doc", ".odt", ".rtf")}
    with closing(Converter(ignore)) as converter:
        for path in sorted(path for path in folder.rglob("*") if path.suffix in readers):
            total, name = totals[path.suffix, program(path)], str(path.relative_to(folder))
            total["files"] += 1
            try:
                theirs = words(readers[path.suffix](path))
            except Exception as error:
                print(f"{name}: the other reader refuses it ({type(error).__name__})")
                theirs = Counter()
            try:
                text = read_file(path, name, FileRange(), converter, encoding=None, in_folder=False).text
            except LlmchatError as error:
                print(f"{error} The other reader finds {theirs.total()} words.")
                total["refused"] += 1
                continue
            missing = theirs - words(as_stored(text) if path.suffix.startswith(".xls") else text)
            total.update(words=theirs.total(), missing=missing.total())
            if missing.total() > TOLERATED * theirs.total():
                print(f"{name}: lacks {missing.total()} of {theirs.total()} words: {' '.join(list(missing)[:12])}")
    for (suffix, saved_by), total in sorted(totals.items()):
        kept = 1 - total["missing"] / max(total["words"], 1)
        print(
            f"{suffix:7}{saved_by:42}{total['files']:4} files, {total['refused']:2} refused, {kept:7.2%} of the words"
        )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
