"""The main screen: it draws the session, and turns keys into commands."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from textual import events, on
from textual.app import ComposeResult
from textual.containers import Horizontal, Vertical
from textual.screen import Screen
from textual.widget import Widget

from llmchat.core.base.errors import LlmchatError
from llmchat.core.base.options import nearest
from llmchat.core.history.conversation import Node
from llmchat.tui import clipboard, commands
from llmchat.tui.actions import chats, messages
from llmchat.tui.chat import Draft
from llmchat.tui.commands import NAMED, Command, Place
from llmchat.tui.keyboard import Stroke
from llmchat.tui.render import status
from llmchat.tui.render.wrap import Line
from llmchat.tui.session import Session
from llmchat.tui.widgets.completions import Completion, Completions
from llmchat.tui.widgets.composer import Composer, typed
from llmchat.tui.widgets.lines import Lines
from llmchat.tui.widgets.sidebar import Sidebar
from llmchat.tui.widgets.transcript import Transcript
from llmchat.tui.worker import Later

SAVE_WITHIN = 0.4  # seconds
MOST_PASTED = 1_000_000  # characters; the composer lays out all of them
ROOMY = 120  # from this width on, the sidebar stays open beside a conversation


class Main(Screen[None]):
    AUTO_FOCUS = "Composer"
    ALLOW_SELECT = False

    def __init__(self, session: Session) -> None:
        super().__init__()
        self.session: Session = session
        session.changed, session.grew = self.redraw, self._draw_transcript
        copy = partial(self.copy, what="the text")
        self.transcript: Transcript = Transcript(self._welcome, self._draw_bars, self._clicked, copy)
        self.composer: Composer = Composer()
        self.sidebar = Sidebar(session.store, lambda *hit: self.attempt(partial(chats.go_to, self, *hit)))
        self.recalled: list[str] = []
        self.recalling = 0
        self.warned = ""  # the notice that was showing when the present command began
        self._completions = Completions(self._complete)
        self._bars = {name: Lines(name) for name in ("title", "notes", "status", "footer")}
        self._shown = ""  # the composer's text when it last agreed with the draft
        self._next_save = Later(session.post, SAVE_WITHIN, lambda: session.chat.save_draft())

    def compose(self) -> ComposeResult:
        yield self._bars["title"]
        with Horizontal():
            yield self.sidebar
            with Vertical():
                yield self.transcript
                yield Vertical(self._bars["notes"], self._completions, self.composer, id="desk")
        yield self._bars["status"]
        yield self._bars["footer"]

    def on_mount(self) -> None:
        self.app.theme_changed_signal.subscribe(self, lambda _: self.redraw())

    @property
    def place(self) -> Place:
        focused = self.focused
        return "reading" if focused is self.transcript else "chats" if focused is self.sidebar.field else "writing"

    @property
    def first(self) -> int:
        """The branch's first message in the transcript."""
        return int(bool(self.session.chat.setup.system))

    # Commands

    def attempt(self, work: Callable[[], object]) -> None:
        self.take_draft()
        try:
            work()
        except LlmchatError as error:
            self.session.complain(str(error))
        self.redraw()

    def run(self, command: Command, argument: str = "") -> None:
        if not command.available(self):
            return self.session.complain(f"/{command.name} needs the built-in engine: it is {commands.UNAVAILABLE}.")
        self.warned, self.session.notice = self.session.notice, ""
        self.attempt(lambda: command.run(self, argument))

    def run_typed(self, name: str, argument: str) -> None:
        """A command that fails stays in the composer, to be put right."""
        if (name := commands.ALIASES.get(name, name)) not in NAMED:
            meant = nearest(name, NAMED)
            raise LlmchatError(f"There is no /{name}; the nearest is /{meant}. To send it as text, write //{name}.")
        chat, text = self.session.chat, self.session.chat.draft.text
        chat.draft = replace(chat.draft, text="")
        self.redraw()
        self.run(NAMED[name], argument.strip())
        if self.session.notice and self.session.failed and argument and not chat.draft.text:
            chat.draft = replace(chat.draft, text=text)

    def open(self, dialog: Screen[Any], chosen: Callable[[Any], object]) -> None:
        self.app.push_screen(dialog, lambda result: None if result is None else self.attempt(lambda: chosen(result)))

    def take(self, stroke: Stroke) -> bool:
        """Whether the key or paste is used up; if not, it goes to the widget that has the focus."""
        self.take_draft()
        if isinstance(stroke, events.Paste):
            return self._refuses(stroke.text)
        if self.place == "writing" and self._completions.handle(stroke.key):
            return True
        if command := commands.for_key(self, stroke.key):
            self.run(command, stroke.key if stroke.key.isdigit() else "")
        return command is not None

    def _refuses(self, pasted: str) -> bool:
        if len(pasted) > MOST_PASTED:
            self.session.complain(f"A paste may hold {MOST_PASTED:,} characters. Attach this one as a file.")
        elif self.place == "reading":
            self.write()
        return len(pasted) > MOST_PASTED

    def _clicked(self, index: int, symbol: str) -> None:
        if symbol in "‹›":
            self.attempt(lambda: messages.switch(self, "", 1 if symbol == "›" else -1, index - self.first))
        else:
            self.transcript.fold(index)

    def copy(self, text: str, what: str) -> None:
        clipboard.copy(self.app, text)
        self.session.say(f"Copied {what}: {len(text):,} characters.")

    def focus_on(self, widget: Widget) -> None:
        self.set_focus(widget, scroll_visible=False)
        self.on_descendant_focus()

    def on_descendant_focus(self) -> None:
        if self.focused and self.place != "reading":
            self.transcript.selected = None
        if self.focused and self.place != "chats" and self.size.width < ROOMY:
            self.sidebar.display = False
        self.redraw()

    def write(self) -> None:
        """Back to the composer and the end of the conversation."""
        self.recalled, self.recalling, self.session.chat.unsent = [], 0, ""
        self.focus_on(self.composer)
        self.transcript.follow()
        if not self.sidebar.field.value:  # the hits of a search stay as they are
            self.sidebar.show(self.session.chat.saved_id)

    # The draft

    @on(Composer.Changed)
    def take_draft(self) -> None:
        chat, text = self.session.chat, self.composer.text
        if text != self._shown:
            self._shown, chat.draft = text, replace(chat.draft, text=text)
            if self.session.notice and not self.session.host.loading:
                self.session.say("")
            self._draft_changed()

    def _draft_changed(self) -> None:
        self._completions.offer(self._offers(self.session.chat.draft))
        self.session.next_prepare.restart()
        self._next_save.start()
        self._draw_bars()

    def _offers(self, draft: Draft) -> list[Completion]:
        name, argument = draft.command or (None, "")
        if name is None:
            return []
        if " " in draft.text:
            complete = NAMED[name].complete if name in NAMED else None
            found = complete(self, argument) if complete and (argument or name not in ("model", "export")) else []
            return [Completion(f"/{name} {each}", each) for each in found if each != argument]
        return [
            Completion(f"/{c.name}" + " " * bool(c.argument), f"/{c.name} {c.argument}", c.help, runs=True)
            if c.available(self)
            else Completion(f"/{c.name}", f"/{c.name}", commands.UNAVAILABLE, runs=True)
            for c in sorted(NAMED.values(), key=lambda c: (c.name != name, not c.when(self), c.name))
            if c.name.startswith(name) or commands.ALIASES.get(name) == c.name
        ]

    def _complete(self, text: str) -> None:
        self.composer.set_text(text)
        self.take_draft()

    # Drawing

    def on_resize(self) -> None:
        self.on_descendant_focus()

    def redraw(self) -> None:
        if not self.composer.is_mounted:
            return
        chat = self.session.chat
        if chat.draft.text != self._shown:
            self._shown = typed(chat.draft.text)
            self.composer.set_text(self._shown)
            chat.draft = replace(chat.draft, text=self._shown)
            self._draft_changed()
        title = "" if chat.editing is None else "Editing: Enter makes a new branch"
        if (self.composer.border_title or "") != title:
            self.composer.border_title = title
        self._draw_transcript()
        self._draw_bars()

    def _draw_transcript(self) -> None:
        chat = self.session.chat
        system = [Node(0, None, "system", chat.setup.system, 0, True, None)] if chat.setup.system else []
        dropped = range(self.first, self.first + chat.dropped)
        self.transcript.update(system + chat.branch, dropped, growing=self.session.replies.live is not None)

    def _draw_bars(self) -> None:
        session, palette, bars = self.session, self.transcript.palette, self._bars
        width = self.size.width
        bars["title"].show([status.title(session, width, palette, self.transcript.raw)])
        bars["notes"].show_all(status.notes(session, self.composer.outer_size.width or width, palette))
        bars["status"].show([status.status(session, width, palette)])
        bars["footer"].show([status.footer(commands.hints(self), width, palette)])

    def _welcome(self) -> list[Line]:
        return status.welcome(self.transcript.palette, self.session.chat.setup.model.server)
