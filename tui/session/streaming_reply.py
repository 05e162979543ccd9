"""A reply while it grows. Its thread only queues events; the app's thread draws and saves them a few times a second."""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import replace
from typing import Literal

from llmchat.core.backends.backend import Fit
from llmchat.core.chat.recorder import Recorder
from llmchat.core.chat.turn import TurnEvent
from llmchat.core.errors import LlmchatError, StoreLockedError
from llmchat.core.values.events import Finished, Notice, Piece, Progress
from llmchat.tui.session.state import State

# Every frame is time that the engine's threads do not get, so costly ones, as of a long table, come less often.
FRAME, LONGEST_FRAME = 0.08, 0.3  # seconds
DRAWING_SHARE = 0.025  # of one core
STATUS_EVERY = 0.5  # seconds between two drawings of more than the reply's text
UNTIMED_PIECES = 2  # the first may be a reply's given start, which came before the prompt was read

Activity = Literal["thinking", "answering", "calling"]  # the last: writing a tool call


class StreamingReply:
    """The one owner of a running turn: it starts the thread, feeds the recorder, and ends both.

    While another program has the store locked, the reply goes on, and its end waits until it can be saved.
    """

    def __init__(
        self,
        state: State,
        recorder: Recorder,
        tell: Callable[[Notice | LlmchatError], object],
        ended: Callable[["StreamingReply"], object],
    ) -> None:
        self.request, self.signals = recorder.turn.request, recorder.turn.signals
        self.progress: Progress | None = None
        self.tokens: int | None = None  # in the prompt and the reply so far
        self.speed = 0.0
        self.activity: Activity = "answering"
        self.waits_for_store = False
        self.keeps_question = False  # even if the reply ends before its first word
        # How it ended:
        self.stopped = self.took_question_back = False
        self.problem: LlmchatError | None = None

        self._state, self._recorder, self._tell, self._on_end = state, recorder, tell, ended
        self._model, self._loop = state.loader.options, asyncio.get_running_loop()
        self._events: deque[tuple[float, TurnEvent]] = deque()
        self._thread_ended = self._ended = self._frame_is_due = False
        self._cpu_time: float | None = None  # of the app's thread, at the last frame
        self._status_due, self._status_lags = 0.0, False
        self._pieces, self._timed_from = 0, 0.0
        state.worker.submit(self._produce, self._thread_finished, self._thread_failed, parallel=True)

    def stop(self) -> None:
        """End it now, without waiting for its thread. If the store is locked, this raises, and it ends later."""
        self.signals.cancel.set()
        self.stopped = True
        self._end()

    def save(self) -> None:
        """Store what is due, while the event loop cannot run. A failure is met again when it does."""
        with suppress(LlmchatError):
            self._take_events()
            self._recorder.save()

    def _produce(self) -> Finished | None:
        """Run the turn on its own thread, and return the end of its last reply."""
        if self.signals.cancel.is_set():
            return None
        first, finished = True, None
        turn = replace(self._recorder.turn, asks_before_long_wait=True)
        with closing(turn.run(self._state.loader.loaded(self._model))) as events:
            for event in events:
                self._events.append((time.perf_counter(), event))
                if isinstance(event, Finished):
                    finished = event
                elif first and isinstance(event, Piece):  # the first word does not wait for a frame
                    first = False
                    self._state.post(self._update)
                if not self._frame_is_due:
                    self._frame_is_due = True
                    self._state.post(self._frame)
        return finished

    def _thread_failed(self, problem: LlmchatError) -> None:
        if not self.stopped:
            self.problem = self.problem or problem
        self._thread_finished(None)

    def _thread_finished(self, finished: Finished | None) -> None:
        self._thread_ended = True
        if not self._ended:
            if finished and finished.invalid:
                self.problem = LlmchatError(finished.invalid)
            self._frame()
        elif finished:
            with suppress(LlmchatError):  # only counts are lost
                self._recorder.complete_record(finished)
            self._state.changed()

    def _frame(self) -> None:
        """Update, and plan the next frame. After a frame without events, the thread asks for one with its next."""
        now = time.thread_time()
        cost = 0.0 if self._cpu_time is None else now - self._cpu_time  # of the last frame, with Textual's painting
        self._frame_is_due = had_events = self._update()
        self._cpu_time = now if had_events else None
        if (had_events or self._events or self.waits_for_store or self._status_lags) and not self._ended:
            self._frame_is_due = True
            unhurried = self.signals.background.is_set() or self.waits_for_store
            pause = LONGEST_FRAME if unhurried else min(max(FRAME, cost / DRAWING_SHARE), LONGEST_FRAME)
            self._loop.call_later(pause, self._state.post, self._frame)

    def _update(self) -> bool:
        """Take, save and draw the new events, and end the reply if it is over. Returns whether there were any."""
        had_events = bool(self._events)
        try:
            if self._ended or self._thread_ended or self.stopped:
                self._end()
                return False
            self._take_events()
            self._recorder.save(now=not had_events)
            self.waits_for_store = False
        except StoreLockedError:
            self.waits_for_store = True
        except LlmchatError as error:  # the reply goes on, and the next save may work
            self._tell(error)
        if self.signals.background.is_set():
            return had_events
        if time.monotonic() > self._status_due:
            self._status_due, self._status_lags = time.monotonic() + STATUS_EVERY, False
            self._state.changed()
        elif had_events:
            self._status_lags = True
            self._state.grew()
        return had_events

    def _take_events(self) -> None:
        """Hand the queued events to the recorder. One that the locked store refuses stays first in the queue."""
        self._recorder.model = self._state.loader.name
        while self._events:
            try:
                self._recorder.take(self._events[0][1])
            except StoreLockedError:
                raise
            except LlmchatError as error:  # a message was not stored, so no more may follow it
                self.signals.cancel.set()
                self.problem = error
            self._note(*self._events.popleft())
        self._recorder.show()

    def _note(self, moment: float, event: TurnEvent) -> None:
        """Keep the status line's facts up to date."""
        before = self.activity, self.progress
        self.activity, self.progress = _activity(event), None
        if isinstance(event, Fit):
            self.tokens, self._pieces = event.tokens, 0
            self.progress = Progress("prompt", 0, 0)  # the first report may be long in coming, as after a picture
        elif isinstance(event, Piece) or self.activity == "calling":
            self._count_token(moment)
        elif isinstance(event, Progress):
            self.progress = event
        elif isinstance(event, Notice):
            self._tell(event)
        if (self.activity, self.progress) != before or not isinstance(event, Piece | Progress):
            self._status_due = 0.0

    def _count_token(self, moment: float) -> None:
        self._pieces += 1
        if self.tokens:
            self.tokens += 1
        if self._pieces <= UNTIMED_PIECES:
            self._timed_from = moment
        elif moment > self._timed_from + LONGEST_FRAME:
            self.speed = (self._pieces - UNTIMED_PIECES) / (moment - self._timed_from)

    def _end(self) -> None:
        if self._ended:
            return
        try:
            self._take_events()
            self.took_question_back = self._recorder.end(stopped=self.stopped, take_back=not self.keeps_question)
        except StoreLockedError:
            raise
        except LlmchatError as error:
            self.problem = error
        self._ended = True
        self._on_end(self)


def _activity(event: TurnEvent) -> Activity:
    if isinstance(event, Piece) and event.reasoning:
        return "thinking"
    return "calling" if isinstance(event, Progress) and event.stage == "call" else "answering"
