"""Text from users and models: reading it from files, and making it safe to show."""

import codecs
import io
import os
import re
from functools import cache
from pathlib import Path
from typing import BinaryIO, Self

import webencodings

from llmchat.core.errors import LlmchatError, OptionName, UsageError

MAX_TEXT_BYTES = 64 * 2**20

_SURROGATE = re.compile("[\ud800-\udfff]")
# C0 and C1 controls but tab and newline, and the overrides that make a line read in another order than it is stored.
CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def read_text(path: str | Path, limit: int = MAX_TEXT_BYTES, *, encoding: str | None = None) -> str:
    """Read a text file as any editor saves it, with `\\n` for line ends."""
    try:
        with open(Path(path).expanduser(), "rb") as file:
            return read_stream(file, str(path), limit, encoding=encoding)
    except (OSError, ValueError, RuntimeError) as error:  # the last two: a NUL in the name, an unknown ~user
        raise LlmchatError(f"Cannot read {one_line(str(path))}: {reason(error)}.") from None


class GivenText(str):
    """A text that is passed where a file's name is expected. As a string, it is a name for that text."""

    text: str

    def __new__(cls, name: str, text: str) -> Self:
        given = super().__new__(cls, f"{name} ({abs(hash(text)):x})")  # equal names must mean equal texts
        given.text = text
        return given


def read_once(path: str, limit: int = MAX_TEXT_BYTES) -> str:
    """Read a file that each reply needs again. A pipe gives its text only once, so that is remembered."""
    if isinstance(path, GivenText):
        return read_stream(io.BytesIO(path.text.encode()), path, limit)
    return read_text(path, limit) if os.path.isfile(os.path.expanduser(path)) else _read_pipe(path, limit)


_read_pipe = cache(read_text)


def read_stream(file: BinaryIO, name: str, limit: int = MAX_TEXT_BYTES, *, encoding: str | None = None) -> str:
    """Read a pipe or an open file as `read_text` does."""
    data = bytearray()
    while len(data) <= limit and (chunk := file.read(2**20)):
        data += chunk
    if len(data) > limit:
        raise LlmchatError(f"{one_line(name)} is larger than the limit of {limit // 2**20} MiB. Use a part of it.")
    return decode(bytes(data), name, encoding=encoding)


class EncodingError(LlmchatError):
    """Bytes are not text in the expected encoding. `with_offer` adds that the user can name another."""

    def with_offer(self) -> LlmchatError:
        offer = ", or name its encoding with ", OptionName("encoding"), ", such as cp1252."
        return LlmchatError(str(self).removesuffix("."), *offer)


def decode(data: bytes, name: str, *, encoding: str | None = None) -> str:
    """Decode by the byte order mark, or else as UTF-8, or else as `encoding`. An error calls the bytes `name`."""
    name = one_line(name)
    if encoding and codec(encoding) and is_utf8(data):
        encoding = None
    try:
        text: str = webencodings.decode(data, codec(encoding), errors="strict")[0]
    except UnicodeDecodeError as error:
        if error.encoding != "utf-8" or b"\0" not in data:
            line = data.count(b"\n", 0, error.start) + 1
            raise EncodingError(f"{name} is not {encoding or 'UTF-8'} text (line {line}). Save it as UTF-8.") from None
        text = "\0"
    if "\0" in text:
        raise EncodingError(f"{name} holds NUL bytes, so it is binary or in an unmarked encoding. Use UTF-8 text.")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def is_utf8(data: bytes) -> bool:
    """Return whether the bytes are UTF-8. UTF-16 and ISO 2022 may be valid as that too, but have NULs or ESC $."""
    try:
        data.decode()
    except UnicodeDecodeError:
        return False
    return b"\0" not in data and b"\x1b$" not in data


def codec(encoding: str | None) -> "webencodings.Encoding":
    encoding = encoding or "utf-8"
    try:
        "".encode(encoding)  # which refuses codecs that are not for text, such as zlib
        return webencodings.Encoding(encoding, codecs.lookup(encoding))
    except (LookupError, ValueError):
        problem = f" takes a name such as cp1252, latin-1 or shift_jis, not {encoding!r}."
        raise UsageError(OptionName("encoding"), problem) from None


def check_unicode(text: str, name: str = "The text") -> str:
    """Refuse lone surrogates, which is what Python makes of an argument that is not UTF-8."""
    if found := _SURROGATE.search(text):
        raise LlmchatError(f"{name} is not valid Unicode at character {found.start() + 1}. Give it as UTF-8.")
    return text


def printable(text: str) -> str:
    """Remove anything that a terminal would obey. Tabs and newlines stay."""
    return CONTROL.sub("", text)


def one_line(text: str, width: int | None = None) -> str:
    """Return the text printable and on one line, cut to `width` characters."""
    line = " ".join(printable(text).split())
    return line if width is None or len(line) <= width else line[: width - 1].rstrip() + "…"


def reason(error: BaseException) -> str:
    """Return why a file operation failed, without the error number and the path."""
    return getattr(error, "strerror", None) or str(error)


def fenced(text: str) -> str:
    """Return a Markdown code block that nothing in `text` can close."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`{3,}", text))])
    return f"{fence}\n{text}\n{fence}"
