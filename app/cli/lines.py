"""A text file that is read line by line as it comes, where a bad line costs only that line."""

import codecs
import os
import sys
from collections.abc import Iterator
from functools import partial
from io import IncrementalNewlineDecoder
from typing import Any

import webencodings

from llmchat.core.errors import LlmchatError
from llmchat.core.text import MAX_TEXT_BYTES, EncodingError, codec, one_line, reason

CHUNK = 2**16  # bytes
BAD = "\udfff"  # in place of bytes that are no text; no decoder gives it otherwise


def _mark(error: Any) -> tuple[str, int]:
    return BAD, error.end


codecs.register_error("llmchat-mark", _mark)


class TextLines:
    """Gives each line that is not blank, with its number."""

    def __init__(self, path: str, encoding: str | None = None) -> None:
        """The path `-` is standard input."""
        self._encoding, self._codec = encoding or "UTF-8", codec(encoding)
        try:
            # Without a buffer, whose lock a thread that still waits for input would hold when the program ends.
            stdin = getattr(sys.stdin.buffer, "raw", sys.stdin.buffer)
            self._file = stdin if path == "-" else open(os.path.expanduser(path), "rb", buffering=0)  # noqa: SIM115
        except (OSError, ValueError) as error:
            raise LlmchatError(f"Cannot read {one_line(path)}: {reason(error)}.") from None
        self._own = path != "-"

    def count(self) -> int:
        """0 if that cannot be known without using the lines up."""
        if not self._file.seekable():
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
            elif BAD in line or "\0" in line:
                yield number, EncodingError(f"It is not {self._encoding} text. Save it as UTF-8.").with_offer()
            elif line.strip():
                yield number, line.removeprefix("\ufeff")  # files that were joined keep their marks

    def _lines(self) -> Iterator[str]:
        chunks = iter(partial(self._file.read, CHUNK), b"")
        texts = webencodings.iter_decode(chunks, self._codec, errors="llmchat-mark")[0]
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
