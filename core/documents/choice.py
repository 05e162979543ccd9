"""When the user has to choose how files are read, with the option `long`, and how long each way takes."""

import math
import time
from collections.abc import Iterable, Iterator

from llmchat.core.backends.backend import Backend
from llmchat.core.documents.long import MOST_PASSAGES, ChoiceError, is_shortened
from llmchat.core.documents.question import BYTES_IN_A_TOKEN, LEAST_SPACE, TEMPLATE_TOKENS, FileQuestion, last_question
from llmchat.core.documents.search import PASSAGE
from llmchat.core.errors import LlmchatError, OptionName, PromptTooLongError
from llmchat.core.values.events import Event, Notice, Progress
from llmchat.core.values.messages import File
from llmchat.core.values.request import Request

USUAL_NOTE, USUAL_ANSWER = 100, 200  # the tokens that an estimate assumes
SAMPLE = 20_000  # characters from which an estimate counts tokens
LONG_WAIT = 60  # seconds of prefill, from which searching is worth offering
TIMED_FOR = 2  # seconds of prefill, from which its speed is known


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


def estimate(backend: Backend, request: Request, prompt_tps: float, generate_tps: float) -> dict[str, float]:
    """Return roughly how many seconds "search", "read" and "whole" take at these speeds, including the answer."""
    task = FileQuestion.of(backend, request)
    text = "".join(file.text for file in task.files)
    step = max(len(text) * PASSAGE // SAMPLE, PASSAGE)  # so that the sample is spread over all of it
    sample = "".join(text[at : at + PASSAGE] for at in range(0, len(text), step))
    tokens = len(text) * task.count(sample) / max(len(sample), 1)
    parts = math.ceil(tokens / max(task.part_size, LEAST_SPACE))
    searched = min(task.space, MOST_PASSAGES * PASSAGE * tokens / max(len(text.encode()), 1))
    notes = parts * min(USUAL_NOTE, task.note_size)
    return {
        "whole": (tokens + TEMPLATE_TOKENS) / prompt_tps + USUAL_ANSWER / generate_tps,
        "search": (max(searched, 0) + TEMPLATE_TOKENS) / prompt_tps + USUAL_ANSWER / generate_tps,
        "read": (tokens + notes + parts * 2 * TEMPLATE_TOKENS) / prompt_tps + (notes + USUAL_ANSWER) / generate_tps,
    }
