"""A turn as a pipe or a program wants it: one text, and one summary of all its replies."""

from dataclasses import replace
from typing import Any

from llmchat.core.backends.backend import Fit
from llmchat.core.chat.turn import TurnEvent
from llmchat.core.errors import IncompleteError, LlmchatError
from llmchat.core.values.events import CONTEXT_FULL, Finished, Notice, Piece, Progress, Sources, left_out
from llmchat.core.values.messages import Message, Part, Passage, Text, ToolCall, ToolResult
from llmchat.core.values.utf8 import Utf8Stream

BETWEEN = "\n\n"  # what a model said before it called a tool, and after


class Outcome:
    """Collects the events of a turn, which `add` takes one by one."""

    def __init__(self) -> None:
        self.finished: Finished | None = None  # the last reply's, but with the parts of them all
        self.messages: list[Message] = []  # what the turn adds to the conversation
        self._stream, self._gap = Utf8Stream(), ""
        self._sources: tuple[Passage, ...] = ()
        self._invalid_calls: list[ToolCall] = []  # the model was told of them; to the caller they would look valid

    def add(self, event: TurnEvent) -> str:
        """Take an event, and return the whole characters that it adds to the answer."""
        if isinstance(event, Piece) and not event.reasoning and (text := self._stream.feed(event.data)):
            gap, self._gap = self._gap, ""
            return gap + text
        if isinstance(event, Sources):
            self._sources = event.passages
        elif isinstance(event, ToolResult):
            earlier = self.messages.pop().parts if self.messages[-1].role == "tool" else ()
            self.messages.append(Message("tool", (*earlier, event)))
        elif isinstance(event, Finished):
            self.messages.append(event.message)
            self._invalid_calls += event.invalid_calls
            parts = tuple(part for part in _joined(self.messages).parts if part not in self._invalid_calls)
            self.finished = replace(event, message=Message("assistant", parts), sources=self._sources)
            self._stream, self._gap = Utf8Stream(), BETWEEN if self.finished.text else ""
        return ""

    def to_report(self, event: TurnEvent) -> Progress | Notice | None:
        """Return what the user is told of this event, beside the answer."""
        if isinstance(event, Progress | Notice):
            return event
        if isinstance(event, Sources):
            return event.notice
        if isinstance(event, Fit) and event.dropped and not self.messages:
            return left_out(event.dropped)
        if isinstance(event, Finished) and event.stop_reason == "context" and not event.incomplete:
            return CONTEXT_FULL
        return None

    def result(self) -> Finished:
        """Return the finished turn, or raise if its reply does not satisfy its grammar or schema."""
        assert self.finished
        if self.finished.incomplete:
            raise IncompleteError(self.finished.stop_reason)
        if self.finished.invalid:
            raise LlmchatError(self.finished.invalid)
        return self.finished


def _joined(messages: list[Message]) -> Message:
    """Join a turn's replies. Calls that end it are the caller's to answer, so those that were run are left out."""
    *earlier, last = (message for message in messages if message.role == "assistant")
    parts: list[Part] = []
    for reply in (*earlier, last):
        if reply.text and any(isinstance(part, Text) for part in parts):
            parts.append(Text(BETWEEN))
        hidden = reply.all(ToolCall) if reply is not last and last.all(ToolCall) else []
        parts += [part for part in reply.parts if part not in hidden]
    return Message("assistant", tuple(parts))


def summary(finished: Finished) -> dict[str, Any]:
    """Return the object that `--json` and each line of `batch` print."""
    calls = [{"id": call.id, "name": call.name, "arguments": call.arguments} for call in finished.tool_calls]
    facts = ("prompt_ids", "ids", "stop_reason", "seed", "prompt_tps", "generate_tps")
    words: dict[str, Any] = {"text": finished.text, "reasoning": finished.reasoning, "tool_calls": calls}
    words["sources"] = [vars(passage) for passage in finished.sources]
    return words | {name: getattr(finished, name) for name in facts}
