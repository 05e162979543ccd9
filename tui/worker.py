"""The one thread that loads models and runs them. It touches no widget and no store."""

import asyncio
import queue
import threading
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from llmchat.core.base.errors import LlmchatError

T = TypeVar("T")
Post = Callable[[Callable[[], object]], object]  # from any thread: run this on the app's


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


class Worker:
    def __init__(self, post: Post) -> None:
        self._post = post
        self._jobs: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._serve, name="llmchat-worker", daemon=True)
        self.pending = 0  # jobs whose outcome has not been handled yet

    def start(self) -> None:
        self._thread.start()

    def submit(
        self, job: Callable[[threading.Event], T], done: Callable[[T], object], failed: Callable[[str], object]
    ) -> threading.Event:
        """Jobs run in order, and `done` or `failed` on the app's thread. Setting the result asks the job to end."""
        cancel = threading.Event()
        self.pending += 1
        self._jobs.put(partial(self._run, job, cancel, done, failed))
        return cancel

    def close(self, patience: float) -> None:
        self._jobs.put(None)
        if self._thread.is_alive():
            self._thread.join(patience)

    def _serve(self) -> None:
        while job := self._jobs.get():
            job()
            del job  # it may hold the last reference to a model

    def _run(
        self,
        job: Callable[[threading.Event], Any],
        cancel: threading.Event,
        done: Callable[[Any], object],
        failed: Callable[[str], object],
    ) -> None:
        outcome: Callable[[], object]
        try:
            outcome = partial(done, job(cancel))
        except Abandoned:
            outcome = partial(failed, "Stopped.")
        except LlmchatError as error:
            outcome = partial(failed, str(error))
        except MemoryError:
            outcome = partial(failed, "Out of memory. Close other programs, or choose a smaller model or context.")
        except BaseException as error:  # a bug, but the conversation can still be read and exported
            outcome = partial(failed, f"Internal error, please report it: {error!r}")
        self._post(partial(self._handle, outcome))

    def _handle(self, outcome: Callable[[], object]) -> None:
        self.pending -= 1
        outcome()
