"""One streamed reply: from a server's chunks to text, a stop reason and speeds."""

import json
import time
from typing import TYPE_CHECKING, Any

from llmchat.core.base.errors import LlmchatError
from llmchat.core.base.events import Finished, StopReason
from llmchat.core.base.options import ReplyOptions
from llmchat.core.base.text import one_line

if TYPE_CHECKING:
    from llmchat.core.decode.grammar.matcher import Matcher


class ReplyStream:
    """`matcher` follows the reply byte by byte: llama-server generates freely under a grammar that it cannot use."""

    def __init__(self, options: ReplyOptions, matcher: "Matcher | None") -> None:
        self._options, self._matcher = options, matcher
        self._pieces: list[str] = []
        self._answer: list[str] = []  # without the reasoning
        self._thinking = False
        self._choice: dict[str, Any] = {}  # the one with the finish reason
        self._counts: dict[str, Any] = {}  # `usage`, and llama-server's `timings`
        self._asked = self._first = self._last = time.perf_counter()

    @property
    def ended(self) -> bool:
        return bool(self._choice)

    def feed(self, chunk: dict[str, Any]) -> bytes:
        """The chunk's text. Reasoning, which servers send apart, goes between the tags that local models use."""
        self._counts |= (chunk.get("usage") or {}) | (chunk.get("timings") or {})
        choice = (chunk.get("choices") or [{}])[0]
        if choice.get("finish_reason"):
            self._choice = choice
        delta = choice.get("delta") or {}
        text = delta.get("reasoning_content") or delta.get("reasoning") or ""
        if text and not self._thinking:
            text, self._thinking = "<think>\n" + text, True
        if content := delta.get("content") or delta.get("refusal"):
            self._follow(content)
            text, self._thinking = text + "\n</think>\n\n" * self._thinking + content, False
        data: bytes = text.encode(errors="replace")
        if data:
            self._last = time.perf_counter()
            self._first = self._first if self._pieces else self._last
            self._pieces.append(data.decode())
        return data

    def finished(self) -> Finished:
        """A reply that has not `ended` was cancelled."""
        prompt_tokens = int(self._counts.get("prompt_tokens") or 0)
        reply_tokens = int(self._counts.get("completion_tokens") or len(self._pieces))
        reason = self._reason(reply_tokens)
        incomplete = not self._satisfied()
        if incomplete and reason == "eos" and not self._options.stop:
            raise self._unconstrained()
        reading, writing = self._first - self._asked, self._last - self._first
        return Finished(
            "".join(self._pieces),
            [],
            [],
            reason,
            self._options.seed or 0,
            prompt_tokens,
            reply_tokens,
            float(self._counts.get("prompt_per_second") or (reading and prompt_tokens / reading)),
            float(self._counts.get("predicted_per_second") or (writing and (reply_tokens - 1) / writing)),
            incomplete,
        )

    def _reason(self, reply_tokens: int) -> StopReason:
        match self._choice.get("finish_reason"):
            case None:
                return "cancelled"
            case "length":
                short = "completion_tokens" in self._counts and reply_tokens < (self._options.max_tokens or 0)
                return "context" if short or not self._options.max_tokens else "length"
            case "abort" | "error" | "content_filter" as why:
                raise LlmchatError(f"The server broke off the reply ({why}). See its log.")
        return "stop" if isinstance(self._choice.get("stop_reason"), str) else "eos"  # only vLLM tells them apart

    def _follow(self, content: str) -> None:
        self._answer.append(content)
        if self._matcher:
            for byte in content.encode(errors="replace"):
                if not self._matcher.allows(byte):
                    raise self._unconstrained()
                self._matcher.accept(byte)

    def _satisfied(self) -> bool:
        if self._options.json_schema:  # servers differ in spacing and order, so only the syntax is checked
            try:
                json.loads("".join(self._answer))
            except (ValueError, RecursionError):
                return False
        return not self._matcher or self._matcher.satisfied

    def _unconstrained(self) -> LlmchatError:
        name = one_line(self._options.grammar or "the JSON schema")
        return LlmchatError(f"The server's reply does not follow {name}. Simplify it, or use the built-in engine.")
