"""Run one command, and turn whatever ends it into a message and an exit status."""

import importlib
import os
import sys
from collections.abc import Sequence

from llmchat.cli import collector
from llmchat.cli.arguments import as_flag
from llmchat.cli.parser import parse
from llmchat.cli.streams import flush, prepare_streams, reader_left, say
from llmchat.core.errors import LlmchatError, UsageError
from llmchat.core.system.files import remove_parts_on_signals
from llmchat.core.text import one_line, reason


def main(argv: Sequence[str] | None = None) -> int:
    collector.postpone()
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # the engine has its own threads, and idle ones of NumPy spin
    prepare_streams()
    remove_parts_on_signals()
    try:
        try:
            args = parse(list(sys.argv[1:] if argv is None else argv))
            module, function = args.runner.split(".")
            getattr(importlib.import_module(f"llmchat.cli.{module}"), function)(args)
        finally:
            flush()
    except KeyboardInterrupt:
        return 130
    except LlmchatError as error:
        say(f"llmchat: {error.spelled(as_flag)}")
        return 2 if isinstance(error, UsageError) else 1
    except MemoryError:
        say("llmchat: Out of memory. Close other programs, or choose a smaller model or --context.")
        return 1
    except OSError as error:
        if reader_left(error):  # it has all that it wants, as in `llmchat list | head -1`
            return 0
        place = f"use {one_line(str(error.filename))}" if error.filename else "write the output"
        say(f"llmchat: Cannot {place}: {reason(error)}.")
        return 1
    return 0
