"""Reading files for the unsent message. It has a thread of its own, so a long PDF holds up neither keys nor replies."""

from collections.abc import Callable, Sequence
from functools import partial

from llmchat.core.errors import LlmchatError
from llmchat.core.values.events import Notice, Progress, Report
from llmchat.core.values.messages import File, Image
from llmchat.tui.session.state import State
from llmchat.tui.session.worker import Worker, WorkerTask, nothing


def _read_files(names: Sequence[str], encoding: str | None, report: Report) -> list[File | Image]:
    from llmchat.core.documents.attach import read_attachments

    return read_attachments(names, encoding=encoding, report=report)


class Attaching:
    def __init__(self, state: State, added: Callable[[], object]) -> None:
        self.tasks: list[WorkerTask] = []  # the first is running
        self.worker = Worker(state.post)
        self._state, self._added = state, added
        self._afterwards: Callable[[], object] = nothing

    def read(self, names: Sequence[str], encoding: str | None = None, failed: Callable[[], object] = nothing) -> None:
        task = self._state.new_task()
        self.tasks.append(task)
        job = partial(_read_files, names, encoding, task.report)
        self.worker.submit(job, partial(self._read, task), partial(self._failed, task, failed))

    def read_now(self, names: Sequence[str], encoding: str | None) -> None:
        """Before the app starts, so that a mistake on the command line is told there."""

        def report(event: Progress | Notice) -> None:
            if isinstance(event, Notice):
                self._state.tell(event)

        self._state.unsent.attach(_read_files(names, encoding, report))

    def add(self, parts: Sequence[File | Image]) -> None:
        self._state.unsent.attach(parts)
        self._added()
        self._state.unsent.save()

    def when_done(self, work: Callable[[], object]) -> None:
        """Now, or once all files are read; never if one of them fails."""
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
