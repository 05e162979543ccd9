"""Quantising a safetensors model once. The copy holds the rows of its matrices end to end, and nothing else."""

import os
from contextlib import suppress
from itertools import accumulate
from pathlib import Path

from gguf import GGMLQuantizationType

from llmchat.core.events import Notice, Progress, Report
from llmchat.core.folders import cache_folder
from llmchat.core.weights.assemble import Checkpoint, digest
from llmchat.core.weights.convert import converted, matrices, substitute
from llmchat.core.weights.gguf_file import Entry
from llmchat.core.weights.lock import locked, size_now
from llmchat.core.weights.spec import Matrix, Network
from llmchat.core.weights.tensors import TensorFile, size_of

CHUNK = 2**22  # values written between two reports


def copies_folder(source: Path) -> Path:
    """Holds the quantised copies of one model folder."""
    return cache_folder() / "models" / digest(str(source.resolve()))


def quantised(network: Network, checkpoint: Checkpoint, quant: str, report: Report) -> Network:
    kind = GGMLQuantizationType[quant.upper()]
    targets = {  # the output matrix suffers most from rounding, so it keeps eight bits
        matrix: converted(matrix, GGMLQuantizationType.Q8_0 if matrix is network.output else kind)
        for matrix in matrices(network)
        if matrix.columns % 32 == 0
    }
    if not targets:
        return network
    layout = [(int(target.kind), target.rows, target.columns) for target in targets.values()]
    *offsets, total = [0, *accumulate(map(size_of, targets.values()))]
    path = copies_folder(checkpoint.path) / f"{digest(checkpoint.version, layout)}.{quant}"
    try:
        if size_now(path) != total:
            _make(path, list(targets.values()), total, report)
    except OSError as error:
        report(Notice(f"Cannot keep the quantised model in {path.parent}: {error.strerror}. Each start will be slow."))
        return substitute(network, targets)
    entries = [Entry(str(i), (rows, columns), number, offsets[i]) for i, (number, rows, columns) in enumerate(layout)]
    return substitute(network, dict(zip(targets, TensorFile(path).matrices(entries).values(), strict=True)))


def _make(path: Path, targets: list[Matrix], total: int, report: Report) -> None:
    """The copy gets its name only once all of it is on the disk."""
    part = path.with_name("part")
    with locked(path.with_name("lock"), lambda: report(Progress("convert", min(size_now(part), total), total))):
        if size_now(path) == total:
            return
        for stale in path.parent.glob(f"*{path.suffix}"):
            with suppress(OSError):  # Windows keeps a file that another instance has open
                stale.unlink()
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
