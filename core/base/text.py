"""Text from users and models: reading it from files, attaching it, and making it safe to show."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO

import webencodings

from llmchat.core.base.errors import LlmchatError

MAX_TEXT_BYTES = 64 * 2**20

_SURROGATE = re.compile("[\ud800-\udfff]")
# C0 and C1 controls but tab and newline, and the overrides that make a line read in another order than it is stored.
CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_ATTACHMENT = re.compile(r"File: ([^\n]+)\n(`{3,})\n")


def read_text(path: str | Path, limit: int = MAX_TEXT_BYTES) -> str:
    """A text file as any editor saves it, with `\\n` for line ends."""
    try:
        with open(Path(path).expanduser(), "rb") as file:
            return read_stream(file, str(path), limit)
    except (OSError, ValueError, RuntimeError) as error:  # the last two: a NUL in the name, an unknown ~user
        raise LlmchatError(f"Cannot read {one_line(str(path))}: {reason(error)}.") from None


def read_stream(file: BinaryIO, name: str, limit: int = MAX_TEXT_BYTES) -> str:
    """Like `read_text`, for a pipe or an open file."""
    data = bytearray()
    while len(data) <= limit and (chunk := file.read(2**20)):
        data += chunk
    if len(data) > limit:
        raise LlmchatError(f"{one_line(name)} is larger than the limit of {limit // 2**20} MiB. Use a part of it.")
    return decode(bytes(data), name)


def decode(data: bytes, name: str) -> str:
    """UTF-8, or UTF-16 with a byte order mark. `name` says in an error where the bytes came from."""
    name = one_line(name)
    try:
        text: str = webencodings.decode(data, "utf-8", errors="strict")[0]
    except UnicodeDecodeError as error:
        if error.encoding != "utf-8" or b"\0" not in data:
            line = data.count(b"\n", 0, error.start) + 1
            raise LlmchatError(f"{name} is not UTF-8 text (line {line}). Save it as UTF-8.") from None
        text = "\0"
    if "\0" in text:
        raise LlmchatError(f"{name} holds NUL bytes, so it is binary or in an unmarked encoding. Use UTF-8 text.")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def check_unicode(text: str, name: str = "The text") -> str:
    """Refuse lone surrogates, which is what Python makes of an argument that is not UTF-8."""
    if found := _SURROGATE.search(text):
        raise LlmchatError(f"{name} is not valid Unicode at character {found.start() + 1}. Give it as UTF-8.")
    return text


def printable(text: str) -> str:
    """Without anything that a terminal would obey. Tabs and newlines stay."""
    return CONTROL.sub("", text)


def one_line(text: str, width: int | None = None) -> str:
    """Printable and on one line, cut to `width` characters."""
    line = " ".join(printable(text).split())
    return line if width is None or len(line) <= width else line[: width - 1].rstrip() + "…"


def reason(error: Exception) -> str:
    """Why a file operation failed, without the error number and the path."""
    return getattr(error, "strerror", None) or str(error)


def fenced(text: str) -> str:
    """A Markdown code block that nothing in `text` can close."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`{3,}", text))])
    return f"{fence}\n{text}\n{fence}"


def attach(text: str, paths: Iterable[str | Path]) -> str:
    return attached([(Path(path).name, read_text(path).removesuffix("\n")) for path in paths], text)


def attached(files: Iterable[tuple[str, str]], text: str) -> str:
    """One message: each file's content under its name, then the typed text."""
    parts = [f"File: {one_line(name) or '?'}\n{fenced(content)}" for name, content in files]
    return "\n\n".join([*parts, text] if text else parts)


def detach(message: str) -> tuple[list[tuple[str, str]], str]:
    """The reverse of `attached`."""
    files, at = [], 0
    while (head := _ATTACHMENT.match(message, at)) and (end := message.find("\n" + head[2], head.end())) >= 0:
        after = end + 1 + len(head[2])
        if message[after : after + 2] not in ("", "\n\n"):
            break
        files.append((head[1], message[head.end() : end]))
        at = after + 2
    return files, message[at:]
