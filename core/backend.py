"""What a front end needs of a model, whether it runs here or on a server."""

import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

from llmchat.core.events import Event
from llmchat.core.messages import Message
from llmchat.core.options import ReplyOptions


@dataclass(frozen=True)
class Fit:
    """How much of a conversation goes into the prompt."""

    dropped: int  # the oldest messages, after the system prompt, that stay out
    tokens: int | None  # the prompt's exact length; a server does not tell it beforehand


class Backend(Protocol):
    name: str

    @property
    def context(self) -> int | None: ...

    def fit(self, messages: Sequence[Message], options: ReplyOptions, *, dropped: int = 0) -> Fit:
        """Leave out at least `dropped` messages, as the last turn did, so that its cache still serves.

        Raises `PromptTooLongError`. It does not touch the engine, so any thread may call it.
        """

    def check(self, options: ReplyOptions) -> None:
        """Raise what a reply with these options would."""

    def reply(
        self, messages: Sequence[Message], options: ReplyOptions, *, cancel: threading.Event | None = None
    ) -> Iterator[Event]:
        """Answer exactly these messages; `fit` says which to pass."""

    def close(self) -> None: ...
