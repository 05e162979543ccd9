"""From the deltas that a server streams to the pieces and calls of a reply."""

from collections.abc import Iterator
from typing import Any

from llmchat.core.errors import LlmchatError
from llmchat.core.values.events import Piece, Progress
from llmchat.core.values.messages import ToolCall
from llmchat.core.values.openai_shape import read_call

OPEN, CLOSE = "<think>", "</think>"  # as some servers leave them in the content


class Deltas:
    """Parses the deltas of one response."""

    def __init__(self) -> None:
        self._calls: list[dict[str, str]] = []
        self._newest: dict[object, dict[str, str]] = {}  # by index
        self._held = ""  # content that may turn out to be a marker, or the space beside one
        self._state = "start"  # then "opened", "thought" and "after" if the content opens one; then "answer"

    def feed(self, delta: dict[str, Any]) -> Iterator[Piece | Progress]:
        yield from _piece(delta.get("reasoning_content") or delta.get("reasoning") or "", reasoning=True)
        content = delta.get("content") or delta.get("refusal") or ""
        for block in content if isinstance(content, list) else [{"text": content}]:
            thought = block.get("thinking") or ""  # Mistral's API
            thought = "".join(part["text"] for part in thought) if isinstance(thought, list) else thought
            yield from _piece(thought, reasoning=True)
            yield from self._content(block.get("text") or "")
        for part in delta.get("tool_calls") or ():
            self._add_to_call(part)
            yield Progress("call", len(self._calls[-1]["arguments"]), 0)

    def finish(self) -> Iterator[Piece | ToolCall]:
        """Yield what was held back, and the calls. A call that was cut or is malformed comes as text."""
        yield from _piece(self._held, reasoning=self._state == "thought")
        for call in self._calls:
            try:
                yield read_call(call)
            except LlmchatError:
                yield from _piece(f"{call['name']}({call['arguments']})")

    def _add_to_call(self, part: dict[str, Any]) -> None:
        call = self._newest.get(part.get("index"))
        if call is None or (call["id"] and part.get("id") not in (None, "", call["id"])):  # some give all the index 0
            call = self._newest[part.get("index")] = {"id": "", "name": "", "arguments": ""}
            self._calls.append(call)
        function = part.get("function") or {}
        call["id"] = call["id"] or part.get("id") or ""
        call["name"] = call["name"] or function.get("name") or ""
        call["arguments"] += function.get("arguments") or ""

    def _content(self, text: str) -> Iterator[Piece]:
        text, self._held = self._held + text, ""
        if self._state == "start":
            if text.lstrip().startswith(OPEN):
                self._state, text = "opened", text.lstrip().removeprefix(OPEN)
            elif OPEN.startswith(text.lstrip()):
                self._held = text
                return
            else:
                self._state = "answer"
        if self._state == "opened" and (text := text.lstrip()):
            self._state = "thought"
        if self._state == "thought":
            thought, closed, text = text.partition(CLOSE)
            if closed:
                self._state = "after"
            else:
                self._held = _undecided_end(thought)
            yield from _piece(thought.removesuffix(self._held).rstrip(), reasoning=True)
        if self._state == "after" and (text := text.lstrip()):
            self._state = "answer"
        yield from _piece(text)


def _undecided_end(thought: str) -> str:
    """Return the end of a thought that may turn out to be the closing marker, with the space before it."""
    begun = next(CLOSE[:size] for size in reversed(range(len(CLOSE))) if thought.endswith(CLOSE[:size]))
    return thought.removeprefix(thought.removesuffix(begun).rstrip())


def _piece(text: str, *, reasoning: bool = False) -> Iterator[Piece]:
    if data := text.encode(errors="replace"):
        yield Piece(data, reasoning)
