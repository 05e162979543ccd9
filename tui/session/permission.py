"""Asking the user before a tool runs."""

import json
import threading
from collections.abc import Callable
from functools import partial

from llmchat.core.chat.chat import Chat
from llmchat.core.tools.toolbox import Function
from llmchat.core.values.messages import ToolCall
from llmchat.tui.session.state import Answer, Question
from llmchat.tui.session.unsent import Unsent
from llmchat.tui.session.worker import Post


def arguments(call: ToolCall) -> list[str]:
    """Return a line for each argument. What a terminal would hide is escaped, since the user decides by these."""
    lines = (f"{name}: {json.dumps(value, ensure_ascii=False)}" for name, value in call.arguments.items())
    return ["".join(each if each.isprintable() else ascii(each)[1:-1] for each in line) for line in lines]


class Permission:
    """Asks about the calls of one turn."""

    def __init__(self, chat: Chat, unsent: Unsent, post: Post, ask: Callable[[Question | None], object]) -> None:
        self._chat, self._unsent, self._post, self._ask = chat, unsent, post, ask
        self._answered = threading.Event()
        self._granted = self._over = False

    def approve(self, call: ToolCall, function: Function) -> bool:
        """Wait for the user's answer, on the reply's thread."""
        self._answered.clear()
        if not self._over:
            self._post(partial(self._ask_about, call))
            self._answered.wait()
        return self._granted

    def end(self) -> None:
        self._over = True
        self._answer(False)

    def _ask_about(self, call: ToolCall) -> None:
        if self._over:
            return
        if call.name in self._chat.allowed_tools:
            return self._answer(True)
        answers = [
            Answer("Yes, once", partial(self._answer, True)),
            Answer("Always in this conversation", partial(self._always, call.name)),
            Answer("No", partial(self._answer, False)),
        ]
        # If the user is writing the next message, the Enter that ends it must not allow the call.
        marked = None if self._unsent.text else 0
        self._ask(Question(f"Run {call.name}?  {', '.join(arguments(call))}", answers, marked))

    def _always(self, name: str) -> None:
        self._chat.allow(name)
        self._answer(True)

    def _answer(self, granted: bool) -> None:
        self._granted = granted
        self._answered.set()
        self._ask(None)
