"""The standard streams."""

import errno
import io
import os
import sys
import threading
from contextlib import suppress

from llmchat.core.errors import LlmchatError
from llmchat.core.text import MAX_TEXT_BYTES, printable, read_stream

PATIENCE = 2.0  # seconds of waiting for piped input, after which a terminal is told why nothing happens


def prepare_streams() -> None:
    """Give files and pipes UTF-8 and the text's own line ends on any system, and a terminal what it can show."""
    for name in ("stdin", "stdout", "stderr"):
        if getattr(sys, name) is None:  # closed by the caller
            setattr(sys, name, open(os.devnull, "r+"))  # noqa: SIM115
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper) and not stream.isatty():
            stream.reconfigure(encoding="utf-8", errors=stream.errors, newline="\n")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")


def reader_left(error: OSError) -> bool:
    """Return whether the error comes from writing to a closed pipe, which Windows calls an invalid argument."""
    if sys.platform == "win32" and error.errno == errno.EINVAL:
        return not error.filename
    return isinstance(error, BrokenPipeError)


def flush() -> None:
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python fails on it again as it exits
        raise


def say(text: str, end: str = "\n") -> None:
    """Print a message on stderr. There is nobody to tell if that fails."""
    with suppress(OSError):
        print(printable(text), end=end, file=sys.stderr, flush=True)


def read_piped(encoding: str | None) -> str:
    """Read all of standard input, unless that is a terminal."""
    if sys.stdin.isatty():
        return ""
    hint = threading.Timer(PATIENCE, say, [f"Waiting for piped input to end. If none is meant, add < {os.devnull}."])
    if sys.stderr.isatty():
        hint.start()
    try:
        data = sys.stdin.buffer.read(MAX_TEXT_BYTES + 1)
    finally:
        hint.cancel()
    if data:
        from llmchat.core.documents.signatures import HEAD, kind_of  # late, since every command imports this module

        if (kind := kind_of(data[:HEAD], "")) not in ("text", "binary", "RTF document"):
            raise LlmchatError(f"Standard input is a file ({kind}), not plain text. To attach it, add -f -.")
    return read_stream(io.BytesIO(data), "Standard input", encoding=encoding)
