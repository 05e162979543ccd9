"""A project's files, as they are when a question is asked."""

import threading
from collections.abc import Generator
from dataclasses import replace
from functools import lru_cache

from llmchat.core.documents.attach import Remembered, read_attachments
from llmchat.core.documents.kept_conversions import KeepingConverter
from llmchat.core.embedding.vector_cache import UNSAVED
from llmchat.core.errors import LlmchatError
from llmchat.core.system.threads import Channel, run_in_thread
from llmchat.core.values.events import Notice, Progress, Report
from llmchat.core.values.messages import File
from llmchat.core.values.request import Request


class _Stopped(BaseException):
    """Raised into the reading, which no library's `except Exception` may keep going."""


class _ProjectFiles:
    """A project's files as last read. They are kept, so that the next question reads only those that changed."""

    def __init__(self, paths: tuple[str, ...]) -> None:
        self.told: set[str] = set()  # the notices that an earlier question got
        self._paths = paths
        self._remembered: Remembered = {}
        self._lock = threading.Lock()  # so that the questions of a batch do not each read the same files

    def read(self, report: Report, request: Request) -> list[File]:
        converter = KeepingConverter(report, (request.conversation or UNSAVED) if request.keeps_vectors else None)
        with self._lock:
            parts = read_attachments(self._paths, report=report, remembered=self._remembered, converter=converter)
        for part in parts:
            if not isinstance(part, File):
                report(Notice(f"{part.name} is a picture, so it is not searched."))
        return [part for part in parts if isinstance(part, File)]


_files_at = lru_cache(maxsize=1)(_ProjectFiles)


def with_project_files(
    request: Request, paths: tuple[str, ...], cancel: threading.Event
) -> Generator[Progress | Notice, None, Request]:
    """Return the request with these files attached to its first question, and searched unless it says otherwise."""
    project, events, left = _files_at(paths), Channel[Progress | Notice](), threading.Event()
    messages = list(request.messages)
    first, *later = [index for index, message in enumerate(messages) if message.role == "user"] or [len(messages) - 1]

    def report(event: Progress | Notice) -> None:
        if cancel.is_set() or left.is_set():
            raise _Stopped
        if isinstance(event, Notice):
            if later and event.text in project.told:
                return
            project.told.add(event.text)
        events.put(event)

    # It reads in a thread, so that its progress can be yielded.
    reading = run_in_thread(lambda: project.read(report, request), "llmchat-project")
    reading.add_done_callback(lambda done: events.close(done.exception()))
    try:
        yield from events.read()
    except _Stopped:
        return request
    except LlmchatError as error:
        raise LlmchatError(f"In the project {request.options.project}: ", *error.args) from None
    finally:
        left.set()
    messages[first] = replace(messages[first], parts=(*reading.result(), *messages[first].parts))
    options = replace(request.options, long=request.options.long or "search")
    return replace(request, messages=tuple(messages), options=options)
