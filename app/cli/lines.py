"""A text file that is read line by line as it comes, where a bad line costs only that line."""

import codecs
import json
import os
import re
import sys
from collections.abc import Iterator
from functools import partial
from io import IncrementalNewlineDecoder
from typing import Any

import webencodings

from llmchat.core.errors import LlmchatError
from llmchat.core.text import MAX_TEXT_BYTES, EncodingError, codec, decode, one_line, reason

CHUNK = 2**16  # bytes
_UNDECODED = re.compile("[\udc00-\udcff]")  # each stands for a byte that was no text


def _escape(error: Any) -> tuple[str, int]:
    """Keep bad bytes as lone surrogates. Python's "surrogateescape" does that only for some of UTF-16's."""
    return "".join(chr(0xDC00 + byte) for byte in error.object[error.start : error.end]), error.end


codecs.register_error("llmchat-escape", _escape)


class TextLines:
    """Iterating gives each line that is not blank, or what is wrong with it, with its number."""

    def __init__(self, path: str, encoding: str | None = None) -> None:
        """The path `-` is standard input."""
        # A line is taken as UTF-8 first. Only UTF-16 and its like must be decoded before their lines can be found.
        is_wide = codec(encoding).codec_info.encode("\n")[0].strip(codecs.BOM_UTF8) != b"\n"
        self._encoding, self._codec = encoding, codec(encoding if is_wide else None)
        try:
            # Without a buffer, whose lock a thread that still waits for input would hold when the program ends.
            stdin = getattr(sys.stdin.buffer, "raw", sys.stdin.buffer)
            self._file = stdin if path == "-" else open(os.path.expanduser(path), "rb", buffering=0)  # noqa: SIM115
        except (OSError, ValueError) as error:
            raise LlmchatError(f"Cannot read {one_line(path)}: {reason(error)}.") from None
        self._own = path != "-"

    @property
    def seekable(self) -> bool:
        return self._file.seekable()

    def count(self) -> int:
        """Return the number of lines, or 0 for a pipe, which can be read only once."""
        if not self.seekable:
            return 0
        start, count = self._file.tell(), sum(1 for _ in self)
        self._file.seek(start)
        return count

    def close(self) -> None:
        if self._own:
            self._file.close()

    def __iter__(self) -> Iterator[tuple[int, str | LlmchatError]]:
        for number, line in enumerate(self._lines(), 1):
            if len(line) > MAX_TEXT_BYTES:
                yield number, LlmchatError(f"It is longer than the limit of {MAX_TEXT_BYTES:,} characters.")
            elif line.strip():
                yield number, self._decoded(line.removeprefix("\ufeff"))  # files that were joined keep their marks

    def _decoded(self, line: str) -> str | LlmchatError:
        if not _UNDECODED.search(line) and "\0" not in line and "\x1b" not in line:
            return line
        try:
            return decode(line.encode(errors="surrogateescape"), "It", encoding=self._encoding)
        except (EncodingError, UnicodeEncodeError):
            return EncodingError(f"It is not {self._encoding or 'UTF-8'} text. Save it as UTF-8.").with_offer()

    def _lines(self) -> Iterator[str]:
        chunks = iter(partial(self._file.read, CHUNK), b"")
        texts = webencodings.iter_decode(chunks, self._codec, errors="llmchat-escape")[0]
        newlines, begun, length = IncrementalNewlineDecoder(None, translate=True), list[str](), 0
        for text in texts:
            *ends, rest = newlines.decode(text).split("\n")
            for end in ends:
                yield "".join([*begun, end])
                begun, length = [], 0
            if length <= MAX_TEXT_BYTES:  # past that, only its end is looked for
                begun.append(rest)
                length += len(rest)
        yield "".join(begun)


def parse_json_line(line: str | LlmchatError, expected: str) -> object:
    """Return the value on a line of `TextLines`, or raise what is wrong with it. `expected` describes a good line."""
    if isinstance(line, LlmchatError):
        raise line
    try:
        return json.loads(line)
    except (ValueError, RecursionError):
        raise LlmchatError(f"It is not JSON. Give {expected}, on one line.") from None


def raise_if_lines_failed(failed: int, done: int) -> None:
    if failed:
        raise LlmchatError(f'{failed:,} of {done:,} lines failed. Their results hold the cause, as "error".')
