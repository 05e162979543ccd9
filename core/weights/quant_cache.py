"""Converting a model's matrices once, and keeping the copy.

models/DIGEST/source         the path of the model
              VERSION.QUANT  the rows of the converted matrices end to end, and nothing else
              part           a copy that is being written
"""

import errno
import os
import shutil
from collections import deque
from collections.abc import Generator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress
from itertools import accumulate
from pathlib import Path
from typing import TypeVar

from llmchat.core.system import memory
from llmchat.core.system.files import sync
from llmchat.core.system.folders import cache_folder
from llmchat.core.system.limits import default_threads
from llmchat.core.text import reason
from llmchat.core.values.events import Notice, Progress, Report
from llmchat.core.weights.checkpoint import Checkpoint
from llmchat.core.weights.convert import substitute
from llmchat.core.weights.files import digest, size_text
from llmchat.core.weights.gguf_file import TensorEntry
from llmchat.core.weights.lock import locked, size_now
from llmchat.core.weights.spec import Bytes, Matrix
from llmchat.core.weights.tensors import TensorFile, size_of

CHUNK = 2**22  # values written between two reports
MOST_THREADS = 4  # each needs the GIL between NumPy's steps

T = TypeVar("T")


def copies_folder(source: Path) -> Path:
    return cache_folder() / "models" / digest(os.path.realpath(source))


def orphans() -> list[Path]:
    """Return the folders of copies whose model has been moved or deleted."""
    found = []
    for note in cache_folder().glob("models/*/source"):
        with suppress(OSError):
            if (source := note.read_bytes()) and not os.path.exists(source):
                found.append(note.parent)
    return found


def drop_copies(source: Path, quant: str) -> None:
    with suppress(OSError):  # a folder that cannot be read
        for copy in copies_folder(source).glob(f"*.{quant}"):
            with suppress(OSError):  # Windows keeps a file that another instance has open
                copy.unlink()


def with_copies(part: T, new: dict[Matrix, Matrix], checkpoint: Checkpoint, quant: str, report: Report) -> T:
    """Return a network, or a part of one, in which each matrix of `new` is replaced by its converted, cached copy."""
    if not new:
        return part
    copies = _cached_copies(list(new.values()), checkpoint, quant, report)
    converted: T = substitute(part, dict(zip(new, copies, strict=True)))
    return converted


def _cached_copies(targets: list[Matrix], checkpoint: Checkpoint, quant: str, report: Report) -> list[Matrix]:
    """Return the same matrices, read from a cached copy on the disk if one exists or can be made."""
    layout = [(int(target.kind), target.rows, target.columns) for target in targets]
    *offsets, total = [0, *accumulate(map(size_of, targets))]
    path = copies_folder(checkpoint.path) / f"{digest(checkpoint.version, layout)}.{quant}"
    if size_now(path) != total:
        memory.require(total, "The model", "Close other programs, or use a smaller model or quantisation.")
        part = path.with_name("part")
        try:
            with locked(path.with_name("lock"), lambda: report(Progress("convert", min(size_now(part), total), total))):
                if size_now(path) != total:  # or another instance has just made it
                    _make_room(path, checkpoint.path, quant, total)
                    _write(targets, part, total, report)
                    part.replace(path)  # a copy gets its name only once all of it is on the disk
        except OSError as error:
            what = f"the quantised model ({size_text(total)}) in {cache_folder()}"
            report(Notice(f"Cannot keep {what}: {reason(error)}. Each start will convert it again."))
            return targets
    entries = [TensorEntry(str(i), (rows, columns), kind, offsets[i]) for i, (kind, rows, columns) in enumerate(layout)]
    return list(TensorFile(path).matrices(entries).values())


def _make_room(path: Path, source: Path, quant: str, total: int) -> None:
    """Drop the copies that nothing will use again. Never fill the disk, which the conversations may share."""
    path.with_name("source").write_bytes(os.fsencode(os.path.realpath(source)))
    for folder in orphans():
        shutil.rmtree(folder, ignore_errors=True)
    with suppress(OSError):
        path.with_name("part").unlink()
    drop_copies(source, quant)
    if shutil.disk_usage(path.parent).free < total:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def _chunks(targets: list[Matrix]) -> Generator[Bytes]:
    """Yield the rows of all the matrices in order. Threads convert a few chunks ahead."""
    threads = min(default_threads(), MOST_THREADS)
    with ThreadPoolExecutor(threads) as pool:
        coming: deque[Future[Bytes]] = deque()
        for matrix in targets:
            step = max(1, CHUNK // matrix.columns)
            for start in range(0, matrix.rows, step):
                coming.append(pool.submit(matrix.read, start, min(start + step, matrix.rows)))
                if len(coming) > threads:
                    yield coming.popleft().result()
        for chunk in coming:
            yield chunk.result()


def _write(targets: list[Matrix], part: Path, total: int, report: Report) -> None:
    try:
        with part.open("wb") as file, closing(_chunks(targets)) as chunks:
            for chunk in chunks:
                file.write(chunk.data)
                report(Progress("convert", file.tell(), total))
            sync(file)
    except BaseException:
        part.unlink(missing_ok=True)
        raise
