"""Saving a turn into its conversation as it happens, and taking back a turn that came to nothing."""

import math
import time
from collections.abc import Generator, Sequence
from dataclasses import replace
from typing import Self

from llmchat.core.backends.backend import Backend, Fit
from llmchat.core.chat.chat import Chat
from llmchat.core.chat.turn import Turn, TurnEvent
from llmchat.core.history.conversation import ReplyRecord
from llmchat.core.system.threads import Channel
from llmchat.core.tools.toolbox import Toolbox
from llmchat.core.values.events import Finished, Piece, Sources
from llmchat.core.values.message_builder import MessageBuilder
from llmchat.core.values.messages import Message, ToolCall, ToolResult
from llmchat.core.values.request import ReplyStart

SAVE_EVERY = 0.5  # seconds


class Recorder:
    """Turns a turn's events into stored messages. It runs on the store's thread, while the turn may run on another.

    Begin with `ask`, `answer` or `extend`. Then `take` each event, `save` now and then, and `end`; `run` does all
    three. A call that fails because the store is locked has changed nothing, and can be repeated.
    """

    def __init__(self, chat: Chat, turn: Turn, model: str, node: int, start: Message) -> None:
        self.chat, self.turn = chat, turn
        self.model = model  # its name, which may become known only once it has loaded
        self.node = node  # the id of the message that grows
        self._message, self._start = start, start
        self._record: ReplyRecord | None = _new_record(turn, model)  # None while tools' results come in
        self._builder = MessageBuilder()
        self._has_grown = self._unsaved = self._ended = False
        self._save_at = time.monotonic() + SAVE_EVERY
        # The messages to take back if the turn comes to nothing, each with the sibling that was shown before it.
        self._added_reply: tuple[int, int | None] | None = None
        self._added_question: tuple[int, int | None] | None = None

    @classmethod
    def ask(
        cls, chat: Chat, question: Message, model: str, *, index: int | None = None, toolbox: Toolbox | None = None
    ) -> Self:
        """Add the question at the end, or beside the message at `index`, and begin its reply."""
        index = len(chat.branch) if index is None else index
        replaced = chat.id_at(index)
        with chat.transaction():
            asked = chat.add(chat.id_at(index - 1), question)
            recorder = cls.answer(chat, index + 1, model, toolbox=toolbox)
        recorder._added_question = asked, replaced
        return recorder

    @classmethod
    def answer(
        cls, chat: Chat, index: int, model: str, *, start: Sequence[int] = (), toolbox: Toolbox | None = None
    ) -> Self:
        """Begin a reply at `index`, beside any that is there, with the tokens of `start`."""
        turn = chat.turn(index, start=ReplyStart(tuple(start)) if start else None, toolbox=toolbox)
        replaced, empty = chat.id_at(index), Message("assistant")
        # The record holds the seed from the start, so that a reply that crashed can go on as it would have.
        node = chat.add(chat.id_at(index - 1), empty, _new_record(turn, model))
        recorder = cls(chat, turn, model, node, empty)
        recorder._added_reply = node, replaced
        return recorder

    @classmethod
    def extend(cls, chat: Chat, model: str, *, toolbox: Toolbox | None = None) -> Self:
        """Continue the last reply."""
        last = chat.branch[-1]
        return cls(chat, chat.turn_of(len(chat.branch) - 1, toolbox=toolbox), model, last.id, last.message)

    def take(self, event: TurnEvent) -> None:
        """Add an event. Only one that begins a new message writes to the store."""
        if self._ended:
            return
        if isinstance(event, Fit):
            self._begin_reply(event)
        elif isinstance(event, Sources) and self._record:
            self._record = replace(self._record, sources=list(event.labels), passages=list(event.passages))
        elif isinstance(event, Piece | ToolCall):
            self._builder.add(event)
            self._unsaved = True
        elif isinstance(event, Finished):
            self._finish_reply(event)
        elif isinstance(event, ToolResult):
            self._add_result(event)

    def show(self) -> None:
        """Put the message as it stands into the chat's branch."""
        # A continued reply first repeats its start, and the old text stays until that is done.
        if _length(built := self._builder.message) > _length(self._start):
            self._message, self._has_grown = built, True
        self.chat.show(self.node, self._message, self._record)

    def save(self, *, now: bool = False) -> None:
        """Store what is new, if that is due or wanted `now`. A whole reply or result is due at once."""
        if self._unsaved and (now or time.monotonic() >= self._save_at):
            self._save_at = time.monotonic() + SAVE_EVERY
            self.show()
            if self._has_grown:
                self.chat.store.update(self.node, self._message, self._record)
            self._unsaved = False

    def end(self, *, stopped: bool = False, take_back: bool = True) -> bool:
        """Finish after the last event or an error; or, if `stopped`, without waiting for the turn's thread.

        A reply that never got its first word is removed. Returns whether its question was taken back with it.
        """
        if self._ended:
            return False
        self.turn.signals.cancel.set()
        self.show()
        retracts = not self._has_grown and (take_back or not self._added_question)
        if retracts and self._added_reply:
            with self.chat.transaction():
                for added in filter(None, (self._added_reply, self._added_question)):
                    self.chat.retract(*added)
        elif retracts:
            self.chat.reload()  # the reply that was to be continued stays as it was
        else:
            if stopped and self._record and not self._record.stop_reason:
                self._record = replace(self._record, stop_reason="cancelled")
            self._write()
        self._ended, self._builder = True, MessageBuilder()
        return retracts and self._added_question is not None

    def complete_record(self, event: Finished) -> None:
        """Add the counts and tokens that arrive after a stop. The text stays as the user saw it."""
        shown = next((node.message for node in self.chat.branch if node.id == self.node), None)
        if self._has_grown and self._record and not self._record.reply_tokens and shown == self._message:
            self._record = replace(self._record.finished(event), stop_reason="cancelled")
            self._write()

    def run(self, backend: Backend, fit: Fit | None = None) -> Generator[TurnEvent]:
        """Run and record the whole turn, for a front end that has nothing else to do meanwhile."""
        try:
            # The turn has its own thread, because a server may stall after any word, and that word must be saved.
            for event in Channel.fed_by(self.turn.run(backend, fit), "llmchat-turn").read(while_waiting=self.save):
                self.take(event)
                self.save()
                yield event
        finally:  # also when the server dies or stdout closes
            self.end(stopped=self.turn.signals.cancel.is_set())

    def _begin_reply(self, fit: Fit) -> None:
        if self._record is None:
            self._add_message(Message("assistant"), _new_record(self.turn, self.model))
            self._has_grown, self._added_reply, self._added_question = False, (self.node, None), None
        assert self._record
        self._record = replace(self._record, model=self.model, dropped=fit.dropped)

    def _finish_reply(self, event: Finished) -> None:
        self._builder = MessageBuilder()
        if self._record and (_length(event.message) > _length(self._start) or event.stop_reason != "cancelled"):
            self._message, self._record, self._has_grown = event.message, self._record.finished(event), True
            self._unsaved, self._save_at = True, -math.inf

    def _add_result(self, result: ToolResult) -> None:
        if self._record:
            self._add_message(Message("tool", (result,)), None)
        else:
            self._message = Message("tool", (*self._message.parts, result))
            self._unsaved, self._save_at = True, -math.inf

    def _add_message(self, message: Message, record: ReplyRecord | None) -> None:
        self.save(now=True)
        self.node = self.chat.add(self.node, message, record)
        self._message, self._start, self._record = message, message, record

    def _write(self) -> None:
        self.chat.show(self.node, self._message, self._record)
        self.chat.store.update(self.node, self._message, self._record)
        self._unsaved = False


def _new_record(turn: Turn, model: str) -> ReplyRecord:
    return ReplyRecord(model, turn.request.options.given(), turn.dropped, turn.request.seed)


def _length(message: Message) -> int:
    return len(message.reasoning) + len(message.text) + len(message.all(ToolCall))
