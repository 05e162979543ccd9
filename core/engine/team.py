"""A standing team of threads, and the plans that it runs."""

import ctypes
import queue
import sys
import threading
import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from llmchat.core.base.memory import allocate
from llmchat.core.engine.headcount import Headcount
from llmchat.core.engine.kernels import attention, matmul, schedule
from llmchat.core.engine.kernels.jit import Kernel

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


class Plan:
    """Kernel calls, written down once and then run as often as needed, without Python between them."""

    def __init__(self) -> None:
        self.kernels: list[Kernel] = []
        self._steps: list[list[int]] = []
        self._alive: list[object] = []  # the steps hold only addresses
        self._units = 0
        self._together_since: int | None = None

    def add(self, kernel: Kernel, units: int, *arguments: Any) -> None:
        first, self._units = self._units, self._units + units
        after = first if self._together_since is None else self._together_since
        self.kernels.append(kernel)
        self._steps.append([first, self._units, after, *kernel.words(*arguments)])
        self._alive.append(arguments)

    @contextmanager
    def together(self) -> Iterator[None]:
        """Steps that do not wait for each other."""
        self._together_since = self._units
        yield
        self._together_since = None

    @cached_property
    def table(self) -> NDArray[np.int64]:
        table = np.zeros((len(self._steps) + 1, schedule.STEP), np.int64)
        for row, kernel, words in zip(table, self.kernels, self._steps, strict=False):
            row[: len(words) + 1] = [kernel.address, *words]
        table[-1, schedule.AFTER] = self._units  # an empty step that waits for all the others
        return table


Job = tuple[Plan, NDArray[np.int64], NDArray[np.int64]]  # the plan, its counters, and the arguments of `work`


class Team:
    """The calling thread and `threads - 1` others, which sleep between plans."""

    def __init__(self, threads: int) -> None:
        self.threads, self._headcount = threads, Headcount(threads)
        self._scratch = _scratch()
        self._queues: list[queue.SimpleQueue[Job | None]] = [queue.SimpleQueue() for _ in range(threads - 1)]
        for jobs in self._queues:
            threading.Thread(target=_serve, args=(jobs, _scratch()), name="llmchat-engine", daemon=True).start()
        self.close = weakref.finalize(self, _dismiss, self._queues)

    def run(self, plan: Plan) -> None:
        threads, counters = self._headcount.threads, np.zeros(schedule.COUNTERS, np.int64)
        words = np.array(schedule.work.words(plan.table, counters, threads, SLEEP, NAP), np.int64)
        entry, steps = Entry(schedule.work.address), len(plan.table)
        start, cpu_start = time.perf_counter(), time.process_time()
        try:
            for jobs in self._queues[: threads - 1]:
                jobs.put((plan, counters, words))
        finally:  # even on Ctrl-C: the others must not still be writing when we return
            entry(words.ctypes.data, steps, self._scratch.ctypes.data)
        self._headcount.note(time.perf_counter() - start, time.process_time() - cpu_start)


def _scratch() -> NDArray[np.uint8]:
    return allocate(max(matmul.SCRATCH, attention.SCRATCH), np.uint8)


def _serve(jobs: "queue.SimpleQueue[Job | None]", scratch: NDArray[np.uint8]) -> None:
    while job := jobs.get():
        plan, _, words = job
        Entry(schedule.work.address)(words.ctypes.data, len(plan.table) - 1, scratch.ctypes.data)


def _dismiss(queues: "list[queue.SimpleQueue[Job | None]]") -> None:
    for jobs in queues:
        jobs.put(None)
