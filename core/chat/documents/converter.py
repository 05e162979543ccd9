"""Converting documents in a child process, under limits on time and memory.

A file of a few kilobytes can make a PDF or spreadsheet library crash or ask for all memory, and neither can be
interrupted. In a process of its own, that costs one line of error.
"""

import json
import pickle
import queue
import subprocess
import sys
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import IO

from llmchat.core.base.errors import LlmchatError
from llmchat.core.base.events import Notice, Progress, Report
from llmchat.core.base.messages import Page
from llmchat.core.base.text import MAX_TEXT_BYTES, reason
from llmchat.core.chat.documents.ranges import Span

MAX_MEMORY = 2 * 2**30
MAX_SECONDS = 120  # for one page or sheet
_LOOK_EVERY = 0.05  # seconds


@dataclass(frozen=True)
class Job:
    kind: str  # as a user would call it, such as "Word document"
    name: str
    data: bytes
    span: Span


class Converter:
    """The process starts with the first document, and serves until `close`."""

    def __init__(self, report: Report) -> None:
        self._report = report
        self._process: subprocess.Popen[bytes] | None = None
        self._lines: queue.SimpleQueue[bytes] = queue.SimpleQueue()

    def pages(self, job: Job) -> tuple[Page, ...]:
        try:
            answer = self._exchange(self._process or self._start(job), job)
        except BaseException:
            self.close()  # its next lines would be about this job
            raise
        if isinstance(answer, str):
            raise LlmchatError(answer)
        return answer

    def _exchange(self, process: "subprocess.Popen[bytes]", job: Job) -> tuple[Page, ...] | str:
        """The pages, or why there are none."""
        assert process.stdin
        with suppress(OSError):  # if it has died, its output ends, which is noticed below
            pickle.dump(job, process.stdin)
            process.stdin.flush()
        pages, size, progress = [], 0, Progress("document", 0, 1)
        while size <= MAX_TEXT_BYTES and (line := self._next_line(process, progress)):
            match json.loads(line):
                case ["progress", done, total]:
                    progress = Progress("document", done, total)
                    self._report(progress)
                case ["notice", text]:
                    self._report(Notice(text))
                case ["page", text, label]:
                    pages.append(Page(text, label))
                    size += len(text)
                case ["error", text]:
                    return str(text)
                case ["end"]:
                    return tuple(pages)
        limits = f"{MAX_TEXT_BYTES >> 20} MiB of text, {MAX_MEMORY >> 20:,} MiB of memory or {MAX_SECONDS} s for a page"
        raise LlmchatError(f"{job.name} is damaged, or unpacks to more than {limits}. Save a part of it anew.")

    def close(self) -> None:
        process, self._process = self._process, None
        if process:
            process.kill()
            process.wait()
            assert process.stdin
            with suppress(OSError):
                process.stdin.close()

    def _start(self, job: Job) -> "subprocess.Popen[bytes]":
        try:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", f"{__package__}.convert"],  # -P: no module from the user's folder
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                start_new_session=True,  # Ctrl-C is for the parent
            )
        except OSError as error:
            raise LlmchatError(f"Cannot start the process that reads {job.name}: {reason(error)}.") from None
        self._lines = queue.SimpleQueue()
        threading.Thread(target=_pass_on, args=(self._process.stdout, self._lines), daemon=True).start()
        return self._process

    def _next_line(self, process: "subprocess.Popen[bytes]", progress: Progress) -> bytes:
        """Nothing, if the process ended or is past a limit."""
        deadline = time.monotonic() + MAX_SECONDS
        while True:
            with suppress(queue.Empty):
                return self._lines.get(timeout=_LOOK_EVERY)
            self._report(progress)  # the caller's chance to cancel
            if time.monotonic() > deadline or _memory(process.pid) > MAX_MEMORY:
                return b""


def _pass_on(output: IO[bytes], lines: "queue.SimpleQueue[bytes]") -> None:
    with output:
        while (line := output.readline()).endswith(b"\n"):
            lines.put(line)
    lines.put(b"")


def _memory(pid: int) -> int:
    import psutil

    try:
        process = psutil.Process(pid)  # in a Windows venv, python.exe only launches the real one
        family = [process, *process.children()] if sys.platform == "win32" else [process]
        return sum(member.memory_info().rss for member in family)
    except psutil.Error:
        return 0
