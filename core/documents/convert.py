"""PDF, Word, spreadsheets, web pages and notebooks as text. This runs in the process that `converter.py` starts.

Each request on stdin is a pickled `ConversionJob`. Each line on stdout is a JSON list: a word, then what goes with it.
"""

import csv
import datetime
import faulthandler
import io
import json
import pickle
import re
import sys
import zipfile
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from string import ascii_uppercase
from typing import TYPE_CHECKING, Any

from llmchat.core.documents.converter import MAX_SECONDS, ConversionJob
from llmchat.core.documents.ranges import counted, listed
from llmchat.core.errors import LlmchatError
from llmchat.core.text import printable
from llmchat.core.values.events import Notice, Progress
from llmchat.core.values.messages import Page

if TYPE_CHECKING:
    from python_calamine import CalamineSheet

    from llmchat.core.documents.hidden_cells import Hidden

MAX_UNPACKED = 512 * 2**20

Converted = Iterator[Page | Progress | Notice]

_COMPOUND_FILE = b"\xd0\xcf\x11\xe0"  # holds Office's old formats, and the new ones when they are locked
_ODS_MANIFEST = "META-INF/manifest.xml"
# A formula's cell, up to its value. One of the type "str" is left alone, since its value may truly be empty.
_FORMULA_CELL = rb'(<c (?![^>]*t="str")[^>]*>)<f[ >][^<]*(?:</f>)?'
_EMPTY_FORMULA = re.compile(_FORMULA_CELL + rb"(?:<v ?/>|<v></v>)?</c>")
_EMPTY_OR_ZERO_FORMULA = re.compile(_FORMULA_CELL + rb"(?:<v ?/>|<v>0?</v>)?</c>")
_FORMULA = re.compile(rb"<f[ >]")
_BARE_OBJECT = re.compile(r"<[\w.]+ (object|at 0x)[^<>\n]*>")  # what Python prints of a styled table, for one
_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")


def _locked(job: ConversionJob) -> LlmchatError:
    return LlmchatError(f"{job.name} is locked with a password. Save a copy without one.")


def _pdf(job: ConversionJob) -> Converted:
    from llmchat.core.documents import pdf

    if (document := pdf.opened(job.data)) is None:
        raise _locked(job)
    with closing(document):
        numbers, scanned, any_text = job.span.within(len(document), "page", job.name), [], False
        for done, number in enumerate(numbers):
            yield Progress("document", done, len(numbers))
            if (text := pdf.page_text(document, number - 1)) is None:
                scanned.append(str(number))
            elif text:
                any_text = True
                yield Page(text, f"page {number}")
    if scanned and not any_text:
        raise LlmchatError(
            f"{job.name} is scanned, or its fonts hide their letters: it has no text. Run OCR on it first."
        )
    if scanned:
        yield Notice(
            f"{job.name} has pages that are scanned or have no readable text, which are left out: {listed(scanned)}."
        )


def _check_office_file(job: ConversionJob) -> None:
    if job.data.startswith(_COMPOUND_FILE):
        if "EncryptedPackage".encode("utf-16-le") in job.data:
            raise _locked(job)
        return
    archive = zipfile.ZipFile(io.BytesIO(job.data))
    if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED:  # if they lie, the limit on memory holds
        raise LlmchatError(f"{job.name} unpacks to more than the limit of {MAX_UNPACKED >> 20} MiB. Use a part of it.")
    if _ODS_MANIFEST in archive.namelist() and b"encryption-data" in archive.read(_ODS_MANIFEST):
        raise _locked(job)


def _word(job: ConversionJob) -> Converted:
    from llmchat.core.documents.word.text import Document

    _check_office_file(job)
    document = Document(job.data)
    text = document.text()
    if document.embedded:
        objects = counted(document.embedded, "object")
        yield Notice(f"{job.name} embeds {objects} of other programs, left out here. To keep all, save it as PDF.")
    page = job.span.lines_of(text, job.name)
    if document.has_hidden_text:
        yield Notice(f"The hidden text of {job.name} is left out.")
        page = Page(f"{page.text}\n\n[left out: hidden text]".lstrip("\n"), page.label)
    yield page


def _spreadsheet(job: ConversionJob) -> Converted:
    import python_calamine as calamine

    from llmchat.core.documents.hidden_cells import hidden_cells

    _check_office_file(job)
    if emptied := _without_uncomputed(job.data):
        yield Notice(f"{job.name} has formulas without saved values, which are left out. Open it and save it again.")
    try:
        book = calamine.CalamineWorkbook.from_filelike(io.BytesIO(emptied or job.data))
    except calamine.CalamineError:
        if job.data.startswith(_COMPOUND_FILE):  # for the old format, the library does not say which
            raise LlmchatError(f"{job.name} is locked or damaged. Save it as XLSX, without a password.") from None
        raise
    sheets = [sheet for sheet in book.sheets_metadata if sheet.typ == calamine.SheetTypeEnum.WorkSheet]
    shown = [sheet.name for sheet in sheets if sheet.visible == calamine.SheetVisibleEnum.Visible]
    if hidden := [sheet.name for sheet in sheets if sheet.name not in shown]:
        yield Notice(f"The hidden sheets of {job.name} are left out: {listed(hidden)}.")
    numbers = job.span.within(len(shown), "sheet", job.name)
    hidden_in_sheets = hidden_cells(job.data, book.sheet_names, [shown[number - 1] for number in numbers])
    for done, number in enumerate(numbers):
        yield Progress("document", done, len(numbers))
        try:
            sheet = book.get_sheet_by_name(shown[number - 1])
        except calamine.CalamineError as error:
            if "limit" not in str(error):
                raise
            raise LlmchatError(f"{job.name} has a sheet too vast to read. Delete its stray, far-off cells.") from None
        table, left_out = _table(sheet, next(hidden_in_sheets))
        if left_out:
            yield Notice(f"Left out of {job.name}, sheet {listed([sheet.name])}: {'; '.join(left_out)}.")
        if hidden and number == numbers[-1]:
            left_out.append(counted(len(hidden), "hidden sheet"))  # a reader does not see their names either
        note = f"[left out: {'; '.join(left_out)}]" if left_out else ""
        yield Page((table + note).removesuffix("\n"), f"sheet {sheet.name}")


def _table(sheet: "CalamineSheet", hidden: "Hidden") -> tuple[str, list[str]]:
    """The cells that are shown, as CSV, and the names of the hidden columns and rows that hold anything."""
    from llmchat.core.documents.hidden_cells import among

    rows: list[list[Any]] = sheet.to_python(preserve_errors=True)
    top, left = sheet.start or (0, 0)
    no_rows, no_columns = among(hidden.rows, top, sheet.height), among(hidden.columns, left, sheet.width)
    visible = (row for at, row in enumerate(rows) if at not in no_rows)
    texts = ([_cell(value) for at, value in enumerate(row) if at not in no_columns] for row in visible)
    table = io.StringIO()
    csv.writer(table, lineterminator="\n").writerows(row for row in texts if any(row))
    lost = {
        "column": [_column_name(left + at) for at in sorted(no_columns) if any(row[at] != "" for row in rows)],
        "row": [str(top + at + 1) for at in sorted(no_rows) if any(value != "" for value in rows[at])],
    }
    named = [f"hidden {kind}{'s' * (len(names) > 1)} {listed(names)}" for kind, names in lost.items() if names]
    return table.getvalue(), named


def _column_name(index: int) -> str:
    """A for 0, and AA for 26."""
    before, letter = divmod(index, len(ascii_uppercase))
    return (_column_name(before - 1) if before else "") + ascii_uppercase[letter]


def _without_uncomputed(data: bytes) -> bytes | None:
    """The workbook with no value in any formula that was never computed; None if it has no such formula.

    A script cannot compute the formulas that it writes, and saves nothing or 0 for all. Only zeros have to be removed.
    """
    if not data.startswith(b"PK"):
        return None
    archive = zipfile.ZipFile(io.BytesIO(data))
    sheets = [name for name in archive.namelist() if name.startswith("xl/worksheets/")]
    asks_to_compute = "xl/workbook.xml" in archive.namelist() and b"fullCalcOnLoad" in archive.read("xl/workbook.xml")
    # Where one formula has a value, the zeros are true as well.
    if not asks_to_compute or any(_FORMULA.search(_emptied(archive.read(name))) for name in sheets):
        return data if any(_EMPTY_FORMULA.search(archive.read(name)) for name in sheets) else None
    emptied, found = io.BytesIO(), False
    with zipfile.ZipFile(emptied, "w") as copy:
        for name in archive.namelist():
            content = archive.read(name)
            if name in sheets and _FORMULA.search(content):
                content, found = _emptied(content), True
            copy.writestr(name, content)
    return emptied.getvalue() if found else None


def _emptied(sheet: bytes) -> bytes:
    return _EMPTY_OR_ZERO_FORMULA.sub(rb"\1</c>", sheet)


def _cell(value: object) -> str:
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, float):
        return f"{value:.15g}"  # a spreadsheet's precision, so that 0.1 + 0.2 is 0.3
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return str(value.date())
    return str(getattr(value, "value", value))  # an error has its text there, such as #DIV/0!


def _web_page(job: ConversionJob) -> Converted:
    from llmchat.core.documents.web import page_text

    yield Page(page_text(job.data.decode()))


def _web_archive(job: ConversionJob) -> Converted:
    from llmchat.core.documents import web

    html = web.from_web_archive(job.data) if job.data.startswith(b"bplist") else web.from_mhtml(job.data)
    yield job.span.lines_of(web.page_text(html), job.name)


def _notebook(job: ConversionJob) -> Converted:
    book = json.loads(job.data)
    cells = book["cells"] if "cells" in book else [cell for sheet in book["worksheets"] for cell in sheet["cells"]]
    for number in job.span.within(len(cells), "cell", job.name):
        cell = cells[number - 1]
        source = cell.get("source") or cell.get("input", "")
        # Before version 3, the lines of a list had no line ends.
        joint = "\n" if isinstance(source, list) and book.get("nbformat", 4) < 3 else ""
        yield Page(joint.join(source), f"cell {number}, {cell['cell_type']}")
        outputs = "\n".join(_output(output).rstrip("\n") for output in cell.get("outputs", ()))
        yield Page(_COLOUR.sub("", outputs), f"cell {number}, output")


def _output(output: dict[str, Any]) -> str:
    if "ename" in output:
        return "\n".join(output.get("traceback") or [f"{output['ename']}: {output['evalue']}"])
    forms = {kind: "".join(text) for kind, text in output.get("data", {}).items() if kind.startswith("text/")}
    text = "".join(output.get("text", "")) or forms.get("text/markdown") or forms.get("text/plain", "")
    if not text or _BARE_OBJECT.fullmatch(text):
        text = forms.get("text/latex") or _html_output(forms.get("text/html", "")) or text
    # A progress bar draws its line again and again.
    return "\n".join(line.rstrip("\r").rpartition("\r")[2] for line in text.split("\n"))


def _html_output(html: str) -> str:
    if not html:
        return ""
    from llmchat.core.documents.web import page_text

    return page_text(html)


_READERS: dict[str, Callable[[ConversionJob], Converted]] = {
    "PDF": _pdf,
    "Word document": _word,
    "spreadsheet": _spreadsheet,
    "web page": _web_page,
    "web archive": _web_archive,
    "notebook": _notebook,
}


def _answers(job: ConversionJob) -> Iterator[list[object]]:
    try:
        for found in _READERS[job.kind](job):
            if isinstance(found, Progress):
                yield ["progress", found.done, found.total]
            elif isinstance(found, Notice):
                yield ["notice", found.text]
            elif (text := printable(found.text)).strip():
                yield ["page", text, printable(found.label)]
        yield ["end"]
    except LlmchatError as error:
        yield ["error", str(error)]
    except ImportError as error:
        yield ["error", f"Reading {job.name} needs {error.name}, which is missing. Install llmchat again."]
    except Exception:  # each library has its own ways to fail on a damaged file
        yield ["error", f"{job.name} is damaged, or is no {job.kind}. Open it and save it again."]


def _serve(job: ConversionJob) -> None:
    faulthandler.dump_traceback_later(MAX_SECONDS, exit=True)
    for answer in _answers(job):
        print(json.dumps(answer), flush=True)
        faulthandler.dump_traceback_later(MAX_SECONDS, exit=True)  # each page has the whole time again
    faulthandler.cancel_dump_traceback_later()


if __name__ == "__main__":
    with suppress(EOFError):
        while True:
            _serve(pickle.load(sys.stdin.buffer))
