"""An e-mail as its headers and its text, followed by the pages of its attachments."""

import codecs
import email
import email.policy
import mimetypes
from collections.abc import Callable, Iterator
from dataclasses import replace
from email.message import EmailMessage
from typing import cast

from llmchat.core.documents import web
from llmchat.core.documents.converter import ConversionJob
from llmchat.core.documents.ranges import FileRange
from llmchat.core.documents.reading import HIDDEN_TEXT, Converted, naming_left_out
from llmchat.core.documents.signatures import TEXT_KINDS, UTF16_MARKS, kind_of
from llmchat.core.errors import LlmchatError
from llmchat.core.text import decode, one_line
from llmchat.core.values.events import Notice
from llmchat.core.values.messages import Page

_HEADERS = ("From", "To", "Cc", "Bcc", "Date", "Subject")
_SIGNATURES = ("application/pgp-signature", "application/pkcs7-signature", "application/x-pkcs7-signature")


def read(job: ConversionJob, convert: Callable[[ConversionJob], Converted]) -> Converted:
    """`convert` reads an attachment, and raises `LlmchatError` if it cannot."""
    source = decode(job.data, job.name).encode() if job.data.startswith(UTF16_MARKS) else job.data
    message = email.message_from_bytes(source.removeprefix(codecs.BOM_UTF8).lstrip(), policy=email.policy.default)
    lines = [
        f"{header}: {one_line(_repaired(str(text)))}" for header in _HEADERS for text in message.get_all(header, ())
    ]
    texts, attachments, left_out = ["\n".join(lines)], list[tuple[str, bytes]](), list[str]()
    for part in _shown_parts(message):
        kind, data = part.get_content_type(), _content(part)
        is_text = kind.startswith("text/") and part.get_content_charset() is not None
        if kind in ("text/plain", "text/html") and not part.is_attachment() and not part.get_filename():
            text = web.decoded(data, job.name, part.get_content_charset() or "utf-8", lenient=True)
            if kind == "text/html":
                text, has_hidden_text = web.page_text(text)
                left_out += [HIDDEN_TEXT] * has_hidden_text
            texts.append(text.strip())
        elif kind not in _SIGNATURES:
            name = one_line(_repaired(part.get_filename() or ""), 200)
            name = name or f"unnamed{mimetypes.guess_extension(kind) or ''}"
            name += ".eml" * (kind == "message/rfc822" and not name.endswith(".eml"))
            if is_text:
                data = web.decoded(data, name, part.get_content_charset(), lenient=True).encode()
            attachments.append((name, data))
    texts += [f"Attachments: {', '.join(name for name, _ in attachments)}"] if attachments else []
    body, pages = job.span.lines_of("\n\n".join(filter(None, texts)), job.name), list[Page]()
    for name, data in attachments if job.span == FileRange() else ():
        if (kind := kind_of(data, name)) in ("binary", "picture", "unsupported"):
            left_out.append(f"the {'picture' if kind == 'picture' else 'attachment'} {name}")
            continue
        try:
            if kind in TEXT_KINDS:
                data = web.decoded(data, name, "utf-8" if kind == "text" else None).encode()
            for found in convert(replace(job, kind=kind, name=f"{name} in {job.name}", data=data)):
                if isinstance(found, Page):
                    pages.append(Page(found.text, ", ".join(filter(None, [f"attachment {name}", found.label]))))
                else:
                    yield found
        except LlmchatError as error:
            yield Notice(*error.args)
            left_out.append(f"the attachment {name}")
    yield from naming_left_out(job.name, body, list(dict.fromkeys(left_out)))
    yield from pages


def _shown_parts(part: EmailMessage) -> Iterator[EmailMessage]:
    """Yield the texts and attachments in order. Of alternatives, a mail program shows the richest that it knows."""
    if part.get_content_maintype() != "multipart" or not part.is_multipart():
        yield part
        return
    children = cast(list[EmailMessage], part.get_payload())
    if part.get_content_subtype() == "alternative":
        known = [
            child for child in children if child.get_content_subtype() in ("plain", "html") or child.is_multipart()
        ]
        children = known[-1:] + [child for child in children if child not in known]  # such as an invitation
    for child in children:
        yield from _shown_parts(child)


def _content(part: EmailMessage) -> bytes:
    if part.is_multipart():  # a forwarded message, or a report of delivery
        inner = cast(list[EmailMessage], part.get_payload())
        return b"".join(one.as_bytes(policy=email.policy.default.clone(refold_source="none")) for one in inner)
    return cast(bytes, part.get_payload(decode=True) or b"")


def _repaired(header: str) -> str:
    """Return a header whose raw bytes, which Python keeps as surrogates, are read as UTF-8."""
    return header.encode(errors="surrogateescape").decode(errors="replace")
