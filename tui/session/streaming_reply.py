"""A reply while it grows. The worker only queues its events; the app draws and saves them a few times a second."""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from contextlib import closing
from typing import Literal

from llmchat.core.backends.backend import Backend, Fit
from llmchat.core.chat.recorder import Recorder
from llmchat.core.chat.turn import TurnEvent
from llmchat.core.values.events import Finished, Piece, Progress
from llmchat.tui.session.worker import Post

# Every frame is time that the engine's threads do not get, so costly ones, as of a long table, come less often.
FRAME, LONGEST_FRAME = 0.08, 0.3  # seconds
DRAWING_SHARE = 0.025  # of one core
UNTIMED_PIECES = 2  # the first may be a reply's given start, which came before the prompt was read

Activity = Literal["thinking", "answering", "calling"]  # the last: writing a tool call


class StreamingReply:
    def __init__(self, recorder: Recorder, post: Post, frame: Callable[["StreamingReply"], bool]) -> None:
        """`frame` takes the news and shows them, and returns whether there were any."""
        self.recorder, self.signals = recorder, recorder.turn.signals
        self.progress: Progress | None = None
        self.tokens: int | None = None  # in the prompt and the reply so far
        self.speed = 0.0
        self.activity: Activity = "answering"
        self._post, self._show, self._loop = post, frame, asyncio.get_running_loop()
        self._events: deque[tuple[float, TurnEvent]] = deque()
        self._awake = False  # a frame is on its way
        self._worked: float | None = None  # the app's CPU time at the last frame
        self._pieces, self._began = 0, 0.0

    def produce(self, backend: Backend) -> Finished | None:
        """On the worker. Returns the end of the last reply."""
        first, finished = True, None
        with closing(self.recorder.turn.run(backend)) as events:
            for event in events:
                self._events.append((time.perf_counter(), event))
                if isinstance(event, Finished):
                    finished = event
                elif first and isinstance(event, Piece):  # the first word does not wait for a frame
                    first = False
                    self._post(lambda: self._show(self))
                if not self._awake:
                    self._awake = True
                    self._post(self._frame)
        return finished

    def news(self) -> list[TurnEvent]:
        events = []
        while self._events:
            moment, event = self._events.popleft()
            events.append(event)
            self.activity, self.progress = _activity(event), None
            if isinstance(event, Fit):
                self.tokens, self._pieces = event.tokens, 0
                self.progress = Progress("prompt", 0, 0)  # the first report may be long in coming, as after a picture
            elif isinstance(event, Piece) or self.activity == "calling":
                self._count(moment)
            elif isinstance(event, Progress):
                self.progress = event
        return events

    def _count(self, moment: float) -> None:
        self._pieces += 1
        if self.tokens:
            self.tokens += 1
        if self._pieces <= UNTIMED_PIECES:
            self._began = moment
        elif moment > self._began + LONGEST_FRAME:
            self.speed = (self._pieces - UNTIMED_PIECES) / (moment - self._began)

    def _frame(self) -> None:
        """Show the news, and ask for the next frame. After one without news, the worker asks with its next event."""
        now = time.thread_time()
        cost = 0.0 if self._worked is None else now - self._worked  # of the last frame, with Textual's painting
        self._awake = news = self._show(self)
        self._worked = now if news else None
        if (news or self._events) and not self.recorder.ended:  # nothing takes the events that follow a stop
            self._awake = True
            pause = min(max(FRAME, cost / DRAWING_SHARE), LONGEST_FRAME)
            self._loop.call_later(pause, self._post, self._frame)


def _activity(event: TurnEvent) -> Activity:
    if isinstance(event, Piece) and event.reasoning:
        return "thinking"
    return "calling" if isinstance(event, Progress) and event.stage == "call" else "answering"
