"""A PDF's pages as text: first those that hold text, and then the scans, which take far longer."""

import time
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import replace

import pypdfium2
from pypdfium2 import raw

from llmchat.core.documents import scans
from llmchat.core.documents.converter import SKIPPED_SCAN, ConversionJob
from llmchat.core.documents.pdf.page import PageText, read_page, remove_text
from llmchat.core.documents.pdf.read_ahead import ReadAhead
from llmchat.core.documents.pdf.visibility import may_hide_layers
from llmchat.core.documents.ranges import listed
from llmchat.core.documents.reading import HIDDEN_TEXT, Converted, counts, locked
from llmchat.core.values.events import Notice, Progress
from llmchat.core.values.messages import Page

_REPORT_EVERY = 0.05  # seconds


def pdf_pages(job: ConversionJob) -> Converted:
    with closing(_opened(job)) as document:
        numbers = job.span.within(len(document), "page", job.name)
        pages = yield from _text_pages(job, document, numbers)
        found: dict[int, scans.Recognised] = {}
        scanned = [number for number in numbers if pages[number].is_scan]
        if scanned and not scans.are_read(job):
            yield scans.skipped_notice(job.name)
            pages |= {number: _with_scan_skipped(pages[number]) for number in scanned}
            scanned = []
        for step in scans.with_progress(job.name, scanned):
            if isinstance(step, int):
                found[step] = _recognised(document, step)
                pages[step] = _with_scan(pages[step], found[step])
            else:
                yield step
        files = [document.get_attachment(at).get_name() for at in range(document.count_attachments())]
        files += [name for page in pages.values() for name in page.files]

    has_words = any(scan.words for scan in found.values()) or any(page.text for page in pages.values())
    if not has_words and not all(scan.is_blank for scan in found.values()):
        raise scans.nothing_recognised(job.name)
    for number, page in pages.items():
        scan = found.get(number, scans.Recognised())
        yield Page(_with_marks(page, scan, files if number == numbers[-1] else []), f"page {number}")
    yield from _notices(job.name, pages, found, files)


def _opened(job: ConversionJob) -> pypdfium2.PdfDocument:
    try:
        document = pypdfium2.PdfDocument(job.data)
    except pypdfium2.PdfiumError as error:
        if error.err_code in (raw.FPDF_ERR_PASSWORD, raw.FPDF_ERR_SECURITY):
            raise locked(job) from None
        raise
    document.init_forms()
    return document


def _text_pages(
    job: ConversionJob, document: pypdfium2.PdfDocument, numbers: range
) -> Generator[Progress, None, dict[int, PageText]]:
    has_layers, pages = may_hide_layers(job.data), dict[int, PageText]()
    table, next_report = None, 0.0
    # The fields of a form may span pages, so one process reads them all.
    with closing(ReadAhead(job.data, range(0) if document.formenv else numbers, has_layers)) as ahead:
        for done, number in enumerate(numbers):
            if time.monotonic() >= next_report:  # a report costs a tenth of a page's time
                next_report = time.monotonic() + _REPORT_EVERY
                yield Progress("document", done, len(numbers))
            pages[number] = ahead.page(number, table) or read_page(document, number, table, has_layers)
            table = pages[number].table
    return pages


def _recognised(document: pypdfium2.PdfDocument, number: int) -> scans.Recognised:
    with closing(document[number - 1]) as page:
        remove_text(page)
        bitmap = page.render(scale=scans.LONGEST_SIDE / max(page.get_size()), may_draw_forms=False)
        return scans.recognise(bitmap.to_pil())


def _with_scan(page: PageText, scan: scans.Recognised) -> PageText:
    """Return the page with its pictures counted as left out only if they turned out to hold no text."""
    return replace(page, pictures=0 if scan.text or scan.is_blank else max(page.pictures, 1))


def _with_scan_skipped(page: PageText) -> PageText:
    return replace(page, text=f"{SKIPPED_SCAN}\n{page.text}".strip(), pictures=0)


def _with_marks(page: PageText, scan: scans.Recognised, files: list[str]) -> str:
    """Return the text, with a line on how it came about and a line on what it lacks."""
    left_out = [HIDDEN_TEXT] * page.has_hidden_text
    left_out += counts({"picture": page.pictures})
    left_out += _attached(files)
    last_line = f"[left out: {'; '.join(left_out)}]" if left_out else ""
    return "\n".join(filter(None, [scans.MARK * page.is_recognised, scan.text, page.text, last_line]))


def _attached(files: list[str]) -> list[str]:
    return [f"the attached files {listed(files)}"] if files else []


def _notices(
    name: str, pages: dict[int, PageText], found: dict[int, scans.Recognised], files: list[str]
) -> Iterator[Notice]:
    read = {number for number, scan in found.items() if scan.words}
    if recognised := [number for number, page in pages.items() if page.is_recognised or number in read]:
        yield scans.recognised_notice(name, recognised)
    pages_by_loss = {
        "text that could not be recognised": [number for number, scan in found.items() if scan.has_unread],
        HIDDEN_TEXT: [number for number, page in pages.items() if page.has_hidden_text],
        "pictures": [number for number, page in pages.items() if page.pictures],
    }
    left_out = [f"{loss} on {scans.page_list(numbers)}" for loss, numbers in pages_by_loss.items() if numbers]
    left_out += _attached(files)
    if left_out:
        yield Notice(f"Left out of {name}: {'; '.join(left_out)}.")
