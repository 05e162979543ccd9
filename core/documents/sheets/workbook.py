"""A workbook as one page for each sheet that is shown."""

import io
import zipfile
from collections.abc import Iterator
from typing import Any

import python_calamine as calamine

from llmchat.core.documents.converter import ConversionJob
from llmchat.core.documents.delimited import SHEET
from llmchat.core.documents.ranges import counted, listed
from llmchat.core.documents.reading import Converted, check_container, naming_left_out
from llmchat.core.documents.sheets import ods, xlsb, xlsx
from llmchat.core.documents.sheets.cells import sheet_text
from llmchat.core.documents.sheets.looks import Place, SheetLook
from llmchat.core.documents.signatures import COMPOUND_FILE
from llmchat.core.errors import LlmchatError
from llmchat.core.values.events import Notice, Progress
from llmchat.core.values.messages import Page


def read(job: ConversionJob) -> Converted:
    check_container(job)
    book = _opened(job)
    sheets = [sheet for sheet in book.sheets_metadata if sheet.typ == calamine.SheetTypeEnum.WorkSheet]
    shown = [sheet.name for sheet in sheets if sheet.visible == calamine.SheetVisibleEnum.Visible]
    if hidden := [sheet.name for sheet in sheets if sheet.name not in shown]:
        yield Notice(f"The hidden sheets of {job.name} are left out: {listed(hidden)}.")
    names = [shown[number - 1] for number in job.span.within(len(shown), "sheet", job.name)]
    looks = _looks(job.data, book.sheet_names, names)
    for done, name in enumerate(names):
        yield Progress("document", done, len(names))
        look = next(looks)  # first, so that the sheet's XML and its values are not in memory together
        text, left_out = sheet_text(*_values(book, name, job), look)
        if hidden and name == names[-1]:  # a reader does not see their names either
            text = f"{text}\n[left out: {counted(len(hidden), 'hidden sheet')}]".lstrip("\n")
        yield from naming_left_out(f"{job.name}, {SHEET}{listed([name])}", Page(text, SHEET + name), left_out, gap="\n")
        if look.uncomputed:
            yield Notice(f"To compute the formulas of {job.name}, open it and save it again.")


def _opened(job: ConversionJob) -> calamine.CalamineWorkbook:
    try:
        return calamine.CalamineWorkbook.from_filelike(io.BytesIO(job.data))
    except calamine.CalamineError:
        if job.data.startswith(COMPOUND_FILE):  # for the old format, the library does not say which
            raise LlmchatError(f"{job.name} is locked or damaged. Save it as XLSX, without a password.") from None
        raise


def _values(book: calamine.CalamineWorkbook, name: str, job: ConversionJob) -> tuple[list[list[Any]], Place]:
    """Return the sheet's values by row, and the place of the first."""
    try:
        sheet = book.get_sheet_by_name(name, load_merged_cells=False)
    except calamine.CalamineError as error:
        if "limit" not in str(error):
            raise
        raise LlmchatError(f"{job.name} has a sheet too vast to read. Delete its stray, far-off cells.") from None
    return sheet.to_python(preserve_errors=True), sheet.start or (0, 0)


def _looks(data: bytes, all_sheets: list[str], sheets: list[str]) -> Iterator[SheetLook]:
    if data.startswith(COMPOUND_FILE):
        from llmchat.core.documents.sheets import xls  # late, since no other format needs olefile

        return xls.looks(data, all_sheets, sheets)
    members = zipfile.ZipFile(io.BytesIO(data)).namelist()
    if ods.CONTENT in members:
        return ods.looks(data, sheets)
    return xlsb.looks(data, sheets) if xlsb.BOOK in members else xlsx.looks(data, sheets)
