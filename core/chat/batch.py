"""Many turns at once, in order. Each has a thread, and the backend lets threads share its passes."""

import queue
import threading
from collections.abc import Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import closing, suppress

from llmchat.core.backends.backend import Backend
from llmchat.core.chat.outcome import Outcome
from llmchat.core.chat.turn import Turn
from llmchat.core.errors import LlmchatError
from llmchat.core.values.events import Finished

AHEAD = 8  # finished replies for each thread that may wait behind a long one
WAKE = 0.1  # seconds; Windows lets Ctrl-C through only between two waits

Result = Finished | LlmchatError


def run_batch(backend: Backend, turns: Iterable[Turn | LlmchatError], parallel: int) -> Generator[Result]:
    """A mistake, given or met, takes its turn's place. Closing the generator stops the rest.

    `turns` is read on another thread and only a little ahead, so a result never waits for more input.
    """
    pending: queue.SimpleQueue[Future[Result] | BaseException | None] = queue.SimpleQueue()
    room, stop = threading.Semaphore(AHEAD * parallel), threading.Event()
    pool = ThreadPoolExecutor(parallel, thread_name_prefix="llmchat-batch")

    def read() -> None:
        try:
            for turn in turns:
                room.acquire()
                pending.put(pool.submit(_answer, backend, turn, stop))  # which raises once the pool is shut down
            pending.put(None)
        except BaseException as error:
            pending.put(error)

    def next_pending() -> Future[Result] | BaseException | None:
        while True:
            with suppress(queue.Empty):
                return pending.get(timeout=WAKE)

    threading.Thread(target=read, name="llmchat-batch-input", daemon=True).start()
    try:
        while (future := next_pending()) is not None:
            if isinstance(future, BaseException):
                raise future
            while not future.done():
                wait([future], WAKE)
            yield future.result()
            room.release()
    finally:
        stop.set()
        pool.shutdown(cancel_futures=True)
        room.release()


def _answer(backend: Backend, turn: Turn | LlmchatError, stop: threading.Event) -> Result:
    if isinstance(turn, LlmchatError):
        return turn
    outcome = Outcome()
    try:
        with closing(turn.stopped_by(stop).run(backend)) as events:
            for event in events:
                outcome.add(event)
        return outcome.result()
    except LlmchatError as error:
        return error
