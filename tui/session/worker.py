"""Threads for slow work, such as loading models and running them. They touch no widget and not the app's store."""

import asyncio
import copy
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from functools import partial
from typing import TypeVar

from llmchat.core.errors import LlmchatError
from llmchat.core.system.threads import SerialThread, run_in_thread
from llmchat.core.values.events import Notice, Progress

PROGRESS_EVERY = 0.1  # seconds

T = TypeVar("T")
Post = Callable[[Callable[[], object]], object]  # from any thread: run this on the app's
Failed = Callable[[LlmchatError], object]


def nothing(*_: object) -> None:
    """Stand in for a callback that has nothing to do."""


class Abandoned(BaseException):
    """Raised into a job that is no longer wanted. No library's `except Exception` can keep the job going."""


class Timer:
    """Runs some work on the app's thread, a fixed time after it is started."""

    def __init__(self, post: Post, seconds: float, work: Callable[[], object]) -> None:
        self._post, self._seconds, self._work = post, seconds, work
        self.handle: asyncio.TimerHandle | None = None

    def start(self) -> None:
        """Start it, unless it is running already."""
        self.handle = self.handle or asyncio.get_running_loop().call_later(self._seconds, self._post, self._run)

    def restart(self) -> None:
        self.cancel()
        self.start()

    def cancel(self) -> None:
        if self.handle:
            self.handle.cancel()
        self.handle = None

    def _run(self) -> None:
        self.handle = None
        self._work()


class WorkerTask:
    """A job's progress, and the way to abandon it."""

    def __init__(self, post: Post, tell: Callable[[Notice | None], object]) -> None:
        """`tell` runs on the app's thread, with a notice, or with None when the progress has moved."""
        self.cancel = threading.Event()
        self.progress: Progress | None = None
        self._post, self._tell, self._told_at = post, tell, 0.0

    def check(self) -> None:
        if self.cancel.is_set():
            raise Abandoned

    def report(self, event: Progress | Notice) -> None:
        """Pass an event from the job to the app, or abandon the job."""
        self.check()
        if isinstance(event, Notice):
            self._post(partial(self._tell, event))
            return
        new_stage, self.progress = not self.progress or self.progress.stage != event.stage, event
        if new_stage or time.monotonic() > self._told_at + PROGRESS_EVERY:
            self._told_at = time.monotonic()
            self._post(partial(self._tell, None))


class Worker:
    """Starts jobs in order, and hands each one's result or error to the app's thread."""

    def __init__(self, post: Post) -> None:
        self.pending = 0  # jobs whose outcome has not been handled yet
        self.when_idle: Callable[[], object] = nothing
        self.idle_job_cancel = threading.Event()  # of the job that `when_idle` submitted; the next job sets it
        self._post, self._thread = post, SerialThread("llmchat-worker")
        self._parallel: list[Future[None]] = []  # only the worker's thread uses this list
        self.start = self._thread.start

    def submit(
        self, job: Callable[[], T], done: Callable[[T], object], failed: Failed, *, parallel: bool = False
    ) -> None:
        """Queue a job. A `parallel` one gets its own thread when its turn comes, so that it holds up no other."""
        self.idle_job_cancel.set()
        self.pending += 1
        run = partial(self._run, job, done, failed)
        self._thread.post(partial(self._start_parallel, run) if parallel else run)

    def wait_for_parallel_jobs(self) -> None:
        """Wait, from inside a job, until the parallel jobs that came before it have ended."""
        wait(self._parallel)

    def finish(self, last_job: Callable[[], object], seconds: float) -> None:
        """Run a last job after the others, and wait at most that long for it."""
        self.idle_job_cancel.set()
        wait([self._thread.submit(last_job)], seconds)

    def _start_parallel(self, run: Callable[[], None]) -> None:
        self._parallel = [*(job for job in self._parallel if not job.done()), run_in_thread(run, "llmchat-job")]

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
        if not self.pending:
            self.when_idle()


def _for_the_user(error: BaseException) -> LlmchatError:
    if isinstance(error, LlmchatError):
        return copy.copy(error)  # without its traceback, whose frames would keep a model in memory
    if isinstance(error, Abandoned):
        return LlmchatError("Stopped.")
    if isinstance(error, MemoryError):
        return LlmchatError("Out of memory. Close other programs, or choose a smaller model or context.")
    return LlmchatError(f"Internal error, please report it: {error!r}")  # the conversation can still be exported
