"""A reply while it grows. The worker only queues its events; the app draws and saves them a few times a second."""

import asyncio
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import replace

from llmchat.core.backends.backend import Fit
from llmchat.core.base.events import Event, Finished, Piece, Progress
from llmchat.core.base.utf8 import Utf8Stream
from llmchat.core.history.conversation import Node, Reply
from llmchat.tui.worker import Post

# Every frame is time that the engine's threads do not get, so costly ones, as of a long table, come less often.
FRAME, LONGEST_FRAME = 0.08, 0.3  # seconds
DRAWING_SHARE = 0.025  # of one core
SAVE = 0.5


class Live:
    def __init__(self, node: Node, record: Reply, post: Post, drew: Callable[["Live", bool], object]) -> None:
        """`drew` is told of news, and whether it is time to save them."""
        self.node, self.record = node, record
        self.text = node.content  # a continued reply's text stays until its first piece repeats it
        self.cancel = threading.Event()
        self.progress: Progress | None = None
        self.used: int | None = None
        self.speed = 0.0
        self.pieces = 0
        self.kept = ""  # the text that was saved when it ended
        self._post, self._drew, self._loop = post, drew, asyncio.get_running_loop()
        self._events: deque[tuple[float, Fit | Event]] = deque()
        self._awake = False  # a frame is on its way
        self._stream = Utf8Stream()
        self._worked: float | None = None  # the app's CPU time at the last frame
        self._began, self._saved_at, self._saved = 0.0, time.monotonic(), self.text

    def produce(self, events: Iterator[Fit | Event]) -> Finished:
        """On the worker."""
        first = True
        for event in events:
            self._events.append((time.perf_counter(), event))
            if first and isinstance(event, Piece):  # the first word does not wait for a frame
                first = False
                self._post(lambda: self.drain() and self._drew(self, False))
            if not self._awake:
                self._awake = True
                self._post(self._frame)
        assert isinstance(event, Finished)
        return event

    def drain(self) -> bool:
        news = bool(self._events)
        while self._events:
            moment, event = self._events.popleft()
            if isinstance(event, Fit):
                self.record, self.used = replace(self.record, dropped=event.dropped), event.tokens
            elif isinstance(event, Progress):
                self.progress = event
            elif isinstance(event, Piece):
                self._take(event, moment)
        return news

    def _take(self, piece: Piece, moment: float) -> None:
        self.text = (self.text if self.pieces else "") + self._stream.feed(piece.data)
        self.progress, self.pieces = None, self.pieces + 1
        self.used = self.used and self.used + 1
        if self.pieces <= 2:  # the first may be a prefix, which came before the prompt was read
            self._began = moment
        elif moment > self._began + LONGEST_FRAME:
            self.speed = (self.pieces - 2) / (moment - self._began)

    def _frame(self) -> None:
        now, news = time.thread_time(), self.drain()
        cost, self._worked = now - (self._worked or now), now if news else None
        save = self.text != self._saved and (not news or time.monotonic() > self._saved_at + SAVE)
        if save:
            self._saved, self._saved_at = self.text, time.monotonic()
        if news or save:
            self._drew(self, save)
        self._awake = news
        if news or self._events:
            self._awake = True
            pause = min(max(FRAME, cost / DRAWING_SHARE), LONGEST_FRAME)
            self._loop.call_later(pause, self._post, self._frame)
