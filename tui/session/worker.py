"""A thread for slow work, such as loading models and running them. It touches no widget and no store."""

import asyncio
import copy
import queue
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from llmchat.core.errors import LlmchatError
from llmchat.core.values.events import Notice, Progress

PROGRESS_EVERY = 0.1  # seconds

T = TypeVar("T")
Post = Callable[[Callable[[], object]], object]  # from any thread: run this on the app's
Failed = Callable[[LlmchatError], object]


class Abandoned(BaseException):
    """Raised into a job that is no longer wanted. No library's `except Exception` keeps it going."""


class Later:
    """Work for the app's thread, after a pause."""

    def __init__(self, post: Post, seconds: float, work: Callable[[], object]) -> None:
        self._post, self._seconds, self._work = post, seconds, work
        self.timer: asyncio.TimerHandle | None = None

    def start(self) -> None:
        """Unless it is due already."""
        self.timer = self.timer or asyncio.get_running_loop().call_later(self._seconds, self._post, self._run)

    def restart(self) -> None:
        self.cancel()
        self.start()

    def cancel(self) -> None:
        if self.timer:
            self.timer.cancel()
        self.timer = None

    def _run(self) -> None:
        self.timer = None
        self._work()


class WorkerTask:
    """A job's progress, and the way to abandon it."""

    def __init__(self, post: Post, tell: Callable[[Notice | None], object]) -> None:
        """`tell` runs on the app's thread, with a notice, or with None when the progress has moved."""
        self.cancel = threading.Event()
        self.progress: Progress | None = None
        self._post, self._tell, self._told = post, tell, 0.0

    def check(self) -> None:
        if self.cancel.is_set():
            raise Abandoned

    def report(self, event: Progress | Notice) -> None:
        """The job's `Report`."""
        self.check()
        if isinstance(event, Notice):
            self._post(partial(self._tell, event))
            return
        new_stage, self.progress = not self.progress or self.progress.stage != event.stage, event
        if new_stage or time.monotonic() > self._told + PROGRESS_EVERY:
            self._told = time.monotonic()
            self._post(partial(self._tell, None))


class Worker:
    def __init__(self, post: Post) -> None:
        self._post = post
        self._jobs: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._serve, name="llmchat-worker", daemon=True)
        self.pending = 0  # jobs whose outcome has not been handled yet

    def start(self) -> None:
        self._thread.start()

    def submit(self, job: Callable[[], T], done: Callable[[T], object], failed: Failed) -> None:
        """Jobs run in order, and `done` or `failed` on the app's thread."""
        self.pending += 1
        self._jobs.put(partial(self._run, job, done, failed))

    def close(self, patience: float) -> None:
        self._jobs.put(None)
        if self._thread.is_alive():
            self._thread.join(patience)

    def _serve(self) -> None:
        while job := self._jobs.get():
            job()
            del job  # it may hold the last reference to a model

    def _run(self, job: Callable[[], T], done: Callable[[T], object], failed: Failed) -> None:
        outcome: Callable[[], object]
        try:
            outcome = partial(done, job())
        except BaseException as error:
            outcome = partial(failed, _for_the_user(error))
        self._post(partial(self._handle, outcome))

    def _handle(self, outcome: Callable[[], object]) -> None:
        self.pending -= 1
        outcome()


def nothing(*_: object) -> None:
    """For an outcome that needs no handling."""


def _for_the_user(error: BaseException) -> LlmchatError:
    if isinstance(error, LlmchatError):
        return copy.copy(error)  # without its traceback, whose frames would keep a model in memory
    if isinstance(error, Abandoned):
        return LlmchatError("Stopped.")
    if isinstance(error, MemoryError):
        return LlmchatError("Out of memory. Close other programs, or choose a smaller model or context.")
    return LlmchatError(f"Internal error, please report it: {error!r}")  # the conversation can still be exported
