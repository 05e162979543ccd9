"""The life of a reply in the app: core's turn runs on the worker, and its recorder here."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

from llmchat.core.chat.recorder import Recorder
from llmchat.core.config.options import ModelOptions
from llmchat.core.documents.long import DocumentTooLongError
from llmchat.core.errors import LlmchatError
from llmchat.core.history.conversation import Node, ReplyRecord
from llmchat.core.values.events import Finished, Notice, Piece, Progress
from llmchat.core.values.messages import Message
from llmchat.tui.session import long_files
from llmchat.tui.session.next_prompt import NextPrompt
from llmchat.tui.session.permission import Permission
from llmchat.tui.session.state import State
from llmchat.tui.session.streaming_reply import StreamingReply
from llmchat.tui.session.worker import Abandoned, nothing

STILL_COMING = "The reply is still coming. Esc stops it."
STATUS_EVERY = 0.5  # seconds between two drawings of more than the reply's text


def cut_short(reply: ReplyRecord | None) -> bool:
    return reply is not None and reply.stop_reason not in ("eos", "stop")


class Replies:
    """A reply that is stopped or fails before its first word leaves no trace: its message returns to the composer."""

    def __init__(self, state: State, next_prompt: NextPrompt) -> None:
        self.streaming: StreamingReply | None = None  # always the last message of the open conversation's branch
        self.compared: list[Node] = []  # two models' replies to one message, to show side by side
        self._state, self._next_prompt = state, next_prompt
        self._permission = Permission(state)
        self._give_back: Callable[[], object] = nothing
        self._again: Callable[[], object] = nothing  # asks for the last reply once more
        self._status_drawn = 0.0

    def send(self) -> None:
        chat, unsent = self._state.chat, self._state.unsent
        if self.streaming:
            return self._state.say(STILL_COMING)
        message = unsent.outgoing
        if unsent.editing is not None and chat.branch[unsent.editing].role != "user":
            return self._rewrite(unsent.editing, message)
        give_back = partial(unsent.give_back, unsent.message, unsent.editing)
        self._begin(partial(Recorder.ask, chat, message, index=unsent.editing))
        self._give_back, self._again = give_back, self.send
        unsent.sent()
        unsent.save()

    def answer(self, index: int, start: Sequence[int] = (), model: ModelOptions | None = None) -> None:
        """A new reply at this place, beside any that is there, that starts with these tokens."""
        self.stop(take_back=False)
        self._state.unsent.end_edit()
        self._begin(partial(Recorder.answer, self._state.chat, index, start=start), model)
        self._again = partial(self.answer, index, start, model)

    def compare(self, index: int, model: ModelOptions) -> None:
        """Another model's reply beside this one. The conversation keeps its own model."""
        first = self._state.chat.branch[index]
        self.answer(index, model=model)
        self.compared = [first, self._state.chat.branch[index]]

    def extend(self) -> None:
        self._state.unsent.end_edit()
        self._begin(partial(Recorder.extend, self._state.chat))
        self._again = self.extend

    def stop(self, *, take_back: bool = True) -> None:
        """At once, without waiting for the worker."""
        if streaming := self.streaming:
            streaming.signals.cancel.set()
            self._end(streaming, stopped=True, take_back=take_back)

    def _rewrite(self, index: int, message: Message) -> None:
        """An edited reply asks nothing of the model. If the old one was cut short, Enter goes on with the new."""
        chat, old = self._state.chat, self._state.chat.branch[index]
        record = None
        if (reply := old.reply) and cut_short(reply):
            record = ReplyRecord(reply.model, reply.options, reply.dropped, reply.seed, "cancelled")
        chat.add(chat.id_at(index - 1), Message.of(old.role, message.text_with_files), record)
        self._state.unsent.sent()
        self._state.unsent.save()
        self._next_prompt.prepare()

    def _begin(self, record: Callable[..., Recorder], other_model: ModelOptions | None = None) -> None:
        state, chat, loader = self._state, self._state.chat, self._state.loader
        self._permission = Permission(state)
        toolbox = state.toolbox(self._permission.approve)
        chat.configure(chat.setup)  # one that was only read so far has not stored this run's options
        self._next_prompt.cancel()
        loader.load(other_model or chat.setup.model, download=bool(other_model), ready=state.changed, failed=nothing)
        self.streaming = streaming = StreamingReply(record(loader.name, toolbox=toolbox), state.post, self._frame)
        self._next_prompt.hold()
        self._give_back, self._status_drawn = nothing, 0.0
        state.worker.submit(
            partial(self._run, streaming), partial(self._finished, streaming), partial(self._failed, streaming)
        )
        state.ask(None)

    def _run(self, streaming: StreamingReply) -> Finished | None:
        """On the worker."""
        if streaming.signals.cancel.is_set():
            raise Abandoned
        return streaming.produce(self._state.loader.loaded())

    def _frame(self, streaming: StreamingReply) -> bool:
        if streaming is not self.streaming:
            return False
        state, news = self._state, self._take(streaming)
        try:
            streaming.recorder.save(now=not news)
        except LlmchatError as error:  # the reply goes on, and the next save may work
            state.complain(error)
        if time.monotonic() > self._status_drawn + STATUS_EVERY:
            self._status_drawn = time.monotonic()
            state.changed()
        elif news:
            state.grew()
        return news

    def _take(self, streaming: StreamingReply) -> bool:
        """Hand the new events to the recorder. Returns whether there were any."""
        state, activity = self._state, streaming.activity
        events = streaming.news()
        if not events:
            return False
        streaming.recorder.model = state.loader.name
        self._next_prompt.tokens = streaming.tokens or self._next_prompt.tokens
        if (
            streaming.activity != activity
            or streaming.progress
            or not all(isinstance(each, Piece | Progress) for each in events)
        ):
            self._status_drawn = 0.0
        for event in events:
            if isinstance(event, Notice):
                state.tell(event)
        try:
            streaming.recorder.take(*events)
        except LlmchatError as error:  # a whole reply or a tool's result was not stored, so no more may follow
            streaming.signals.cancel.set()
            state.complain(error)
        return True

    def _end(self, streaming: StreamingReply, *, stopped: bool = False, take_back: bool = True) -> None:
        state = self._state
        self._take(streaming)
        self.streaming, self._next_prompt.held = None, False
        self._permission.end()
        try:
            if streaming.recorder.end(stopped=stopped, take_back=take_back):
                self._give_back()
                state.unsent.save()
        finally:
            self._keep_compared()
            self._next_prompt.prepare(after_reply=True)

    def _keep_compared(self) -> None:
        """Only one of the two is on the branch at a time, so the other is drawn from this copy."""
        if self.compared:
            shown = {node.id: node for node in self._state.chat.branch}
            ids = {node.id for node in self.compared}
            both_there = any(ids <= set(node.siblings) for node in shown.values())
            self.compared = [shown.get(node.id, node) for node in self.compared] if both_there else []

    def _failed(self, streaming: StreamingReply, problem: LlmchatError) -> None:
        if streaming is not self.streaming:
            return
        self._state.complain(problem)
        self._end(streaming)
        if isinstance(problem, DocumentTooLongError):
            self._state.notice = ""
            long_files.offer(self._state, problem, streaming.recorder.turn.request, self._again)

    def _finished(self, streaming: StreamingReply, finished: Finished | None) -> None:
        if streaming is self.streaming:
            if finished and finished.invalid:
                self._state.complain(finished.invalid)
            self._end(streaming)
        elif finished and streaming.recorder.chat is self._state.chat:
            with suppress(LlmchatError):  # only counts are lost
                streaming.recorder.complete_record(finished)
            self._state.changed()
