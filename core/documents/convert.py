"""Handing each document to the reader of its kind. This runs in the process that `converter.py` starts.

Each request on stdin is a pickled `ConversionJob`. Each line on stdout is a JSON list: a word, then what goes with it.
"""

import faulthandler
import gc
import json
import os
import pickle
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from importlib import import_module

from llmchat.core.documents.converter import MAX_SECONDS, ConversionJob, WaitNotice
from llmchat.core.documents.reading import HIDDEN_TEXT, Converted, check_container, naming_left_out
from llmchat.core.documents.signatures import COMPOUND_FILE, OFFICE_FILE, SHEET_EXPORT
from llmchat.core.errors import LlmchatError
from llmchat.core.text import printable
from llmchat.core.values.events import Notice, Progress
from llmchat.core.values.messages import Page


def _text(job: ConversionJob) -> Converted:
    """Yield a text file that was attached to an e-mail."""
    yield Page(job.data.decode().removesuffix("\n"))


def _word(job: ConversionJob) -> Converted:
    check_container(job)
    return _reader("office.doc.read" if job.data.startswith(COMPOUND_FILE) else "word.reader.read")(job)


def _office_file(job: ConversionJob) -> Converted:
    """Yield the pages of a container that came without a name, by what it holds."""
    import anydoc

    check_container(job)
    if not (kind := _KINDS_OF_FORMATS.get(anydoc.format_from_bytes(job.data) or "")):
        raise LlmchatError(f"{job.name} is an archive, or in a format that cannot be read. Give the files in it.")
    return _converted(replace(job, kind=kind))


def _web_page(job: ConversionJob) -> Converted:
    from llmchat.core.documents import web

    if job.kind == "web page":
        html = job.data.decode()
    else:
        html = web.from_web_archive(job.data) if job.data.startswith(b"bplist") else web.from_mhtml(job.data)
    text, has_hidden_text = web.page_text(html)
    return naming_left_out(job.name, job.span.lines_of(text, job.name), [HIDDEN_TEXT] * has_hidden_text)


def _mail(job: ConversionJob) -> Converted:
    from llmchat.core.documents import mail

    return mail.read(job, _converted)


def _reader(path: str) -> Callable[[ConversionJob], Converted]:
    """Return a function of this package that is imported when it is first called, since each needs large libraries."""
    module, _, function = path.rpartition(".")
    return lambda job: getattr(import_module(f"{__package__}.{module}"), function)(job)


_READERS: dict[str, Callable[[ConversionJob], Converted]] = {
    "PDF": _reader("pdf.read.pdf_pages"),
    "picture": _reader("scans.read_picture"),
    "text": _text,
    "Word document": _word,
    "RTF document": _reader("office.rtf.read"),
    "OpenDocument text": _reader("office.odt.read"),
    "presentation": _reader("office.slides.read"),
    "spreadsheet": _reader("sheets.workbook.read"),
    SHEET_EXPORT: _reader("sheets.exports.read"),
    "web page": _web_page,
    "web archive": _web_page,
    "e-book": _reader("epub.read"),
    "e-mail": _mail,
    "notebook": _reader("notebook.read"),
    OFFICE_FILE: _office_file,
}
_KINDS_OF_FORMATS = {
    **dict.fromkeys(("doc", "docx"), "Word document"),
    **dict.fromkeys(("xlsx", "ods"), "spreadsheet"),
    "odt": "OpenDocument text",
    "pptx": "presentation",
    "epub": "e-book",
}


def _converted(job: ConversionJob) -> Converted:
    """Yield what the file's reader finds. However that fails, raise `LlmchatError`."""
    try:
        yield from _READERS[job.kind](job)
    except LlmchatError:
        raise
    except ImportError as error:
        raise LlmchatError(f"Reading {job.name} needs {error.name}, which is missing. Install llmchat again.") from None
    except Exception as error:  # each library has its own ways to fail on a damaged file
        raise LlmchatError(f"{job.name} is damaged, or is no {job.kind}. Open it and save it again.") from error


def _answers(job: ConversionJob) -> Iterator[list[object]]:
    try:
        for found in _converted(job):
            if isinstance(found, Progress):
                yield ["progress", found.done, found.total]
            elif isinstance(found, Notice):
                yield ["wait" if isinstance(found, WaitNotice) else "notice", found.text]
            elif (text := printable(found.text)).strip():
                yield ["page", text, printable(found.label)]
        yield ["end"]
    except LlmchatError as error:
        yield ["error", str(error)]


def _serve(job: ConversionJob) -> None:
    faulthandler.dump_traceback_later(MAX_SECONDS, exit=True)
    for answer in _answers(job):
        print(json.dumps(answer))
        if answer[0] != "page":  # those come in runs of thousands, and a reader reports progress before slow work
            sys.stdout.flush()
            faulthandler.dump_traceback_later(MAX_SECONDS, exit=True)  # each page has the whole time again
    faulthandler.cancel_dump_traceback_later()


if __name__ == "__main__":
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # our matrices are tiny, and NumPy's idle threads spin
    gc.set_threshold(50_000)  # readers make many small objects, and few cycles
    with suppress(EOFError):
        while True:
            _serve(pickle.load(sys.stdin.buffer))
