"""An EPUB book as one page for each file of its reading order, which is usually a chapter."""

import io
import posixpath
import re
import zipfile
from urllib.parse import unquote

from llmchat.core.documents import web
from llmchat.core.documents.converter import ConversionJob
from llmchat.core.documents.office_xml import find_all, parse
from llmchat.core.documents.reading import HIDDEN_TEXT, Converted, check_container, counts, naming_left_out
from llmchat.core.errors import LlmchatError
from llmchat.core.values.events import Progress
from llmchat.core.values.messages import Page

_ENCRYPTION = "META-INF/encryption.xml"
# XHTML may close any element in its opening tag. An HTML parser would take all that follows for its content.
_SELF_CLOSED = re.compile(r"<(?!br\b)([\w:]+)(\s[^<>]*)?/>")


def read(job: ConversionJob) -> Converted:
    check_container(job)
    archive = zipfile.ZipFile(io.BytesIO(job.data))
    members = set(archive.namelist())
    index_path = find_all(parse(archive.read("META-INF/container.xml")), "rootfiles/rootfile")[0].get("full-path")
    index = parse(archive.read(index_path))
    items = find_all(index, "manifest/item")
    paths = {item.get("id"): _resolved(index_path, item.get("href", "")) for item in items}
    sections = [paths.get(entry.get("idref"), "") for entry in find_all(index, "spine/itemref")]
    if _ENCRYPTION in members:  # which a free book may use for its fonts
        locked = {unquote(one.get("URI", "")) for one in parse(archive.read(_ENCRYPTION)).iter("{*}CipherReference")}
        if locked.intersection(sections):
            raise LlmchatError(f"{job.name} is protected against copying (DRM). Use an edition without that.")
    numbers, pages, has_hidden_text, missing = job.span.within(len(sections), "section", job.name), [], False, 0
    for done, number in enumerate(numbers):
        yield Progress("document", done, len(numbers))
        if (path := sections[number - 1]) not in members:
            missing += 1
            continue
        html = _SELF_CLOSED.sub(r"<\1\2></\1>", web.decoded(archive.read(path), job.name))
        links = [_resolved(path, href) for href in re.findall(r"""<link\b[^<>]*href=["']([^"']+\.css)["']""", html)]
        sheets = [archive.read(link).decode(errors="replace") for link in links if link in members]
        text, hides = web.page_text(html, linked_styles=sheets)
        has_hidden_text |= hides
        pages.append(Page(text, f"section {number}"))
    pictures = sum(len(re.findall(r"\[picture[:\]]", page.text)) for page in pages)
    left_out = [HIDDEN_TEXT] * has_hidden_text + counts({"picture": pictures, "missing section": missing})
    yield from pages[:-1]
    yield from naming_left_out(job.name, pages[-1], left_out)


def _resolved(source: str, reference: str) -> str:
    return posixpath.normpath(posixpath.join(posixpath.dirname(source), unquote(reference))).lstrip("/")
