"""The main screen: it draws the session, and keeps the composer and the unsent message equal."""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal

from textual import on
from textual.app import ComposeResult
from textual.containers import Horizontal, Vertical
from textual.screen import Screen
from textual.widget import Widget

from llmchat.core.errors import LlmchatError, StoreLockedError
from llmchat.core.history.conversation import Node
from llmchat.core.values.events import Notice
from llmchat.core.values.messages import Message
from llmchat.tui.render import status
from llmchat.tui.render.pointer import Click
from llmchat.tui.render.wrap import Line
from llmchat.tui.screens.dialogs import ask_to_stop_replies
from llmchat.tui.screens.sources import SourcesView
from llmchat.tui.session.session import Session
from llmchat.tui.session.state import ModelInUseError
from llmchat.tui.session.waiting_command import GIVEN_UP, WaitingCommand
from llmchat.tui.terminal import clipboard
from llmchat.tui.terminal.editor import ExternalEditor
from llmchat.tui.widgets.completions import Completion, Completions
from llmchat.tui.widgets.composer import Composer, typed
from llmchat.tui.widgets.lines import Lines
from llmchat.tui.widgets.sidebar import Sidebar
from llmchat.tui.widgets.transcript import Transcript

ROOMY = 120  # from this width on, the sidebar stays open beside a conversation
SIDEBAR_SHARE, NARROW_SIDEBAR_SHARE = 1 / 3, 3 / 5  # of the width
COMPOSER_SHARE, COMPOSER_ROWS = 2 / 5, 3  # the most of the height that it takes; one line with its border

Focus = Literal["writing", "reading", "chats"]  # where the focus is


class Main(Screen[None]):
    AUTO_FOCUS = "Composer"
    ALLOW_SELECT = False

    def __init__(
        self,
        session: Session,
        hints: Callable[["Main"], list[tuple[str, str]]],
        offers: Callable[["Main"], list[Completion]],
    ) -> None:
        """The commands give the footer's `hints`, and the `offers` to complete what is typed."""
        super().__init__()
        self.session: Session = session
        session.changed, session.grew = self.redraw, self._draw_transcript
        copy = partial(self.copy, what="the text")
        self.transcript: Transcript = Transcript(self._welcome, self._draw_bars, self._clicked, copy)
        self.composer: Composer = Composer()
        self.sidebar = Sidebar(session.store, lambda *hit: self.attempt(partial(self.go_to, *hit)))
        self.completions = Completions(self._complete)
        self.editor = ExternalEditor(while_open=session.save_replies)
        self.waiting = WaitingCommand(session, self._in_view)
        self.last_notice = ""  # what was showing when the present command began, such as "press it again"
        self._hints, self._offers = hints, offers
        self._bars = {name: Lines(name) for name in ("title", "notes", "status", "footer")}
        self._shown = ""  # the composer's text when it last agreed with the unsent message
        self._shown_signs = frozenset[int]()  # and which of its @ signs were typed
        self._shown_chat = session.chat

    def compose(self) -> ComposeResult:
        yield self._bars["title"]
        with Horizontal():
            yield self.sidebar
            with Vertical():
                yield self.transcript
                yield Vertical(self._bars["notes"], self.completions, self.composer, id="desk")
        yield self._bars["status"]
        yield self._bars["footer"]

    def on_mount(self) -> None:
        self.app.theme_changed_signal.subscribe(self, lambda _: self.redraw())

    @property
    def place(self) -> Focus:
        focused = self.focused
        return "reading" if focused is self.transcript else "chats" if focused is self.sidebar.field else "writing"

    @property
    def branch_start(self) -> int:
        """The index of the branch's first message in the transcript, which begins with any system prompt."""
        return 1 if self.session.chat.setup.system else 0

    # What commands build on

    def attempt(self, work: Callable[[], object], *, waits: bool = False) -> None:
        """Do the work and draw the result. An error becomes a notice. Work that `waits` outlasts a locked store."""
        self.take_typed()
        again, another_waited = partial(self.attempt, work, waits=waits), self.waiting.active
        self.waiting.end()
        try:
            work()
        except ModelInUseError as error:
            ask_to_stop_replies(self.app, self.session, error, again)
        except LlmchatError as error:
            if waits and isinstance(error, StoreLockedError):
                self.waiting.begin(again)
            else:
                self.session.complain(error)
        if another_waited:  # said last, since the work may clear the notice
            self.session.tell(Notice(GIVEN_UP))
        self.redraw()

    def _in_view(self) -> object:
        """Return what decides which conversation, message or answer a command acts on."""
        current = self.session.current
        edit = None if current.unsent.editing is None else current.unsent.message
        return current, self.place, self.transcript.selected, self.sidebar.marked, edit, current.question

    def open(self, dialog: Screen[Any], chosen: Callable[[Any], object]) -> None:
        def closed(result: Any) -> None:
            if result is not None:
                self.attempt(partial(chosen, result), waits=True)

        self.app.push_screen(dialog, closed)

    def go_to(self, conversation: int, message: int | None = None) -> None:
        """Open a conversation, at a message that a search found."""
        session = self.session
        if conversation != session.chat.saved_id:
            session.open(conversation)
        if message is not None and all(node.id != message for node in session.chat.branch):
            session.select(message)
        self.write()
        if message is not None:
            self.transcript.go_to([node.id for node in self.transcript.nodes].index(message))

    def switch(self, node: Node, step: int) -> None:
        """Show another of the message's siblings."""
        self.session.select(node.siblings[(node.siblings.index(node.id) + step) % len(node.siblings)])
        if self.transcript.selected is not None:
            self.transcript.select(self.transcript.selected)

    def show_sources(self, node: Node, number: int = 0) -> None:
        """Show the passages that a reply was made from, starting at one of its sources."""
        if not ((reply := node.reply) and reply.passages):
            raise LlmchatError("This message has no passages to show. A reply has them after a search of its files.")
        self.app.push_screen(SourcesView(reply.passages, reply.sources[number] if reply.sources else ""))

    def _clicked(self, index: int, click: Click) -> None:
        if click == "fold":
            self.transcript.fold(index)
        elif isinstance(click, int):
            self.attempt(partial(self.show_sources, self.transcript.nodes[index], click))
        else:
            self.attempt(partial(self.switch, self.transcript.nodes[index], 1 if click == "next" else -1), waits=True)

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
        """Go back to the composer and the end of the conversation."""
        self.session.unsent.end_recall()
        self.focus_on(self.composer)
        self.transcript.follow()
        if not self.sidebar.field.value:  # the hits of a search stay as they are
            self.sidebar.show(self.session.chat.saved_id)

    # The unsent message

    @on(Composer.Changed)
    def take_typed(self) -> None:
        """Copy the composer's text to the unsent message. `redraw` copies the other way."""
        session, text = self.session, self.composer.text
        if text != self._shown or self.composer.typed_signs.offsets != self._shown_signs:
            self._shown = session.unsent.text = text
            if session.notice and not (session.loader.loading or self.waiting.active):
                session.say("")
            session.user_typed()
            self._text_changed()

    def _text_changed(self) -> None:
        self._shown_signs = self.composer.typed_signs.offsets
        self.session.unsent.find_mentions(self._shown_signs)
        self.completions.offer(self._offers(self))
        self.session.current.next_prompt.after_pause.restart()
        self.session.catch_up_soon.start()
        self._draw_bars()

    def _complete(self, text: str) -> None:
        self.composer.complete(text)
        self.take_typed()

    # Drawing

    def on_resize(self) -> None:
        width, height = self.size
        # In rows, since a share of the screen is not heeded when the box around it takes its height.
        self.composer.styles.max_height = max(int(height * COMPOSER_SHARE), COMPOSER_ROWS)
        self.sidebar.styles.width = int(width * (SIDEBAR_SHARE if width >= ROOMY else NARROW_SIDEBAR_SHARE))
        self.on_descendant_focus()

    def redraw(self) -> None:
        if not self.composer.is_mounted:
            return
        unsent = self.session.unsent
        if unsent.text != self._shown:
            unsent.attach_if_too_long()
            unsent.text = self._shown = typed(unsent.text)
            self.composer.set_text(self._shown)
            self._text_changed()
        if self.session.chat is not self._shown_chat:
            if self._shown_chat.temporary:  # or Ctrl+Z would bring its text into a draft that is stored
                self.composer.history.clear()
            self._shown_chat = self.session.chat
        title = "" if unsent.editing is None else "Editing: Enter makes a new branch"
        if (self.composer.border_title or "") != title:
            self.composer.border_title = title
        self.sidebar.set_marks(self.session.marks, [each.chat.title for each in self.session.conversations])
        self._draw_transcript()
        self._draw_bars()

    def _draw_transcript(self) -> None:
        chat, current = self.session.chat, self.session.current
        system = [Node(0, None, Message.of("system", chat.setup.system), 0, True, None)] if chat.setup.system else []
        dropped = range(self.branch_start, self.branch_start + chat.dropped)
        activity = current.reply.activity if current.reply else None
        self.transcript.update(system + chat.branch, dropped, activity, current.compared)

    def _draw_bars(self) -> None:
        session, palette, bars = self.session, self.transcript.palette, self._bars
        width = self.size.width
        bars["title"].show([status.title(session, width, palette, self.transcript.raw)])
        bars["notes"].show_all(status.notes(session, self.composer.outer_size.width or width, palette))
        bars["status"].show([status.status(session, width, palette)])
        bars["footer"].show([status.footer(self._hints(self), width, palette)])

    def _welcome(self) -> list[Line]:
        return status.welcome(self.transcript.palette, self.session.chat.setup.model.server)
