"""The prompt that Enter would send. It is counted and prefilled whenever the user pauses, so replies start at once."""

import threading
from functools import partial
from itertools import takewhile

from llmchat.core.backends.backend import Backend
from llmchat.core.chat.chat import Chat
from llmchat.core.chat.turn import Turn
from llmchat.core.config.options import ModelOptions
from llmchat.core.errors import LlmchatError, PromptTooLongError
from llmchat.core.values.messages import File, Message
from llmchat.tui.session.state import State
from llmchat.tui.session.unsent import Unsent
from llmchat.tui.session.worker import Timer, nothing

PAUSE = 0.15  # seconds without a key
RECENT = 20  # messages; the count of an older reply says little about the next prompt


class NextPrompt:
    def __init__(self, state: State, chat: Chat, unsent: Unsent) -> None:
        self.tokens: int | None = None
        self.overflows = False
        self.costs: dict[File, int | None] = {}  # tokens of each attached file
        self.after_pause = Timer(state.post, PAUSE, self.prepare)
        self.held = False  # the conversation has a reply under way
        self._state, self._chat, self._unsent = state, chat, unsent
        self._cancel = threading.Event()

    def cancel(self) -> None:
        self.after_pause.cancel()
        self._cancel.set()

    def hold(self) -> None:
        """Pause for a reply. A count past the context is dropped, since the reply reads only a part of the files."""
        self.held = True
        if self.overflows:
            self.tokens, self.overflows = None, False

    def forget(self) -> None:
        """Drop the counts, which do not hold for another model."""
        self.cancel()
        self.tokens, self.overflows, self.costs = None, False, {}

    def prepare(self, *, after_reply: bool = False) -> None:
        """Count the prompt, and prefill it if a message is written, or if a thought has just left the prompt."""
        self.cancel()
        state, chat, unsent = self._state, self._chat, self._unsent
        if state.backend_of(chat) and not self.held:
            message = unsent.outgoing
            turn = chat.turn(unsent.editing, message, toolbox=state.toolbox(chat))
            asking = unsent.editing is None or chat.branch[unsent.editing].role == "user"
            prefill = (asking and bool(message.parts)) or (after_reply and self._last_turn_thought())
            self._cancel = cancel = turn.signals.cancel
            job = partial(self._count, chat.setup.model, turn, prefill)
            state.worker.submit(job, nothing, partial(self._failed, cancel))
        state.changed()

    def _last_turn_thought(self) -> bool:
        turn = takewhile(lambda node: node.role != "user", reversed(self._chat.branch))
        return any(node.message.reasoning for node in turn)

    def _count(self, model: ModelOptions, turn: Turn, prefill: bool) -> None:
        """Count the prompt and its files, on the worker."""
        cancel = turn.signals.cancel
        if cancel.is_set():
            return
        backend = self._state.loader.loaded(model)
        messages, in_parts = turn.request.messages, turn.request.options.long
        files = [file for message in (messages if in_parts else messages[-1:]) for file in message.all(File)]
        costs = {file: self._cost(backend, file) for file in files}
        counted, of_files = partial(self._counted, cancel, costs), sum(filter(None, costs.values()))
        if backend.context and of_files > backend.context:  # a whole book is not counted again at every pause
            self._state.post(partial(counted, None if in_parts else of_files, overflows=not in_parts))
            return
        try:
            fit = turn.measure(backend)
        except PromptTooLongError as error:
            self._state.post(partial(counted, error.needed, overflows=True))
            return
        self._state.post(partial(counted, fit.tokens, overflows=False))
        if prefill:
            turn.prefill(backend, fit)

    def _cost(self, backend: Backend, file: File) -> int | None:
        return self.costs.get(file) or backend.count(Message("user", (file,)).text_with_files)

    def _counted(
        self, cancel: threading.Event, costs: dict[File, int | None], tokens: int | None, overflows: bool
    ) -> None:
        if not cancel.is_set():
            self.costs, self.tokens, self.overflows = costs, tokens or self._last_count(), overflows
            self._state.changed()

    def _last_count(self) -> int:
        """Return the length of the last turn, since a server tells a prompt's length only with its reply."""
        replies = (node.reply for node in reversed(self._chat.branch[-RECENT:]))
        return next((each.prompt_tokens + each.reply_tokens for each in replies if each and each.prompt_tokens), 0)

    def _failed(self, cancel: threading.Event, problem: LlmchatError) -> None:
        if not cancel.is_set():
            self._state.complain(problem)
