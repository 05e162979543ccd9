"""The thread that drives the scheduler for readers on other threads, with back-pressure.

Only this thread touches the engine. So there are no locks, and a reader's Ctrl-C never lands in the middle of a pass.
A pass runs only when some reader is about to wait, and the other readers' jobs then share it.
"""

import time
from collections.abc import Callable, Generator
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

from llmchat.core.decode.generation import Generation
from llmchat.core.decode.jobs import FailOnError, Job
from llmchat.core.decode.scheduler import Scheduler, foreground_first
from llmchat.core.decode.speculative.drafter import Drafter
from llmchat.core.engine.sequences import CLOSED
from llmchat.core.errors import LlmchatError
from llmchat.core.system.threads import Channel, SerialThread, wait_for

if TYPE_CHECKING:  # it brings in numba
    from llmchat.core.engine.engine import Engine

MAX_UNREAD_PASSES = 4  # that a job may run ahead of its reader before it pauses
# A reply whose sampling takes this long, as under an ambiguous grammar, then leaves the others so many times as long.
SLOW_SAMPLING_SECONDS, OTHERS_SHARE = 0.05, 9


@dataclass(eq=False)
class _Reader:
    """The way from a job to the thread that reads it. That thread writes only `asked`."""

    channel: Channel[list[Any]] = field(default_factory=Channel)  # one delivery of events for each pass
    asked: int = 0  # deliveries that it has taken or is waiting for
    delivered: int = 0
    rests_until: float = 0.0  # its job stays out of passes until then, if other jobs want them

    @property
    def unread(self) -> int:
        return self.delivered - self.asked


class SchedulerThread:
    """A scheduler on a thread of its own. Any thread may call `run` and `close`."""

    def __init__(self, engine: "Engine", drafter: Drafter) -> None:
        self.lead = 1  # passes that a reply is decoded ahead, so that the engine need not wait for its reader to wake
        self._engine, self._drafter = engine, drafter
        self._scheduler = Scheduler(engine, drafter)
        self._thread = SerialThread("llmchat-scheduler")
        self._readers: dict[Job, _Reader] = {}  # the oldest first
        self._step_posted = self._closed = False

    def run(self, job: Job, *, first: Callable[[], object]) -> Generator[Any]:
        """Yield the job's events. Closing the generator drops the job. `first` may use the engine before the job."""
        reader = _Reader(asked=1)
        self._thread.start()
        try:
            self._thread.post(partial(self._add, job, reader, first))
            for events in reader.channel.read():
                yield from events
                reader.asked += 1
                if self._wants_pass(job, reader):
                    self._thread.post(self._post_step)
        finally:
            self._thread.post(partial(self._remove, job))

    def call_soon(self, work: Callable[[], object]) -> None:
        """Have `work` use the engine between two passes, without waiting for it."""
        self._thread.submit(lambda: self._closed or work())

    def close(self, last: Callable[[], object]) -> None:
        """Fail the jobs that are left, call `last`, and close the engine."""
        wait_for(self._thread.submit(partial(self._close, last)))

    def _close(self, last: Callable[[], object]) -> None:
        if self._closed:
            return
        self._closed = True
        for job in list(self._readers):
            job.fail(LlmchatError(CLOSED))
            self._deliver(job)
        try:
            last()
        finally:
            self._drafter.close()
            self._engine.close()

    def _add(self, job: Job, reader: _Reader, first: Callable[[], object]) -> None:
        self._readers[job] = reader
        self._scheduler.add(job)
        with FailOnError(job):
            if self._closed:
                raise LlmchatError(CLOSED)
            job.begin()
            first()
        if job.events or job.done:
            self._deliver(job)
        self._post_step()

    def _remove(self, job: Job) -> None:
        if self._readers.pop(job, None):
            self._scheduler.remove(job)

    def _wants_pass(self, job: Job, reader: _Reader) -> bool:
        is_decoding = isinstance(job, Generation) and job.made > 0
        return reader.unread < (self.lead if is_decoding else 0)

    def _any_wants_pass(self) -> bool:
        return any(self._wants_pass(job, reader) for job, reader in self._readers.items())

    def _post_step(self) -> None:
        """Queue a step behind whatever else was posted, so that jobs can come and go between any two passes."""
        if not self._step_posted and self._any_wants_pass():
            self._step_posted = True
            self._thread.post(self._step)

    def _step(self) -> None:
        self._step_posted = False
        for job in [job for job in self._readers if job.cancel.is_set()]:
            job.done = True
            self._deliver(job)
        served: list[Job] = []
        with FailOnError(*self._readers):
            if self._any_wants_pass():
                served = self._scheduler.step(foreground_first(self._runnable()))
        for job, reader in list(self._readers.items()):
            if job in served and isinstance(job, Generation) and job.sampling_seconds > SLOW_SAMPLING_SECONDS:
                reader.rests_until = time.perf_counter() + OTHERS_SHARE * job.sampling_seconds
            if job in served or job.events or job.done:
                self._deliver(job)
        self._post_step()

    def _runnable(self) -> list[Job]:
        """Pause the jobs whose readers are far behind, and return the others, without any that should rest."""
        for job, reader in self._readers.items():
            # A job that was preempted runs to its end; otherwise two that are read in turns could evict each other
            # for ever.
            job.paused = reader.unread >= MAX_UNREAD_PASSES and not job.was_preempted
        awake, now = [job for job in self._readers if not job.paused], time.perf_counter()
        rested = [job for job in awake if self._readers[job].rests_until <= now]
        others_can_run = any(self._wants_pass(job, self._readers[job]) and not job.waits_for_memory for job in rested)
        return rested if others_can_run else awake

    def _deliver(self, job: Job) -> None:
        """Send a job's new events to its reader, or its error."""
        reader = self._readers[job]
        if job.done:
            if not job.error:
                with FailOnError(job):
                    job.end()
            self._remove(job)  # first, so that whoever hears of the end finds the memory free
        error, job.error = job.error, None  # its traceback refers to the job
        if not error:
            events, job.events = job.events, []
            reader.delivered += 1
            reader.channel.put(events)
        if job.done:
            reader.channel.close(error)
