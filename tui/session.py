"""The app without its widgets: the open conversation, the model, and the reply in between.

Its methods run on the app's thread and raise `LlmchatError`.
"""

import threading
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from llmchat.core.base.options import ReplyOptions
from llmchat.core.base.settings import Settings
from llmchat.core.base.text import attached
from llmchat.core.engine.resume import Snapshots
from llmchat.core.history.conversation import Archive, Setup, dropped_before
from llmchat.core.history.store import Store
from llmchat.tui.chat import Chat, Draft
from llmchat.tui.host import Host, Opener
from llmchat.tui.replies import Replies
from llmchat.tui.turn import Turn
from llmchat.tui.worker import Later, Post, Worker

READ_AFTER = 0.15  # seconds without a key, after which the engine reads the draft


def _nothing() -> None:
    """Nobody is watching."""


class Session:
    def __init__(self, chat: Chat, defaults: Setup, settings: Settings, opener: Opener, post: Post) -> None:
        self.store, self.chat, self.settings = chat.store, chat, settings
        self.changed: Callable[[], object] = _nothing  # there is something new to draw
        self.grew: Callable[[], object] = _nothing  # the same, for the reply's text alone
        self.worker = Worker(post)
        self.host = Host(self.worker, post, opener, Snapshots(settings.resume_cache_gb), self._loading_news)
        self.replies = Replies(self)
        self.notice, self.failed = "", False
        self.used: int | None = None  # tokens in the prompt that Enter would send
        self.overflows = False
        self.costs: dict[tuple[str, str], int] = {}  # tokens of each attached file
        self.deleted: list[Archive] = []
        self._defaults, self.post = defaults, post
        self.preparing = threading.Event()
        self.next_prepare = Later(post, READ_AFTER, self.prepare)

    def say(self, text: str, *, failed: bool = False) -> None:
        self.notice, self.failed = text, failed
        self.changed()

    def complain(self, text: str) -> None:
        self.say(text, failed=True)

    def close(self) -> None:
        self.changed = self.grew = _nothing
        try:
            self.leave()
        finally:
            self.preparing.set()
            self.host.close()

    # Conversations and models

    def open(self, conversation: int) -> None:
        kept = self.store.setup(conversation)
        if not (kept.model.model or kept.model.server):  # imported
            kept = replace(kept, model=self.chat.setup.model)
        elif kept.model.server != self.host.options.server:
            self.settings.choose_model(replace(self._defaults.model, model=None), kept.model)  # guards the API key
        self.leave()
        self._enter(Chat(self.store, kept, conversation))

    def new(self, *, temporary: bool = False) -> None:
        self.leave()
        setup = replace(self._defaults, model=self.chat.setup.model)
        self._enter(Chat(Store.temporary() if temporary else self.store, setup))

    def delete(self, conversation: int) -> None:
        if conversation == self.chat.saved_id:
            self.replies.stop(take_back=False)
            self.new()
        self.host.forget(conversation)
        self.deleted.append(self.store.delete(conversation))

    def configure(self, setup: Setup) -> None:
        if setup.options != self.chat.setup.options and setup.model == self.host.options and self.host.backend:
            self.host.backend.check(setup.options.over(self.settings.reply))
        if setup.model != self.host.options:
            self.replies.stop()
        before = self.chat.setup
        self.chat.configure(setup)
        self.load(download=True, before=before if self.host.backend else None)

    def load(self, *, download: bool, before: Setup | None = None, failed: Callable[[], object] = _nothing) -> None:
        """Make the conversation's model the loaded one. If that fails, go back to `before`."""
        chat, wanted = self.chat, self.chat.setup.model

        def refused(problem: str) -> None:
            if before and chat is self.chat:
                chat.configure(replace(chat.setup, model=before.model))
                self.load(download=False)
            self.complain(problem)
            failed()

        if (wanted.model or wanted.server) and (wanted != self.host.options or self.host.empty):
            self.preparing.set()
            self.used, self.overflows, self.costs = None, False, {}
            self.host.load(wanted, download, self.prepare, refused)
        self.next_prepare.restart()  # after the screen is drawn
        self.changed()

    def leave(self) -> None:
        self.replies.stop(take_back=False)
        self.chat.save_draft()

    def _enter(self, chat: Chat) -> None:
        if self.chat.temporary:
            self.chat.store.close()
        elif self.chat.gone:
            chat.give_back(self.chat.draft)
        self.chat, self.used, self.overflows, self.notice = chat, None, False, ""
        self.load(download=False)

    def _loading_news(self, notice: str | None) -> None:
        if notice:
            self.notice, self.failed = f"{self.notice}\n{notice}".strip(), False
        self.changed()

    # The next turn

    @property
    def busy(self) -> bool:
        return bool(self.replies.live or self.host.downloading)

    @property
    def options(self) -> ReplyOptions:
        return self.chat.setup.options.over(self.settings.reply)

    def turn(self, index: int, draft: str | None = None) -> Turn:
        """What comes before this place in the branch."""
        chat, before = self.chat, self.chat.branch[:index]
        return Turn(self.host, chat.saved_id, chat.setup.system, before, self.options, dropped_before(before), draft)

    def prepare(self) -> None:
        """Count the draft's tokens and have the engine read it, so that Enter finds the work done."""
        self.next_prepare.cancel()
        self.preparing.set()
        chat, model = self.chat, self.host.model
        if self.host.options.server and not self.replies.live:
            counted = (reply for node in reversed(chat.branch) if (reply := node.reply) and reply.prompt_tokens)
            self.used = next((reply.prompt_tokens + reply.reply_tokens for reply in counted), 0)
        elif model and not self.replies.live:
            draft, costs = Draft("", chat.draft.files) if chat.draft.command else chat.draft, self.costs

            def job(cancel: threading.Event) -> None:
                counted = {f: costs.get(f) or len(model.tokenizer.encode(attached([f], ""))) for f in draft.files}
                turn.prepare(lambda *size: self.post(partial(self._measured, cancel, counted, *size)), cancel)

            turn = self.turn(len(chat.branch) if chat.editing is None else chat.editing, draft.message)
            self.preparing = self.worker.submit(job, id, id)  # whatever is wrong, sending will say
        self.changed()

    def _measured(self, cancel: threading.Event, costs: dict[tuple[str, str], int], used: int, overflows: bool) -> None:
        if not cancel.is_set():
            self.costs, self.used, self.overflows = costs, used, overflows
            self.changed()
