"""What is asked of a model. The app, the command line, Python and the server all come down to this."""

import datetime
import threading
from dataclasses import dataclass, field
from random import SystemRandom
from typing import Any, Literal

from llmchat.core.config.options import ReplyOptions
from llmchat.core.values.messages import File, Message

ToolChoice = Literal["auto", "none", "required"]


@dataclass(frozen=True)
class Tool:
    """A tool as a model is told of it."""

    name: str
    description: str
    parameters: dict[str, Any] = field(hash=False)  # a JSON Schema of an object


@dataclass(frozen=True)
class Tools:
    offered: tuple[Tool, ...] = ()
    choice: ToolChoice = "auto"
    only: str | None = None  # the name of the one that must be called
    parallel: bool = True  # a reply may hold several calls


@dataclass(frozen=True)
class RawText:
    """Text to continue without a chat format, or with `suffix` a gap to fill."""

    text: str
    suffix: str | None = None
    markup: bool = False  # the names of control tokens in the text stand for those tokens


@dataclass(frozen=True)
class ReplyStart:
    """What a reply begins with. Its events repeat this start, so they always make up the whole reply.

    With a `message`, the ids count only as far as they spell it: they may be another model's, or lost in a crash.
    """

    ids: tuple[int, ...] = ()
    message: Message | None = None


@dataclass(frozen=True)
class Request:
    messages: tuple[Message, ...] = ()  # if the last is the assistant's, the reply goes on from its text
    options: ReplyOptions = field(default_factory=ReplyOptions)
    tools: Tools = field(default_factory=Tools)
    raw: RawText | None = None  # in place of messages
    start: ReplyStart | None = None
    date: datetime.date = field(default_factory=datetime.date.today)  # what a chat template takes for today
    top_logprobs: int | None = None  # also report each token's logprob, and this many of the likeliest in its place
    conversation: int | None = None  # the saved one whose KV cache is kept in a resume file
    is_aside: bool = False  # a short side question, such as for a title, for which no resume file is written or read
    keeps_vectors: bool = False  # whether search may write the vectors that it makes to the disk
    spare_seed: int = field(default_factory=lambda: SystemRandom().getrandbits(31))  # some servers take no more bits

    @property
    def files(self) -> list[File]:
        """The files of all the messages, each once."""
        return list(dict.fromkeys(file for message in self.messages for file in message.all(File)))

    @property
    def seed(self) -> int:
        return self.spare_seed if self.options.seed is None else self.options.seed


@dataclass(frozen=True)
class Signals:
    """How another thread steers a reply that is under way."""

    cancel: threading.Event = field(default_factory=threading.Event)
    answer_now: threading.Event = field(default_factory=threading.Event)  # close the thought, and answer
    background: threading.Event = field(default_factory=threading.Event)  # nobody is watching, so others go first
