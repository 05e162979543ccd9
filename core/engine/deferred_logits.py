"""Logits that stay on a device until they are used. Of a draft tree's rows, only the accepted path's ever are."""

from collections.abc import Callable
from typing import Any, overload

from llmchat.core.weights.spec import Floats


class PassLogits:
    """All the logits of one pass. `read` takes a first row and an end, and copies those rows from the device."""

    def __init__(self, count: int, read: Callable[[int, int], Floats], first_rows: Floats) -> None:
        self.count, self._read, self._copied = count, read, first_rows

    def rows(self, start: int, stop: int) -> Floats:
        return self._copied[start:stop] if stop <= len(self._copied) else self._read(start, stop)

    def copy_all(self) -> None:
        """A device calls this before its next pass, if anyone still holds these logits."""
        self._copied = self.rows(0, self.count)


class DeferredLogits:
    """Some rows of a pass's logits. They are indexed as an array is, and `np.asarray` makes one of them."""

    def __init__(self, source: PassLogits, rows: range) -> None:
        self._source, self._rows = source, rows

    def __len__(self) -> int:
        return len(self._rows)

    @overload
    def __getitem__(self, index: int) -> Floats: ...

    @overload
    def __getitem__(self, index: slice) -> "DeferredLogits": ...

    def __getitem__(self, index: int | slice) -> "Floats | DeferredLogits":
        if isinstance(index, slice):
            return DeferredLogits(self._source, self._rows[index])
        row: Floats = self._source.rows(self._rows[index], self._rows[index] + 1)[0]
        return row

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Floats:
        return self._source.rows(self._rows.start, self._rows.stop)


Logits = Floats | DeferredLogits
