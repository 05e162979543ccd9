"""The memory of a KV cache: pages of keys and values, which sequences with a common prefix share, and states."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from llmchat.core.engine import checkpoints
from llmchat.core.engine.kernels.tables import FULL, NOTES, PAGE, SLIDING, STATES, TREE_PAGE
from llmchat.core.weights.spec import Bytes


def pages_for(positions: int) -> int:
    return (positions + PAGE - 1) // PAGE


@dataclass(frozen=True)
class CacheSizes:
    """What a network keeps of earlier tokens on some device, in bytes."""

    full_page: int = 0  # of all the layers that see everything
    sliding_page: int = 0  # of all those with a window
    window: int = 0  # the widest, in positions
    state: int = 0  # of all the recurrent layers
    note: int = 0  # one token's input to them, which is kept for a draft token until it is accepted

    def of(self, kind: int) -> int:
        return {FULL: self.full_page, SLIDING: self.sliding_page, STATES: self.state, NOTES: self.note}[kind]

    @property
    def forgets(self) -> bool:
        """Whether a sequence needs checkpoints to go back."""
        return bool(self.window or self.state)

    def window_pages(self, position: int) -> range:
        """Return the sliding pages that a sequence of this length needs in order to go on."""
        return range(max(0, position + 1 - self.window) // PAGE, pages_for(position)) if self.window else range(0)

    def sequence(self, tokens: int) -> int:
        """Return the most bytes that a sequence of this length holds."""
        return self.by_kind(tokens).total()

    def by_kind(self, tokens: int) -> Counter[int]:
        """Return the most bytes of each kind of memory that a sequence of this length holds."""
        pages = pages_for(tokens)
        places = checkpoints.most(pages * PAGE, self.window) + 1 if tokens else 0  # its checkpoints, and its end
        around_a_place = pages_for(self.window) + 2  # a window need not start with a page, and a pass adds to its end
        sliding = min(pages, places * around_a_place)
        return Counter(
            {FULL: pages * self.full_page, SLIDING: sliding * self.sliding_page, STATES: places * self.state}
        )


@dataclass(frozen=True, eq=False)
class Allocation:
    """A page, a recurrent state or a note. Its memory goes back to the device with the last reference to it."""

    kind: int
    handle: int  # what the tables of a pass call it; only its device knows what the number means, but it is never 0


class CacheMemory(Protocol):
    """A device's memory for the KV caches of one network."""

    sizes: CacheSizes
    empty_state: Allocation  # all zeros, and never written
    steady_share: float  # of the free memory, which is sure to be there a moment later too

    def free(self) -> int:
        """Return how many more bytes could be allocated, of whatever kind. Any thread may ask."""

    def gaps(self) -> Counter[int]:
        """Return, for each kind, further bytes that can serve only that kind. Any thread may ask."""

    def allocate(self, kind: int, *, sparse: bool = False) -> Allocation:
        """Make room whose contents are undefined. A `sparse` allocation will be mostly unused."""

    def copy(self, page: Allocation) -> Allocation: ...

    def read(self, allocation: Allocation, slots: int = PAGE) -> Bytes:
        """Return the bytes. Past its first `slots`, a page gives zeros: another conversation may have been there."""

    def write(self, allocation: Allocation, fill: Callable[[Bytes], object]) -> None:
        """Have `fill` put the bytes that `read` gave into an array, and keep them."""


class PageTable:
    """One sequence's pages of one kind."""

    def __init__(self, memory: CacheMemory, kind: int, context: int) -> None:
        self.pages: dict[int, Allocation] = {}
        self.handles = np.zeros(pages_for(context) + 1, np.int64)  # the tree's page, then pages 0, 1 and so on
        self._memory, self._kind = memory, kind
        self._shared = 0  # pages below this may be another table's too, so they are copied before they are written

    def writable(self, index: int) -> Allocation:
        """Return the page, made or copied if need be. Only a sequence's last page and later ones are ever written."""
        if index not in self.pages:
            self._put(index, self._memory.allocate(self._kind, sparse=index == TREE_PAGE))
        elif 0 <= index < self._shared:
            self._put(index, self._memory.copy(self.pages[index]))
            self._shared = index
        return self.pages[index]

    def cut(self, positions: int) -> None:
        count = pages_for(positions)
        self.pages = {index: page for index, page in self.pages.items() if index < count}
        self._shared = min(self._shared, count)

    def retain(self, indices: set[int]) -> None:
        self.pages = {index: page for index, page in self.pages.items() if index in indices or index == TREE_PAGE}

    def share(self, other: "PageTable", positions: int) -> None:
        """Hold the other table's pages of the first `positions`, in place of our own."""
        self.cut(0)
        self._shared = pages_for(positions)
        other._shared = max(other._shared, self._shared)
        for index, page in other.pages.items():
            if 0 <= index < self._shared:
                self._put(index, page)

    def _put(self, index: int, page: Allocation) -> None:
        self.handles[index - TREE_PAGE] = page.handle
        self.pages[index] = page
