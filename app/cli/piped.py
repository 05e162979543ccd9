"""Reading what is piped in."""

import sys
import threading

from llmchat.cli.streams import say
from llmchat.core.base.text import EncodingError, read_stream, read_text

PATIENCE = 2.0  # seconds


def read_piped(encoding: str | None, path: str | None = None) -> str:
    """All of standard input, unless that is a terminal; or the file at `path`, as it is."""
    if path is None and sys.stdin.isatty():
        return ""
    hint = threading.Timer(PATIENCE, say, ["Waiting for piped input to end. If none is meant, add < /dev/null."])
    if path is None and sys.stderr.isatty():
        hint.start()
    try:
        if path is not None:
            return read_text(path, encoding=encoding)
        return read_stream(sys.stdin.buffer, "Standard input", encoding=encoding)
    except EncodingError as error:
        raise error.with_offer() from None
    finally:
        hint.cancel()
