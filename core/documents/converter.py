"""Converting documents in a child process, under limits on time and memory.

A file of a few kilobytes can make a PDF or spreadsheet library crash or ask for all memory, and neither can be
interrupted. In a process of its own, that costs one line of error.
"""

import json
import pickle
from dataclasses import dataclass, replace

from llmchat.core.documents.ranges import FileRange
from llmchat.core.errors import LlmchatError
from llmchat.core.system.child import Child
from llmchat.core.text import MAX_TEXT_BYTES, reason
from llmchat.core.values.events import Notice, Progress, Report
from llmchat.core.values.messages import Page

MAX_MEMORY = 2 * 2**30
MAX_SECONDS = 120  # for one page or sheet
SKIPPED_SCAN = "[left out: a scan that was not read]"


@dataclass(frozen=True)
class ConversionJob:
    kind: str  # as a user would call it, such as "Word document"
    name: str
    data: bytes
    span: FileRange
    reads_scans: bool = True  # each takes seconds


class WaitNotice(Notice):
    """A notice about how long a conversion takes. Unlike the others, it is not repeated when the text is reused."""


class Converter:
    """The handle on the child process, which starts with the first document and serves until `close`."""

    def __init__(self, report: Report, *, reads_scans: bool = True) -> None:
        self.report, self._reads_scans = report, reads_scans
        self.notices: list[Notice] = []  # about the text of the files so far, such as what was left out of it
        self._child: Child | None = None

    def tell(self, notice: Notice) -> None:
        """Report a notice about a file's text, and note it for whoever keeps that text."""
        self.notices.append(notice)
        self.report(notice)

    def pages(self, job: ConversionJob) -> tuple[Page, ...]:
        try:
            # With -P, Python imports no module from the user's current folder.
            self._child = self._child or Child("-P", "-m", f"{__package__}.convert")
        except OSError as error:
            raise LlmchatError(f"Cannot start the process that reads {job.name}: {reason(error)}.") from None
        try:
            answer = self._exchange(self._child, replace(job, reads_scans=self._reads_scans))
        except BaseException:
            self.close()  # its next lines would be about this job
            raise
        if isinstance(answer, str):
            raise LlmchatError(answer)
        return answer

    def _exchange(self, child: Child, job: ConversionJob) -> tuple[Page, ...] | str:
        """Send the job, and return its pages, or the error that the process gave."""
        pages, size, progress = [], 0, Progress("document", 0, 1)

        def report_progress() -> None:
            """Report the last progress. It is repeated while a page takes long, so that the caller can cancel."""
            self.report(progress)

        child.send(pickle.dumps(job))
        while size <= MAX_TEXT_BYTES and (line := child.next_line(MAX_MEMORY, report_progress)):
            match json.loads(line):
                case ["progress", done, total]:
                    progress = Progress("document", done, total)
                    report_progress()
                case ["notice", text]:
                    self.tell(Notice(text))
                case ["wait", text]:
                    self.report(WaitNotice(text))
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
        if self._child:
            self._child.close()
        self._child = None
