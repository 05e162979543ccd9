"""A run of the app: which conversation is open, and which model it gets.

Its methods run on the app's thread and raise `LlmchatError`.
"""

from collections.abc import Callable
from dataclasses import replace

from llmchat.core.chat.chat import Chat
from llmchat.core.chat.setup import resolve_setup
from llmchat.core.config.model_choice import remember_model
from llmchat.core.config.options import ModelOptions
from llmchat.core.config.settings import Settings
from llmchat.core.errors import LlmchatError
from llmchat.core.history.conversation import Archive, Setup
from llmchat.core.history.store import Store
from llmchat.core.values.request import Request
from llmchat.tui.session.attaching import Attaching
from llmchat.tui.session.model_loader import Opener
from llmchat.tui.session.next_prompt import NextPrompt
from llmchat.tui.session.options import changed_model
from llmchat.tui.session.replies import Replies
from llmchat.tui.session.state import State
from llmchat.tui.session.unsent import Unsent
from llmchat.tui.session.worker import Post, nothing


class Session(State):
    def __init__(
        self, store: Store, settings: Settings, given: Setup, conversation: int | None, opener: Opener, post: Post
    ) -> None:
        """`given` holds only what was on the command line."""
        self._given = given
        self._usual = resolve_setup(settings, given, app=True)  # of new conversations
        self._changed: set[int | None] = set()  # conversations that have had this run's options, and keep theirs
        setup = self._usual if conversation is None else self._setup_of(store, settings, conversation)
        super().__init__(Chat(store, settings, setup, conversation), opener, post)
        self.next_prompt = NextPrompt(self)
        self.replies = Replies(self, self.next_prompt)
        self.attaching = Attaching(self, self._attached)
        self.deleted: list[Archive] = []

    @property
    def busy(self) -> bool:
        return bool(self.replies.streaming or self.loader.downloading or self.attaching.tasks)

    def start(self) -> None:
        self.worker.start()
        self.attaching.worker.start()

    def stop(self) -> None:
        """The first of the things that `busy` stands for."""
        if self.attaching.tasks:
            self.attaching.stop()
        elif self.replies.streaming:
            self.replies.stop()
        else:
            self.loader.stop()

    def close(self) -> None:
        self.changed = self.grew = nothing
        try:
            self.leave()
        finally:
            self.next_prompt.cancel()
            self.attaching.worker.close(patience=0)
            self.loader.close()
            self.tools.close()

    # Conversations

    def open(self, conversation: int) -> None:
        """Reading it loads no model, and stores nothing."""
        setup = self._setup_of(self.store, self.settings, conversation)
        self.leave()
        self._enter(Chat(self.store, self.settings, self._with_a_model(setup), conversation))

    def new(self, *, temporary: bool = False) -> None:
        self.leave()
        store = Store.temporary() if temporary else self.store
        self._enter(Chat(store, self.settings, self._with_a_model(self._usual)))

    def delete(self, conversation: int) -> None:
        if conversation == self.chat.saved_id:
            self.new()
        if self.loader.backend:
            self.loader.backend.forget(conversation)
        self.deleted.append(self.store.delete(conversation))

    def select(self, message: int) -> None:
        """Show the branch that runs through this message."""
        self.replies.stop(take_back=False)
        self.question = None
        self.unsent.end_edit()
        self.chat.select(message)
        self.next_prompt.prepare()

    def leave(self) -> None:
        self.attaching.stop()
        self.replies.stop(take_back=False)
        self.unsent.save()

    def _setup_of(self, store: Store, settings: Settings, conversation: int) -> Setup:
        stored = store.setup(conversation)
        return stored if conversation in self._changed else resolve_setup(settings, self._given, stored, app=True)

    def _with_a_model(self, setup: Setup) -> Setup:
        return setup if setup.model.model or setup.model.server else replace(setup, model=self.chat.setup.model)

    def _enter(self, chat: Chat) -> None:
        unsent = Unsent(chat)
        if self.chat.temporary:
            self.chat.store.close()
        elif self.chat.gone:
            unsent.give_back(self.unsent.message)
        elif self.chat.setup_is_saved:
            self._changed.add(self.chat.id)
        self.chat, self.unsent, self.replies.compared = chat, unsent, []
        self.notice, self.question = "", None
        self.next_prompt.forget()
        self.next_prompt.after_pause.start()  # after the screen is drawn
        self.changed()

    # Models and options

    def choose_model(self, named: ModelOptions) -> None:
        """For this conversation and for new ones, in place of the command line's."""
        given, usual = self._given, self._usual
        flags = given.model.without([*ModelOptions.having("remembered"), *ModelOptions.having("of_model")])
        self._given = replace(given, model=replace(flags, server=flags.server and named.server))
        self._usual = replace(usual, model=changed_model(usual.model, named))

        def failed() -> None:
            self._given, self._usual = given, usual

        setup = self.chat.setup
        self.configure(replace(setup, model=changed_model(setup.model, named)), failed, chosen=True)

    def switch_tool(self, name: str) -> bool:
        """Returns whether it is on now."""
        setup, names = self.chat.setup, self.chat.options.tool or ()
        names = tuple(each for each in names if each != name) if name in names else (*names, name)
        self.configure(replace(setup, options=replace(setup.options, tool=names)))
        return name in names

    def configure(self, setup: Setup, failed: Callable[[], object] = nothing, *, chosen: bool = False) -> None:
        """Only a model that was `chosen` just now may be downloaded."""
        before = self.chat.setup
        options = setup.options.over(self.settings.reply)
        self.tools.check([name for name in options.tool or () if name not in (self.chat.options.tool or ())])
        if self.backend and setup.model == before.model and setup.options != before.options:
            self.backend.check(Request(options=options))
        load = chosen or setup.model != before.model
        if load and setup.model != self.loader.options:
            self.replies.stop()
        self.chat.configure(setup)
        if load:
            instead = before.model if self.loader.backend else None
            self.load(download=chosen or self.loader.downloading, instead=instead, failed=failed)
        self.next_prompt.after_pause.restart()

    def load(
        self, *, download: bool, instead: ModelOptions | None = None, failed: Callable[[], object] = nothing
    ) -> None:
        """Make the conversation's model the loaded one. If that fails, the conversation goes back to `instead`."""
        chat, wanted = self.chat, self.chat.setup.model

        def ready() -> None:
            remember_model(wanted, app=True)
            self.next_prompt.prepare()

        def refused(problem: LlmchatError) -> None:
            if instead and chat is self.chat:
                chat.configure(replace(chat.setup, model=instead))
                self.load(download=False)
            self.complain(problem)
            failed()

        if wanted != self.loader.options:
            self.next_prompt.forget()
        self.loader.load(wanted, download, ready, refused)
        self.changed()

    def writing(self) -> None:
        """The user has typed, so it is time for the conversation's model, unless that would end a download."""
        if not self.replies.streaming:
            self.question = None  # it was about the message as it stood
        elif self.question:
            self.question.marked = None  # the Enter that ends a message must allow no call
        if self.chat.setup.model != self.loader.options and not (self.busy or self.unsent.empty or self.unsent.command):
            self.load(download=False)

    def _attached(self) -> None:
        self.writing()
        self.next_prompt.prepare()
