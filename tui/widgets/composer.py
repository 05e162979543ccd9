"""The box that a message is written in."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from rich.style import Style
from textual import events
from textual.widgets import TextArea
from textual.widgets.text_area import Edit, EditResult, Location

from llmchat.core.text import printable
from llmchat.tui.widgets.typed_signs import TypedSigns


def typed(text: str) -> str:
    """Return text as a field may hold it: printable, and with newlines where a terminal pasted CR."""
    return printable(text.replace("\r\n", "\n").replace("\r", "\n"))


class Editor(TextArea):
    """Several lines of input that do not blink, so that the app idles, and take no control characters."""

    def __init__(self, text: str = "", placeholder: str = "") -> None:
        self._part_styles: dict[object, Style] = {}
        super().__init__(typed(text), placeholder=placeholder, highlight_cursor_line=False)
        self.cursor_blink = self.match_cursor_bracket = False

    def get_component_rich_style(self, *names: str, partial: bool = False, default: Style | None = None) -> Style:
        """Keep the styles of the cursor and the other parts, which Textual works out again for every letter."""
        if (key := (names, partial, default)) not in self._part_styles:
            self._part_styles[key] = super().get_component_rich_style(*names, partial=partial, default=default)
        return self._part_styles[key]

    def notify_style_update(self) -> None:
        super().notify_style_update()
        self._part_styles.clear()

    async def _on_paste(self, event: events.Paste) -> None:
        event.text = typed(event.text)  # Textual goes on to the handler of the base class
        event.stop()

    def set_text(self, text: str) -> None:
        """Replace the text as one edit, which can be undone."""
        self.history.checkpoint()
        self.replace(typed(text), (0, 0), self.document.end, maintain_selection_offset=False)
        self.history.checkpoint()


class Composer(Editor):
    def __init__(self) -> None:
        super().__init__(placeholder="Write a message, or / for commands")
        self.typed_signs = TypedSigns()
        self._letters = ""  # of the key that is being handled

    async def _on_key(self, event: events.Key) -> None:
        self._letters = event.character or "" if event.is_printable else ""  # the base class goes on to insert them

    def edit(self, edit: Edit) -> EditResult:
        start, end = self._offset(edit.top), self._offset(edit.bottom)
        result = super().edit(edit)
        letters, self._letters = self._letters if edit.text == self._letters else "", ""
        self.typed_signs.edited(start, end, self._offset(result.end_location) - start, letters)
        return result

    def set_text(self, text: str) -> None:
        with self._replacing():
            super().set_text(text)

    def undo(self) -> None:
        with self._replacing():
            super().undo()

    def redo(self) -> None:
        with self._replacing():
            super().redo()

    def complete(self, text: str) -> None:
        """Change only the end of the text, so that a typed @ stays typed."""
        same = os.path.commonprefix([self.text, text])  # noqa: RUF071  # these are texts, not paths
        start = same.count("\n"), len(same.rpartition("\n")[2])
        self.history.checkpoint()
        self.replace(typed(text[len(same) :]), start, self.document.end, maintain_selection_offset=False)
        self.history.checkpoint()

    @contextmanager
    def _replacing(self) -> Iterator[None]:
        old, offsets = self.text, self.typed_signs.offsets
        yield
        self.typed_signs.replaced(old, self.text, offsets)

    def _offset(self, location: Location) -> int:
        row, column = location
        return sum(map(len, self.document.lines[:row])) + row + column

    @property
    def between_words(self) -> bool:
        row, column = self.cursor_location
        return not self.document[row][:column][-1:].strip()

    @property
    def at_top(self) -> bool:
        return self.navigator.is_first_wrapped_line(self.cursor_location)

    @property
    def at_bottom(self) -> bool:
        return self.navigator.is_last_wrapped_line(self.cursor_location)
