"""Turning a header's claims into matrices that are known to lie inside their file."""

import math
import os
import threading
import weakref
from collections.abc import Iterable
from functools import cache
from pathlib import Path

import numpy as np

from llmchat.core.errors import LlmchatError
from llmchat.core.weights.files import cut_short, damaged, unreadable, unsupported
from llmchat.core.weights.gguf_file import TensorEntry
from llmchat.core.weights.spec import Bytes, Matrix
from llmchat.core.weights.tensor_types import BLOCK_SIZES, BY_NUMBER, TensorType, dequantize

MAX_READ = 2**30  # bytes in one call; macOS refuses 2 GiB


def row_bytes(kind: TensorType, columns: int) -> int:
    block, size = BLOCK_SIZES[kind]
    return columns // block * size


def size_of(matrix: Matrix) -> int:
    return matrix.rows * row_bytes(matrix.kind, matrix.columns)


@cache
def _decodable(kind: TensorType) -> bool:
    try:
        dequantize(np.zeros(BLOCK_SIZES[kind][1], np.uint8), kind)
    except NotImplementedError:
        return False
    return True


def checked_type(entry: TensorEntry, path: Path | str) -> TensorType:
    """Return a tensor's type, or raise if llmchat cannot decode it."""
    if (kind := BY_NUMBER.get(entry.kind)) is None:
        raise unsupported(path, f"tensor type {entry.kind}")
    if not _decodable(kind) and not entry.raw:
        raise unsupported(path, f"tensor type {kind.name}")
    return kind


class TensorFile:
    """A file of tensors. It stays open while its matrices live, so moving or replacing it cannot change a model.

    Writing into the file itself would, as `cp` does; so every read is checked for that.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self._file = path.open("rb")
        except OSError as error:
            raise unreadable(path, error) from None
        weakref.finalize(self, self._file.close)
        self._lock = threading.Lock()
        self.size, self._written = self._stamp()
        self.version = (str(path.resolve()), self.size, self._written)

    def _stamp(self) -> tuple[int, int]:
        stat = os.fstat(self._file.fileno())
        return stat.st_size, stat.st_mtime_ns

    def matrices(self, entries: Iterable[TensorEntry]) -> dict[str, Matrix]:
        """Return each entry's matrix; a vector is one row. Tensors may not overlap, so they cannot exceed the file."""
        found: dict[str, Matrix] = {}
        end = 0
        for entry in sorted(entries, key=lambda entry: entry.offset):
            if entry.name in found or entry.offset < end:
                raise damaged(self.path, f"the tensor {entry.name[:200]!r} overlaps or repeats another")
            found[entry.name] = self._matrix(entry)
            end = entry.offset + size_of(found[entry.name])
            if end > self.size:
                raise cut_short(self.path)
        return found

    def _matrix(self, entry: TensorEntry) -> Matrix:
        kind = checked_type(entry, self.path)
        *outer, columns = entry.shape or (1,)
        if 0 in entry.shape or columns % BLOCK_SIZES[kind][0]:
            raise damaged(self.path, f"the {kind.name} tensor {entry.name[:200]!r} cannot have the shape {entry.shape}")
        rows, width = math.prod(outer), row_bytes(kind, columns)

        def read(start: int, stop: int) -> Bytes:
            if not 0 <= start <= stop <= rows:
                raise IndexError(f"rows {start} to {stop} of {rows}")
            data = np.empty((stop - start, width), np.uint8)
            self._fill(data.reshape(-1).data, entry.offset + start * width)
            return data

        return Matrix(kind, rows, columns, read)

    def _fill(self, target: memoryview, offset: int) -> None:
        while target:
            try:
                if hasattr(os, "preadv"):  # lets threads read side by side
                    count = os.preadv(self._file.fileno(), [target[:MAX_READ]], offset)
                else:
                    with self._lock:
                        self._file.seek(offset)
                        count = self._file.readinto(target)
            except OSError as error:
                raise unreadable(self.path, error) from None
            if self._stamp() != (self.size, self._written):
                raise LlmchatError(f"{self.path} was changed while the model was in use. Load it again.")
            if not count:
                raise cut_short(self.path)
            target, offset = target[count:], offset + count
