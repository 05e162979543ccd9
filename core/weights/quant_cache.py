"""Quantising a safetensors model once. The copy holds the rows of its matrices end to end, and nothing else."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import accumulate
from pathlib import Path

from gguf import GGMLQuantizationType

from llmchat.core.events import Notice, Progress, Report
from llmchat.core.folders import cache_folder
from llmchat.core.weights.assemble import Checkpoint, digest
from llmchat.core.weights.convert import converted, matrices, substitute
from llmchat.core.weights.gguf_file import Entry
from llmchat.core.weights.spec import Matrix, Network
from llmchat.core.weights.tensors import TensorFile, size_of

CHUNK = 2**22  # values written between two reports


def _stem(folder: Path) -> Path:
    return cache_folder() / "models" / digest(str(folder.resolve()))


def copies(folder: Path) -> list[Path]:
    """The quantised copies of a model folder, finished or not."""
    stem = _stem(folder)
    return sorted(stem.parent.glob(f"{stem.name}-*"))


def quantised(network: Network, checkpoint: Checkpoint, quant: str, report: Report) -> Network:
    kind = GGMLQuantizationType[quant.upper()]
    targets = {  # the output matrix suffers most from rounding, so it keeps eight bits
        matrix: converted(matrix, GGMLQuantizationType.Q8_0 if matrix is network.output else kind)
        for matrix in matrices(network)
        if matrix.columns % 32 == 0
    }
    layout = [(int(target.kind), target.rows, target.columns) for target in targets.values()]
    offsets = [0, *accumulate(map(size_of, targets.values()))]
    path = Path(f"{_stem(checkpoint.path)}-{quant}-{digest(checkpoint.version, layout)}.rows")
    try:
        if _size(path) != offsets[-1]:
            with _turn(path, offsets[-1], report):
                if _size(path) != offsets[-1]:
                    for stale in copies(checkpoint.path):
                        if f"-{quant}-" in stale.name:
                            with suppress(OSError):  # Windows keeps a file that another instance has open
                                stale.unlink()
                    _write(path, list(targets.values()), report)
    except OSError as error:
        report(Notice(f"Cannot keep the quantised model in {path.parent}: {error.strerror}. Each start will be slow."))
        return substitute(network, targets)
    entries = [Entry(str(i), (rows, columns), number, offsets[i]) for i, (number, rows, columns) in enumerate(layout)]
    return substitute(network, dict(zip(targets, TensorFile(path).matrices(entries).values(), strict=True)))


def _size(path: Path) -> int | None:
    try:
        return path.stat().st_size
    except FileNotFoundError:
        return None


@contextmanager
def _turn(path: Path, total: int, report: Report) -> Iterator[None]:
    """One instance converts at a time. The others show its progress, and can be cancelled meanwhile."""
    from filelock import FileLock, Timeout

    path.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(path.parent / "lock")
    while not lock.is_locked:
        try:
            lock.acquire(timeout=0.2)
        except Timeout:
            report(Progress("convert", _size(path.with_suffix(".part")) or 0, total))
    try:
        yield
    finally:
        lock.release()


def _write(path: Path, targets: list[Matrix], report: Report) -> None:
    """The copy gets its name only once all of it is on the disk."""
    total, part = sum(map(size_of, targets)), path.with_suffix(".part")
    try:
        with part.open("wb") as file:
            for matrix in targets:
                step = max(1, CHUNK // matrix.columns)
                for start in range(0, matrix.rows, step):
                    file.write(matrix.read(start, min(start + step, matrix.rows)).data)
                    report(Progress("convert", file.tell(), total))
            file.flush()
            os.fsync(file.fileno())
        part.replace(path)
    finally:
        part.unlink(missing_ok=True)
