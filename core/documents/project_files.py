"""A project's files, as they are when a question is asked."""

import threading
from collections.abc import Generator, Sequence
from dataclasses import replace
from functools import lru_cache

from llmchat.core.documents.attach import Remembered, read_attachments
from llmchat.core.errors import LlmchatError
from llmchat.core.values.events import Notice, Progress
from llmchat.core.values.messages import File
from llmchat.core.values.request import Request

_reading = threading.Lock()  # so that the questions of a batch do not each read the same files


class _StoppedError(Exception):
    pass


@lru_cache(maxsize=1)
def _remembered(paths: Sequence[str]) -> Remembered:
    """Return the files that were read for the last question, so that only those that changed are read again."""
    return {}


def with_project_files(
    request: Request, paths: tuple[str, ...], cancel: threading.Event
) -> Generator[Progress | Notice, None, Request]:
    """Return the request with these files attached to its first question, and searched unless it says otherwise."""
    notices: list[Notice] = []

    def report(event: Progress | Notice) -> None:
        if cancel.is_set():
            raise _StoppedError
        if isinstance(event, Notice):
            notices.append(event)

    yield Progress("document", 0, 0)
    try:
        with _reading:
            parts = read_attachments(paths, report=report, remembered=_remembered(paths))
    except _StoppedError:
        return request
    except LlmchatError as error:
        raise LlmchatError(f"In the project {request.options.project}: ", *error.args) from None
    notices += [
        Notice(f"{part.name} is a picture, so it is not searched.") for part in parts if not isinstance(part, File)
    ]
    messages, files = list(request.messages), [part for part in parts if isinstance(part, File)]
    first, *later = [index for index, message in enumerate(messages) if message.role == "user"] or [len(messages) - 1]
    if not later:  # what is left out of a folder is said once
        yield from notices
    messages[first] = replace(messages[first], parts=(*files, *messages[first].parts))
    options = replace(request.options, long=request.options.long or "search")
    return replace(request, messages=tuple(messages), options=options)
