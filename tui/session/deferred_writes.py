"""Small changes to the store, such as a pin, that wait for another program to unlock it."""

from collections import deque
from collections.abc import Callable

from llmchat.core.errors import StoreLockedError
from llmchat.tui.session.worker import Post, Timer, nothing

RETRY_EVERY = 0.2  # seconds


class DeferredWrites:
    """Makes changes in the order that the user asked for them, without making a key wait."""

    def __init__(self, post: Post, say: Callable[[str], object]) -> None:
        self._waiting: deque[tuple[Callable[[], object], Callable[[], object]]] = deque()
        self._retry, self._say = Timer(post, RETRY_EVERY, self._write_waiting), say

    def add(self, write: Callable[[], object], done: Callable[[], object] = nothing) -> None:
        """Run `write` now, or else once the store is free, and then `done`."""
        self._waiting.append((write, done))
        self._write_waiting()
        if self._waiting:
            self._say("Another program has the history locked. This is saved as soon as it is free.")

    def finish(self) -> None:
        """Make the changes that still wait, before quitting. Raises if the store is still locked."""
        while self._waiting:
            self._write_next()

    def _write_waiting(self) -> None:
        try:
            while self._waiting:
                self._write_next()()
        except StoreLockedError:
            pass
        finally:
            if self._waiting:
                self._retry.start()

    def _write_next(self) -> Callable[[], object]:
        """Make the oldest change, and return its `done`. Only a locked store is a reason to try it again."""
        write, done = self._waiting.popleft()
        try:
            write()
        except StoreLockedError:
            self._waiting.appendleft((write, done))
            raise
        return done
