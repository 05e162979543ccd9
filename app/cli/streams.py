"""The standard streams."""

import io
import os
import sys
import threading
from contextlib import suppress

from llmchat.core.base.text import printable, read_stream

PATIENCE = 2.0  # seconds of waiting for piped input, after which a terminal is told why nothing happens


def prepare_streams() -> None:
    """Files and pipes get UTF-8, whatever the locale; a terminal gets what it can show."""
    for name in ("stdin", "stdout", "stderr"):
        if getattr(sys, name) is None:  # closed by the caller
            setattr(sys, name, open(os.devnull, "r+"))  # noqa: SIM115
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding=sys.stdout.encoding if sys.stdout.isatty() else "utf-8", errors="replace")


def flush() -> None:
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python fails on it again as it exits
        raise


def say(text: str, end: str = "\n") -> None:
    """A message on stderr. There is nobody to tell if that fails."""
    with suppress(OSError):
        print(printable(text), end=end, file=sys.stderr, flush=True)


def read_piped(encoding: str | None) -> str:
    """All of standard input, unless that is a terminal."""
    if sys.stdin.isatty():
        return ""
    hint = threading.Timer(PATIENCE, say, ["Waiting for piped input to end. If none is meant, add < /dev/null."])
    if sys.stderr.isatty():
        hint.start()
    try:
        return read_stream(sys.stdin.buffer, "Standard input", encoding=encoding)
    finally:
        hint.cancel()
