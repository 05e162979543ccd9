"""Finding and loading a draft model on a thread of its own, while replies go on without one."""

import threading
from collections.abc import Callable
from contextlib import suppress

from llmchat.core.decode.speculative.draft_model import DraftModel
from llmchat.core.decode.speculative.mtp_head import MtpHead
from llmchat.core.values.events import Notice, Progress, Report

PATIENCE = 12  # passes before the search begins: it takes about as long, and a shorter reply would not earn that back


class SearchAbandoned(Exception):
    """The model was closed, or the program is ending."""


class DraftModelSearch:
    def __init__(self, find: Callable[[Report], DraftModel | MtpHead | None]) -> None:
        self._find = find
        self._found: DraftModel | MtpHead | None = None
        self._passes, self._closed = 0, False
        self._thread: threading.Thread | None = None

    def poll(self) -> DraftModel | MtpHead | None:
        """Call it before each pass."""
        self._passes += 1
        if self._passes == PATIENCE:
            # No daemon: Python must not exit under a compiler that is at work.
            self._thread = threading.Thread(target=self._search, name="llmchat-draft-model", daemon=False)
            with suppress(RuntimeError):  # no more threads to be had
                self._thread.start()
        return self._found

    def close(self) -> None:
        """It does not wait. One that is found too late is freed with its last reference."""
        self._closed, self._found = True, None

    def _search(self) -> None:
        with suppress(Exception):  # nobody asked for a draft model, so nothing about one may disturb a reply
            found = self._find(self._report)
            self._found = None if self._closed else found

    def _report(self, _: Progress | Notice) -> None:
        if self._closed or not threading.main_thread().is_alive():
            raise SearchAbandoned
