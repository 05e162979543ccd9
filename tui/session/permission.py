"""Asking the user before a tool runs."""

import json
import threading
from functools import partial

from llmchat.core.tools.toolbox import Function
from llmchat.core.values.messages import ToolCall
from llmchat.tui.session.state import Answer, Question, State


def arguments(call: ToolCall) -> list[str]:
    """A line for each. What a terminal would hide is escaped, since the user judges the call by this."""
    lines = (f"{name}: {json.dumps(value, ensure_ascii=False)}" for name, value in call.arguments.items())
    return ["".join(each if each.isprintable() else ascii(each)[1:-1] for each in line) for line in lines]


class Permission:
    """For the calls of one turn."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._answered = threading.Event()
        self._granted = self._over = False

    def approve(self, call: ToolCall, function: Function) -> bool:
        """On the worker, which waits for the answer."""
        self._answered.clear()
        if not self._over:
            self._state.post(partial(self._ask, call))
            self._answered.wait()
        return self._granted

    def end(self) -> None:
        self._over = True
        self._answer(False)

    def _ask(self, call: ToolCall) -> None:
        state = self._state
        if self._over:
            return
        if call.name in state.chat.allowed_tools:
            return self._answer(True)
        answers = [
            Answer("Yes, once", partial(self._answer, True)),
            Answer("Always in this conversation", partial(self._always, call.name)),
            Answer("No", partial(self._answer, False)),
        ]
        # If the user is writing the next message, the Enter that ends it must not allow the call.
        state.ask(
            Question(f"Run {call.name}?  {', '.join(arguments(call))}", answers, None if state.unsent.text else 0)
        )

    def _always(self, name: str) -> None:
        try:
            self._state.chat.allow(name)
        finally:
            self._answer(True)

    def _answer(self, granted: bool) -> None:
        self._granted, self._state.question = granted, None
        self._answered.set()
