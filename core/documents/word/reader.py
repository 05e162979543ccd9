"""A DOCX file as one page of Markdown, with its scans recognised and what it leaves out named."""

from llmchat.core.documents import markdown, scans
from llmchat.core.documents.converter import SKIPPED_SCAN, ConversionJob
from llmchat.core.documents.reading import Converted, counts, naming_left_out
from llmchat.core.documents.word.text import SCAN, Document


def read(job: ConversionJob) -> Converted:
    document = Document(job.data)
    text, pictures = document.text(), document.scans
    if pictures and not scans.are_read(job):
        yield scans.skipped_notice(job.name)
        text, pictures = text.replace(SCAN, SKIPPED_SCAN), []
    found = []
    for step in scans.with_progress(job.name, pictures):
        if isinstance(step, bytes):
            found.append(scans.recognise_file(job.name, step))
        else:
            yield step
    if any(scan.words for scan in found):
        yield scans.recognised_notice(job.name)
    elif found and not text.replace(SCAN, "").strip():
        raise scans.nothing_recognised(job.name)
    for scan in found:
        text = text.replace(SCAN, scan.text or markdown.picture(""), 1)
    unread = sum(scan.has_unread or not scan.words for scan in found)
    left_out = document.left_out + [f"what could not be recognised in {pages}" for pages in counts({"scan": unread})]
    yield from naming_left_out(job.name, job.span.lines_of(text, job.name), left_out)
