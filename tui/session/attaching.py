"""Reading files for the unsent message, on the file worker."""

from collections.abc import Callable, Sequence
from functools import partial

from llmchat.core.errors import LlmchatError
from llmchat.core.values.events import Notice, Progress, Report
from llmchat.core.values.messages import File, Image
from llmchat.tui.session.state import State
from llmchat.tui.session.unsent import Unsent
from llmchat.tui.session.worker import WorkerTask, nothing


def _read_files(names: Sequence[str], encoding: str | None, report: Report) -> list[File | Image]:
    from llmchat.core.documents.attach import read_attachments

    return read_attachments(names, encoding=encoding, report=report)


class Attaching:
    def __init__(self, state: State, unsent: Callable[[], Unsent], added: Callable[[], object]) -> None:
        self.tasks: list[WorkerTask] = []  # the first is running
        self._state, self._unsent, self._added = state, unsent, added
        self._afterwards: Callable[[], object] = nothing

    def read(self, names: Sequence[str], encoding: str | None = None, failed: Callable[[], object] = nothing) -> None:
        task = self._state.new_task()
        self.tasks.append(task)
        job = partial(_read_files, names, encoding, task.report)
        self._state.file_worker.submit(job, partial(self._read, task), partial(self._failed, task, failed))

    def read_now(self, names: Sequence[str], encoding: str | None) -> None:
        """Read them before the app starts, so that a mistake on the command line is told there."""

        def report(event: Progress | Notice) -> None:
            if isinstance(event, Notice):
                self._state.tell(event)

        self._unsent().attach(_read_files(names, encoding, report))

    def add(self, parts: Sequence[File | Image]) -> None:
        self._unsent().attach(parts)
        self._added()
        self._unsent().try_to_save()

    def when_done(self, work: Callable[[], object]) -> None:
        """Do the work now, or once all files are read; never if one of them fails."""
        if self.tasks:
            self._afterwards = work
        else:
            work()

    def stop(self) -> None:
        for task in self.tasks:
            task.cancel.set()
        self.tasks, self._afterwards = [], nothing

    def _read(self, task: WorkerTask, parts: list[File | Image]) -> None:
        if task in self.tasks:
            self.tasks.remove(task)
            self.add(parts)
            work, self._afterwards = self._afterwards, nothing
            self.when_done(work)

    def _failed(self, task: WorkerTask, failed: Callable[[], object], problem: LlmchatError) -> None:
        if task in self.tasks:
            self.tasks.remove(task)
            self._afterwards = nothing
            failed()
            self._state.complain(problem)
