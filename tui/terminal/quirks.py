"""Where Textual and real terminals disagree, and Textual has no option to settle it."""

import codecs
import os
import sys
from functools import partial
from typing import Any

from rich.cells import cell_len
from textual import _xterm_parser

# An input method commits its text as one escape sequence, six characters for each Chinese one.
LONGEST_SEQUENCE = 4096

# Our own marks, and Textual's borders, for a terminal whose encoding lacks them.
_LOOKALIKES = {
    "-": "─━┄▔▁",
    "|": "│┃┆┊▌▐▎▏▕",
    "+": "╭╮╰╯┌┐└┘├┤┬┴┼",
    "#": "█▀▄∎",
    "*": "●•◦★",
    "o": "○◌☐",
    "x": "✗☑",
    "<": "‹←↵",
    ">": "›→▸↪↳",
    "^": "↑",
    "v": "↓▾✓",
    ".": "…·",
    '"': "“”",
    "'": "‘’",
}
_ASCII = {character: plain for plain, characters in _LOOKALIKES.items() for character in characters}


def adapt() -> None:
    """Patch Textual's input and output. Call this once, before the app starts."""
    vars(_xterm_parser)["_MAX_SEQUENCE_SEARCH_THRESHOLD"] = LONGEST_SEQUENCE
    if os.name == "posix":
        from textual.drivers import linux_driver

        # Textual reads UTF-8 whatever the locale says, and ends the app at the first byte that is not.
        decoder = partial(codecs.getincrementaldecoder(sys.stdin.encoding), errors="replace")
        vars(linux_driver)["getincrementaldecoder"] = lambda _: decoder
        codecs.register_error("lookalike", _lookalikes)
        screen: Any = sys.__stderr__  # which Textual draws on
        screen.reconfigure(errors="lookalike")


def _lookalikes(error: UnicodeError) -> tuple[str, int]:
    """Replace what cannot be encoded with ASCII of the same width, so that the layout holds."""
    assert isinstance(error, UnicodeEncodeError)
    missing = error.object[error.start : error.end]
    return "".join(_ASCII.get(character) or "?" * cell_len(character) for character in missing), error.end
