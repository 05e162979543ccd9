"""A DOCX file as one page of Markdown, with what it leaves out named."""

from llmchat.core.documents.converter import ConversionJob
from llmchat.core.documents.reading import Converted, counts, naming_left_out
from llmchat.core.documents.word.text import SCAN, Document
from llmchat.core.errors import LlmchatError


def read(job: ConversionJob) -> Converted:
    document = Document(job.data)
    text = document.text()
    if document.scans and not text.replace(SCAN, "").strip():
        raise LlmchatError(f"{job.name} holds only scanned pages. Run OCR on it first.")
    page = job.span.lines_of(text.replace(SCAN, "[scanned page, not read]"), job.name)
    return naming_left_out(job.name, page, document.left_out + counts({"scanned page": len(document.scans)}))
