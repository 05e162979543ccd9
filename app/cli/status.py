"""Progress and notices on stderr, so that stdout holds only the result."""

import os
import sys
import time
from contextlib import suppress
from typing import Self

from llmchat.cli.arguments import as_flag
from llmchat.cli.streams import say
from llmchat.core.text import one_line
from llmchat.core.values.events import Notice, Progress

_DOING = {
    "download": "Downloading",
    "convert": "Quantising, once",
    "card": "Checking the graphics card",
    "compile": "Compiling for this computer, once",
    "load": "Loading",
    "picture": "Looking at the picture",
    "prompt": "Reading the prompt",
    "call": "Writing a tool call",
    "document": "Reading",
    "embed": "Embedding",
    "import": "Importing",
    "answer": "Answering",
}
_BAR = 20
_REDRAW = 0.1  # seconds


class Status:
    """A `Report` that always prints notices. Progress is one passing line, on a terminal only."""

    def __init__(self) -> None:
        self.visible = sys.stderr.isatty()
        self._width = 0
        self._drawn = ("", 0.0)
        self._thought = 0  # characters
        self._thought_open = False  # stderr ends in the middle of a line of it

    def __call__(self, event: Progress | Notice) -> None:
        if isinstance(event, Notice):
            self.clear()
            say(one_line(event.spelled(as_flag)))
            return
        self._update(event.stage, _describe(event))

    def thought(self, text: str, *, shown: bool) -> None:
        """Take more of a thought. If it is not `shown`, a terminal is still told why nothing comes."""
        self._thought += len(text)
        if not shown:
            self._update("think", f"Thinking: {self._thought:,} characters")
        elif text:
            if self._width:
                self._draw("")
            say(text, end="")
            self._thought_open = not text.endswith("\n")

    def clear(self) -> None:
        """Remove the progress line. Call this before writing anything else to the terminal."""
        if self._thought_open:
            self._thought_open = False
            say("")
        if self._width:
            self._draw("")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.clear()

    def _update(self, stage: str, line: str) -> None:
        drawn, at = self._drawn
        if self.visible and (stage != drawn or not self._width or time.monotonic() > at + _REDRAW):
            self._drawn = stage, time.monotonic()
            self._draw(line)

    def _draw(self, line: str) -> None:
        # Spaces and a carriage return, since not every Windows console takes escape codes.
        with suppress(OSError):
            line = line[: (os.get_terminal_size(sys.stderr.fileno()).columns or 80) - 1]
            sys.stderr.write(f"\r{line:{self._width}}\r")
            sys.stderr.flush()
        self._width = len(line)


def _describe(event: Progress) -> str:
    if not event.total:
        return f"{_DOING[event.stage]}: {event.done:,}" if event.done else f"{_DOING[event.stage]}..."
    filled = min(_BAR, _BAR * event.done // event.total)
    if event.stage not in ("download", "convert", "load", "import"):
        amount = f"{event.done:,} of {event.total:,}"
    else:
        amount = f"{event.done / 1e6:,.0f} of {event.total / 1e6:,.0f} MB"
    return f"{_DOING[event.stage]} [{'#' * filled:-<{_BAR}}] {amount}"
