"""Running work on another thread, and reading its events and its result.

Every wait here is made of short ones, because Windows delivers Ctrl-C only between two waits.
"""

import queue
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, wait
from dataclasses import dataclass
from functools import partial
from typing import Generic, Self, TypeVar

WAIT_STEP = 0.05  # seconds

T = TypeVar("T")


def run_in_thread(work: Callable[[], T], name: str, *, daemon: bool = True) -> Future[T]:
    """Start `work` on a new thread, and return the future of its result or its error."""
    future = Future[T]()
    threading.Thread(target=_settle, args=(future, work), name=name, daemon=daemon).start()
    return future


def wait_for(future: Future[T], while_waiting: Callable[[], object] = lambda: None) -> T:
    """Return the future's result, or raise its error. `while_waiting` runs between waits, and may raise to give up."""
    while not wait([future], WAIT_STEP).done:
        while_waiting()
    return future.result()


@dataclass(frozen=True)
class _End:
    error: BaseException | None


class Channel(Generic[T]):
    """Events on their way from one thread to one reader. `put` and `close` take no lock, and never wait."""

    def __init__(self) -> None:
        self._queue: queue.SimpleQueue[T | _End] = queue.SimpleQueue()
        self._end: _End | None = None

    @classmethod
    def fed_by(cls, events: Iterable[T], name: str) -> Self:
        """Return a channel that a new thread fills from `events`, and closes with any error that they raise."""
        channel = cls()

        def feed() -> None:
            for event in events:
                channel.put(event)

        run_in_thread(feed, name).add_done_callback(lambda future: channel.close(future.exception()))
        return channel

    def put(self, event: T) -> None:
        self._queue.put(event)

    def close(self, error: BaseException | None = None) -> None:
        """End the events. The reader gets those that were put before, and then the error, if there is one."""
        self._queue.put(_End(error))

    def read(self, while_waiting: Callable[[], object] = lambda: None) -> Iterator[T]:
        """Yield the events until the channel is closed. A later call goes on where this one was left.

        `while_waiting` runs between waits, and may raise to give up.
        """
        while self._end is None:
            try:
                item = self._queue.get(timeout=WAIT_STEP)
            except queue.Empty:
                while_waiting()
                continue
            if isinstance(item, _End):
                self._end = item
            else:
                yield item
        if self._end.error:
            raise self._end.error


class SerialThread:
    """A thread that runs the functions posted to it, one after the other. It ends when this object is dropped.

    Unlike an executor's `submit`, `post` takes no lock, so a finaliser may call it during garbage collection.
    """

    def __init__(self, name: str) -> None:
        self._name = name
        self._functions: queue.SimpleQueue[Callable[[], object] | None] = queue.SimpleQueue()
        self._thread: threading.Thread | None = None
        self._starting = threading.Lock()
        self.post = self._functions.put  # a posted function must not raise
        # The thread outlives the exit handlers, since one of them may still close a model through it.
        weakref.finalize(self, self._functions.put, None).atexit = False

    def start(self) -> None:
        """Start the thread unless it is running. A forked process has to start its own."""
        with self._starting:
            if not (self._thread and self._thread.is_alive()):
                self._thread = threading.Thread(target=_serve, args=(self._functions,), name=self._name, daemon=True)
                self._thread.start()

    def submit(self, work: Callable[[], T]) -> Future[T]:
        """Run `work` after all that was posted before it, and return the future of its result or its error."""
        future = Future[T]()
        self.start()
        self.post(partial(_settle, future, work))
        return future


def _settle(future: Future[T], work: Callable[[], T]) -> None:
    try:
        future.set_result(work())
    except BaseException as error:
        future.set_exception(error)


def _serve(functions: "queue.SimpleQueue[Callable[[], object] | None]") -> None:
    while function := functions.get():
        function()
        del function  # it may hold the last reference to this thread's owner
