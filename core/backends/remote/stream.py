"""One streamed reply: from a server's chunks to a message, a stop reason and speeds."""

import json
import time
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from llmchat.core.backends.remote.deltas import Deltas
from llmchat.core.errors import LlmchatError
from llmchat.core.text import one_line
from llmchat.core.values.events import Finished, Piece, Progress, StopReason
from llmchat.core.values.message_builder import MessageBuilder
from llmchat.core.values.messages import Message, ToolCall
from llmchat.core.values.request import Request

if TYPE_CHECKING:
    from llmchat.core.grammar.matcher import Matcher


class ReplyStream:
    """Collects a reply. `matcher` checks it byte by byte, since llama-server ignores a grammar that it cannot use."""

    def __init__(self, request: Request, matcher: "Matcher | None") -> None:
        self.thinking = False  # the last piece was of a thought
        self.thought_pieces = 0  # about its tokens, since servers send them one by one
        self._options, self._seed, self._matcher = request.options, request.seed, matcher
        self._deltas, self._builder, self._pieces = Deltas(), MessageBuilder(), 0
        self._choice: dict[str, Any] = {}  # the one with the finish reason
        self._counts: dict[str, Any] = {}  # `usage`, and llama-server's `timings`
        self._cut_tokens = 0  # of a response that was broken off, which the last one's counts lack
        self._asked = self._first = self._last = time.perf_counter()

    @property
    def ended(self) -> bool:
        return bool(self._choice)

    @property
    def message(self) -> Message:
        return self._builder.message

    def feed(self, chunk: dict[str, Any] | None) -> list[Piece | Progress | ToolCall]:
        """Return a chunk's events. None stands for `[DONE]`, which some servers send without a finish reason."""
        if chunk is None:
            self._choice = self._choice or {"finish_reason": "stop"}
            return []
        self._counts |= (chunk.get("usage") or {}) | (chunk.get("timings") or {})
        choice = (chunk.get("choices") or [{}])[0]
        if choice.get("finish_reason"):
            self._choice = choice
        return self._take(self._deltas.feed(choice.get("delta") or {}))

    def restart(self) -> None:
        """Get ready for a second response, which brings the answer after the thought was broken off."""
        self._deltas, self._choice, self._counts, self._cut_tokens = Deltas(), {}, {}, self._pieces

    def flush(self) -> list[Piece | Progress | ToolCall]:
        return self._take(self._deltas.finish())

    def finished(self) -> Finished:
        """Return the last event. A reply that has not `ended` counts as cancelled."""
        counts, message = self._counts, self.message
        prompt_tokens = int(counts.get("prompt_tokens") or 0)
        reply_tokens = int(counts.get("completion_tokens") or self._pieces - self._cut_tokens) + self._cut_tokens
        reason = self._reason(reply_tokens)
        incomplete = not message.all(ToolCall) and not self._satisfied(message.text)
        if incomplete and reason == "eos" and not self._options.stop:
            raise self._unconstrained()
        reading, writing = self._first - self._asked, self._last - self._first
        return Finished(
            message,
            prompt_ids=[],
            ids=[],
            stop_reason=reason,
            seed=self._seed,
            prompt_tokens=prompt_tokens,
            reply_tokens=reply_tokens,
            prompt_tps=float(counts.get("prompt_per_second") or _rate(prompt_tokens, reading)),
            generate_tps=float(counts.get("predicted_per_second") or _rate(reply_tokens - 1, writing)),
            incomplete=incomplete,
            cached_tokens=int((counts.get("prompt_tokens_details") or {}).get("cached_tokens") or 0),
            reasoning_tokens=int(
                (counts.get("completion_tokens_details") or {}).get("reasoning_tokens") or self.thought_pieces
            ),
        )

    def _take(self, events: Iterable[Piece | Progress | ToolCall]) -> list[Piece | Progress | ToolCall]:
        events = list(events)
        for event in events:
            self.thinking = isinstance(event, Piece) and event.reasoning
            if isinstance(event, Piece) and not event.reasoning:
                self._follow(event.data)
            if not isinstance(event, Progress):
                self._builder.add(event)
            self._last = time.perf_counter()
            if not self._pieces:
                self._first = self._last
            self._pieces += 1
            if self.thinking:
                self.thought_pieces += 1
        return events

    def _reason(self, reply_tokens: int) -> StopReason:
        match self._choice.get("finish_reason"):
            case None:
                return "cancelled"
            case "length":
                short = "completion_tokens" in self._counts and reply_tokens < (self._options.max_tokens or 0)
                return "context" if short or not self._options.max_tokens else "length"
            case "abort" | "error" | "content_filter" as why:
                raise LlmchatError(f"The server broke off the reply ({why}). See its log.")
        return "stop" if isinstance(self._choice.get("stop_reason"), str) else "eos"  # only some tell them apart

    def _follow(self, data: bytes) -> None:
        if self._matcher:
            for byte in data:
                if not self._matcher.allows(byte):
                    raise self._unconstrained()
                self._matcher.accept(byte)

    def _satisfied(self, answer: str) -> bool:
        if self._options.json_schema:  # servers differ in spacing and order, so only the syntax is checked
            try:
                json.loads(answer)
            except (ValueError, RecursionError):
                return False
        return not self._matcher or self._matcher.satisfied

    def _unconstrained(self) -> LlmchatError:
        name = one_line(self._options.grammar or "the JSON schema")
        return LlmchatError(f"The server's reply does not follow {name}. Simplify it, or use the built-in engine.")


def _rate(tokens: int, seconds: float) -> float:
    return tokens / seconds if seconds else 0.0
