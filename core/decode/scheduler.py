"""The one loop around the engine: it gathers the tokens of all jobs into passes. A lone chat is a batch of one.

It has a thread of its own, and only that touches the engine. So there are no locks, and a reader's Ctrl-C never lands
in the middle of a pass. A pass runs only when some reader is about to wait, and then the others' jobs ride along.
"""

import time
from collections.abc import Callable, Generator, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any

from llmchat.core.decode.generation import Generation
from llmchat.core.decode.jobs import Job
from llmchat.core.decode.mailbox import Mailbox
from llmchat.core.decode.speculative.drafter import Drafter
from llmchat.core.decode.speculative.tree import DraftTree
from llmchat.core.engine.sequences import CLOSED, Span, TokenSequence
from llmchat.core.errors import BusyError, LlmchatError
from llmchat.core.weights.spec import Floats

if TYPE_CHECKING:  # it brings in numba
    from llmchat.core.engine.engine import Engine

AHEAD = 4  # passes that a job may run ahead of its reader; then it pauses
SHARED_PREFILL_CHUNK = (
    32  # prompt tokens in a pass that also writes replies, which wait that much longer for each token
)
MOST_ROWS = 32  # of logits, for one job in one pass: a row can be a megabyte
# A reply whose tokens take this long to pick, as under an ambiguous grammar, leaves the others so many times as long.
SLOW_PICK_SECONDS, OTHERS_SHARE = 0.05, 9


@dataclass(eq=False)
class Task:
    """A job and its reader. The reader writes only `asked`."""

    job: Job
    deliveries: SimpleQueue[list[Any] | BaseException | None] = field(default_factory=SimpleQueue)  # None is the end
    asked: int = 0  # deliveries that the reader has taken or is waiting for
    delivered: int = 0
    sequence: TokenSequence | None = None  # None while it holds no memory
    waits: bool = False  # for memory
    held_memory: bool = False  # at any time
    came_back: bool = False  # it is a reply that had to give its memory up, and has it again
    deadline: int = 0  # orders the prompts
    rests_until: float = 0.0  # while others want passes

    def wanted(self, lead: int) -> bool:
        """Whether it calls for a pass."""
        writing = isinstance(self.job, Generation) and self.job.made > 0
        return self.delivered - self.asked < (lead if writing else 0)

    @property
    def paused(self) -> bool:
        """One that came back runs to its end, or two that are read in turns would take each other's memory for ever."""
        return self.delivered - self.asked >= AHEAD and not self.came_back


class Scheduler:
    """Any thread may call `run` and `close`."""

    def __init__(self, engine: "Engine", drafter: Drafter, max_chunk: int) -> None:
        self._engine, self._drafter, self._max_chunk = engine, drafter, max_chunk
        self.lead = 1  # passes that a reply is written ahead, so that the engine need not wait for a reader to wake
        self._mailbox = Mailbox("llmchat-scheduler")
        self._tasks: list[Task] = []  # the oldest first
        self._step_posted = self._closed = False
        self._prompt_tokens = 0  # read so far: the clock of the deadlines

    def run(self, job: Job, *, first: Callable[[], object]) -> Generator[Any]:
        """The job's events. Closing the generator drops the job. `first` may use the engine before the job does."""
        task = Task(job)
        self._mailbox.start()
        try:
            self._mailbox.post(partial(self._add, task, first))
            while True:
                task.asked += 1
                if task.wanted(self.lead):
                    self._mailbox.post(self._wake)
                delivery = task.deliveries.get()
                if delivery is None:
                    return
                if isinstance(delivery, BaseException):
                    raise delivery
                yield from delivery
        finally:
            self._mailbox.post(partial(self._remove, task))

    def close(self, last: Callable[[], object]) -> None:
        """Fail the jobs that are left, and close the engine. `last` is the last to use it."""

        def close() -> None:
            if self._closed:
                return
            self._closed = True
            for task in list(self._tasks):
                self._remove(task, LlmchatError(CLOSED))
            try:
                last()
            finally:
                self._drafter.close()
                self._engine.close()

        self._mailbox.call(close)

    def _add(self, task: Task, first: Callable[[], object]) -> None:
        self._tasks.append(task)
        with self._failing(task):
            if self._closed:
                raise LlmchatError(CLOSED)
            task.job.begin()
            first()
            if task.job.events or task.job.done:
                self._deliver(task)

    def _wake(self) -> None:
        """The step queues behind whatever else was posted, so jobs come and go between any two passes."""
        if not self._step_posted and any(task.wanted(self.lead) for task in self._tasks):
            self._step_posted = True
            self._mailbox.post(self._step)

    def _step(self) -> None:
        self._step_posted = False
        with self._failing(*self._tasks):
            for task in list(self._tasks):
                if task.job.cancel.is_set():
                    with self._failing(task):
                        task.job.done = True
                        self._deliver(task)
            if any(task.wanted(self.lead) for task in self._tasks):
                self._pass()
        self._wake()

    def _pass(self) -> None:
        """A token and a draft for each reply that is being written, and slices of the prompts."""
        stalled = all(task.waits or task.paused for task in self._tasks)
        if stalled or any(task.paused and task.sequence for task in self._tasks):  # that memory could be had
            self._retry_waiting()
        awake = self._awake()  # asked once: a reader may come back at any moment
        for task in awake:
            if not task.waits:
                with self._failing(task):
                    self._find_memory(task)
        ready = {task: task.sequence for task in awake if task.sequence}
        writing = {
            task: task.job
            for task, sequence in ready.items()
            if isinstance(task.job, Generation) and task.job.made and len(sequence.tokens) == task.job.next_row
        }
        budget = SHARED_PREFILL_CHUNK if writing else self._max_chunk
        slices = self._slices({task: ready[task] for task in ready if task not in writing}, budget)
        if not (writing or slices):
            return

        # A prompt's slice uses up all the arithmetic that guesses would get for free.
        replies = list(writing.values())
        drafts = [DraftTree.bare(reply.tokens[-1]) for reply in replies] if slices else self._drafter.draft(replies)
        trees = {task: _within_memory(ready[task], draft) for task, draft in zip(writing, drafts, strict=True)}
        spans = {task: _span(ready[task], tree) for task, tree in trees.items()} | slices
        with self._failing(*spans):
            began = time.perf_counter()
            outputs = self._engine.forward(list(spans.values()))
            seconds = time.perf_counter() - began
            for (task, span), (logits, hidden) in zip(spans.items(), outputs, strict=True):
                with self._failing(task):
                    if task in writing:
                        path = _verify(task, writing[task], trees[task], logits)
                        self._drafter.note_path(writing[task], hidden[path])
                        seconds += _keep(span, path)
                    else:
                        stop = len(span.sequence.tokens)
                        task.job.read(stop - len(span.tokens), stop, logits)
                    self._deliver(task)
            if not slices and any(reply.speculates for reply in replies):
                self._drafter.note_pass(sum(len(span.tokens) for span in spans.values()), seconds)

    def _awake(self) -> list[Task]:
        awake, now = [task for task in self._tasks if not task.paused], time.perf_counter()
        rested = [task for task in awake if task.rests_until <= now]
        others_can_run = len(rested) < len(awake) and any(task.wanted(self.lead) and not task.waits for task in rested)
        return rested if others_can_run else awake

    def _slices(self, readers: dict[Task, TokenSequence], budget: int) -> dict[Task, Span]:
        """By deadline, so a short prompt overtakes a long one, but cannot hold it back for ever."""
        slices: dict[Task, Span] = {}
        started: list[list[int]] = []  # each slice's first token, with all before it
        for task in sorted(readers, key=lambda task: task.deadline):
            if budget <= 0:
                break
            job, sequence = task.job, readers[task]
            start = sequence.rewind(job.inputs[: job.next_row + 1])  # others may have read more of it meanwhile
            stop = min(len(job.tokens), start + min(budget, job.max_chunk or budget), job.next_row + MOST_ROWS)
            if start < job.next_row and job.inputs[: start + 1] in started:
                continue  # it gets these tokens from the other's cache
            with self._failing(task):
                if not job.prepare(start):
                    self._deliver(task)
                    break  # one picture at a time, or all would be late, and hold their memory together
                stop = job.chunk_end(stop)
                started.append(job.inputs[: start + 1])
                slices[task] = Span(sequence, job.inputs[start:stop], rows=max(0, stop - job.next_row))
                budget -= stop - start
                self._prompt_tokens += stop - start
        return slices

    def _find_memory(self, task: Task) -> None:
        """For all the tokens that it has. Paused and younger tasks give way, and read theirs again later."""
        job, is_new = task.job, task.sequence is None
        if task.sequence is None:
            task.sequence = self._engine.sequence()
            cached = task.sequence.rewind(job.inputs[: job.next_row + 1])
            task.deadline = self._prompt_tokens + len(job.tokens) - cached
        while True:
            try:
                task.sequence.reserve(len(job.tokens))
                task.came_back |= is_new and task.held_memory and isinstance(job, Generation)
                task.held_memory = True
                return
            except BusyError:
                others = [other for other in self._tasks if other.sequence and other is not task]
                if not others or len(job.tokens) > self._engine.capacity():  # waiting would not help
                    if not (isinstance(job, Generation) and job.made):
                        raise
                    job.cut_short()
                    self._deliver(task)
                    return
                paused = [other for other in others if other.paused]
                youngest = max([task, *others], key=self._tasks.index)
                self._suspend(paused[0] if paused else youngest)
                if task.waits:
                    return

    def _suspend(self, task: Task) -> None:
        task.waits = True
        if task.sequence:
            with suppress(OSError, LlmchatError):  # out of files or memory: that may cost the cache, but not our thread
                task.sequence.close()
            task.sequence = None
        if isinstance(task.job, Generation):
            self._drafter.release(task.job)

    def _retry_waiting(self) -> None:
        for task in self._tasks:
            task.waits = False

    def _deliver(self, task: Task) -> None:
        job = task.job
        if job.done:
            job.end()
            self._suspend(task)  # first, so that whoever hears of the end finds the memory free
        events, job.events = job.events, []
        task.delivered += 1
        task.deliveries.put(events)
        if job.done:
            self._remove(task)

    def _remove(self, task: Task, error: BaseException | None = None) -> None:
        if task in self._tasks:
            self._tasks.remove(task)
            self._suspend(task)
            self._retry_waiting()
            task.deliveries.put(error)

    def _failing(self, *tasks: Task) -> "_Failing":
        return _Failing(tasks, self._remove)


class _Failing:
    """Within it, an error ends these tasks, and is raised to their readers. The other tasks go on.

    It is entered several times for each token, which `contextmanager` would make dearer.
    """

    def __init__(self, tasks: Iterable[Task], remove: Callable[[Task, BaseException], None]) -> None:
        self._tasks, self._remove = tasks, remove

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        if error is not None:
            for task in self._tasks:
                self._remove(task, error)
        return True


def _verify(task: Task, reply: Generation, draft: DraftTree, rows: Floats) -> list[int]:
    began = time.thread_time()
    path = reply.verify(draft, rows)
    if (seconds := time.thread_time() - began) > SLOW_PICK_SECONDS:
        task.rests_until = time.perf_counter() + OTHERS_SHARE * seconds
    return path


def _within_memory(sequence: TokenSequence, draft: DraftTree) -> DraftTree:
    try:
        sequence.reserve(len(sequence.tokens) + draft.depth)
    except BusyError:
        return DraftTree.bare(draft.tokens[0])
    return draft


def _span(sequence: TokenSequence, draft: DraftTree) -> Span:
    return Span(sequence, draft.tokens, draft.parents if len(draft.tokens) > 1 else None, rows=len(draft.tokens))


def _keep(span: Span, path: list[int]) -> float:
    """Returns the seconds that it took, which are part of what guesses cost."""
    began = time.perf_counter()
    if span.parents:
        span.sequence.keep(path)
    return time.perf_counter() - began
