"""Time attaching a PDF and finding a fact in it, by its number of pages: python -m benchmarks.documents."""

import os
import tempfile
from pathlib import Path

from llmchat.core.documents.attach import read_attachments
from llmchat.core.documents.search import Search
from llmchat.core.values.messages import File
from llmchat.core.values.request import Request
from tests.documents.samples import QUESTION, pdf, report_pages


def cpu_seconds() -> float:
    """With those of the process that converts the PDF."""
    return sum(os.times()[:4])


def main() -> None:
    print("| Pages | Attaching | First search by words | Fact on page | Best match |\n|--:|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        for count in (300, 1000, 3000):
            path, planted = Path(folder, f"report-{count}.pdf"), count * 217 // 300
            path.write_bytes(pdf(report_pages(count, planted)))
            start = cpu_seconds()
            files = [file for file in read_attachments([path]) if isinstance(file, File)]
            attached = cpu_seconds()
            search = Search(files, Request())
            (best,) = search.best(QUESTION, 1).numbers
            seconds = f"{attached - start:.2f} s | {cpu_seconds() - attached:.2f} s"
            print(f"| {count:,} | {seconds} | {planted} | {search.passages[best].label} |")


if __name__ == "__main__":
    main()
