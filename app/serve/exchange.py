"""What every API has to say: which requests a body stands for, and how their events look on the wire."""

import json
import secrets
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from llmchat.core.backends.backend import Fit
from llmchat.core.backends.local.model import LocalModel
from llmchat.core.config.options import ReplyOptions
from llmchat.core.errors import UsageError
from llmchat.core.formats.prompt_format import LEVELS
from llmchat.core.values.events import Finished, TokenLogprobs
from llmchat.core.values.messages import ToolCall
from llmchat.core.values.request import Request
from llmchat.serve.fields import Fields, Refusal

Json = dict[str, Any]


@dataclass(frozen=True)
class Delta:
    """A `Piece` in whole characters."""

    text: str
    reasoning: bool


Update = Delta | ToolCall | TokenLogprobs | Finished


class Exchange(ABC):
    """One HTTP request. Its updates go through `chunks` whether or not it streams; then `whole` is the answer."""

    prefix: str  # of its id
    named_events = True  # each event's type is also its name in the stream

    def __init__(self, body: Fields, defaults: ReplyOptions) -> None:
        self.id, self.created = self.prefix + secrets.token_hex(12), int(time.time())
        self.model = body.take("model", str) or ""
        self.stream = bool(body.take("stream", bool))
        self.fit: Fit | None = None  # if `prepare` has had to make the prompt
        self.requests = self.read(body, defaults)
        self.finished: dict[int, Finished] = {}  # by the number of its request

    @abstractmethod
    def read(self, body: Fields, defaults: ReplyOptions) -> list[Request]: ...

    def prepare(self, model: LocalModel) -> None:
        """What depends on the model; off the event loop."""
        self.model = self.model or model.name
        if self.requests[0].options.think in LEVELS:
            think = _nearest_think(model, self.requests[0])
            self.requests = [replace(one, options=replace(one.options, think=think)) for one in self.requests]

    def opening(self) -> Iterator[Json]:
        return iter(())

    @abstractmethod
    def chunks(self, number: int, update: Update) -> Iterator[Json]: ...

    def closing(self) -> Iterator[Json | str]:
        return iter(())

    @abstractmethod
    def whole(self) -> Json: ...

    @staticmethod
    @abstractmethod
    def error(refusal: Refusal) -> Json: ...

    def error_event(self, refusal: Refusal) -> Json:
        """For a failure after the status has gone out."""
        return self.error(refusal)

    def framed(self, event: Json | str) -> str:
        """As a server-sent event."""
        if isinstance(event, str):
            return f"data: {event}\n\n"
        name = f"event: {event['type']}\n" if self.named_events else ""
        return f"{name}data: {json.dumps(event, separators=(',', ':'))}\n\n"


def _nearest_think(model: LocalModel, request: Request) -> int | str | None:
    """Clients send an effort to every model. One without levels just thinks, and one that cannot think answers."""
    system = tuple(message for message in request.messages if message.role == "system")  # it may switch thinking off
    for think in (request.options.think, "on"):
        with suppress(UsageError):
            model.prompt(Request(system, ReplyOptions(think=think)))
            return think
    return None
