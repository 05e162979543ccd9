"""Sharing a text encoder's work among threads.

An encoder's steps are short, so threads that share a pass often wait for each other, and all wait for Python between
two passes. With enough texts, each thread therefore runs whole groups alone. The results are the same, bit for bit.
"""

import queue
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from llmchat.core.engine.cpu.text_encoder import EncoderInput, TextEncoderRunner
from llmchat.core.engine.cpu.thread_pool import ThreadPool
from llmchat.core.values.events import Report
from llmchat.core.weights.encoder.spec import TextEncoder
from llmchat.core.weights.spec import Floats

LEAST_GROUPS = 2  # for each thread; with fewer, some threads would have nothing to do for much of the time

Group = Sequence[EncoderInput]


class ThreadedTextEncoder:
    """A text encoder that runs groups of texts on several threads. One thread at a time may call it."""

    def __init__(self, net: TextEncoder, threads: int, report: Report) -> None:
        self._net, self._threads, self._pool = net, threads, ThreadPool(threads)
        self._together = TextEncoderRunner(net, self._pool)
        self._together.load(report)
        self._executor = ThreadPoolExecutor(threads, "llmchat-encoder")
        self._idle = queue.SimpleQueue[TextEncoderRunner]()

    def run(self, groups: Sequence[Group]) -> list[Floats]:
        """Return the pooled rows of each group."""
        if self._threads == 1 or len(groups) < LEAST_GROUPS * self._threads:
            return [self._together.run(group) for group in groups]
        return list(self._executor.map(self._run_alone, groups))

    def close(self) -> None:
        self._executor.shutdown()
        self._pool.close()

    def _run_alone(self, group: Group) -> Floats:
        try:
            runner = self._idle.get_nowait()
        except queue.Empty:
            runner = TextEncoderRunner(self._net, ThreadPool(1), self._together.weights)
        with np.errstate(all="ignore"):  # the caller reports damage, but its setting holds only on its own thread
            pooled = runner.run(group)
        self._idle.put(runner)
        return pooled
