"""Finding and loading a companion on a thread of its own, while replies go on without one."""

import threading
from collections.abc import Callable
from contextlib import suppress

from llmchat.core.decode.speculative.draft_model import Companion
from llmchat.core.decode.speculative.mtp_head import Predictor
from llmchat.core.values.events import Notice, Progress, Report

PATIENCE = 12  # passes before the search begins: it takes about as long, and a shorter reply would not earn that back


class Abandoned(Exception):
    """The model was closed, or the program is ending."""


class CompanionSearch:
    def __init__(self, find: Callable[[Report], Companion | Predictor | None]) -> None:
        self._find = find
        self._found: Companion | Predictor | None = None
        self._passes, self._closed = 0, False
        self._thread: threading.Thread | None = None

    def poll(self) -> Companion | Predictor | None:
        """Call it before each pass."""
        self._passes += 1
        if self._passes == PATIENCE:
            # No daemon: Python must not exit under a compiler that is at work.
            self._thread = threading.Thread(target=self._search, name="llmchat-companion", daemon=False)
            with suppress(RuntimeError):  # no more threads to be had
                self._thread.start()
        return self._found

    def close(self) -> None:
        """It does not wait. One that is found too late is freed with its last reference."""
        self._closed, self._found = True, None

    def _search(self) -> None:
        with suppress(Exception):  # nobody asked for a companion, so nothing about one may disturb a reply
            found = self._find(self._report)
            self._found = None if self._closed else found

    def _report(self, _: Progress | Notice) -> None:
        if self._closed or not threading.main_thread().is_alive():
            raise Abandoned
