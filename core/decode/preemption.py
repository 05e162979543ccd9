"""Sharing out memory for the KV cache. When it runs short, a job is preempted, and later prefills its tokens again."""

from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from llmchat.core.decode.generation import Generation
from llmchat.core.decode.jobs import FailOnError, Job
from llmchat.core.engine.sequences import TokenSequence
from llmchat.core.errors import BusyError, LlmchatError

if TYPE_CHECKING:  # it brings in numba
    from llmchat.core.engine.engine import Engine


class CacheAllotter:
    """Gives each job a sequence with room for its tokens. Paused jobs give way first, and then the youngest."""

    def __init__(self, engine: "Engine", on_release: Callable[[Generation], None]) -> None:
        self._engine, self._on_release = engine, on_release
        self._jobs: list[Job] = []  # the oldest first
        self._sequences: dict[Job, TokenSequence] = {}
        self._admitted: set[Job] = set()  # those that have had their memory at some time

    def add(self, job: Job) -> None:
        self._jobs.append(job)

    def remove(self, job: Job) -> None:
        self._jobs.remove(job)
        self._admitted.discard(job)
        self._release(job)
        self._retry_waiting()

    def allot(self, jobs: list[Job]) -> dict[Job, TokenSequence]:
        """Return the sequence of each of these jobs that has the memory for all its tokens."""
        stalled = all(job.waits_for_memory or job.paused for job in self._jobs)
        if stalled or any(job.paused for job in self._sequences):  # a paused job's memory can be taken
            self._retry_waiting()
        for job in jobs:
            if not job.waits_for_memory:
                with FailOnError(job):
                    self._reserve(job)
                if job.done:
                    self._release(job)
        return {job: self._sequences[job] for job in jobs if job in self._sequences}

    def _reserve(self, job: Job) -> None:
        lost_its_cache = isinstance(job, Generation) and job in self._admitted and job not in self._sequences
        if job not in self._sequences:
            self._sequences[job] = self._engine.sequence()
            self._sequences[job].rewind(job.inputs[: job.next_row + 1])
        while not (job.waits_for_memory or job.done):
            try:
                self._sequences[job].reserve(len(job.tokens))
            except BusyError as shortage:
                self._make_room(job, shortage)
            else:
                job.was_preempted |= lost_its_cache
                self._admitted.add(job)
                return

    def _make_room(self, job: Job, shortage: BusyError) -> None:
        """Preempt one job, which may be this one. If that cannot help, cut the reply short or raise."""
        holders = [other for other in self._jobs if other in self._sequences]
        if holders != [job] and len(job.tokens) <= self._engine.capacity():
            self._release(next((other for other in holders if other.paused), holders[-1]))
        elif isinstance(job, Generation) and job.made:
            job.cut_short()
        else:
            raise shortage

    def _release(self, job: Job) -> None:
        job.waits_for_memory, job.deadline = True, None
        # Being out of files or memory, or a failed card, may lose a cache, but must not keep a job from ending.
        if sequence := self._sequences.pop(job, None):
            with suppress(OSError, LlmchatError):
                sequence.close()
        if isinstance(job, Generation):
            with suppress(OSError, LlmchatError):  # it closes the draft model's sequence
                self._on_release(job)

    def _retry_waiting(self) -> None:
        for job in self._jobs:
            job.waits_for_memory = False
