"""Compare the text that we take from each document in a folder with an independent reader's.

    python -m tests.long.compare_documents FOLDER

The readers are poppler's `pdftotext` and `pdfinfo`, `pandoc` (Word, HTML), `openpyxl`, `xlrd` and `nbformat`. It lists
each file that one side refuses, or of whose words we lack more than 1%, and then sums up by the program that saved it.
"""

import datetime
import re
import subprocess
import sys
import unicodedata
import warnings
import zipfile
from collections import Counter, defaultdict
from contextlib import closing, suppress
from pathlib import Path

import nbformat
import openpyxl
import xlrd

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


READERS = {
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
    """As the file's own metadata names it, without the version."""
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
    with closing(Converter(ignore)) as converter:
        for path in sorted(path for path in folder.rglob("*") if path.suffix in READERS):
            total, name = totals[path.suffix, program(path)], str(path.relative_to(folder))
            total["files"] += 1
            try:
                theirs = words(READERS[path.suffix](path))
            except Exception as error:
                print(f"{name}: the other reader refuses it ({type(error).__name__})")
                theirs = Counter()
            try:
                ours = words(read_file(path, name, FileRange(), converter, encoding=None, in_folder=False).text)
            except LlmchatError as error:
                print(f"{error} The other reader finds {theirs.total()} words.")
                total["refused"] += 1
                continue
            missing = theirs - ours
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
