"""The list of conversations, with full-text search."""

import datetime
from collections.abc import Callable

from textual import events, on

from llmchat.core.history.conversation import Conversation
from llmchat.core.history.search import Hit
from llmchat.core.history.store import Store
from llmchat.tui.session.open_conversation import Mark
from llmchat.tui.widgets.choices import Choice
from llmchat.tui.widgets.picker import Picker

PAGE = 100  # conversations that are fetched at a time
_PERIODS = {0: "Today", 1: "Yesterday", 7: "Last 7 days", 30: "Last 30 days"}  # by the most days ago


def _day(conversation: Conversation) -> datetime.date:
    return datetime.datetime.fromtimestamp(conversation.updated, datetime.UTC).astimezone().date()


def _group(conversation: Conversation, project: str | None) -> str:
    if conversation.pinned:
        return "Pinned"
    if project:
        return f"Project {project}"
    day = _day(conversation)
    ago = (datetime.date.today() - day).days
    return next((name for days, name in _PERIODS.items() if ago <= days), f"{day:%B %Y}")


def _found(hit: Hit) -> Choice:
    conversation = hit.conversation
    return Choice((conversation.id, hit.message), conversation.title, str(_day(conversation)), hit.excerpt)


class Sidebar(Picker):
    """A picker whose values are a conversation and, for a search hit, a message."""

    def __init__(self, store: Store, choose: Callable[[int, int | None], object]) -> None:
        super().__init__(self._conversations, lambda value: choose(*value), "Search all conversations")
        self._store, self._limit = store, PAGE
        self._marks: dict[int, Mark] = {}
        self._titles: list[str] = []
        self.display = False

    @property
    def marked(self) -> int | None:
        return self.list.value[0] if self.list.value else None

    def show(self, conversation: int | None = None) -> None:
        if self.display:
            self.reload((conversation, None) if conversation else None)

    def set_marks(self, marks: dict[int, Mark], titles: list[str]) -> None:
        """Reload the list if the marks or the titles of the open conversations have changed."""
        if (marks, titles) != (self._marks, self._titles):
            self._marks, self._titles = marks, titles
            if not self.field.value:
                self.show()

    @on(events.Key)
    @on(events.MouseScrollDown)
    def _fetch_more(self) -> None:
        if (self.list.index or 0) > self._limit - PAGE // 2 and len(self.list.choices) >= self._limit:
            self._limit += PAGE
            self.reload()

    def _conversations(self, query: str) -> list[Choice]:
        if query:
            return list(map(_found, self._store.search(query, self._limit)))
        choices: list[Choice] = []
        projects, groups = self._store.projects(), dict[str, list[Conversation]]()
        for conversation in self._store.conversations(self._limit):  # a project stands where its newest one would
            groups.setdefault(_group(conversation, projects.get(conversation.id)), []).append(conversation)
        for heading, group in groups.items():
            if choices:
                choices.append(Choice(None, ""))
            choices += [Choice(None, heading), *map(self._listed, group)]
        return choices

    def _listed(self, conversation: Conversation) -> Choice:
        mark = self._marks.get(conversation.id)
        return Choice((conversation.id, None), conversation.title or "Untitled", f"● {mark}" if mark else "", loud=True)
