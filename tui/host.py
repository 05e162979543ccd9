"""The loaded model: getting it, changing it, and keeping its cache with the right conversation."""

import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, cast

from llmchat.core.backends.backend import Backend
from llmchat.core.base.errors import LlmchatError
from llmchat.core.base.events import Notice, Progress, Report
from llmchat.core.base.options import ModelOptions
from llmchat.core.base.settings import remember_model
from llmchat.core.engine.resume import Snapshots
from llmchat.tui.worker import Abandoned, Post, Worker

if TYPE_CHECKING:
    from llmchat.core.backends.local import Model

Opener = Callable[[ModelOptions, Report, bool], Backend]  # the last: whether it may download


def open_model(options: ModelOptions, report: Report, download: bool) -> Backend:
    """The slow imports happen here, on the worker, after the app has painted."""
    if options.server:
        from llmchat.core.backends.remote.model import RemoteModel

        return RemoteModel(options, report)
    from llmchat.core.backends.catalog.resolve import find_here
    from llmchat.core.backends.local import open_backend

    if not download and not find_here(options.model or ""):
        raise LlmchatError(f"{options.model} is not on this computer. Get it, or choose another, with /model.")
    return open_backend(options, report)


class Host:
    """Attributes without an underscore belong to the app's thread, and `loaded` and `enter` to the worker."""

    def __init__(
        self, worker: Worker, post: Post, opener: Opener, snapshots: Snapshots, tell: Callable[[str | None], object]
    ) -> None:
        self.options = ModelOptions()
        self.backend: Backend | None = None
        self.loading: threading.Event | None = None  # setting it abandons the load
        self.progress: Progress | None = None
        self.never_loaded: str | None = ""  # why not; None once a model has loaded
        self._worker, self._post, self._opener, self._snapshots, self._tell = worker, post, opener, snapshots, tell
        self._loaded: Backend | None = None
        self._local = False
        self._problem = "No model is loaded. Choose one with /model."
        self._cached: int | None = None  # the saved conversation that the engine holds
        self._reported = 0.0

    @property
    def name(self) -> str:
        return self.backend.name if self.backend else self.options.model or self.options.server or ""

    @property
    def empty(self) -> bool:
        return not (self.backend or self.loading)

    @property
    def downloading(self) -> bool:
        return bool(self.loading and self.progress and self.progress.stage == "download")

    @property
    def model(self) -> "Model | None":
        """The backend, if it is ready and runs here."""
        return None if self.options.server else cast("Model | None", self.backend)

    def load(
        self, options: ModelOptions, download: bool, ready: Callable[[], object], failed: Callable[[str], object]
    ) -> None:
        def opened(backend: Backend) -> None:
            if self.loading is cancel:
                self.backend, self.loading, self.never_loaded = backend, None, None
                ready()

        def refused(problem: str) -> None:
            if self.loading is cancel:
                self.loading, self.never_loaded = None, None if self.never_loaded is None else problem
                failed(problem)

        if self.loading:
            self.loading.set()
        self.options, self.backend, self.progress = options, None, None
        self.loading = cancel = self._worker.submit(partial(self._open, options, download), opened, refused)

    def forget(self, conversation: int) -> None:
        """So that no snapshot is written of a deleted conversation."""
        if self._cached == conversation:
            self._cached = None

    def close(self) -> None:
        """Saving a snapshot is worth waiting for; a download or a compile that will not stop is not."""
        if self.loading:
            self.loading.set()
        self._worker.submit(lambda _: self._free(), id, id)
        self._worker.close(patience=2 if self.loading or self.options.server else 30)

    def loaded(self) -> "tuple[Backend, Model | None]":
        """The backend and, if it runs here, the same as a `Model`."""
        if self._loaded is None:
            raise LlmchatError(self._problem)
        return self._loaded, cast("Model", self._loaded) if self._local else None

    def enter(self, model: "Model", conversation: int | None, prompt: Sequence[int]) -> None:
        """Put the last conversation's cache away, and fetch this one's. None is one that is not saved."""
        if conversation != self._cached:
            self._put_away()
            if conversation is not None:
                self._snapshots.restore(conversation, model.engine, prompt)
            model.engine.rewind(prompt)  # or another conversation's tokens could be saved as this one's
            self._cached = conversation

    def _put_away(self) -> None:
        conversation, self._cached = self._cached, None
        if conversation is not None and (model := self.loaded()[1]):
            self._snapshots.save(conversation, model.engine)

    def _free(self) -> None:
        if self._loaded:
            self._put_away()
            self._loaded.close()
            self._loaded = None

    def _open(self, options: ModelOptions, download: bool, cancel: threading.Event) -> Backend:
        if cancel.is_set():
            raise Abandoned
        self._free()
        try:
            self._loaded = self._opener(options, partial(self._report, cancel), download)
        except LlmchatError as error:
            self._problem = str(error)
            raise
        self._local = not options.server
        remember_model(options)
        if model := self.loaded()[1]:
            with suppress(LlmchatError):  # the first message will say so
                _ = model.format  # slow for a template, and better here than on Enter
        return self._loaded

    def _report(self, cancel: threading.Event, event: Progress | Notice) -> None:
        if cancel.is_set():
            raise Abandoned
        if isinstance(event, Notice):
            self._post(partial(self._tell, event.text))
            return
        new_stage, self.progress = not self.progress or self.progress.stage != event.stage, event
        if new_stage or time.monotonic() > self._reported + 0.1:
            self._reported = time.monotonic()
            self._post(partial(self._tell, None))
