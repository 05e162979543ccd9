"""What every API implements: which requests a body stands for, and how their events look on the wire."""

import json
import secrets
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from typing import Any

from llmchat.core.backends.backend import Fit
from llmchat.core.backends.local.model import LocalModel
from llmchat.core.chat.turn import Turn, TurnEvent, prompt_request
from llmchat.core.config.options import ReplyOptions
from llmchat.core.errors import PromptTooLongError, UsageError
from llmchat.core.formats.prompt_format import LEVELS, Prompt
from llmchat.core.values.events import Finished, Progress, TokenLogprobs
from llmchat.core.values.messages import Message, Reasoning, Text, ToolCall
from llmchat.core.values.request import Request, Signals
from llmchat.serve.fields import Fields, Json, Refusal
from llmchat.serve.reply_options import take_keep_alive, take_max_tokens, take_options
from llmchat.serve.stored_responses import StoredResponses

ERROR_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}


@dataclass(frozen=True)
class Shared:
    """What all exchanges of a server have in common."""

    defaults: ReplyOptions  # for what a request leaves out
    responses: StoredResponses = field(default_factory=StoredResponses)


@dataclass(frozen=True)
class Delta:
    """A `Piece` in whole characters."""

    text: str
    reasoning: bool

    @property
    def part(self) -> Reasoning | Text:
        return Reasoning(self.text) if self.reasoning else Text(self.text)


Update = Delta | ToolCall | TokenLogprobs | Finished


@dataclass
class ReplyRecord:
    """What has come of one reply so far."""

    logprobs: list[TokenLogprobs] = field(default_factory=list)  # of the answer's tokens
    logprobs_sent: int = 0
    calls: int = 0
    finished: Finished | None = None

    def unsent_logprobs(self) -> list[TokenLogprobs]:
        """Return the logprobs that no chunk has carried yet, which then count as sent."""
        unsent, self.logprobs_sent = self.logprobs[self.logprobs_sent :], len(self.logprobs)
        return unsent


class Exchange(ABC):
    """One HTTP request for replies. A stream is `opening`, `chunks` and `closing`; otherwise it is `whole`."""

    id_prefix = ""
    streams_by_default = False
    content_type = "text/event-stream"
    filler = ": still working\n\n"  # what a silent stream sends, so that the client does not give up

    def __init__(self, body: Fields, shared: Shared) -> None:
        self.id, self.created = self.id_prefix + secrets.token_hex(12), int(time.time())
        self.shared, self.cancel = shared, threading.Event()
        self.model = body.take("model", str) or ""
        stream = body.take("stream", bool)
        self.stream = self.streams_by_default if stream is None else stream
        self.keep_alive = take_keep_alive(body)
        self.choices = 1  # requests in a row that have the same prompt
        self.truncates = False  # old turns are left out of a prompt that is too long, which is otherwise refused
        self.max_tokens = take_max_tokens(body)
        self._ignore_eos = body.take("ignore_eos", bool)
        self.requests = self.read(body)
        body.finish()
        self.records = [ReplyRecord() for _ in self.requests]
        self.fits: list[Fit] = []  # one for each prompt, from `prepare`

    @abstractmethod
    def read(self, body: Fields) -> list[Request]:
        """Take this API's fields from the body, and return the requests that they stand for."""

    def read_options(self, body: Fields, **own: Any) -> ReplyOptions:
        """Take the options that all APIs share. `own` has those that this API writes in a way of its own."""
        if self.max_tokens not in (None, -1):
            own["max_tokens"] = self.max_tokens or 1  # `events` drops that token again
        return take_options(body, **own).over(self.shared.defaults)

    def prepare(self, model: LocalModel) -> None:
        """Make the prompts, and raise if one is too long. It runs off the event loop."""
        self.make_prompts(model)
        prompts = [fit.prompt for fit in self.fits if fit.prompt]
        for prompt in prompts:
            if len(prompt.ids) >= model.context:
                raise PromptTooLongError(len(prompt.ids), model.context)
        if self._ignore_eos and prompts:
            biases = self.requests[0].options.over(model.defaults).logit_bias or ()
            self._change_options(logit_bias=(*biases, *(f"{token}-inf" for token in prompts[0].stop_ids)))

    def make_prompts(self, model: LocalModel) -> None:
        if self.requests and self.requests[0].options.think in LEVELS:
            self._change_options(think=_nearest_think(model, self.requests[0]))
        self.fits = [self.fit(model, number) for number in range(0, len(self.requests), self.choices)]

    def fit(self, model: LocalModel, number: int) -> Fit:
        """Return the prompt of one request."""
        request = self.requests[number]
        return model.fit(request) if self.truncates else uncut(model.prompt(prompt_request(request)))

    def events(self, model: LocalModel, number: int) -> Generator[TurnEvent]:
        """Run one request. With a limit of no tokens, that only puts its prompt in the KV cache."""
        turn = Turn(self.requests[number], signals=Signals(self.cancel))
        with closing(turn.run(model, self.fits[number // self.choices])) as events:
            for event in events:
                if self.max_tokens != 0 or isinstance(event, Progress):
                    yield event
                elif isinstance(event, Finished) and event.stop_reason != "cancelled":
                    yield replace(event, message=Message("assistant"), ids=[], reply_tokens=0, stop_reason="length")

    def add(self, number: int, update: Update) -> list[Json]:
        """Record an update of one reply, and return what a stream sends for it."""
        record = self.records[number]
        if isinstance(update, TokenLogprobs):  # they go out with the next chunk
            if update.in_answer:
                record.logprobs.append(update)
            return []
        if isinstance(update, ToolCall):
            record.calls += 1
        elif isinstance(update, Finished):
            record.finished = update
        return list(self.chunks(number, update)) if self.stream else []

    def finished(self, number: int = 0) -> Finished:
        finished = self.records[number].finished
        assert finished
        return finished

    def opening(self) -> Iterator[Json]:
        return iter(())

    @abstractmethod
    def chunks(self, number: int, update: Delta | ToolCall | Finished) -> Iterator[Json]: ...

    def closing(self) -> Iterator[Json | str]:
        return iter(())

    @abstractmethod
    def whole(self) -> Json: ...

    @staticmethod
    def error(refusal: Refusal) -> Json:
        """Return the body of an error. This is OpenAI's shape, which llama-server has too."""
        kind = "server_error" if refusal.status >= 500 else ERROR_TYPES.get(refusal.status, "invalid_request_error")
        return {"error": {"message": str(refusal), "type": kind, "param": refusal.param, "code": refusal.code}}

    def error_event(self, refusal: Refusal) -> Json:
        """Return the last event of a stream that fails after its status has gone out."""
        return self.error(refusal)

    def framed(self, event: Json | str) -> str:
        """Return the event as it goes over the wire: a server-sent event, named by its type if it has one."""
        if isinstance(event, str):
            return f"data: {event}\n\n"
        name = f"event: {event['type']}\n" if "type" in event else ""
        return f"{name}data: {compact_json(event)}\n\n"

    def _change_options(self, **changes: Any) -> None:
        self.requests = [replace(one, options=replace(one.options, **changes)) for one in self.requests]


def compact_json(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))


def uncut(prompt: Prompt) -> Fit:
    """Return the fit of a prompt from which nothing is left out."""
    return Fit(0, len(prompt.ids), prompt)


def seconds_taken(finished: Finished) -> tuple[float, float]:
    """Return the seconds that a reply's prefill and its decoding took."""
    prefilled = finished.prompt_tokens - finished.cached_tokens
    return (
        prefilled / finished.prompt_tps if finished.prompt_tps else 0.0,
        finished.reply_tokens / finished.generate_tps if finished.generate_tps else 0.0,
    )


def _nearest_think(model: LocalModel, request: Request) -> int | str | None:
    """Return what an effort means to this model: one without levels just thinks, and one that cannot think answers."""
    system = tuple(message for message in request.messages if message.role == "system")  # it may switch thinking off
    asked = request.options.think
    for think in (asked, "high", "on") if asked == "xhigh" else (asked, "on"):
        with suppress(UsageError):
            model.prompt(Request(system, ReplyOptions(think=think)))
            return think
    return None
