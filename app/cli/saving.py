"""--save and --resume: the conversation around one reply."""

from collections.abc import Generator
from contextlib import ExitStack
from dataclasses import replace

from llmchat.cli.opening import named
from llmchat.core.backends.backend import Backend
from llmchat.core.chat.chat import Chat
from llmchat.core.chat.recorder import Recorder
from llmchat.core.chat.setup import resolve_setup
from llmchat.core.chat.turn import Turn, TurnEvent
from llmchat.core.config.settings import Settings
from llmchat.core.history.conversation import Setup
from llmchat.core.history.store import Store
from llmchat.core.tools.toolbox import Toolbox
from llmchat.core.values.messages import Message


def open_chat(stack: ExitStack, settings: Settings, given: Setup, resume: int | None) -> Chat:
    """Open a new conversation, the one with that id, or with 0 the newest. The `stack` closes its store."""
    store = stack.enter_context(Store.open())
    conversation = None if resume is None else store.conversation(resume or None).id
    setup = resolve_setup(settings, given, store.setup(conversation) if conversation else None)
    return Chat(store, settings, replace(setup, model=named(setup.model)), conversation)


def ask(chat: Chat, question: Message, backend: Backend, toolbox: Toolbox | None) -> tuple[Turn, Generator[TurnEvent]]:
    """Begin a recorded turn. The question is checked before anything is written, so a refusal changes nothing."""
    unsent = chat.turn(unsent=question, toolbox=toolbox)
    unsent.check(backend)
    fit = unsent.measure(backend)
    chat.configure(chat.setup)
    recorder = Recorder.ask(chat, question, backend.name, toolbox=toolbox)
    # Another window may have written to the conversation meanwhile.
    unchanged = recorder.turn.request.messages == unsent.request.messages
    return recorder.turn, recorder.run(backend, fit if unchanged else None)
