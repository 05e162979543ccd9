"""Reading files for the unsent message, on the file worker."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from llmchat.core.documents.ranges import split_range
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
        self._paths: dict[int, list[str]] = {}  # what was named for each file that was read, by the file's hash
        self._given_by: dict[str, set[int]] = {}  # the hashes of the files of each folder or glob

    def read(self, names: Sequence[str], encoding: str | None = None, failed: Callable[[], object] = nothing) -> None:
        task = self._state.new_task()
        self.tasks.append(task)
        job = partial(_read_files, names, encoding, task.report)
        self._state.file_worker.submit(job, partial(self._read, task, names), partial(self._failed, task, failed))

    def read_now(self, names: Sequence[str], encoding: str | None) -> None:
        """Read them before the app starts, so that a mistake on the command line is told there."""

        def report(event: Progress | Notice) -> None:
            if isinstance(event, Notice):
                self._state.tell(event)

        parts = _read_files(names, encoding, report)
        self._note_paths(names, parts)
        self._unsent().attach(parts)

    def paths_of(self, files: Sequence[File]) -> tuple[list[str], list[str]]:
        """Return the absolute paths that gave these files, and the names of the files that this run did not read."""
        paths = [path for file in files for path in self._paths.get(hash(file), [])]
        return paths, [file.name for file in files if hash(file) not in self._paths]

    def is_partly_detached(self, path: str, files: Sequence[File]) -> bool:
        """Return whether the folder or glob, when it was last read, gave a file that is not among these."""
        return not self._given_by.get(path, set()) <= set(map(hash, files))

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

    def _note_paths(self, names: Sequence[str], parts: list[File | Image]) -> None:
        """Note for each file the path that names it, or else the folders and globs that were read with it."""
        paths = [os.path.abspath(os.path.expanduser(name)) for name in names]
        single = {path: Path(file) for path in paths if os.path.isfile(file := split_range(path)[0])}
        many = [path for path in paths if path not in single]
        self._given_by |= {path: set() for path in many}
        for part in parts:
            own = [path for path, file in single.items() if file.as_posix().endswith(f"/{part.name}")]
            self._paths[hash(part)] = own or many
            if isinstance(part, File) and not own:
                for path in many:
                    self._given_by[path].add(hash(part))

    def _read(self, task: WorkerTask, names: Sequence[str], parts: list[File | Image]) -> None:
        if task in self.tasks:
            self.tasks.remove(task)
            self._note_paths(names, parts)
            self.add(parts)
            work, self._afterwards = self._afterwards, nothing
            self.when_done(work)

    def _failed(self, task: WorkerTask, failed: Callable[[], object], problem: LlmchatError) -> None:
        if task in self.tasks:
            self.tasks.remove(task)
            self._afterwards = nothing
            failed()
            self._state.complain(problem)
