"""What loading and generating tell a front end."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from llmchat.core.errors import OptionName, Spelling, spelled
from llmchat.core.values.messages import Message, Passage, ToolCall

Stage = Literal[
    "download", "convert", "card", "compile", "load", "picture", "prompt", "call", "document", "answer", "import",
    "embed",
]  # fmt: skip
StopReason = Literal["eos", "stop", "length", "context", "cancelled"]  # "stop" is a stop string


@dataclass(frozen=True)
class Progress:
    """How far a stage is: in bytes (download, convert, load, import), tokens (prompt), kernels, parts or lines.

    While a tool call is being written, the stage is "call", `done` counts its characters, and `total` is 0.
    """

    stage: Stage
    done: int
    total: int


class Notice:
    """One line that the user should read, though nothing failed. It is made of pieces, as an error is."""

    def __init__(self, *words: str) -> None:
        self.words, self.text = words, "".join(words)

    def spelled(self, spelling: Spelling) -> str:
        return spelled(self.words, spelling)


CONTEXT_FULL = Notice(
    "The reply is cut short, because the context is full. Raise ", OptionName("context"), ", or shorten the prompt."
)


def left_out(dropped: int) -> Notice:
    return Notice(f"The context is full, so the oldest {dropped} messages are left out of the prompt.")


Report = Callable[[Progress | Notice], None]  # may raise, to abandon the work


def ignore(event: Progress | Notice) -> None:
    """Drop the event. This is the `Report` of a caller that shows nothing."""


@dataclass(frozen=True)
class Piece:
    """More of the answer, or of the thought. It may end inside a character, so each consumer owns a `Utf8Stream`.

    A character that the last piece leaves unfinished is no part of the reply.
    """

    data: bytes
    reasoning: bool = False


@dataclass(frozen=True)
class Alternative:
    id: int
    label: str
    data: bytes
    probability: float


@dataclass(frozen=True)
class TokenLogprobs:
    """One token of a reply. Probabilities are the model's own, before any sampler or grammar."""

    id: int
    data: bytes  # the text that it spells
    probability: float
    alternatives: list[Alternative]  # the likeliest in its place, best first; it may be among them
    in_answer: bool = True  # not in a thought or a call, and no marker


@dataclass(frozen=True)
class Finished:
    """The last event of every reply, also of one that was cancelled."""

    message: Message
    prompt_ids: list[int]  # empty from a server
    ids: list[int]  # with the thought, and the end-of-turn token if it was reached; empty from a server
    stop_reason: StopReason
    seed: int
    prompt_tokens: int
    reply_tokens: int
    prompt_tps: float
    generate_tps: float
    incomplete: bool = False  # it ended before its grammar or schema was satisfied
    cached_tokens: int = 0  # of the prompt, which did not have to be read
    reasoning_tokens: int = 0
    stop_text: str | None = None  # the stop string that ended it
    invalid: str | None = None  # why the whole answer or a call breaks its schema; a turn fills it in
    sources: tuple[Passage, ...] = ()  # what was read in place of whole files; `Outcome` fills it in
    invalid_calls: tuple[ToolCall, ...] = ()  # those of the message that a toolbox is going to refuse

    @property
    def text(self) -> str:
        return self.message.text

    @property
    def reasoning(self) -> str:
        return self.message.reasoning

    @property
    def tool_calls(self) -> list[ToolCall]:
        return self.message.all(ToolCall)


@dataclass(frozen=True)
class Sources:
    """What a reply is made from, in place of the whole of its files."""

    labels: tuple[str, ...]  # such as "report.pdf, page 12"
    passages: tuple[Passage, ...] = ()  # the texts that the model was given, in the files' order

    @property
    def notice(self) -> Notice:
        return Notice(f"The answer is from: {'; '.join(self.labels)}.")


Event = Progress | Notice | Piece | ToolCall | TokenLogprobs | Finished
