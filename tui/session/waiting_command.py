"""A command, such as /delete, that waits for another program to unlock the store."""

from collections.abc import Callable

from llmchat.core.values.events import Notice
from llmchat.tui.session.deferred_writes import RETRY_EVERY
from llmchat.tui.session.state import State
from llmchat.tui.session.worker import Timer

WAITING = "Waiting for another program to unlock the history. Esc cancels."
GIVEN_UP = "Gave up the command that waited for the history."


class WaitingCommand:
    """Tries a command again and again. It acts on what is in view, so it is given up once that changes."""

    def __init__(self, state: State, in_view: Callable[[], object]) -> None:
        self._state, self._in_view = state, in_view
        self._waiting: tuple[Callable[[], object], object] | None = None  # the command, and what was in view
        self._retry = Timer(state.post, RETRY_EVERY, self._try_again)

    @property
    def active(self) -> bool:
        return self._waiting is not None

    def begin(self, command: Callable[[], object]) -> None:
        """Run the command once more in a moment. It calls this again if the store is still locked."""
        self._waiting = command, self._in_view()
        self._retry.start()
        self._state.tell(Notice(WAITING))

    def give_up(self) -> None:
        self.end()
        self._state.tell(Notice(GIVEN_UP))

    def end(self) -> None:
        self._waiting = None
        self._state.notice = self._state.notice.replace(WAITING, "").strip()

    def _try_again(self) -> None:
        if self._waiting:
            command, was_in_view = self._waiting
            if was_in_view != self._in_view():
                return self.give_up()
            self.end()
            command()
