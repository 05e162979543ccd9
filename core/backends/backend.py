"""What a front end needs of a model, whether it runs here or on a server."""

import threading
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, Protocol

from llmchat.core.config.options import ReplyOptions
from llmchat.core.values.events import Event, Progress, TokenLogprobs
from llmchat.core.values.request import Request, Signals

if TYPE_CHECKING:  # they bring in numpy, which the app does not wait for
    from llmchat.core.formats.prompt_format import Prompt
    from llmchat.core.tokenizers.tokenizer import Tokenizer
    from llmchat.core.weights.spec import Floats

Ability = Literal["continue", "logprobs", "vision"]


@dataclass(frozen=True)
class Fit:
    """How much of a conversation goes into the prompt."""

    dropped: int  # the oldest messages, after the system prompt, that stay out
    tokens: int | None  # the prompt's exact length; a server does not tell it beforehand
    prompt: "Prompt | None" = field(default=None, compare=False, repr=False)  # kept, so that it is made only once


class Backend(Protocol):
    """A model that any number of threads may use at once. What it cannot do raises a `UsageError` that says so."""

    name: str
    on_card: bool  # whether it runs on a graphics card of this computer
    abilities: frozenset[Ability]  # so that a front end need not offer what would be refused
    defaults: ReplyOptions  # the sampling that the model recommends

    @property
    def context(self) -> int | None: ...

    @property
    def tokenizer(self) -> "Tokenizer": ...

    def count(self, text: str) -> int | None:
        """Count the text's tokens, or return None if that would need the network."""

    def fit(self, request: Request, *, dropped: int = 0, asking: bool = True) -> Fit:
        """Return how much of the conversation fits the context.

        At least `dropped` messages stay out, as in the last turn, so that its KV cache still serves.
        Raises `PromptTooLongError`. Without `asking`, nothing goes over the network: the text may never be sent.
        """

    def check(self, request: Request) -> None:
        """Raise the error that a reply with these options and tools would raise."""

    def reply(self, request: Request, signals: Signals, prompt: "Prompt | None" = None) -> Generator[Event]:
        """Answer exactly these messages; `fit` says which to pass, and may have made their `prompt` already.

        What is refused is raised by this call. The work begins when the generator is read, and ends when it is closed.
        """

    def prefill(self, request: Request, cancel: threading.Event) -> None:
        """Put the prompt of a request that may come soon in the KV cache. What was read stays after a cancel."""

    def logprobs(self, request: Request, cancel: threading.Event) -> Iterator[Progress | TokenLogprobs]:
        """Yield the logprobs of each token of the reply in `request.start`."""

    def logits(self, ids: Sequence[int]) -> "Floats": ...

    def forget(self, conversation: int) -> None:
        """Write no resume file for this conversation, which has been deleted."""

    def close(self) -> None: ...
