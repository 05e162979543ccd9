"""A form for the conversation's options."""

from typing import ClassVar

from textual import events
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, VerticalScroll
from textual.content import Content
from textual.widgets import Label

from llmchat.core.config.options import ReplyOptions
from llmchat.tui.screens.dialogs import Dialog
from llmchat.tui.session.options import EDITABLE, shown, spelling, with_typed
from llmchat.tui.session.session import Session
from llmchat.tui.widgets.picker import Field


class OptionsForm(Dialog[None]):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("up", "app.focus_previous", priority=True),
        Binding("down", "app.focus_next", priority=True),
    ]

    def __init__(self, session: Session) -> None:
        super().__init__("Settings of this conversation", "↑↓ move · Enter apply · Esc cancel")
        self._session = session
        setup, backend = session.chat.setup, session.backend
        self._given = {name: shown(value) for name, value in (setup.model.given() | setup.options.given()).items()}
        usual = vars(session.settings.reply.over(backend.defaults if backend else ReplyOptions()).filled())
        usual["context"] = backend and backend.context
        self._fields = {name: Field(self._given.get(name, ""), shown(usual.get(name)), name) for name in EDITABLE}
        if setup.model.server:  # it has its own defaults, and loads the model in its own way
            for name, field in self._fields.items():
                field.disabled = EDITABLE[name].local
                field.placeholder = "unavailable on a server" if field.disabled else ""

    def body(self) -> ComposeResult:
        with VerticalScroll(can_focus=False):
            for name, field in self._fields.items():
                yield Horizontal(Label(Content(spelling(name))), field)

    def on_descendant_focus(self, event: events.DescendantFocus) -> None:
        option = EDITABLE[event.widget.name or ""]
        more = 'Several: "one", "two"' if option.repeatable else ", ".join(option.choices)
        self.note(f"{option.help[0].upper()}{option.help[1:]}. {more}")

    def on_input_submitted(self) -> None:
        typed = {name: f.value.strip() for name, f in self._fields.items() if f.value != self._given.get(name, "")}
        if self.attempt(lambda: self._session.configure(with_typed(self._session.chat.setup, typed))):
            self.finish()
