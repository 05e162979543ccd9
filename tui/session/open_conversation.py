"""A conversation that the app has open, in view or in the background: its unsent messages and its replies."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Literal

from llmchat.core.chat.chat import Chat
from llmchat.core.chat.recorder import Recorder
from llmchat.core.config.options import ModelOptions
from llmchat.core.documents.choice import ChoiceError
from llmchat.core.errors import LlmchatError, StoreLockedError
from llmchat.core.history.conversation import Node, ReplyRecord
from llmchat.core.tools.toolbox import Toolbox
from llmchat.core.values.events import Notice
from llmchat.core.values.messages import Message
from llmchat.tui.session import long_files
from llmchat.tui.session.next_prompt import NextPrompt
from llmchat.tui.session.permission import Permission
from llmchat.tui.session.state import ModelInUseError, Question, State
from llmchat.tui.session.streaming_reply import StreamingReply
from llmchat.tui.session.unsent import Unsent, as_sent
from llmchat.tui.session.worker import nothing

STILL_COMING = "The reply is still coming. Esc stops it."

Mark = Literal["asks you", "writing", "queued", "failed", "unread"]


def cut_short(reply: ReplyRecord | None) -> bool:
    return reply is not None and reply.stop_reason not in ("eos", "stop")


class OpenConversation:
    """Begins and stops a conversation's replies. If one ends without a word, its message returns to the composer."""

    def __init__(self, state: State, chat: Chat, reply_ended: Callable[[], object]) -> None:
        self.chat, self.unsent = chat, Unsent(chat)
        self.next_prompt = NextPrompt(state, chat, self.unsent)
        self.reply: StreamingReply | None = None  # which is always the last message of the branch
        self.question: Question | None = None
        self.compared: list[Node] = []  # two models' replies to one message, to show side by side
        self.queue_waits_for = ""  # what keeps the next queued message from being sent
        self.needs_title = chat.id is None
        self.in_view = False
        self._unread = False
        self._missed: list[Notice | LlmchatError] = []  # what its replies had to say while it was out of view
        self._state, self._reply_ended = state, reply_ended
        self._permission = Permission(chat, self.unsent, state.post, self.ask)
        self._give_back: Callable[[], object] = nothing  # returns the last message to the composer

    @property
    def mark(self) -> Mark | None:
        """What the list of conversations says of it."""
        if self.question:
            return "asks you"
        if self.reply or self.unsent.queued:
            return "writing" if self.reply else "queued"
        if any(isinstance(news, LlmchatError) for news in self._missed):
            return "failed"
        return "unread" if self._unread else None

    def enter(self) -> None:
        self.in_view, self._unread = True, False
        if self.reply:
            self.reply.signals.background.clear()
        if self.question:
            self.question.marked = None  # the Enter that opened the conversation may have been pressed twice
        while self._missed:
            self.tell(self._missed.pop(0))
        self.next_prompt.after_pause.start()  # after the screen is drawn

    def leave(self) -> None:
        self.in_view, self.compared = False, []
        self.next_prompt.cancel()
        if self.reply:
            self.reply.signals.background.set()
            self.reply.keeps_question = True  # or a new conversation would vanish from the list, with its error
        else:
            self.question = None

    def tell(self, news: Notice | LlmchatError) -> None:
        """Show a notice or an error, now or when the conversation is next in view."""
        if not self.in_view:
            self._missed.append(news)
        elif isinstance(news, Notice):
            self._state.tell(news)
        else:
            self._state.complain(news)

    def ask(self, question: Question | None) -> None:
        if question or self.question:
            self.question = question
            self._state.changed()

    def send(self) -> None:
        """Send the unsent message, or queue it until that is possible."""
        unsent = self.unsent
        if unsent.editing is None:
            unsent.enqueue()
            return self.send_queued()
        if self.chat.branch[unsent.editing].role == "user":
            self._ask_model(unsent.message, unsent.editing)
        else:
            self._rewrite_reply(unsent.editing, unsent.outgoing)
        unsent.clear()
        unsent.try_to_save()

    def send_queued(self) -> None:
        """Send the first queued message, unless it has to wait."""
        unsent = self.unsent
        self.queue_waits_for = "this reply"
        if unsent.queued and not self.reply and unsent.editing is None:
            try:
                self._ask_model(unsent.queued[0], None)
                del unsent.queued[0]
            except ModelInUseError:
                self.queue_waits_for = "another model's reply"
            except StoreLockedError:
                self.queue_waits_for = "another program to unlock the history"
            except LlmchatError:
                unsent.take_back_queue()
                raise
        unsent.try_to_save()

    def answer(self, index: int, start: Sequence[int] = (), model: ModelOptions | None = None) -> None:
        """Begin a new reply at `index`, beside any that is there, with the tokens of `start`."""
        self._state.check_may_load(model or self.chat.setup.model, ignoring=self.chat)
        self.stop()
        self.unsent.end_edit()
        self._begin(partial(Recorder.answer, self.chat, index, start=start), model)

    def compare(self, index: int, model: ModelOptions) -> None:
        """Begin another model's reply beside the one at `index`. The conversation keeps its own model."""
        first = self.chat.branch[index]
        self.answer(index, model=model)
        self.compared = [first, self.chat.branch[index]]

    def extend(self) -> None:
        self.unsent.end_edit()
        self._begin(partial(Recorder.extend, self.chat))

    def stop(self, *, take_back: bool = False) -> None:
        """Stop the reply, and return the queued messages to the composer.

        With `take_back`, the message of a reply that has no word yet returns there too.
        """
        self.unsent.take_back_queue()
        if self.reply:
            self.reply.keeps_question = not take_back
            self.reply.signals.cancel.set()
            self._permission.end()
            self.reply.stop()

    def _ask_model(self, typed: Message, index: int | None) -> None:
        def record(model: str, toolbox: Toolbox | None) -> Recorder:
            with self.unsent.sending():
                return Recorder.ask(self.chat, as_sent(typed), model, index=index, toolbox=toolbox)

        self._begin(record)
        self._give_back = partial(self.unsent.give_back, typed, index)

    def _rewrite_reply(self, index: int, message: Message) -> None:
        """Store an edited reply without asking the model. If the old one was cut short, Enter continues the new."""
        chat, old = self.chat, self.chat.branch[index]
        record = None
        if (reply := old.reply) and cut_short(reply):
            record = ReplyRecord(reply.model, reply.options, reply.dropped, reply.seed, "cancelled")
        with self.unsent.sending():
            chat.add(chat.id_at(index - 1), Message.of(old.role, message.text_with_files), record)

    def _begin(self, record: Callable[..., Recorder], other_model: ModelOptions | None = None) -> None:
        state, chat, model = self._state, self.chat, other_model or self.chat.setup.model
        state.check_may_load(model)
        self._permission = Permission(chat, self.unsent, state.post, self.ask)
        toolbox = state.toolbox(chat, self._permission.approve)
        chat.configure(chat.setup)  # a conversation that was only read so far has not stored this run's options
        self.next_prompt.cancel()
        state.loader.load(model, download=bool(other_model), ready=state.changed, failed=nothing)
        self.reply = StreamingReply(state, record(state.loader.name, toolbox=toolbox), self.tell, self._ended)
        state.replying.append(chat)
        self.next_prompt.hold()
        if not self.in_view:
            self.leave()
        self.question = None
        state.changed()

    def _ended(self, reply: StreamingReply) -> None:
        self.reply, self.next_prompt.held, self._unread = None, False, not self.in_view
        self.next_prompt.tokens = reply.tokens or self.next_prompt.tokens
        self._state.replying.remove(self.chat)
        self._permission.end()
        if reply.problem or reply.stopped:  # the follow-ups were written for a reply that did not come
            self.unsent.take_back_queue()
        if reply.took_question_back:
            self._give_back()
        if isinstance(reply.problem, ChoiceError):
            choose = partial(self._retry_long, reply.took_question_back)
            self.ask(long_files.offer(self._state, self.chat, reply.problem, reply.request, choose))
        elif reply.problem:
            self.tell(reply.problem)
        self._update_compared()
        self._reply_ended()
        if self.in_view:
            self.next_prompt.prepare(after_reply=True)

    def _retry_long(self, message_is_in_composer: bool, way: str) -> None:
        """Ask again, and read the files that way. Reading them for a summary leaves later questions with search."""
        chat, before = self.chat, self.chat.setup
        was_searching = chat.options.long == "search" or (
            not chat.options.long and chat.settings.paths_of(chat.options)
        )
        chat.configure(replace(before, options=replace(before.options, long=way)))
        if message_is_in_composer:
            self.send()
        else:
            self.answer(1 + max(index for index, node in enumerate(chat.branch) if node.role == "user"))
        if was_searching and self.reply:  # whose turn has its own copy of the options
            chat.configure(before)

    def _update_compared(self) -> None:
        """Keep copies of both compared replies, since only one of them is on the branch at a time."""
        if self.compared:
            shown = {node.id: node for node in self.chat.branch}
            ids = {node.id for node in self.compared}
            both_there = any(ids <= set(node.siblings) for node in shown.values())
            self.compared = [shown.get(node.id, node) for node in self.compared] if both_there else []
