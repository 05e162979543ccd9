"""A Jupyter notebook as one page for each cell, and one for what it printed."""

import json
import re
from typing import Any

from llmchat.core.documents.converter import ConversionJob
from llmchat.core.documents.reading import Converted, counts
from llmchat.core.values.events import Notice
from llmchat.core.values.messages import Page

_BARE_OBJECT = re.compile(r"<[\w.]+ (object|at 0x)[^<>\n]*>")  # what Python prints of a styled table, for one
_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
_EMBEDDED = re.compile(  # its lines are long, but for the last before a closing mark, unlike words that follow it
    r"""data:[\w.+-]+/[\w.+-]+(?:;[\w=-]+)*;base64,(?:\s*[A-Za-z0-9+/=%]{40,})+(?:\s+[A-Za-z0-9+/=%]+(?=[)"']))?"""
)
_PICTURE = "[picture]"


def read(job: ConversionJob) -> Converted:
    book = json.loads(job.data)
    cells = book["cells"] if "cells" in book else [cell for sheet in book["worksheets"] for cell in sheet["cells"]]
    pictures = 0
    for number in job.span.within(len(cells), "cell", job.name):
        cell = cells[number - 1]
        source = cell.get("source") or cell.get("input", "")
        # Before version 3, the lines of a list had no line ends.
        joint = "\n" if isinstance(source, list) and book.get("nbformat", 4) < 3 else ""
        outputs = _COLOUR.sub("", "\n".join(_output(output).rstrip("\n") for output in cell.get("outputs", ())))
        for text, what in ((joint.join(source), cell["cell_type"]), (outputs, "output")):
            text = _EMBEDDED.sub(_PICTURE, text)
            pictures += text.count(_PICTURE)
            yield Page(text, f"cell {number}, {what}")
        pictures += len(cell.get("attachments") or ())
    for pictures_left_out in counts({"picture": pictures}):
        yield Notice(f"Left out of {job.name}: {pictures_left_out}.")


def _output(output: dict[str, Any]) -> str:
    if "ename" in output:
        return "\n".join(output.get("traceback") or [f"{output['ename']}: {output['evalue']}"])
    data = output.get("data", {})
    forms = {kind: "".join(text) for kind, text in data.items() if kind.startswith("text/")}
    text = "".join(output.get("text", "")) or forms.get("text/markdown") or forms.get("text/plain", "")
    if not text or _BARE_OBJECT.fullmatch(text):
        text = forms.get("text/latex") or _html_output(forms.get("text/html", "")) or text
    if any(kind.startswith("image/") for kind in data) or "png" in output:  # the latter before version 4
        text = f"{text} {_PICTURE}".lstrip()
    # A progress bar draws its line again and again.
    return "\n".join(line.rstrip("\r").rpartition("\r")[2] for line in text.split("\n"))


def _html_output(html: str) -> str:
    if not html:
        return ""
    from llmchat.core.documents.web import page_text  # late, since few notebooks need it

    return page_text(html)[0]
