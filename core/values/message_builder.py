"""Putting a reply's message together from its events."""

from llmchat.core.values.events import Piece
from llmchat.core.values.messages import Message, Part, Reasoning, Text, ToolCall
from llmchat.core.values.utf8 import Utf8Stream


class MessageBuilder:
    def __init__(self) -> None:
        self._closed: list[Part] = []
        self._open: list[str] = []  # the text of the last part, which the next piece may add to
        self._reasoning = False
        self._stream = Utf8Stream()

    def add(self, event: Piece | ToolCall) -> str:
        """Take an event, and return the whole characters that it adds."""
        if isinstance(event, ToolCall):
            self._close()
            self._closed.append(event)
            return ""
        if event.reasoning != self._reasoning:
            self._close()
            self._reasoning = event.reasoning
        if text := self._stream.feed(event.data):
            self._open.append(text)
        return text

    @property
    def message(self) -> Message:
        if not self._open:
            return Message("assistant", tuple(self._closed))
        self._open = ["".join(self._open)]
        last = Reasoning(self._open[0]) if self._reasoning else Text(self._open[0])
        return Message("assistant", (*self._closed, last))

    def _close(self) -> None:
        self._closed, self._open, self._stream = list(self.message.parts), [], Utf8Stream()
