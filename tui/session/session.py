"""A run of the app: which conversations are open, which one is in view, and which model it gets.

Its methods run on the app's thread and raise `LlmchatError`.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial

from llmchat.core.backends.backend import Ability, Backend
from llmchat.core.chat.chat import Chat
from llmchat.core.chat.setup import check_before_loading
from llmchat.core.config.model_choice import remember_model
from llmchat.core.config.options import ModelOptions, ReplyOptions
from llmchat.core.config.settings import Project, Settings
from llmchat.core.errors import LlmchatError, StoreLockedError
from llmchat.core.history.conversation import Archive, Setup
from llmchat.core.history.store import QUICK_SCRUB, Store
from llmchat.core.values.request import Request
from llmchat.tui.session.attaching import Attaching
from llmchat.tui.session.code_file import CodeFile
from llmchat.tui.session.model_loader import Finder
from llmchat.tui.session.open_conversation import Mark, OpenConversation
from llmchat.tui.session.options import changed_model
from llmchat.tui.session.setups import Setups
from llmchat.tui.session.state import State
from llmchat.tui.session.titles import can_get_title, write_next_title
from llmchat.tui.session.unsent import Unsent
from llmchat.tui.session.worker import Post, Timer, WorkerTask, nothing

SAVE_WITHIN = 0.4  # seconds
LAST_WRITE_WITHIN = 5  # seconds that quitting waits for an export or a /save
INSTANT_SCRUB = 2 * 2**20  # bytes; a store up to this size is rewritten within a frame


class Session(State):
    def __init__(
        self, store: Store, settings: Settings, given: Setup, conversation: int | None, finder: Finder, post: Post
    ) -> None:
        """`given` holds only what was on the command line."""
        super().__init__(store, settings, finder, post)
        self.setups = Setups(self, given)
        setup = self.setups.of_new() if conversation is None else self.setups.of_saved(conversation, resumed=True)
        self.current = OpenConversation(self, Chat(store, settings, setup, conversation), self._catch_up)
        self.current.in_view = True
        self.background: list[OpenConversation] = []  # those that were left with something still to do or to read
        self.attaching = Attaching(self, lambda: self.unsent, self._attached)
        self.undoable: list[Archive | CodeFile] = []  # deleted conversations and saved code blocks
        self.importing: WorkerTask | None = None
        self.stopped_at_quit: list[Chat] = []
        self.catch_up_soon = Timer(post, SAVE_WITHIN, self._catch_up)
        self.worker.when_idle = lambda: write_next_title(self, self.conversations)
        self._closing = False

    @property
    def chat(self) -> Chat:
        return self.current.chat

    @property
    def unsent(self) -> Unsent:
        return self.current.unsent

    @property
    def conversations(self) -> list[OpenConversation]:
        return [self.current, *self.background]

    @property
    def marks(self) -> dict[int, Mark]:
        """What the list says of each saved conversation that is open."""
        return {each.chat.saved_id: each.mark for each in self.conversations if each.chat.saved_id and each.mark}

    @property
    def backend(self) -> Backend | None:
        return self.backend_of(self.chat)

    def can(self, ability: Ability) -> bool:
        """Return whether the model in view has that ability. Until it has loaded, nothing is ruled out."""
        return self.backend is None or ability in self.backend.abilities

    @property
    def busy(self) -> bool:
        """Whether there is something in view for Esc to stop."""
        in_conversation = self.current.reply or self.unsent.queued or self.attaching.tasks
        return bool(in_conversation or self.fetching or self.importing or self.loader.downloading)

    def stop(self) -> None:
        """Stop the first of the things that `busy` stands for."""
        if self.attaching.tasks:
            self.attaching.stop()
        elif self.current.reply or self.unsent.queued:
            with suppress(StoreLockedError):  # it has stopped, and is saved once the store is free
                self.current.stop(take_back=True)
        elif self.fetching:
            self.fetching.cancel.set()
        elif self.importing:
            self.importing.cancel.set()
        else:
            self.loader.stop()

    def stop_replies(self) -> None:
        for conversation in self.conversations:
            if conversation.reply:
                conversation.stop()

    def save_replies(self) -> None:
        for conversation in self.conversations:
            if conversation.reply:
                conversation.reply.save()

    def save_all(self) -> None:
        """Stop every reply, and save it and every unsent message. If one fails, the others are still saved."""
        self.attaching.stop()
        self.stopped_at_quit += [chat for chat in self.replying if chat.saved_id and chat not in self.stopped_at_quit]
        for conversation in self.conversations:
            conversation.unsent.take_back_queue()  # or the end of one reply would start another
        problems = []
        for conversation in self.conversations:
            try:
                conversation.stop()
                conversation.unsent.save()
            except LlmchatError as error:
                problems.append(error)
        self.writes.finish()
        if problems:
            raise problems[0]

    def close(self) -> None:
        self.changed = self.grew = nothing
        self._closing = True
        for task in filter(None, (self.importing, self.fetching)):
            task.cancel.set()
        try:
            self.save_all()
        finally:
            self.current.next_prompt.cancel()
            self.file_worker.finish(nothing, LAST_WRITE_WITHIN)
            self.loader.close()
            self.tools.close()

    def _catch_up(self) -> None:
        """Send what is queued, save what is typed, and close the background conversations that have nothing left."""
        if self._closing:
            return
        may_show = bool(self.background or self.unsent.queued)  # saving a draft changes nothing on the screen
        for deleted in [each for each in self.background if each.chat.gone]:  # in another window
            self.background = [each for each in self.background if each is not deleted]
            deleted.stop()
        for conversation in self.conversations:
            try:
                conversation.send_queued()
            except LlmchatError as error:
                conversation.tell(error)
            if conversation.unsent.store_is_locked or (conversation.unsent.queued and not conversation.reply):
                self.catch_up_soon.start()
        self.background = [
            each for each in self.background if each.mark or each.unsent.store_is_locked or can_get_title(self, each)
        ]
        if may_show:
            self.changed()

    # Conversations

    def find_open(self, conversation: int | None) -> OpenConversation | None:
        """Return the saved conversation with that id if it is open; or, for None, the one that has no message yet."""
        return next((c for c in self.conversations if c.chat.id == conversation and not c.chat.temporary), None)

    def open(self, conversation: int) -> None:
        """Bring a saved conversation into view. That loads no model, and stores nothing."""
        opened = self.find_open(conversation)
        self._show(opened or self._opened(self.store, self.setups.of_saved(conversation), conversation))

    def new(self, *, temporary: bool = False, project: str | None = None) -> None:
        setup = self.setups.of_new(project)
        if project:
            self.tools.check(setup.options.tool or ())
        unsaved = None if temporary else self.find_open(None)
        if unsaved:
            unsaved.unsent.try_to_save()
        if unsaved and (unsaved.unsent.queued or unsaved.unsent.store_is_locked):
            return self._show(unsaved)  # there is one draft for a new conversation, and this one has it
        self._show(self._opened(Store.temporary() if temporary else self.store, setup))

    def delete(self, conversation: int) -> None:
        if opened := self.find_open(conversation):
            opened.stop()
            opened.unsent.save()
        if self.loader.backend:
            self.loader.backend.forget(conversation)
        self.undoable.append(self.store.delete(conversation, scrub_up_to=INSTANT_SCRUB))
        if INSTANT_SCRUB < self.store.size <= QUICK_SCRUB:  # a larger one would be locked for too long
            self.file_worker.submit(lambda: Store.open().close(), nothing, nothing)
        if opened is self.current:
            self.unsent.clear()
            self.new()
        self._catch_up()
        self.changed()

    def select(self, message: int) -> None:
        """Show the branch that runs through this message."""
        self.current.stop()
        self.current.question = None
        self.unsent.end_edit()
        self.chat.select(message)
        self.current.next_prompt.prepare()

    def _opened(self, store: Store, setup: Setup, conversation: int | None = None) -> OpenConversation:
        if not (setup.model.model or setup.model.server):
            setup = replace(setup, model=self.chat.setup.model)
        return OpenConversation(self, Chat(store, self.settings, setup, conversation), self._catch_up)

    def _show(self, conversation: OpenConversation) -> None:
        left = self.current
        if conversation is left:
            return
        self.attaching.stop()
        if left.chat.temporary or left.chat.gone:  # there is no way back to it
            left.stop()
            if not left.chat.temporary:
                conversation.unsent.give_back(left.unsent.message)
        else:
            left.unsent.try_to_save()  # on a full disk this raises, and the text stays in view
            self.background.append(left)
            if left.chat.setup_is_saved:
                self.setups.configured.add(left.chat.id)
        left.leave()
        if left.chat.temporary:
            left.chat.discard()
        self.background = [each for each in self.background if each is not conversation]
        self.current, self.notice = conversation, ""
        conversation.enter()
        self._catch_up()
        self.changed()

    # Models and options

    def use_projects(self, projects: Mapping[str, Project]) -> None:
        self.settings = replace(self.settings, projects=projects)
        for conversation in self.conversations:
            conversation.chat.settings = self.settings

    def choose_model(self, named: ModelOptions) -> None:
        """Use a model for this conversation and for new ones, in place of the command line's."""
        setup, undo = self.chat.setup, self.setups.choose_model(named)
        try:
            self.configure(replace(setup, model=changed_model(setup.model, named)), undo, chosen=True)
        except LlmchatError:
            undo()
            raise

    def switch_tool(self, name: str) -> bool:
        """Switch a tool on or off, and return whether it is on now."""
        setup, names = self.chat.setup, self.chat.options.tool or ()
        names = tuple(each for each in names if each != name) if name in names else (*names, name)
        self.configure(replace(setup, options=replace(setup.options, tool=names)))
        return name in names

    def configure(self, setup: Setup, failed: Callable[[], object] = nothing, *, chosen: bool = False) -> None:
        """Change the setup of the conversation in view. Only a model that was `chosen` just now may be downloaded."""
        before = self.chat.setup
        options = setup.options.over(self.settings.reply)
        self.tools.check([name for name in options.tool or () if name not in (self.chat.options.tool or ())])
        if self.backend and setup.model == before.model and setup.options != before.options:
            self._check_options(self.backend, options)
        if load := chosen or setup.model != before.model:
            self.check_may_load(setup.model)
        self._save_setup(self.chat, setup)
        if load:
            instead = before.model if self.loader.backend else None
            self.load(download=chosen or self.loader.downloading, instead=instead, failed=failed)
        self.current.next_prompt.after_pause.restart()

    def _check_options(self, backend: Backend, options: ReplyOptions) -> None:
        """Raise for a wrong option. Fitting a grammar to the vocabulary is slow, so the worker does that part."""
        model = self.chat.setup.model
        if (options.grammar or options.json_schema) and not model.server:
            check_before_loading(model, options)
            whole, options = Request(options=options), options.without(["grammar", "json_schema"])
            self.worker.submit(partial(backend.check, whole), nothing, self.complain)
        backend.check(Request(options=options))

    def _save_setup(self, chat: Chat, setup: Setup) -> None:
        try:
            chat.configure(setup)
        except StoreLockedError:
            if setup.options.tool != chat.setup.options.tool:  # an "always" must end at once, and lives in the store
                raise
            chat.setup = setup
            self.writes.add(lambda: chat.configure(chat.setup))

    def load(
        self, *, download: bool, instead: ModelOptions | None = None, failed: Callable[[], object] = nothing
    ) -> None:
        """Load the model of the conversation in view. If that fails, the conversation goes back to `instead`."""
        chat, wanted = self.chat, self.chat.setup.model

        def ready() -> None:
            remember_model(wanted, app=True)
            self.current.next_prompt.prepare()

        def refused(problem: LlmchatError) -> None:
            if instead and chat is self.chat:
                chat.configure(replace(chat.setup, model=instead))
                self.current.stop(take_back=True)  # what was sent meanwhile has no model
                self.stop_replies()
                self.load(download=False)
            self.complain(problem)
            failed()

        self.check_may_load(wanted)
        if wanted != self.loader.options:
            self.current.next_prompt.forget()
        self.loader.load(wanted, download, ready, refused)
        self.changed()

    def user_typed(self) -> None:
        """Load the conversation's model, now that it will be needed, unless that would end a reply or a download."""
        current = self.current
        self.worker.idle_job_cancel.set()
        if not current.reply:
            current.question = None  # it was about the message as it stood
        elif current.question:
            current.question.marked = None  # the Enter that ends a message must allow no call
        is_message = not (self.unsent.empty or self.unsent.command)
        if is_message and self.chat.setup.model != self.loader.options and not (self.busy or self.replying):
            self.load(download=False)

    def _attached(self) -> None:
        self.user_typed()
        self.current.next_prompt.prepare()
