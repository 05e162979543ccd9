"""A standing pool of threads, which runs plans."""

import ctypes
import queue
import sys
import threading
import time
import weakref
from typing import Any

import numpy as np
from numpy.typing import NDArray

from llmchat.core.engine.cpu.kernels import attention, matmul, recurrent, schedule
from llmchat.core.engine.cpu.kernels.jit import Kernel
from llmchat.core.engine.cpu.plan import Counts, Plan, Words
from llmchat.core.engine.cpu.thread_count import ThreadCount
from llmchat.core.system.memory import allocate

Entry = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_void_p)  # ctypes drops the GIL for the call

if sys.platform == "win32":
    _sleep, NAP = ctypes.windll.kernel32.Sleep, 0  # milliseconds; 0 yields
else:
    _sleep, NAP = ctypes.CDLL(None).usleep, 20  # microseconds
SLEEP = ctypes.cast(_sleep, ctypes.c_void_p).value


def call(kernel: Kernel, *arguments: Any) -> None:
    """Run a kernel of one unit that needs no scratch memory, on this thread."""
    words = np.array(kernel.words(*arguments), np.int64)
    Entry(kernel.address)(words.ctypes.data, 0, None)


Job = tuple[Words, Words, Words]  # a plan's table, its counters, and the arguments of `work`


class ThreadPool:
    """The calling thread and `threads - 1` others, which sleep between plans."""

    def __init__(self, threads: int) -> None:
        self.threads, self._in_use = threads, ThreadCount(threads)
        self._scratch = _scratch()
        self._queues: list[queue.SimpleQueue[Job | None]] = [queue.SimpleQueue() for _ in range(threads - 1)]
        for jobs in self._queues:
            threading.Thread(target=_serve, args=(jobs, _scratch()), name="llmchat-engine", daemon=True).start()
        self.close = weakref.finalize(self, _dismiss, self._queues)

    def run(self, plan: Plan, counts: Counts | None = None) -> None:
        table = plan.table(counts or {})
        threads, counters = self._in_use.threads, np.zeros(schedule.COUNTERS, np.int64)
        words = np.array(schedule.work.words(table, counters, threads, SLEEP, NAP), np.int64)
        entry = Entry(schedule.work.address)
        start, cpu_start = time.perf_counter(), time.process_time()
        try:
            for jobs in self._queues[: threads - 1]:
                jobs.put((table, counters, words))
        finally:  # even on Ctrl-C: the others must not still be writing when we return
            entry(words.ctypes.data, len(table), self._scratch.ctypes.data)
        self._in_use.note(time.perf_counter() - start, time.process_time() - cpu_start)


def _scratch() -> NDArray[np.uint8]:
    return allocate(max(matmul.SCRATCH, attention.SCRATCH, recurrent.SCRATCH), np.uint8)


def _serve(jobs: "queue.SimpleQueue[Job | None]", scratch: NDArray[np.uint8]) -> None:
    while job := jobs.get():
        table, _, words = job
        Entry(schedule.work.address)(words.ctypes.data, len(table) - 1, scratch.ctypes.data)  # only the caller waits


def _dismiss(queues: "list[queue.SimpleQueue[Job | None]]") -> None:
    for jobs in queues:
        jobs.put(None)
