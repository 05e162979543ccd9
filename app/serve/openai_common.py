"""What OpenAI's three APIs share, and the others borrow from them."""

import math
from abc import abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import replace

from llmchat.core.config.options import SEEDS
from llmchat.core.values.events import Alternative, Finished, TokenLogprobs
from llmchat.core.values.openai_shape import read_tool
from llmchat.core.values.request import Request, Tool, Tools
from llmchat.serve.exchange import Exchange
from llmchat.serve.fields import Fields, Json

MAX_CHOICES = 16
UNLIKELY = -9999.0  # OpenAI's logprob for a token with no chance at all
# How the types begin of the tools that OpenAI or Anthropic would run itself. The client never gets a call of one.
HOSTED_TOOLS = (
    *("web_search", "web_fetch", "file_search", "tool_search"),
    *("code_execution", "code_interpreter", "image_generation", "advisor", "mcp"),
)


def take_tools(body: Fields) -> Tools:
    return take_tool_choice(body, tuple(map(read_tool, body.take("tools", list) or ())))


def take_tool_choice(body: Fields, offered: tuple[Tool, ...]) -> Tools:
    tools = Tools(offered, parallel=body.take("parallel_tool_calls", bool) is not False)
    match body.take_any("tool_choice"):
        case None:
            return tools
        case "auto" | "none" | "required" as choice:
            return replace(tools, choice=choice)
        case {"type": "function", "function": {"name": str(name)}} | {"type": "function" | "custom", "name": str(name)}:
            return replace(tools, choice="required", only=name)
    raise body.wrong("tool_choice", 'must be "auto", "none", "required" or one function. This server hosts no tools')


def logprob(probability: float) -> float:
    return math.log(probability) if probability > 0 else UNLIKELY


def logprobs_json(tokens: Iterable[TokenLogprobs], *, with_ids: bool = False) -> list[Json]:
    def entry(token: TokenLogprobs | Alternative) -> Json:
        text, id = token.data.decode(errors="replace"), {"id": token.id} if with_ids else {}
        return {**id, "token": text, "logprob": logprob(token.probability), "bytes": list(token.data)}

    return [entry(token) | {"top_logprobs": list(map(entry, token.alternatives))} for token in tokens]


def finish_reason(finished: Finished) -> str:
    if finished.stop_reason in ("length", "context"):
        return "length"
    return "tool_calls" if finished.tool_calls else "stop"


class ChoicesExchange(Exchange):
    """The two APIs that answer with a list of choices."""

    answer_object: str
    chunk_object: str

    @abstractmethod
    def whole_choice(self, number: int) -> Json:
        """Return the fields of a finished choice that differ between the two APIs."""

    def repeated(self, body: Fields, prompts: list[Request]) -> list[Request]:
        """Return `n` requests for each prompt, with a seed each."""
        streaming = body.inner("stream_options")
        self._with_usage = streaming.take("include_usage", bool)
        self.choices = body.number("n", 1, MAX_CHOICES) or 1
        streaming.finish("include_obfuscation", "continuous_usage_stats")
        if len(prompts) * self.choices > MAX_CHOICES:
            raise body.wrong("prompt", f"times n may be at most {MAX_CHOICES}")
        return [
            replace(request, options=replace(request.options, seed=(request.seed + choice) % SEEDS))
            for request in prompts
            for choice in range(self.choices)
        ]

    def chunk(self, choice: Json) -> Json:
        usage = {"usage": None} if self._with_usage else {}
        return self._envelope(self.chunk_object, [{"logprobs": None, "finish_reason": None} | choice]) | usage

    def ending(self, finished: Finished) -> Json:
        """Return why a choice ended. `stop_reason` is vLLM's field for the stop string."""
        stop = {"stop_reason": finished.stop_text} if finished.stop_text else {}
        return {"finish_reason": finish_reason(finished), **stop}

    def closing(self) -> Iterator[Json | str]:
        if self._with_usage:
            yield self._envelope(self.chunk_object, []) | {"usage": self._usage()}
        yield "[DONE]"

    def whole(self) -> Json:
        numbers = range(len(self.requests))
        choices = [{"index": one, **self.whole_choice(one), **self.ending(self.finished(one))} for one in numbers]
        return self._envelope(self.answer_object, choices) | {"usage": self._usage()}

    def _envelope(self, kind: str, choices: list[Json]) -> Json:
        return {"id": self.id, "object": kind, "created": self.created, "model": self.model, "choices": choices}

    def _usage(self) -> Json:
        """Count the tokens. A prompt counts once, however many choices it has."""
        replies = [self.finished(number) for number in range(len(self.requests))]
        groups = [replies[first : first + self.choices] for first in range(0, len(replies), self.choices)]
        prompt, written = sum(group[0].prompt_tokens for group in groups), sum(one.reply_tokens for one in replies)
        cached = sum(min(one.cached_tokens for one in group) for group in groups)
        return {
            "prompt_tokens": prompt,
            "completion_tokens": written,
            "total_tokens": prompt + written,
            "prompt_tokens_details": {"cached_tokens": cached},
            "completion_tokens_details": {"reasoning_tokens": sum(one.reasoning_tokens for one in replies)},
        }
