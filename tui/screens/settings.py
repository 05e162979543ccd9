"""A form for the conversation's options, made from the same tables as the command line's."""

import json
import os
from dataclasses import replace
from typing import Any, ClassVar

from textual import events
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, VerticalScroll
from textual.content import Content
from textual.widgets import Label

from llmchat.core.base.errors import LlmchatError
from llmchat.core.base.options import ModelOptions, ReplyOptions, nearest
from llmchat.core.history.conversation import Setup
from llmchat.tui.screens.dialogs import Dialog
from llmchat.tui.session import Session
from llmchat.tui.widgets.picker import Field

_LOADING = ("context", "threads", "quant", "format", "draft_model")  # changing one of these loads the model again
_FIRST = ("temp", "max_tokens", "seed", "top_k", "top_p", "min_p", "repeat_penalty", "stop", "grammar", "json_schema")
_ALL = ReplyOptions.table() | ModelOptions.table()
FIELDS = {name: _ALL[name] for name in (*_FIRST, *_LOADING, *ReplyOptions.table())}
_LOCAL = (*_LOADING[1:], "no_speculate")


def _shown(value: object) -> str:
    if isinstance(value, tuple | bool):
        return json.dumps(value, ensure_ascii=False).removeprefix("[").removesuffix("]")
    return "" if value is None else str(value)


def _parsed(name: str, text: str) -> Any:
    option = FIELDS[name]
    if not text:
        return None
    if option.kind is bool:
        return {"true": True, "false": False}.get(text.lower(), text)
    if option.repeatable and text.startswith('"'):
        try:
            return json.loads(f"[{text}]")
        except (ValueError, RecursionError):
            raise LlmchatError(f'{name} takes one text, or several in quotes: "one", "two\\n".') from None
    return os.path.abspath(text) if name in ("grammar", "json_schema") and os.path.isfile(text) else text


def with_typed(setup: Setup, typed: dict[str, str]) -> Setup:
    """Empty text gives an option its default."""
    for name in typed.keys() - FIELDS.keys():
        raise LlmchatError(f"There is no setting {name}; the nearest is {nearest(name, FIELDS).replace('_', '-')}.")
    values = {name: _parsed(name, text) for name, text in typed.items()}
    model = setup.model.given() | {name: values.pop(name) for name in _LOADING if name in values}
    kept = ReplyOptions(**setup.options.given() | dict.fromkeys(values))
    return replace(setup, model=ModelOptions(**model), options=ReplyOptions(**values).over(kept))


class Settings(Dialog[None]):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("up", "app.focus_previous", priority=True),
        Binding("down", "app.focus_next", priority=True),
    ]

    def __init__(self, session: Session) -> None:
        super().__init__("Settings of this conversation", "↑↓ move · Enter apply · Esc cancel")
        self._session = session
        setup, model = session.chat.setup, session.host.model
        self._given = {name: _shown(value) for name, value in (setup.model.given() | setup.options.given()).items()}
        usual = vars(session.settings.reply.over(model.defaults if model else ReplyOptions()).filled())
        usual["context"] = model and model.context
        self._fields = {name: Field(self._given.get(name, ""), _shown(usual.get(name)), name) for name in FIELDS}
        for name, field in self._fields.items() if setup.model.server else ():
            field.disabled = name in _LOCAL
            field.placeholder = "unavailable on a server" * field.disabled

    def body(self) -> ComposeResult:
        with VerticalScroll(can_focus=False):
            for name, field in self._fields.items():
                yield Horizontal(Label(Content(name.replace("_", "-"))), field)

    def on_descendant_focus(self, event: events.DescendantFocus) -> None:
        option = FIELDS[event.widget.name or ""]
        more = " or ".join(option.choices) or 'Several: "one", "two"' * option.repeatable
        self.note(f"{option.help[0].upper()}{option.help[1:]}. {more}")

    def on_input_submitted(self) -> None:
        typed = {name: f.value.strip() for name, f in self._fields.items() if f.value != self._given.get(name, "")}
        if self.attempt(lambda: self._session.configure(with_typed(self._session.chat.setup, typed))):
            self.finish()
