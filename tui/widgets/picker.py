"""A list that is narrowed by typing: the sidebar, the palette and the model picker are each one."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from textual import events, on
from textual.app import ComposeResult
from textual.containers import Vertical
from textual.content import Content
from textual.widgets import Input, OptionList
from textual.widgets.option_list import Option

from llmchat.core.text import one_line, printable
from llmchat.tui.render.wrap import shortened


class Field(Input):
    """One line of input that does not blink, so that the app idles, and takes no control characters."""

    def __init__(self, value: str = "", placeholder: str = "", name: str | None = None) -> None:
        super().__init__(printable(value), placeholder=one_line(placeholder), name=name, compact=True)
        self.cursor_blink = False

    def replace(self, text: str, start: int, end: int) -> None:
        super().replace(printable(text), start, end)


@dataclass(frozen=True)
class Choice:
    value: Any  # None for a heading, or for what cannot be chosen
    label: str
    note: str = ""  # at the right
    detail: str = ""  # on a second line


class Picker(Vertical):
    def __init__(self, find: Callable[[str], list[Choice]], choose: Callable[[Any], object], placeholder: str) -> None:
        super().__init__()
        self._find, self._choose = find, choose
        self.choices: list[Choice] = []
        self.field, self._list = Field(placeholder=placeholder), OptionList(compact=True)
        self._list.can_focus = False
        self._query = ""

    def compose(self) -> ComposeResult:
        yield self.field
        yield self._list

    @property
    def value(self) -> Any:
        index = self._list.highlighted
        return None if index is None else self.choices[index].value

    def reload(self, prefer: Any = None) -> None:
        """Stay on the same value or, if that is gone, at the same place."""
        same_query, self._query = self._query == self.field.value, self.field.value
        place = (self._list.highlighted or 0) if same_query else 0
        prefer = prefer or (self.value if same_query else None)
        before, self.choices = self.choices, self._find(self._query.strip()) or [Choice(None, "Nothing found")]
        if self.choices != before:
            self._fill()
        usable = [index for index, choice in enumerate(self.choices) if choice.value is not None]
        self._list.highlighted = min(
            usable, key=lambda index: (self.choices[index].value != prefer, abs(index - place)), default=None
        )

    def _fill(self) -> None:
        width = max(self.size.width - 3, 10)
        self._list.set_options(Option(_prompt(choice, width), disabled=choice.value is None) for choice in self.choices)

    def on_resize(self) -> None:
        index = self._list.highlighted
        self._fill()
        self._list.highlighted = index

    @on(Input.Changed)
    def _narrow(self, event: Input.Changed) -> None:
        event.stop()
        if self._query != self.field.value:
            self.reload()

    @on(Input.Submitted)
    @on(OptionList.OptionSelected)
    def _chosen(self, event: Input.Submitted | OptionList.OptionSelected) -> None:
        event.stop()
        if self.value is not None:
            self._choose(self.value)

    def on_key(self, event: events.Key) -> None:
        moves = {
            "up": self._list.action_cursor_up,
            "down": self._list.action_cursor_down,
            "pageup": self._list.action_page_up,
            "pagedown": self._list.action_page_down,
        }
        if event.key in moves:
            event.stop()
            moves[event.key]()


def _prompt(choice: Choice, width: int) -> Content:
    note = Content.styled(shortened(printable(choice.note), width // 2), "$muted")
    room = width - note.cell_length
    label = Content(shortened(printable(choice.label), room - bool(note)))
    prompt = label.pad_right(room - label.cell_length) + note
    if choice.detail:
        prompt += Content.styled("\n" + shortened(printable(choice.detail), width), "$muted")
    return prompt
