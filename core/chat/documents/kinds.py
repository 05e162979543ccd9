"""Reading one file as what it is: text, a document or a picture."""

from pathlib import Path

from llmchat.core.base.errors import LlmchatError, OptionName
from llmchat.core.base.messages import File, Image
from llmchat.core.base.pictures import checked_picture, media_type
from llmchat.core.base.text import MAX_TEXT_BYTES, decode, reason
from llmchat.core.chat.documents.converter import Converter, Job
from llmchat.core.chat.documents.ranges import Span

MAX_DOCUMENT_BYTES = 512 * 2**20  # its pictures may be most of that

_HEAD = 8000  # bytes in which to look for a NUL, as git does
_BYTE_ORDER_MARKS = (b"\xff\xfe", b"\xfe\xff")
_PICTURES = (".png", ".jpg", ".jpeg", ".webp")
_DOCUMENTS = {
    ".pdf": "PDF",
    **dict.fromkeys((".docx", ".docm"), "Word document"),
    **dict.fromkeys((".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), "spreadsheet"),
    **dict.fromkeys((".html", ".htm", ".xhtml"), "web page"),
    ".ipynb": "notebook",
}
_SAVE_AS = {
    **dict.fromkeys((".doc", ".odt", ".pages"), "DOCX or PDF"),
    **dict.fromkeys((".ppt", ".pptx", ".odp", ".epub", ".webarchive"), "PDF"),
    **dict.fromkeys((".heic", ".avif", ".gif", ".bmp", ".tif", ".tiff"), "PNG or JPEG"),
    ".numbers": "XLSX",
}


class NotTextError(LlmchatError):
    """It is of no kind that can be attached."""


def read_file(
    path: Path, name: str, span: Span, converter: Converter, *, encoding: str | None, in_folder: bool
) -> File | Image:
    """A folder is most likely a project, so its pictures stay out and its HTML is source code."""
    suffix = path.suffix.lower()
    try:
        with open(path, "rb") as file:
            data = file.read(_HEAD)
            kind = _kind(data, suffix)
            if kind == "web page" and (in_folder or span != Span()):
                kind = "text"
            if suffix in _SAVE_AS and kind in ("binary", "text"):
                raise NotTextError(f"{name} is in a format that cannot be read. Save it as {_SAVE_AS[suffix]}.")
            if kind == "binary" or (kind == "picture" and in_folder):
                if in_folder or not encoding:
                    problem = f"{name} holds NUL bytes, so it is binary or in an unmarked encoding."
                    raise NotTextError(f"{problem} Use UTF-8 text, or give ", OptionName("encoding"), ".")
                kind = "text"  # such as UTF-16 without a mark
            limit = MAX_TEXT_BYTES if kind in ("text", "web page", "picture") else MAX_DOCUMENT_BYTES
            data += file.read(limit)
    except (OSError, ValueError) as error:  # the latter: a NUL in the name
        raise LlmchatError(f"Cannot read {name}: {reason(error)}.") from None
    if len(data) > limit:
        raise LlmchatError(f"{name} is larger than the limit of {limit >> 20} MiB. Use a part of it.")

    if kind == "text":
        return File(name, (span.lines_of(decode(data, name, encoding=encoding), name),))
    if kind == "picture":
        if span != Span():
            raise LlmchatError(f"{name} is a picture, so it has no lines or pages. Leave the range out.")
        return checked_picture(name, data)
    if kind == "web page":
        data = decode(data, name, encoding=encoding or _declared_encoding(data)).encode()
    if not (pages := converter.pages(Job(kind, name, data, span))):
        raise LlmchatError(f"{name} holds no text. If a program shows some, copy it into a text file.")
    return File(name, pages)


def _kind(head: bytes, suffix: str) -> str:
    """The first bytes count for more than the name, which a pipe does not have."""
    if head.startswith(b"%PDF-"):
        return "PDF"
    if media_type(head) or suffix in _PICTURES:
        return "picture"
    if suffix in _DOCUMENTS:
        return _DOCUMENTS[suffix]
    return "binary" if b"\0" in head and not head.startswith(_BYTE_ORDER_MARKS) else "text"


def _declared_encoding(page: bytes) -> str | None:
    """As a browser takes it, for which "iso-8859-1" is Windows-1252 and a declared UTF-16 is a mistake."""
    import webencodings
    from bs4.dammit import EncodingDetector

    declared = webencodings.lookup(EncodingDetector.find_declared_encoding(page, is_html=True) or "utf-8")
    return None if not declared or declared.name.startswith("utf-") else str(declared.codec_info.name)
