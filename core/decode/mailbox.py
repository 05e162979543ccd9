"""A thread that runs the functions that are posted to it, one after the other."""

import threading
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from queue import SimpleQueue
from typing import TypeVar

T = TypeVar("T")
Tasks = SimpleQueue[Callable[[], object] | None]


class Mailbox:
    """Unlike an executor's, its `post` takes no lock, so the garbage collector may call it when it closes a reply."""

    def __init__(self, name: str) -> None:
        self._name, self._tasks = name, Tasks()
        self._thread: threading.Thread | None = None
        self._starting = threading.Lock()
        self.post = self._tasks.put  # the function must not raise
        weakref.finalize(self, self._tasks.put, None).atexit = False  # a later exit handler may still close a model

    def start(self) -> None:
        """Unless it runs already. A forked process has to start its own."""
        with self._starting:
            if not (self._thread and self._thread.is_alive()):
                self._thread = threading.Thread(target=_serve, args=(self._tasks,), name=self._name, daemon=True)
                self._thread.start()

    def call(self, function: Callable[[], T]) -> T:
        """Wait for its result."""
        future = Future[T]()

        def task() -> None:
            try:
                future.set_result(function())
            except BaseException as error:
                future.set_exception(error)

        self.start()
        self.post(task)
        return future.result()


def _serve(tasks: Tasks) -> None:
    while task := tasks.get():
        task()
        del task  # or it would keep the mailbox's owner alive while we wait
