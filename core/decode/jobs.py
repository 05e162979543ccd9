"""Work for the scheduler. A job is passive: it says which tokens it needs read, and is handed their logits."""

import threading
from collections.abc import Callable, Sequence
from typing import Any

from llmchat.core.engine.embedded import ahead_of
from llmchat.core.values.events import Notice, Progress
from llmchat.core.weights.spec import Floats


class Job:
    """A plain job only prefills: it gets its tokens into the KV cache."""

    def __init__(self, tokens: Sequence[int], cancel: threading.Event, *, max_chunk: int | None = None) -> None:
        self.tokens, self.cancel = list(tokens), cancel
        self.max_chunk = max_chunk  # the most tokens in one pass, and so between two checks of `cancel`
        self.next_row = len(tokens)  # the position of the first token whose logits it still needs
        self.events: list[Any] = []  # those that its reader has not been sent yet
        self.done = False
        self.error: BaseException | None = None
        self.with_pictures: list[int] = []  # the first tokens again, with `Embedded` ones where pictures stand
        # Runs one stage of encoding the pictures from this position on, and returns its progress, or None when done.
        self.encode: Callable[[int], Progress | Notice | None] = lambda start: None

        # Its state in the scheduler:
        self.paused = False  # its reader is far behind
        self.waits_for_memory = False
        self.was_preempted = False  # it is a reply that had to give its KV cache up, and has one again
        self.deadline: int | None = None  # of its prefill; the earliest goes first

    @property
    def inputs(self) -> list[int]:
        """The tokens as the engine reads them."""
        return self.with_pictures + self.tokens[len(self.with_pictures) :] if self.with_pictures else self.tokens

    def begin(self) -> None:
        """Start the job. This is called once, when the scheduler gets it."""

    def prepare(self, start: int) -> bool:
        """Return whether its tokens from `start` on can be read. If not, run one stage of encoding its pictures.

        Pictures are encoded between passes: within one, a damaged picture would fail the other jobs too.
        """
        if progress := self.encode(start):
            self.events.append(progress)
        return progress is None

    def chunk_end(self, stop: int) -> int:
        """Return the first position from `stop` on that does not split tokens which attend to each other."""
        return stop + ahead_of(self.with_pictures[stop - 1]) if stop <= len(self.with_pictures) else stop

    def read(self, start: int, stop: int, rows: Floats) -> None:
        """Take the result of a pass over `tokens[start:stop]`: the logits after those from `next_row` on."""
        if stop < len(self.tokens):
            self.events.append(Progress("prompt", stop, len(self.tokens)))
        else:
            self.done = True

    def end(self) -> None:
        """Add the last events. This is called once, when the job is done or cancelled, but not if it failed."""

    def fail(self, error: BaseException) -> None:
        self.error, self.done = self.error or error, True


class Scoring(Job):
    """A job whose events are the logits after each token from `first_row` on, one array for each pass."""

    def __init__(self, tokens: Sequence[int], first_row: int, cancel: threading.Event) -> None:
        super().__init__(tokens, cancel)
        self.next_row = first_row

    def read(self, start: int, stop: int, rows: Floats) -> None:
        if len(rows):
            self.events.append(rows)
            self.next_row, self.done = stop, stop == len(self.tokens)
        else:
            super().read(start, stop, rows)


class FailOnError:
    """A context in which an error fails these jobs instead of being raised, so that the other jobs go on."""

    def __init__(self, *jobs: Job) -> None:
        self._jobs = jobs

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        if error is not None:
            for job in self._jobs:
                job.fail(error)
        return True
