"""Progress and notices on stderr, so that stdout holds only the result."""

import os
import sys
import time
from contextlib import suppress
from typing import Self

from llmchat.core.base.events import Notice, Progress
from llmchat.core.base.text import one_line, printable

_DOING = {
    "download": "Downloading",
    "convert": "Quantising, once",
    "compile": "Compiling for this CPU, once",
    "load": "Loading",
    "prompt": "Reading the prompt",
}
_BAR = 20
_REDRAW = 0.1  # seconds


def say(text: str) -> None:
    """A message on stderr. There is nobody to tell if that fails."""
    with suppress(OSError):
        print(printable(text), file=sys.stderr, flush=True)


class Status:
    """A `Report`. Notices are always printed; progress is one line, on a terminal only, that is gone at the end."""

    def __init__(self) -> None:
        self.visible = sys.stderr.isatty()
        self._width = 0
        self._drawn = ("", 0.0)

    def __call__(self, event: Progress | Notice) -> None:
        if isinstance(event, Notice):
            self.clear()
            say(one_line(event.text))
            return
        stage, at = self._drawn
        if self.visible and (event.stage != stage or time.monotonic() > at + _REDRAW):
            self._drawn = event.stage, time.monotonic()
            self._draw(_describe(event))

    def clear(self) -> None:
        """Call before writing anything else to the terminal."""
        if self._width:
            self._draw("")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.clear()

    def _draw(self, line: str) -> None:
        # Spaces and a carriage return, since not every Windows console takes escape codes.
        with suppress(OSError):
            line = line[: (os.get_terminal_size(sys.stderr.fileno()).columns or 80) - 1]
            sys.stderr.write(f"\r{line:{self._width}}\r")
            sys.stderr.flush()
        self._width = len(line)


def _describe(event: Progress) -> str:
    filled = min(_BAR, _BAR * event.done // max(event.total, 1))
    if event.stage in ("compile", "prompt"):
        amount = f"{event.done:,} of {event.total:,}"
    else:
        amount = f"{event.done / 1e6:,.0f} of {event.total / 1e6:,.0f} MB"
    return f"{_DOING[event.stage]} [{'#' * filled:-<{_BAR}}] {amount}"
