"""Writing a turn into its conversation as it happens, and taking back one that came to nothing."""

import queue
import threading
import time
from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Self

from llmchat.core.backends.backend import Backend, Fit
from llmchat.core.chat.chat import Chat
from llmchat.core.chat.turn import Turn, TurnEvent
from llmchat.core.history.conversation import ReplyRecord
from llmchat.core.tools.toolbox import Toolbox
from llmchat.core.values.events import Finished, Piece, Sources
from llmchat.core.values.message_builder import MessageBuilder
from llmchat.core.values.messages import Message, ToolCall, ToolResult
from llmchat.core.values.request import ReplyStart

SAVE_EVERY = 0.5  # seconds


class Recorder:
    """It belongs to the store's thread, while `turn` may run on another. Begin with `ask`, `answer` or `extend`.

    `take` each event, `save` now and then, and `end` it however the turn ended; or let `run` do all that.
    """

    def __init__(self, chat: Chat, turn: Turn, model: str, node: int, begun: Message) -> None:
        self.chat, self.turn = chat, turn
        self.model = model  # its name, which may become known only once it has loaded
        self.node = node  # the message that grows
        self.ended = False
        self._message, self._begun = begun, begun
        self._record: ReplyRecord | None = _new_record(turn, model)  # None while tools' results come in
        self._builder = MessageBuilder()
        self._grown = False  # past what it began with
        self._unsaved, self._saved_at = False, time.monotonic()
        # Messages that go if the turn comes to nothing, each with the sibling that was shown before it.
        self._reply_place: tuple[int, int | None] | None = None
        self._question_place: tuple[int, int | None] | None = None

    @classmethod
    def ask(
        cls, chat: Chat, question: Message, model: str, *, index: int | None = None, toolbox: Toolbox | None = None
    ) -> Self:
        """Add the question at the end, or beside the message at `index`, and begin its reply."""
        index = len(chat.branch) if index is None else index
        replaced = chat.id_at(index)
        asked = chat.add(chat.id_at(index - 1), question)
        recorder = cls.answer(chat, index + 1, model, toolbox=toolbox)
        recorder._question_place = asked, replaced
        return recorder

    @classmethod
    def answer(
        cls, chat: Chat, index: int, model: str, *, start: Sequence[int] = (), toolbox: Toolbox | None = None
    ) -> Self:
        """A new reply at this place, beside any that is there, that starts with these tokens."""
        turn = chat.turn(index, start=ReplyStart(tuple(start)) if start else None, toolbox=toolbox)
        replaced, empty = chat.id_at(index), Message("assistant")
        # The record holds the seed from the start, so that a reply that crashed can go on as it would have.
        node = chat.add(chat.id_at(index - 1), empty, _new_record(turn, model))
        recorder = cls(chat, turn, model, node, empty)
        recorder._reply_place = node, replaced
        return recorder

    @classmethod
    def extend(cls, chat: Chat, model: str, *, toolbox: Toolbox | None = None) -> Self:
        """Go on with the last reply."""
        last = chat.branch[-1]
        return cls(chat, chat.turn_of(len(chat.branch) - 1, toolbox=toolbox), model, last.id, last.message)

    def take(self, *events: TurnEvent) -> None:
        """Show them in the chat's branch. Only a whole reply or a result is saved at once."""
        if self.ended:
            return
        for event in events:
            if isinstance(event, Fit):
                self._begin_reply(event)
            elif isinstance(event, Sources) and self._record:
                self._record = replace(self._record, sources=list(event.labels))
            elif isinstance(event, Piece | ToolCall):
                self._builder.add(event)
            elif isinstance(event, Finished):
                self._finish_reply(event)
            elif isinstance(event, ToolResult):
                self._add_result(event)
        # A reply that goes on first repeats its start, and the old text stays until that is done.
        grown = self._builder.message
        if grown != self._message and _length(grown) > _length(self._begun):
            self._message, self._grown, self._unsaved = grown, True, True
        self.chat.show(self.node, self._message, self._record)

    def save(self, *, now: bool = False) -> None:
        """If it is time to, or `now`."""
        if self._unsaved and (now or time.monotonic() >= self._saved_at + SAVE_EVERY):
            self._saved_at = time.monotonic()
            self.chat.store.update(self.node, self._message, self._record)
            self._unsaved = False

    def end(self, *, stopped: bool = False, take_back: bool = True) -> bool:
        """After the last event or an error; or `stopped`, at once, without waiting for the turn's thread.

        A reply that never got its first word leaves no trace. Returns whether the question went with it.
        """
        if self.ended:
            return False
        self.ended = True
        self.turn.signals.cancel.set()
        if not self._grown and self._reply_place and (take_back or not self._question_place):
            self.chat.retract(*self._reply_place)
            if self._question_place:
                self.chat.retract(*self._question_place)
            return self._question_place is not None
        if not self._grown and not self._reply_place:
            self.chat.reload()  # it was to go on, and stays as it was
            return False
        if stopped and self._record and not self._record.stop_reason:
            self._record = replace(self._record, stop_reason="cancelled")
        self._write()
        return False

    def complete_record(self, event: Finished) -> None:
        """The `Finished` of a reply that was stopped. Its text stays as it was seen; counts and tokens are news."""
        shown = next((node for node in self.chat.branch if node.id == self.node), None)
        if self._grown and self._record and not self._record.reply_tokens and shown and shown.message == self._message:
            self._record = replace(self._record.finished(event), stop_reason="cancelled")
            self._write()

    def run(self, backend: Backend, fit: Fit | None = None) -> Generator[TurnEvent]:
        """`Turn.run`, recorded, for a front end that has nothing else to do meanwhile."""
        try:
            with closing(_with_pauses(self.turn.run(backend, fit))) as events:
                for event in events:
                    if event is None:
                        self.save()
                        continue
                    self.take(event)
                    self.save()
                    yield event
        finally:  # also when the server dies or stdout closes
            self.end(stopped=self.turn.signals.cancel.is_set())

    def _begin_reply(self, fit: Fit) -> None:
        if self._record is None:
            self._record = _new_record(self.turn, self.model)
            self._message = self._begun = Message("assistant")
            self.node = self.chat.add(self.node, self._message, self._record)
            self._grown, self._reply_place, self._question_place = False, (self.node, None), None
        self._record = replace(self._record, model=self.model, dropped=fit.dropped)

    def _finish_reply(self, event: Finished) -> None:
        self._builder = MessageBuilder()
        grew = _length(event.message) > _length(self._begun)
        if self._record and (grew or event.stop_reason != "cancelled"):
            self._message, self._record, self._grown = event.message, self._record.finished(event), True
            self._write()

    def _add_result(self, result: ToolResult) -> None:
        if self._record:
            self._message, self._record = Message("tool", (result,)), None
            self.node = self.chat.add(self.node, self._message)
        else:
            self._message = Message("tool", (*self._message.parts, result))
            self._write()

    def _write(self) -> None:
        self.chat.show(self.node, self._message, self._record)
        self._unsaved = True
        self.save(now=True)


def _new_record(turn: Turn, model: str) -> ReplyRecord:
    return ReplyRecord(model, turn.request.options.given(), turn.dropped, turn.request.seed)


def _length(message: Message) -> int:
    return len(message.reasoning) + len(message.text) + len(message.all(ToolCall))


def _with_pauses(events: Generator[TurnEvent]) -> Generator[TurnEvent | None]:
    """None tells of a silence. A server may stall after any word, and that word must not wait to be saved."""
    passed: queue.SimpleQueue[TurnEvent | BaseException] = queue.SimpleQueue()

    def produce() -> None:
        try:
            while True:
                passed.put(next(events))
        except BaseException as error:
            passed.put(error)

    threading.Thread(target=produce, name="llmchat-turn", daemon=True).start()
    while True:
        try:
            item = passed.get(timeout=SAVE_EVERY)
        except queue.Empty:
            yield None
            continue
        if isinstance(item, StopIteration):
            return
        if isinstance(item, BaseException):
            raise item
        yield item
