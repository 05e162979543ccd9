"""The list of conversations, with full-text search."""

import time
from collections.abc import Callable

from llmchat.core.history.conversation import Conversation
from llmchat.core.history.store import Store
from llmchat.tui.widgets.picker import Choice, Picker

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
        return self.value[0] if self.value else None

    def show(self, conversation: int | None = None) -> None:
        if self.display:
            self.reload((conversation, None) if conversation else None)

    def on_option_list_option_highlighted(self) -> None:
        if len(self.choices) == self._limit and self.value == self.choices[-1].value:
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
