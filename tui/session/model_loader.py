"""The one model that is loaded: getting it, changing it and freeing it."""

from collections.abc import Callable
from functools import partial

from llmchat.core.backends.backend import Backend
from llmchat.core.config.options import ModelOptions
from llmchat.core.errors import LlmchatError
from llmchat.core.values.events import Report
from llmchat.tui.session.worker import Failed, Worker, WorkerTask, nothing

Opener = Callable[[ModelOptions, Report, bool], Backend]  # the last: whether it may download

# Seconds to wait at the end. Saving the cache is worth it; a download or a server that will not stop is not.
TO_SAVE, TO_STOP = 30, 2


class ModelLoader:
    """It belongs to the app's thread, but `loaded` is for jobs on the worker."""

    def __init__(self, worker: Worker, opener: Opener, new_task: Callable[[], WorkerTask]) -> None:
        self.options = ModelOptions()
        self.backend: Backend | None = None
        self.loading: WorkerTask | None = None
        self.ever_loaded = False
        self.problem: LlmchatError | None = None  # why the last load failed
        self._worker, self._opener, self._new_task = worker, opener, new_task
        # The worker's own view: the model that it has, or why it has none.
        self._loaded: Backend | LlmchatError = LlmchatError("No model is loaded. Choose one with /model.")

    @property
    def name(self) -> str:
        return self.backend.name if self.backend else self.options.model or self.options.server or ""

    @property
    def empty(self) -> bool:
        return not (self.backend or self.loading)

    @property
    def downloading(self) -> bool:
        return bool(self.loading and self.loading.progress and self.loading.progress.stage == "download")

    def load(self, options: ModelOptions, download: bool, ready: Callable[[], object], failed: Failed) -> None:
        """Unless it is loaded, or on its way."""

        def opened(backend: Backend) -> None:
            if self.loading is task:
                self.backend, self.loading, self.ever_loaded = backend, None, True
                ready()

        def refused(problem: LlmchatError) -> None:
            if self.loading is task:
                self.loading, self.problem = None, problem
                failed(problem)

        if (options.model or options.server) and (options != self.options or self.empty):
            self.stop()
            task = self._new_task()
            self.options, self.backend, self.loading = options, None, task
            self._worker.submit(partial(self._open, options, download, task), opened, refused)

    def stop(self) -> None:
        if self.loading:
            self.loading.cancel.set()

    def close(self) -> None:
        self.stop()
        self._worker.submit(self._free, nothing, nothing)
        self._worker.close(patience=TO_STOP if self.loading or self.options.server else TO_SAVE)

    def loaded(self) -> Backend:
        if isinstance(self._loaded, LlmchatError):
            raise LlmchatError(*self._loaded.args)
        return self._loaded

    def _free(self) -> None:
        old, self._loaded = self._loaded, LlmchatError("The model did not load. Choose one with /model.")
        if not isinstance(old, LlmchatError):
            old.close()

    def _open(self, options: ModelOptions, download: bool, task: WorkerTask) -> Backend:
        self._free()
        task.check()
        try:
            self._loaded = self._opener(options, task.report, download)
        except LlmchatError as error:
            self._loaded = LlmchatError(*error.args)
            raise
        return self._loaded
