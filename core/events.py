"""What loading and generating tell a front end."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

Stage = Literal["download", "convert", "compile", "load", "prompt"]
StopReason = Literal["eos", "stop", "length", "context", "cancelled"]  # "stop" is a stop string


@dataclass(frozen=True)
class Progress:
    """Bytes for download, convert and load; kernels for compile; tokens for prompt."""

    stage: Stage
    done: int
    total: int


@dataclass(frozen=True)
class Notice:
    """One line that the user should read, though nothing failed."""

    text: str


CONTEXT_FULL = Notice("The reply is cut short, because the context is full. Raise --context, or shorten the prompt.")


def left_out(dropped: int) -> Notice:
    return Notice(f"The context is full, so the oldest {dropped} messages are left out of the prompt.")


Report = Callable[[Progress | Notice], None]  # may raise, to abandon the work


def ignore(event: Progress | Notice) -> None:
    """The `Report` of a caller that shows nothing."""


@dataclass(frozen=True)
class Piece:
    """More of the reply. It may end inside a character, so each consumer owns a `Utf8Stream`.

    A character that the last piece leaves unfinished is no part of the reply.
    """

    data: bytes


@dataclass(frozen=True)
class Finished:
    """Always the last event of a reply, also after a cancel."""

    text: str
    prompt_ids: list[int]  # empty from a server
    ids: list[int]  # with the end-of-turn token, if it was reached; empty from a server
    stop_reason: StopReason
    seed: int
    prompt_tokens: int
    reply_tokens: int
    prompt_tps: float
    generate_tps: float
    incomplete: bool = False  # it ended before its grammar or schema was satisfied


Event = Progress | Piece | Finished
