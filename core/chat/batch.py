"""Many turns at once, in order. Each has a thread, and the scheduler batches their forward passes."""

import threading
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing

from llmchat.core.backends.backend import Backend
from llmchat.core.chat.outcome import Outcome
from llmchat.core.chat.turn import Turn
from llmchat.core.errors import LlmchatError
from llmchat.core.system.threads import Channel, wait_for
from llmchat.core.values.events import Finished

AHEAD = 8  # finished replies for each thread that may wait behind a long one

Result = Finished | LlmchatError


def run_batch(backend: Backend, turns: Iterable[Turn | LlmchatError], parallel: int) -> Generator[Result]:
    """Yield each turn's reply or error, in order. An error among `turns` is passed on. Closing it stops the rest.

    `turns` is read on another thread and only a little ahead, so a result never waits for more input.
    """
    room, stop = threading.Semaphore(AHEAD * parallel), threading.Event()
    pool = ThreadPoolExecutor(parallel, thread_name_prefix="llmchat-batch")

    def submitted() -> Iterator[Future[Result]]:
        for turn in turns:
            room.acquire()
            yield pool.submit(_answer, backend, turn, stop)  # which raises once the pool is shut down

    try:
        for future in Channel.fed_by(submitted(), "llmchat-batch-input").read():
            yield wait_for(future)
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
