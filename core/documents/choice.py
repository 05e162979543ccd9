"""When the user has to choose how files are read, with the option `long`."""

import math
import time
from collections.abc import Iterable, Iterator, Sequence

from llmchat.core.backends.truncation import BYTES_IN_A_TOKEN
from llmchat.core.errors import LlmchatError, OptionName, PromptTooLongError
from llmchat.core.values.events import Event, Notice, Progress
from llmchat.core.values.messages import File, Message
from llmchat.core.values.request import Request

LONG_WAIT = 60  # seconds of prefill, from which searching is worth offering
TIMED_FOR = 2  # seconds of prefill, from which its speed is known


class ChoiceError(LlmchatError):
    """The user has to choose how the files are read. The app shows the `problem`, and offers the `ways`."""

    problem: str
    ways: tuple[str, ...]  # values of the option `long`


class DocumentTooLongError(PromptTooLongError, ChoiceError):
    """The prompt is too long because of its files, which are to be given whole."""

    ways = ("search", "read")

    def __init__(self, needed: int, context: int) -> None:
        super().__init__(needed, context)
        self.problem = f"With its files the prompt needs {needed:,} tokens, but the context holds {context:,}."
        self.args = (
            f"{self.problem} Set ",
            OptionName("long"),
            " to search, to answer from the passages that match, or to read, to go through all of it in parts;"
            " or raise ",
            OptionName("context"),
            ".",
        )


class LongWaitError(ChoiceError):
    """The files fit the context, but reading them whole takes long."""

    ways = ("search", "whole")

    def __init__(self, seconds: float) -> None:
        self.problem = f"Reading the files whole takes another {math.ceil(seconds / 60)} minutes or so."
        super().__init__(
            f"{self.problem} For a quick answer from their best passages, set ", OptionName("long"), " to search."
        )


def is_shortened(request: Request) -> bool:
    """Return whether the model gets passages or notes in place of the request's files."""
    return request.options.long in ("search", "read") and any(message.all(File) for message in request.messages)


def last_question(messages: Sequence[Message]) -> int:
    return max((index for index, message in enumerate(messages) if message.role == "user"), default=0)


def explain(error: PromptTooLongError, request: Request) -> LlmchatError:
    """Return an error that names the option `long`, if the last question has files; otherwise the error itself."""
    if is_shortened(request) or not any(message.role == "user" for message in request.messages):
        return error
    asking = request.messages[last_question(request.messages)]
    return DocumentTooLongError(error.needed, error.context) if asking.all(File) else error


def watch_prefill(events: Iterable[Event], request: Request, *, asks: bool) -> Iterator[Event]:
    """Pass a reply's events on, and say once if its files will keep the user waiting; if `asks`, by raising.

    The speed is that of the prefill itself. What has been read stays in the KV cache, so asking loses nothing.
    """
    file_tokens = sum(len(page.text) for file in request.files for page in file.pages) // BYTES_IN_A_TOKEN
    watching, first = file_tokens > 0 and not request.options.long, None
    for event in events:
        yield event
        if watching and isinstance(event, Progress) and event.stage == "prompt":
            started, done_then = first = first or (time.monotonic(), event.done)
            if (elapsed := time.monotonic() - started) < TIMED_FOR or event.done <= done_then:
                continue
            seconds = min(event.total - event.done, file_tokens) * elapsed / (event.done - done_then)
            if seconds > LONG_WAIT:
                if asks:
                    raise LongWaitError(seconds)
                watching = False
                yield Notice(*LongWaitError(seconds).args)
