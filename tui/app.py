"""The full-screen app: starting it, and every way out of it."""

import asyncio
import os
import signal
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from importlib import import_module

from textual import events
from textual.app import App
from textual.screen import Screen

from llmchat.core.backends.backend import Backend
from llmchat.core.backends.open import open_backend
from llmchat.core.chat.setup import check_before_loading
from llmchat.core.config.options import ModelOptions, ReplyOptions
from llmchat.core.config.settings import load_settings
from llmchat.core.errors import LlmchatError
from llmchat.core.history.conversation import Setup
from llmchat.core.history.store import Store
from llmchat.core.system.files import remove_parts_on_signals
from llmchat.core.values.events import Notice, Report
from llmchat.tui.actions import setup
from llmchat.tui.commands import keys, menus
from llmchat.tui.commands.table import NAMED
from llmchat.tui.render.palette import PALETTES
from llmchat.tui.screens.main import Main
from llmchat.tui.session.session import Session
from llmchat.tui.session.wording import quoted
from llmchat.tui.session.worker import nothing
from llmchat.tui.terminal import quirks
from llmchat.tui.terminal.keyboard import Keyboard, Stroke

NEEDED_SOON = ("llmchat.core.documents.mentions", "llmchat.tui.render.markdown")  # by the first message and reply
SWITCH_INTERVAL = 0.0005  # seconds; with Python's 0.005, the engine would wait that long for the drawing to yield
# Seconds to wait for a store that another program has locked. While the app runs, what it cannot save is tried again.
LOCK_TIMEOUT, LAST_LOCK_TIMEOUT = 0.02, 2.0
SIGNALLED = 128  # a shell's status for a program that a signal ended is this plus the signal's number
LIGHT_BACKGROUNDS = ("7", "15")  # white and bright white

Opener = Callable[[ModelOptions, Report, bool], Backend]  # the last: whether it may download


class ChatApp(App[None]):
    CSS_PATH = "app.tcss"
    ENABLE_COMMAND_PALETTE = False

    def __init__(
        self,
        store: Store,
        given: Setup,
        *,
        files: Sequence[str] = (),
        encoding: str | None = None,
        resume: int | None = None,
        opener: Opener | None = None,
    ) -> None:
        """`given` holds only what was on the command line. `resume` 0 is the newest conversation."""
        plain = bool(os.environ.get("NO_COLOR"))
        if not plain:
            os.environ.pop("NO_COLOR", None)  # an empty one does not count, but Textual would count it
        super().__init__(ansi_color=plain)
        settings = load_settings()
        for palette in PALETTES.values():
            self.register_theme(palette.theme())
        self.theme = "plain" if plain else settings.theme or store.preferences().get("theme") or _terminal_theme()
        self.animation_level = "none"

        def find_model(options: ModelOptions, report: Report, download: bool) -> Callable[[], Backend]:
            if opener:
                return partial(opener, options, report, download)
            if options.model and not options.server and self.session.loader.ever_loaded:
                from llmchat.core.catalog.advice import check_name  # slow to import

                check_name(options.model)
            return partial(open_backend, options, report, download=download, resume_cache_gb=settings.resume_cache_gb)

        conversation = None if resume is None else store.conversation(resume or None).id
        self.session = session = Session(store, settings, given, conversation, find_model, self._post)
        store.set_lock_timeout(LOCK_TIMEOUT)
        session.tools.check(given.options.tool or ())
        if files:
            session.attaching.read_now(files, encoding)
        self.main = Main(session, keys.hints, partial(menus.completions, named=NAMED))
        self.keyboard = Keyboard(self, self._deliver)
        self._model_was_given = bool(given.model.model or given.model.server)
        # A model that only an old conversation names is never downloaded.
        self._may_download = session.chat.setup.model.model in (given.model.model, settings.model.model)

    def get_default_screen(self) -> Screen[None]:
        return self.main

    async def on_event(self, event: events.Event) -> None:
        if isinstance(event, Stroke) and not event.is_forwarded:
            self.keyboard.waiting.put_nowait(event)
        else:
            await super().on_event(event)

    async def _deliver(self, stroke: Stroke) -> None:
        self.app_focus = True  # a file may be dropped on a window that is behind another
        if self.screen is not self.main or not keys.take(self.main, stroke):
            await super().on_event(stroke)

    def _post(self, work: Callable[[], object]) -> None:
        """Have the app's thread do the work, with the unsent message up to date. Any thread may call this."""

        def run() -> None:
            try:
                self.main.take_typed()
                work()
            except LlmchatError as error:
                self.session.complain(error)

        with suppress(RuntimeError):  # the loop has ended
            self.main.call_later(run)

    def on_mount(self) -> None:
        session, chat = self.session, self.session.chat
        stored = None if chat.id is None else session.store.setup(chat.id).model
        instead = stored if stored and stored.model and stored != chat.setup.model else None  # if -m does not load
        session.load(download=self._may_download, instead=instead, failed=self._not_loaded)
        if not self.is_headless and os.name == "posix":
            for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM):
                asyncio.get_running_loop().add_signal_handler(number, partial(self._signalled, number))

    def on_ready(self) -> None:
        """Start the workers only after the first paint, so that their imports do not hold it up."""
        self.session.worker.start()
        self.session.file_worker.start()
        for module in NEEDED_SOON:
            self.session.file_worker.submit(partial(import_module, module), nothing, nothing)
        self.main.redraw()
        if self.session.loader.empty:
            setup.model(self.main, "")
        self.run_worker(self.keyboard.serve())

    def _not_loaded(self) -> None:
        """Quit, so that a mistake on the command line can be put right there, unless the user has begun to type."""
        if self._model_was_given and not self.keyboard.used:
            self.exit()

    def _signalled(self, number: int) -> None:
        if not os.isatty(1):  # the terminal is gone, and Textual would wait forever to write to it
            try:
                self.close()
                self.session.store.close()
            finally:
                os._exit(SIGNALLED + number)
        self.exit(return_code=SIGNALLED + number)

    def close(self) -> None:
        """Save the unsent messages, the replies so far and the KV cache."""
        self.main.take_typed()
        self.session.store.set_lock_timeout(LAST_LOCK_TIMEOUT)
        try:
            self.session.close()
        finally:
            self.main.editor.close()


def _terminal_theme() -> str:
    """Return the theme that suits the background, whose colour number some terminals put in COLORFGBG."""
    return "light" if os.environ.get("COLORFGBG", "").rpartition(";")[2] in LIGHT_BACKGROUNDS else "dark"


def run(
    model: ModelOptions,
    reply: ReplyOptions,
    *,
    system: str | None,
    files: Sequence[str],
    resume: int | None,
    encoding: str | None = None,
    notice: str = "",
) -> list[str]:
    """Run the app, and return the lines to print after it. `notice` shows at its start."""
    check_before_loading(model, reply)
    quirks.adapt()
    sys.setswitchinterval(SWITCH_INTERVAL)
    with Store.open() as store:
        app = ChatApp(store, Setup(model, system, reply), files=files, encoding=encoding, resume=resume)
        app.session.tell(Notice(notice))
        try:
            app.run()
        finally:
            remove_parts_on_signals()  # the event loop has reset the handlers, and closing writes a resume file
            app.close()
    if app.return_code:
        sys.exit(app.return_code)
    loader = app.session.loader
    if loader.problem and not loader.ever_loaded:
        raise loader.problem
    return [
        f"Stopped the reply in {quoted(chat.title)}, and kept what was written. Go on with: llmchat --resume {chat.id}"
        for chat in app.session.stopped_at_quit
    ]
