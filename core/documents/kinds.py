"""Reading one file as what it is: text, a document or a picture."""

from pathlib import Path, PurePath
from typing import BinaryIO

from llmchat.core.documents.converter import ConversionJob, Converter
from llmchat.core.documents.ranges import FileRange
from llmchat.core.documents.signatures import HEAD, OFFICE_FILE, SAVE_AS, TEXT_KINDS, kind_of
from llmchat.core.errors import LlmchatError, OptionName
from llmchat.core.text import MAX_TEXT_BYTES, decode, is_utf8, reason
from llmchat.core.values.events import Notice
from llmchat.core.values.messages import File, Image
from llmchat.core.values.pictures import checked_picture, frame_count, one_frame

MAX_DOCUMENT_BYTES = 512 * 2**20  # its pictures may be most of that


class NotTextError(LlmchatError):
    """The file is of no kind that can be attached."""


def read_file(
    path: Path, name: str, span: FileRange, converter: Converter, *, encoding: str | None, in_folder: bool
) -> File | Image:
    """Return a file as a part of a message. A folder is likely a project, so HTML in one is read as source code."""
    try:
        with open(path, "rb") as file:
            kind = _kind_to_read(head := file.read(HEAD), path.name, name, encoding=encoding, in_folder=in_folder)
            if kind == "web page" and path.suffix.lower() != ".doc" and (in_folder or span.first is not None):
                kind = "text"
            data = head + file.read(_limit(kind))
    except (OSError, ValueError) as error:  # the latter: a NUL in the name
        raise LlmchatError(f"Cannot read {name}: {reason(error)}.") from None
    return _part(kind, name, data, span, converter, encoding)


def read_pipe(pipe: BinaryIO, name: str, span: FileRange, converter: Converter, encoding: str | None) -> File | Image:
    """Return piped input as a file. Only its bytes tell its kind."""
    kind = _kind_to_read(head := pipe.read(HEAD), "", name, encoding=encoding, in_folder=False)
    if not head:
        raise LlmchatError("Nothing was piped in for the file -. Pipe a file into llmchat, or name one.")
    return _part(kind, name, head + pipe.read(_limit(kind)), span, converter, encoding)


def read_upload(converter: Converter, name: str, data: bytes) -> File | Image:
    """Return a file that comes with an imported conversation."""
    return _part(
        _kind_to_read(data, name, name, encoding=None, in_folder=False), name, data, FileRange(), converter, None
    )


def _kind_to_read(head: bytes, file_name: str, name: str, *, encoding: str | None, in_folder: bool) -> str:
    """Return the file's kind, or raise `NotTextError`. A folder's pictures and nameless archives stay out."""
    kind = kind_of(head, file_name)
    if kind == "unsupported":
        other_formats = SAVE_AS[PurePath(file_name).suffix.lower()]
        raise NotTextError(f"{name} is in a format that cannot be read. Save it as {other_formats}.")
    if kind == "binary" and encoding and not in_folder:
        return "text"  # such as UTF-16 without a mark
    if kind == "binary" or (kind in ("picture", OFFICE_FILE) and in_folder):
        problem = f"{name} holds NUL bytes, so it is binary or in an unmarked encoding."
        raise NotTextError(f"{problem} Use UTF-8 text, or give ", OptionName("encoding"), ".")
    return kind


def _limit(kind: str) -> int:
    return MAX_TEXT_BYTES if kind in (*TEXT_KINDS, "picture") else MAX_DOCUMENT_BYTES


def _part(
    kind: str, name: str, data: bytes, span: FileRange, converter: Converter, encoding: str | None
) -> File | Image:
    if len(data) > _limit(kind):
        raise LlmchatError(f"{name} is larger than the limit of {_limit(kind) >> 20} MiB. Use a part of it.")
    if kind == "text":
        return File(name, (span.lines_of(decode(data, name, encoding=encoding), name),))
    if kind == "picture" and not span.as_text:
        return _picture(name, data, span, converter)
    if kind in TEXT_KINDS:
        if not encoding and not is_utf8(data):
            from llmchat.core.documents.web import declared_encoding  # late, since its libraries take long to load

            encoding = declared_encoding(data)
        data = decode(data, name, encoding=encoding).encode()
    if not (pages := converter.pages(ConversionJob(kind, name, data, span))):
        raise LlmchatError(f"{name} holds no text. If a program shows some, copy it into a text file.")
    return File(name, pages)


def _picture(name: str, data: bytes, span: FileRange, converter: Converter) -> Image:
    """Return the picture. Of a TIFF's pages or an animation's frames, a range chooses one."""
    picture = checked_picture(name, data)
    count = frame_count(picture)
    if span == FileRange():
        if count > 1:
            converter.tell(Notice(f"Only the first of the {count:,} pictures in {name} is sent. {name}:2 is the next."))
        return picture
    if count == 1:
        raise LlmchatError(f"{name} is a picture, so it has no lines or pages. Leave the range out.")
    if len(numbers := span.within(count, "picture", name)) > 1:
        raise LlmchatError(f"Name the pictures in {name} one by one, as in {name}:{numbers[0]}.")
    return one_frame(picture, numbers[0] - 1)
