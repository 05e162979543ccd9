"""Reading the last pages of a long PDF on other cores, since PDFium has no threads.

The converter's process reads from the front and never waits: a page that no worker has delivered, it reads itself. So
a worker that is slow, or dies of a damaged page, changes no result.
"""

import base64
import os
import pickle
import sys
import threading
from contextlib import suppress

import pypdfium2

from llmchat.core.documents.converter import MAX_MEMORY
from llmchat.core.documents.layout.tables import Table
from llmchat.core.documents.pdf.page import PageText, read_page
from llmchat.core.system.child import Child

_PAGES_FOR_A_WORKER = 150  # starting one takes as long as reading about 60
_MOST_WORKERS = 3
_LARGEST_FILE = 100 * 2**20  # bytes; each worker gets a copy
_BATCH = 20  # pages

_Delivered = dict[int, tuple[Table | None, PageText]]  # by its number, each page and the table that it was read after


class ReadAhead:
    """The workers for one file. They end with `close`, or when this process does."""

    def __init__(self, data: bytes, numbers: range, has_layers: bool) -> None:
        self._delivered: _Delivered = {}
        self._workers: list[Child] = []
        count = _worker_count(len(data), len(numbers))
        starts = range(len(numbers) // (count + 1), len(numbers), _BATCH)  # after the converter's own share
        batches = [numbers[start : start + _BATCH] for start in reversed(starts)]
        with suppress(OSError):  # the system allows no further process
            for first in range(count):
                self._workers.append(worker := Child("-P", "-m", __name__))
                request = data, batches[first::count], has_layers
                threading.Thread(target=self._collect, args=(worker, request), daemon=True).start()

    def page(self, number: int, earlier: Table | None) -> PageText | None:
        """Return the page, if a worker has read it as it reads after `earlier`, the last table of the page before."""
        if number not in self._delivered:
            return None
        assumed, page = self._delivered.pop(number)  # or one that is read again would be held twice
        if page.is_scan:  # reading it also prepares the document for drawing it
            return None
        return page if not page.table or _outline(assumed) == _outline(earlier) else None

    def close(self) -> None:
        for worker in self._workers:
            worker.close()

    def _collect(self, worker: Child, request: tuple[bytes, list[range], bool]) -> None:
        with suppress(ValueError):  # it was closed before it had its request
            worker.send(pickle.dumps(request))
        while line := worker.next_line(MAX_MEMORY // _MOST_WORKERS):
            self._delivered.update(pickle.loads(base64.b64decode(line)))
        worker.close()


def _outline(table: Table | None) -> object:
    """Return what a table passes on to the next page, and may itself have had from the page before."""
    return table and (table.header, table.columns)


def _worker_count(size: int, pages: int) -> int:
    if size > _LARGEST_FILE or pages < _PAGES_FOR_A_WORKER:
        return 0
    from llmchat.core.system.limits import default_threads  # late, since most files are short

    return min(default_threads() - 1, pages // _PAGES_FOR_A_WORKER, _MOST_WORKERS)


def _end_with_the_converter() -> None:
    """Exit when stdin ends, even in the middle of a page. The converter's process may be killed without a warning."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(0)


def _work() -> None:
    data, batches, has_layers = pickle.load(sys.stdin.buffer)
    threading.Thread(target=_end_with_the_converter, daemon=True).start()
    document = pypdfium2.PdfDocument(data)
    for batch in batches:
        delivered: _Delivered = {}
        table = None
        for number in batch:
            page = read_page(document, number, table, has_layers)
            delivered[number], table = (table, page), page.table
        print(base64.b64encode(pickle.dumps(delivered)).decode(), flush=True)


if __name__ == "__main__":
    _work()
