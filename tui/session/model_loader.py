"""The one model that is loaded: getting it, changing it and freeing it."""

from collections.abc import Callable
from functools import partial

from llmchat.core.backends.backend import Backend
from llmchat.core.config.options import ModelOptions
from llmchat.core.errors import LlmchatError
from llmchat.core.values.events import Report, ignore
from llmchat.tui.session.worker import Failed, Worker, WorkerTask

# Given the options, a report and whether it may download, it finds a model and returns the function that opens it.
Finder = Callable[[ModelOptions, Report, bool], Callable[[], Backend]]

# Seconds to wait at the end. Saving the cache is worth it; a download or a server that will not stop is not.
TO_SAVE, TO_STOP = 30, 2


class ModelLoader:
    """Loads models on the worker. It belongs to the app's thread, except that `loaded` is for jobs."""

    def __init__(self, worker: Worker, finder: Finder, new_task: Callable[[], WorkerTask]) -> None:
        self.options = ModelOptions()
        self.backend: Backend | None = None
        self.loading: WorkerTask | None = None
        self.ever_loaded = False
        self.problem: LlmchatError | None = None  # why the last load failed
        self._worker, self._finder, self._new_task = worker, finder, new_task
        # The worker's own view: the model in memory with its options, and why the last load failed.
        self._in_memory: tuple[ModelOptions, Backend] | None = None
        self._failure: tuple[str, ...] = ("No model is loaded. Choose one with /model.",)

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
        """Load that model, unless it is loaded or on its way."""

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

    def check_name(self, options: ModelOptions) -> None:
        """Raise if there is no such model, without loading it. Any thread may call this."""
        self._finder(options, ignore, False)

    def stop(self) -> None:
        if self.loading:
            self.loading.cancel.set()

    def close(self) -> None:
        self.stop()
        self._worker.finish(self._free, TO_STOP if self.loading or self.options.server else TO_SAVE)

    def loaded(self, options: ModelOptions) -> Backend:
        """Return the model with these options, or raise why it did not load."""
        in_memory = self._in_memory
        if not in_memory or in_memory[0] != options:
            raise LlmchatError(*self._failure)
        return in_memory[1]

    def _free(self) -> None:
        self._worker.wait_for_parallel_jobs()  # a reply that was just stopped still holds the model
        old, self._in_memory = self._in_memory, None
        if old:
            old[1].close()

    def _open(self, options: ModelOptions, download: bool, task: WorkerTask) -> Backend:
        self._failure = ("The model did not load. Choose one with /model.",)
        try:
            if not self._in_memory or self._in_memory[0] != options:
                task.check()
                open_model = self._finder(options, task.report, download)  # a wrong name leaves the old model loaded
                self._free()
                self._in_memory = options, open_model()
        except LlmchatError as error:
            self._failure = error.args
            raise
        return self._in_memory[1]
