"""Work for the scheduler. A job is passive: it says which tokens it needs read, and is handed their logits."""

import threading
from collections.abc import Callable, Sequence
from typing import Any

from llmchat.core.engine.embedded import ahead_of
from llmchat.core.values.events import Notice, Progress
from llmchat.core.weights.spec import Floats


class Job:
    """By itself it only gets its tokens into the cache."""

    def __init__(self, tokens: Sequence[int], cancel: threading.Event, *, max_chunk: int | None = None) -> None:
        self.tokens, self.cancel = list(tokens), cancel
        self.max_chunk = max_chunk  # tokens in one pass, and so between two looks at `cancel`
        self.next_row = len(tokens)  # the place of the first token that it still needs the logits after
        self.events: list[Any] = []  # for its reader; the scheduler takes them away
        self.done = False
        self.with_pictures: list[int] = []  # the first tokens again, with `Embedded` ones where pictures stand
        # Does one stage of encoding the pictures from this token on, and tells how far that is; None if they are ready.
        self.encode: Callable[[int], Progress | Notice | None] = lambda start: None

    @property
    def inputs(self) -> list[int]:
        """The tokens as the engine reads them."""
        return self.with_pictures + self.tokens[len(self.with_pictures) :] if self.with_pictures else self.tokens

    def begin(self) -> None:
        """Called once, when the scheduler gets it."""

    def prepare(self, start: int) -> bool:
        """Whether its tokens from `start` on can be read. If not, it has come one stage closer to that.

        Pictures are encoded between passes: within one, a damaged picture would fail the other jobs too.
        """
        if progress := self.encode(start):
            self.events.append(progress)
        return progress is None

    def chunk_end(self, stop: int) -> int:
        """The first place from `stop` on where a pass may end: not between tokens that see each other."""
        return stop + ahead_of(self.with_pictures[stop - 1]) if stop <= len(self.with_pictures) else stop

    def read(self, start: int, stop: int, rows: Floats) -> None:
        """A pass has read `tokens[start:stop]`. The rows are the logits after those from `next_row` on."""
        if stop < len(self.tokens):
            self.events.append(Progress("prompt", stop, len(self.tokens)))
        else:
            self.done = True

    def end(self) -> None:
        """Called once, when it is done or cancelled."""


class Scoring(Job):
    """Its events are the rows of logits after each token from `first_row` on, an array for each pass."""

    def __init__(self, tokens: Sequence[int], first_row: int, cancel: threading.Event) -> None:
        super().__init__(tokens, cancel)
        self.next_row = first_row

    def read(self, start: int, stop: int, rows: Floats) -> None:
        if len(rows):
            self.events.append(rows)
            self.next_row, self.done = stop, stop == len(self.tokens)
        else:
            super().read(start, stop, rows)
