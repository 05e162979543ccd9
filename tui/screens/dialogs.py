"""The frame that all dialogs share, and the two plain ones: choose from a list, and type a line."""

from collections.abc import Callable
from typing import Any, ClassVar, TypeVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Vertical
from textual.content import Content
from textual.screen import ModalScreen
from textual.widgets import Input, Static

from llmchat.core.errors import LlmchatError
from llmchat.core.text import one_line
from llmchat.tui.session.wording import worded
from llmchat.tui.widgets.choices import Choice
from llmchat.tui.widgets.picker import Field, Picker

T = TypeVar("T")


class Dialog(ModalScreen[T]):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape", "close"), Binding("ctrl+c", "close")]
    ALLOW_SELECT = False

    def __init__(self, title: str, keys: str) -> None:
        super().__init__()
        self._frame = Vertical(classes="frame")
        self._frame.border_title, self._frame.border_subtitle = Content(one_line(title)), Content(keys)
        self._note = Static(classes="note")

    def compose(self) -> ComposeResult:
        with self._frame:
            yield from self.body()
            yield self._note

    def body(self) -> ComposeResult:
        yield from ()

    def note(self, text: str, *, error: bool = False) -> None:
        self._note.update(Content(one_line(text)))
        self._note.set_class(error, "error")

    def complain(self, problem: LlmchatError) -> None:
        self.note(worded(problem), error=True)

    def attempt(self, work: Callable[[], object]) -> bool:
        """If it fails, the dialog stays open with what was typed, and says why."""
        try:
            work()
        except LlmchatError as error:
            self.complain(error)
            return False
        return True

    def finish(self, result: T | None = None) -> None:
        if self.is_active:  # a second key may arrive before the dialog is gone
            self.dismiss(result)

    def action_close(self) -> None:
        self.finish()


class Choose(Dialog[Any]):
    KEYS = "↑↓ move · Enter choose · Esc close"

    def __init__(self, title: str, find: Callable[[str], list[Choice]], placeholder: str, typed: str = "") -> None:
        super().__init__(title, self.KEYS)
        self.picker = Picker(find, self.chosen, placeholder)
        self.picker.field.value, self.picker.field.select_on_focus = typed, False

    def body(self) -> ComposeResult:
        yield self.picker

    def on_mount(self) -> None:
        self.picker.field.action_end()
        self.picker.reload()

    def chosen(self, value: Any) -> None:
        self.finish(value)


class Ask(Dialog[None]):
    def __init__(self, title: str, value: str, accept: Callable[[str], object]) -> None:
        super().__init__(title, "Enter accept · Esc cancel")
        self._field, self._accept = Field(value), accept

    def body(self) -> ComposeResult:
        yield self._field

    def on_input_submitted(self, event: Input.Submitted) -> None:
        if self.is_active and event.value.strip() and self.attempt(lambda: self._accept(event.value.strip())):
            self.finish()
