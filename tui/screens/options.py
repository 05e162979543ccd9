"""A form for the conversation's options."""

from typing import ClassVar

from textual import events
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, Vertical, VerticalScroll
from textual.content import Content
from textual.widgets import Label, Static

from llmchat.core.config.options import ReplyOptions
from llmchat.core.errors import LlmchatError
from llmchat.tui.screens.dialogs import Dialog, ask_to_stop_replies
from llmchat.tui.session.options import EDITABLE, shown, spelling, with_typed
from llmchat.tui.session.session import Session
from llmchat.tui.session.state import ModelInUseError
from llmchat.tui.widgets.picker import Field

RARE = [name for name, option in EDITABLE.items() if option.sampler and not option.common]

# What holds for an option that has no value, where its help does not end in "(default: ...)".
UNSET = {
    "max_tokens": "no limit",
    "seed": "a new one for each reply",
    "long": "ask when files take long",
    "no_speculate": "false",
    "tokenizer": "the model's own",
    "quant": "q8_0, or a GGUF file's own",
    "context": "the model's own",
}


class Fold(Static, can_focus=True):
    """The row that shows or hides the rows below it, with Enter or a click."""

    def __init__(self, rows: list[Horizontal], *, is_open: bool) -> None:
        super().__init__(classes="fold")
        self._rows = rows  # mounted when they are first shown, since that is half of the form's time
        self.below = Vertical(*rows if is_open else (), classes="rare")
        self.below.display = is_open

    def render(self) -> str:
        return f"{'▾' if self.below.display else '▸'} {len(RARE)} rarely used samplers"

    async def on_key(self, event: events.Key) -> None:
        if event.key in ("enter", "space"):
            await self.on_click()

    async def on_click(self) -> None:
        if not self.below.children:
            await self.below.mount_all(self._rows)
        self.below.display = not self.below.display
        self.call_after_refresh(self.scroll_visible, animate=False, top=True)
        self.refresh()


class OptionsForm(Dialog[None]):
    """A form whose fields hold what the conversation has set. An empty field shows the value in force."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("up", "move(-1)", priority=True),
        Binding("down", "move(1)", priority=True),
    ]

    def __init__(self, session: Session) -> None:
        super().__init__("Settings of this conversation; /default keeps them", "↑↓ move · Enter apply · Esc cancel")
        self._session = session
        setup = session.chat.setup
        self._given = {name: shown(value) for name, value in (setup.model.given() | setup.options.given()).items()}
        self._fields = {name: Field(self._given.get(name, ""), text, name) for name, text in _in_force(session).items()}
        for name, field in self._fields.items():
            field.disabled = bool(setup.model.server) and EDITABLE[name].local

    def body(self) -> ComposeResult:
        rows = {name: Horizontal(Label(Content(spelling(name))), field) for name, field in self._fields.items()}
        is_open = any(name in RARE for name in self._session.chat.options.given())
        fold = Fold([rows.pop(name) for name in RARE], is_open=is_open)
        yield VerticalScroll(*rows.values(), fold, fold.below, can_focus=False)

    def action_move(self, step: int) -> None:
        """Go by the order of the rows. Textual goes by their positions, which rows just unfolded do not have yet."""
        rows = [row for row in self.query("Field, Fold") if not row.disabled and all(n.display for n in row.ancestors)]
        at = rows.index(self.focused) if self.focused in rows else 0
        self.set_focus(rows[(at + step) % len(rows)])

    def on_descendant_focus(self, event: events.DescendantFocus) -> None:
        if option := EDITABLE.get(event.widget.name or ""):
            more = 'Several: "one", "two"' if option.repeatable else ", ".join(option.choices)
            self.note(f"{option.help[0].upper()}{option.help[1:]}. {more}")
        else:
            self.note("Enter shows or hides them.")

    def on_input_submitted(self) -> None:
        typed = {name: f.value.strip() for name, f in self._fields.items() if f.value != self._given.get(name, "")}
        try:
            self._session.configure(with_typed(self._session.chat.setup, typed))
        except ModelInUseError as error:
            ask_to_stop_replies(self.app, self._session, error, self.on_input_submitted)
        except LlmchatError as error:
            self.complain(error)
        else:
            self.finish()


def _in_force(session: Session) -> dict[str, str]:
    """Return, for each option, what holds unless the conversation sets it."""
    backend, from_file = session.backend, session.settings.reply
    options = from_file.over(backend.defaults if backend else ReplyOptions())
    values = options.given() | {"context": backend and backend.context}
    if session.chat.setup.model.server:  # it has its own defaults, and loads the model in its own way
        unset = {name: "the server's own" for name, option in EDITABLE.items() if option.sampler or name == "context"}
        unset |= {name: "unavailable on a server" for name, option in EDITABLE.items() if option.local}
    else:
        unset = {name: shown(option.default) for name, option in EDITABLE.items() if option.default is not None}
        from llmchat.core.system.limits import default_threads  # only here, since psutil is slow to import

        unset["threads"] = str(default_threads())
    return {name: shown(values.get(name)) or unset.get(name) or _unset(name) for name in EDITABLE}


def _unset(name: str) -> str:
    return UNSET.get(name) or EDITABLE[name].help.partition("(default: ")[2].removesuffix(")") or "none"
