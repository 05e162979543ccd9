"""Reading one file as what it is: text, a document or a picture."""

from pathlib import Path, PurePath

from llmchat.core.documents.converter import ConversionJob, Converter
from llmchat.core.documents.ranges import FileRange
from llmchat.core.errors import LlmchatError, OptionName
from llmchat.core.text import MAX_TEXT_BYTES, decode, reason
from llmchat.core.values.messages import File, Image
from llmchat.core.values.pictures import checked_picture, media_type

MAX_DOCUMENT_BYTES = 512 * 2**20  # its pictures may be most of that

_HEAD = 8000  # bytes in which to look for a NUL, as git does
_BYTE_ORDER_MARKS = (b"\xff\xfe", b"\xfe\xff")
_PICTURES = (".png", ".jpg", ".jpeg", ".webp")
_DOCUMENTS = {
    ".pdf": "PDF",
    **dict.fromkeys((".docx", ".docm"), "Word document"),
    **dict.fromkeys((".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), "spreadsheet"),
    **dict.fromkeys((".html", ".htm", ".xhtml"), "web page"),
    **dict.fromkeys((".mhtml", ".mht", ".webarchive"), "web archive"),
    ".ipynb": "notebook",
}
_SAVE_AS = {
    **dict.fromkeys((".doc", ".odt", ".pages"), "DOCX or PDF"),
    **dict.fromkeys((".ppt", ".pptx", ".odp", ".epub"), "PDF"),
    **dict.fromkeys((".heic", ".avif", ".gif", ".bmp", ".tif", ".tiff"), "PNG or JPEG"),
    ".numbers": "XLSX",
}


class NotTextError(LlmchatError):
    """It is of no kind that can be attached."""


def read_file(
    path: Path, name: str, span: FileRange, converter: Converter, *, encoding: str | None, in_folder: bool
) -> File | Image:
    """A folder is most likely a project, so its pictures stay out and its HTML is source code."""
    try:
        with open(path, "rb") as file:
            head = file.read(_HEAD)
            kind = _kind_to_read(head, path.suffix.lower(), name, encoding=encoding, in_folder=in_folder)
            if kind == "web page" and (in_folder or span != FileRange()):
                kind = "text"
            data = head + file.read(_limit(kind))
    except (OSError, ValueError) as error:  # the latter: a NUL in the name
        raise LlmchatError(f"Cannot read {name}: {reason(error)}.") from None
    return _part(kind, name, data, span, converter, encoding)


def read_upload(converter: Converter, name: str, data: bytes) -> File | Image:
    """A file that comes with an imported conversation."""
    kind = _kind_to_read(data[:_HEAD], PurePath(name).suffix.lower(), name, encoding=None, in_folder=False)
    return _part(kind, name, data, FileRange(), converter, None)


def _kind_to_read(head: bytes, suffix: str, name: str, *, encoding: str | None, in_folder: bool) -> str:
    kind = _kind(head, suffix)
    if suffix in _SAVE_AS and kind in ("binary", "text"):
        raise NotTextError(f"{name} is in a format that cannot be read. Save it as {_SAVE_AS[suffix]}.")
    if kind == "binary" and encoding and not in_folder:
        return "text"  # such as UTF-16 without a mark
    if kind == "binary" or (kind == "picture" and in_folder):
        problem = f"{name} holds NUL bytes, so it is binary or in an unmarked encoding."
        raise NotTextError(f"{problem} Use UTF-8 text, or give ", OptionName("encoding"), ".")
    return kind


def _limit(kind: str) -> int:
    return MAX_TEXT_BYTES if kind in ("text", "web page", "picture") else MAX_DOCUMENT_BYTES


def _part(
    kind: str, name: str, data: bytes, span: FileRange, converter: Converter, encoding: str | None
) -> File | Image:
    if len(data) > _limit(kind):
        raise LlmchatError(f"{name} is larger than the limit of {_limit(kind) >> 20} MiB. Use a part of it.")
    if kind == "text":
        return File(name, (span.lines_of(decode(data, name, encoding=encoding), name),))
    if kind == "picture":
        if span != FileRange():
            raise LlmchatError(f"{name} is a picture, so it has no lines or pages. Leave the range out.")
        return checked_picture(name, data)
    if kind == "web page":
        from llmchat.core.documents.web import declared_encoding

        data = decode(data, name, encoding=encoding or declared_encoding(data)).encode()
    if not (pages := converter.pages(ConversionJob(kind, name, data, span))):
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
