"""Making PDFs with ReportLab, and reading them as the converter's process does."""

import io

from reportlab.pdfgen.canvas import Canvas

from llmchat.core.documents.converter import ConversionJob
from llmchat.core.documents.pdf.read import pdf_pages
from llmchat.core.documents.ranges import FileRange
from llmchat.core.values.events import Notice
from llmchat.core.values.messages import Page

STATEMENT = [
    ["Date", "Details", "Paid out", "Paid in", "Balance"],
    ["1 May", "ACME", "", "500.00", "1500.00"],
    ["2 May", "Rent", "700.00", "", "800.00"],
    ["3 May", "Grocer", "45.10", "", "754.90"],
]


def drawn(*pages):
    """Return a PDF of A4 pages. Each page is a function that draws on a canvas."""
    file = io.BytesIO()
    canvas = Canvas(file)
    for draw in pages:
        canvas.setFont("Helvetica", 10)
        draw(canvas)
        canvas.showPage()
    canvas.save()
    return file.getvalue()


def read(data):
    """Return the text of each page that has any, and the notices."""
    found = list(pdf_pages(ConversionJob("PDF", "a.pdf", data, FileRange())))
    pages = [page.text for page in found if isinstance(page, Page) and page.text]
    return pages, [notice.text for notice in found if isinstance(notice, Notice)]


def text_of(data):
    return "\n".join(read(data)[0])


def table_rows(text):
    lines = [line for line in text.split("\n") if line.startswith("| ") and "---" not in line]
    return [[cell.strip() for cell in line[1:-1].split("|")] for line in lines]
