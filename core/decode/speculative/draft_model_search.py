"""Finding and loading a draft model on a thread of its own, while replies go on without one.

That takes the cores for as long as about 15 passes do, which a short reply would never earn back. So it waits until
the engine is idle, or until the gain that has been missed would have paid for it.
"""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress

from llmchat.core.decode.speculative.draft_model import DraftModel
from llmchat.core.decode.speculative.mtp_head import MtpHead
from llmchat.core.system.threads import run_in_thread
from llmchat.core.values.events import Notice, Progress, Report

MIN_PASSES, MIN_SECONDS = 64, 1.0  # of decoding, before it starts beside a reply
IDLE_SECONDS = 0.5  # without a draft, after which the engine counts as idle

Finder = Callable[[Report], DraftModel | MtpHead | None]


class SearchAbandoned(Exception):
    """The model was closed, or the program is ending."""


class DraftModelSearch:
    def __init__(self, find: Finder) -> None:
        self._find = find
        self._found: DraftModel | MtpHead | None = None
        self._passes = 0
        self._closed = threading.Event()
        self.finished: Future[None] | None = None  # from the first poll on

    def poll(self) -> DraftModel | MtpHead | None:
        """Return the draft model once it has been loaded. Call this before each draft."""
        self._passes += 1
        if self._passes == 1:
            with suppress(RuntimeError):  # no more threads are to be had
                self.finished = run_in_thread(self._wait_and_search, "llmchat-draft-model-wait")
        return self._found

    def close(self) -> None:
        """Give the search up, without waiting. A model that is found too late is freed with its last reference."""
        self._closed.set()
        self._found = None

    def _wait_and_search(self) -> None:
        """Errors stay in the future: nobody asked for a draft model, so nothing about one may disturb a reply."""
        began, passes = time.monotonic(), 0
        while passes < self._passes:
            passes = self._passes
            if passes >= MIN_PASSES and time.monotonic() - began >= MIN_SECONDS:
                break
            if self._closed.wait(IDLE_SECONDS):
                return
        # This thread is no daemon, since Python must not exit under a compiler that is at work.
        found = run_in_thread(lambda: self._find(self._report), "llmchat-draft-model", daemon=False).result()
        self._found = None if self._closed.is_set() else found

    def _report(self, _: Progress | Notice) -> None:
        if self._closed.is_set() or not threading.main_thread().is_alive():
            raise SearchAbandoned
