"""A list that is narrowed by typing: the sidebar, the palette and the model picker are each one."""

import textwrap
from collections.abc import Callable
from typing import Any

from textual import events, on
from textual.app import ComposeResult
from textual.containers import Vertical
from textual.widgets import Input

from llmchat.core.errors import LlmchatError
from llmchat.core.text import one_line, printable
from llmchat.tui.widgets.choices import Choice, Choices

ERROR_WIDTH = 30  # which the narrowest list holds
USUAL_ROWS = 16  # of a page, for keys that come before the list is first laid out


class Field(Input):
    """One line of input that does not blink, so that the app idles, and takes no control characters."""

    def __init__(self, value: str = "", placeholder: str = "", name: str | None = None) -> None:
        super().__init__(printable(value), placeholder=one_line(placeholder), name=name)
        self.cursor_blink = False

    def replace(self, text: str, start: int, end: int) -> None:
        super().replace(printable(text), start, end)


class Picker(Vertical):
    def __init__(self, find: Callable[[str], list[Choice]], choose: Callable[[Any], object], placeholder: str) -> None:
        super().__init__()
        self._find, self._choose = find, choose
        self.field, self.list = Field(placeholder=placeholder), Choices(self._chosen)
        self._query = ""

    def compose(self) -> ComposeResult:
        yield self.field
        yield self.list

    def reload(self, prefer: Any = None) -> None:
        """Fill the list anew, and stay on the same value or, if that is gone, at the same place."""
        same_query, self._query = self._query == self.field.value, self.field.value
        try:
            choices = self._find(self._query.strip()) or [Choice(None, "Nothing found")]
        except LlmchatError as error:
            choices = [Choice(None, line) for line in textwrap.wrap(str(error), ERROR_WIDTH)]
        place, marked = (self.list.index or 0, self.list.value) if same_query else (0, None)
        self.list.fill(choices, place, prefer or marked)

    @on(Input.Changed)
    def _narrow(self, event: Input.Changed) -> None:
        event.stop()
        if self._query != self.field.value:
            self.reload()

    @on(Input.Submitted)
    def _submitted(self, event: Input.Submitted) -> None:
        event.stop()
        self._chosen()

    def _chosen(self) -> None:
        if self.list.value is not None:
            self._choose(self.list.value)

    def on_key(self, event: events.Key) -> None:
        page = self.list.size.height or USUAL_ROWS
        if step := {"up": -1, "down": 1, "pageup": -page, "pagedown": page}.get(event.key):
            event.stop()
            self.list.move(step)
