"""The frame that all dialogs share, and the plain ones: choose from a list, type a line, and confirm."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, ClassVar, TypeVar

from textual import events
from textual.app import App, ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Vertical, VerticalScroll
from textual.content import Content
from textual.screen import ModalScreen
from textual.widgets import Input, Static

from llmchat.core.errors import LlmchatError
from llmchat.core.text import one_line, printable
from llmchat.tui.session.session import Session
from llmchat.tui.session.state import Answer, ModelInUseError
from llmchat.tui.session.wording import worded
from llmchat.tui.widgets.choices import Choice, Choices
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
        """Do the work, and return whether it succeeded. If not, the dialog says why, and keeps what was typed."""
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


class Confirm(Dialog[None]):
    """A text, or the lines of a diff, above a few answers. The first answer should be the one that loses nothing."""

    AUTO_FOCUS = ""

    def __init__(self, title: str, text: str, answers: Sequence[Answer], diff: Sequence[str] = ()) -> None:
        super().__init__(title, f"↑↓ move · {'PgUp PgDn scroll · ' if diff else ''}Enter choose · Esc cancel")
        self._text, self._list = text, Choices(self._chosen)
        self._choices = [Choice(answer, answer.label, answer.note) for answer in answers]
        colours = {"+": "$success", "-": "$error", "@": "$muted"}
        lines = (Content.styled(printable(line).expandtabs(4), colours.get(line[:1], "")) for line in diff)
        self._diff = VerticalScroll(Static(Content("\n").join(lines)), can_focus=False)
        self._diff.display = bool(diff)

    def body(self) -> ComposeResult:
        yield self._diff
        yield Static(Content(one_line(self._text)), classes="question")
        yield self._list

    def on_mount(self) -> None:
        self._list.fill(self._choices)

    def on_key(self, event: events.Key) -> None:
        if step := {"up": -1, "down": 1}.get(event.key):
            self._list.move(step)
        elif step := {"pageup": -1, "pagedown": 1}.get(event.key):
            self._diff.scroll_relative(y=step * self._diff.size.height, animate=False)
        elif event.key == "enter":
            self._chosen()

    def _chosen(self) -> None:
        if self.is_active:
            self.finish()
            self._list.value.choose()


def ask_to_stop_replies(app: App[Any], session: Session, error: ModelInUseError, then: Callable[[], object]) -> None:
    """Ask whether to stop the replies that a change of model would end. If so, stop them and do `then`."""

    def stop() -> None:
        try:
            session.stop_replies()
        except LlmchatError as problem:
            return session.complain(problem)
        then()

    answers = [Answer("Keep the model, and let it write", lambda: None), Answer("Stop, and change the model", stop)]
    dialog = Confirm("Change the model?", f"{error} What is written so far is kept.", answers)
    check = partial(session.loader.check_name, error.model)  # a mistyped name must stop no reply
    session.file_worker.submit(check, lambda _: app.push_screen(dialog), session.complain)
