"""Run one command, and turn whatever ends it into a message and an exit status."""

import io
import os
import sys
from collections.abc import Sequence

from llmchat.cli.arguments import as_flag
from llmchat.cli.parser import parse
from llmchat.cli.status import say
from llmchat.core.base.errors import LlmchatError, UsageError
from llmchat.core.base.text import one_line, reason


def main(argv: Sequence[str] | None = None) -> int:
    _prepare_streams()
    try:
        try:
            args = parse(list(sys.argv[1:] if argv is None else argv))
            args.run(args)
        finally:
            _flush()
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # the reader has all that it wants, as in `llmchat list | head -1`
        return 0
    except LlmchatError as error:
        say(f"llmchat: {error.spelled(as_flag)}")
        return 2 if isinstance(error, UsageError) else 1
    except MemoryError:
        say("llmchat: Out of memory. Close other programs, or choose a smaller model or --context.")
        return 1
    except OSError as error:
        place = f"use {one_line(str(error.filename))}" if error.filename else "write the output"
        say(f"llmchat: Cannot {place}: {reason(error)}.")
        return 1
    return 0


def _prepare_streams() -> None:
    """Files and pipes get UTF-8, whatever the locale; a terminal gets what it can show."""
    for name in ("stdin", "stdout", "stderr"):
        if getattr(sys, name) is None:  # closed by the caller
            setattr(sys, name, open(os.devnull, "r+"))  # noqa: SIM115
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding=sys.stdout.encoding if sys.stdout.isatty() else "utf-8", errors="replace")


def _flush() -> None:
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python fails on it again as it exits
        raise
