"""The life of a reply: sending, regenerating, continuing and stopping, and what is kept of each."""

import random
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from llmchat.core.base.errors import LlmchatError
from llmchat.core.base.events import Finished
from llmchat.core.base.messages import Message
from llmchat.core.history.conversation import Node, Reply, dropped_before, prompt_messages
from llmchat.tui.chat import Chat, Draft
from llmchat.tui.live import Live

if TYPE_CHECKING:
    from llmchat.tui.session import Session


class Replies:
    """A reply that is stopped or fails before its first word leaves no trace: its message returns to the composer."""

    def __init__(self, session: "Session") -> None:
        self.live: Live | None = None  # always the last message of the open conversation's branch
        self._session = session
        self._take_back: Callable[[], object] = lambda: None

    def send(self) -> None:
        session, chat = self._session, self._session.chat
        draft, editing = chat.draft, chat.editing
        index = len(chat.branch) if editing is None else editing
        replaced = None if editing is None else chat.branch[index]
        message = Message(replaced.role if replaced else "user", draft.message)
        if self.live:
            return session.say("The reply is still coming. Esc stops it.")
        if message.role == "user" and (model := session.host.model):
            model.fit([*prompt_messages(chat.setup.system, []), message], session.options)
        chat.add(index, message)
        chat.draft = Draft()
        chat.end_edit()
        chat.save_draft()
        if message.role != "user":
            return session.prepare()

        def take_back() -> None:
            chat.retract()
            chat.retract(replaced.id if replaced else None)
            if editing is not None and chat.editing is None:
                chat.begin_edit(editing)
                chat.draft = Draft()
            chat.give_back(draft)

        self.answer(index + 1)
        self._take_back = take_back

    def answer(self, index: int, start: Sequence[int] = ()) -> None:
        """A new reply at this place, beside any that is there, that starts with these tokens."""
        self.stop(take_back=False)
        chat = self._session.chat
        replaced = chat.branch[index].id if index < len(chat.branch) else None
        record = self._record(index, None)
        chat.add(index, Message("assistant", ""), record)
        self._take_back = partial(chat.retract, replaced)
        self._begin(record, start)

    def extend(self) -> None:
        chat = self._session.chat
        node = chat.branch[-1]
        self._take_back = chat.reload
        self._begin(self._record(len(chat.branch) - 1, node.reply.seed if node.reply else None), node)

    def stop(self, *, take_back: bool = True) -> None:
        """At once, without waiting for the worker."""
        if live := self.live:
            live.cancel.set()
            live.drain()
            self._end(live, replace(live.record, stop_reason="cancelled"), take_back)

    def _record(self, index: int, seed: int | None) -> Reply:
        """The seed is drawn here, so that a stopped or crashed reply can go on as it would have."""
        session, options = self._session, self._session.options
        if options.seed is not None or session.chat.setup.model.server:
            seed = options.seed
        elif seed is None or not 0 <= seed < 2**32:
            seed = random.getrandbits(32)
        return Reply(session.host.name, options.given(), dropped_before(session.chat.branch[:index]), seed)

    def _begin(self, record: Reply, start: Node | Sequence[int]) -> None:
        session, chat = self._session, self._session.chat
        chat.end_edit()
        if session.host.empty:
            session.load(download=False)
        session.preparing.set()
        turn = session.turn(len(chat.branch) - 1)
        turn = replace(turn, options=replace(turn.options, seed=record.seed))
        self.live = live = Live(chat.branch[-1], record, session.post, self._grew)
        live.cancel = session.worker.submit(
            lambda cancel: live.produce(turn.reply(start, cancel)),
            partial(self._finished, live, chat),
            partial(self._failed, live),
        )
        session.overflows = False
        session.changed()

    def _grew(self, live: Live, save: bool) -> None:
        session = self._session
        if live is not self.live:
            return
        session.chat.grow(live.text, live.record.dropped)
        session.used = live.used or session.used
        try:
            if save:
                session.chat.store.update(live.node.id, live.text, live.record)
        except LlmchatError as error:  # the reply goes on, and the next save may work
            session.complain(str(error))
        (session.changed if save or live.pieces <= 1 else session.grew)()

    def _end(self, live: Live, record: Reply, take_back: bool) -> None:
        session, self.live = self._session, None
        try:
            if live.pieces or not (take_back or live.text):
                live.kept = live.text
                session.chat.grow(live.text, record.dropped)
                session.chat.finish(live.node.id, live.text, record)
            else:
                self._take_back()
                session.chat.save_draft()
        finally:
            session.prepare()

    def _failed(self, live: Live, problem: str) -> None:
        if live is self.live:
            live.drain()
            self._session.complain(problem)
            self._end(live, live.record, take_back=True)

    def _finished(self, live: Live, chat: Chat, event: Finished) -> None:
        session = self._session
        live.drain()
        record = live.record.finished(event)
        if live is self.live:
            live.text, live.pieces = event.text, 1
            self._end(live, replace(record, model=session.host.name), take_back=False)
        elif live.kept and chat is session.chat and not (self.live and self.live.node.id == live.node.id):
            # It was stopped, and its text stays as it was seen. Only the counts and the tokens are news.
            with suppress(LlmchatError):
                chat.finish(live.node.id, live.kept, replace(record, stop_reason="cancelled"))
            if self.live:
                chat.grow(self.live.text, self.live.record.dropped)
            session.changed()
