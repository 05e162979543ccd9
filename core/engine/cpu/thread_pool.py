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
from llmchat.core.engine.cpu.kernels.jit import Kernel, address_of
from llmchat.core.engine.cpu.plan import CountValues, Plan, Table
from llmchat.core.engine.cpu.thread_count import ThreadCount
from llmchat.core.system.memory import allocate

Entry = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_void_p)  # ctypes drops the GIL for the call
Arguments = ctypes.c_int64 * schedule.ROW  # made much faster than an array of NumPy's
Counters = ctypes.c_int64 * schedule.COUNTERS

if sys.platform == "win32":
    _sleep, NAP = ctypes.windll.kernel32.Sleep, 0  # milliseconds; 0 yields
else:
    _sleep, NAP = ctypes.CDLL(None).usleep, 20  # microseconds
SLEEP = ctypes.cast(_sleep, ctypes.c_void_p).value or 0


def call(kernel: Kernel, *arguments: Any) -> None:
    """Run a kernel of one unit that needs no scratch memory, on this thread."""
    Entry(kernel.address)(Arguments(*kernel.words(*arguments)), 0, None)


Run = tuple[Table, object, object]  # the table and the counters, which must stay alive, and the arguments of `work`


class ThreadPool:
    """The calling thread and `threads - 1` others, which sleep between plans."""

    def __init__(self, threads: int) -> None:
        self.threads, self._in_use = threads, ThreadCount(threads)
        self._scratch = _scratch()
        self._scratch_address = address_of(self._scratch)
        self._queues: list[queue.SimpleQueue[Run | None]] = [queue.SimpleQueue() for _ in range(threads - 1)]
        for runs in self._queues:
            threading.Thread(target=_serve, args=(runs, _scratch()), name="llmchat-engine", daemon=True).start()
        self.close = weakref.finalize(self, _dismiss, self._queues)

    def run(self, plan: Plan, counts: CountValues | None = None) -> None:
        table = plan.table(counts or {})
        threads, counters = self._in_use.threads, Counters()
        words = Arguments(table.address, ctypes.addressof(counters), threads, SLEEP, NAP)
        entry = Entry(schedule.work.address)
        start, cpu_start = time.perf_counter(), time.process_time()
        try:
            for runs in self._queues[: threads - 1]:
                runs.put((table, counters, words))
        finally:  # even on Ctrl-C: the others must not still be writing when we return
            entry(words, len(table.words), self._scratch_address)
        self._in_use.note(time.perf_counter() - start, time.process_time() - cpu_start)


def _scratch() -> NDArray[np.uint8]:
    return allocate(max(matmul.SCRATCH, attention.SCRATCH, recurrent.SCRATCH), np.uint8)


def _serve(runs: "queue.SimpleQueue[Run | None]", scratch: NDArray[np.uint8]) -> None:
    while run := runs.get():
        table, _, words = run
        Entry(schedule.work.address)(words, len(table.words) - 1, address_of(scratch))  # only the caller waits


def _dismiss(queues: "list[queue.SimpleQueue[Run | None]]") -> None:
    for runs in queues:
        runs.put(None)
