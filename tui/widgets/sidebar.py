"""The list of conversations, with full-text search."""

import time
from collections.abc import Callable

from textual import events, on

from llmchat.core.history.conversation import Conversation
from llmchat.core.history.store import Store
from llmchat.tui.widgets.choices import Choice
from llmchat.tui.widgets.picker import Picker

PAGE = 100
_AGES = ((365 * 86400, "y"), (30 * 86400, "mo"), (86400, "d"), (3600, "h"), (60, "m"))


def _age(conversation: Conversation) -> str:
    seconds = time.time() - conversation.updated
    return next((f"{seconds // length:.0f}{unit}" for length, unit in _AGES if seconds >= length), "now")


class Sidebar(Picker):
    """A choice's value is a conversation and, for a search hit, a message."""

    def __init__(self, store: Store, choose: Callable[[int, int | None], object]) -> None:
        super().__init__(self._conversations, lambda value: choose(*value), "Search all conversations")
        self._store, self._limit = store, PAGE
        self.display = False

    @property
    def marked(self) -> int | None:
        return self.list.value[0] if self.list.value else None

    def show(self, conversation: int | None = None) -> None:
        if self.display:
            self.reload((conversation, None) if conversation else None)

    @on(events.Key)
    @on(events.MouseScrollDown)
    def _fetch_more(self) -> None:
        if (self.list.index or 0) > self._limit - PAGE // 2 and len(self.list.choices) == self._limit:
            self._limit += PAGE
            self.reload()

    def _conversations(self, query: str) -> list[Choice]:
        if not query:
            saved = self._store.conversations(self._limit)
            return [Choice((each.id, None), each.title or "Untitled", _age(each)) for each in saved]
        return [
            Choice((hit.conversation.id, hit.message), hit.conversation.title, _age(hit.conversation), hit.excerpt)
            for hit in self._store.search(query, self._limit)
        ]
