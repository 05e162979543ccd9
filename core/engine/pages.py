"""The memory of a sequence: pages of keys and values, which sequences with a common start share."""

from dataclasses import dataclass

import numpy as np

from llmchat.core.base import memory
from llmchat.core.engine import checkpoints
from llmchat.core.engine.kernels.tables import PAGE, TREE_PAGE
from llmchat.core.weights.spec import Bytes


def pages_for(positions: int) -> int:
    return (positions + PAGE - 1) // PAGE


@dataclass(frozen=True)
class Sizes:
    """What a network keeps of its past, in bytes."""

    full_page: int = 0  # of all the layers that see everything
    sliding_page: int = 0  # of all those with a window
    window: int = 0  # the widest, in positions
    state: int = 0  # of all the recurrent layers
    note: int = 0  # one token's input to them

    @property
    def forgets(self) -> bool:
        """Whether it needs checkpoints to go back."""
        return bool(self.window or self.state)

    def window_pages(self, position: int) -> range:
        """The sliding pages that a sequence of this length needs in order to go on."""
        return range(max(0, position + 1 - self.window) // PAGE, pages_for(position)) if self.window else range(0)

    def sequence(self, tokens: int) -> int:
        """The most that a sequence of this length holds."""
        pages = pages_for(tokens)
        places = checkpoints.most(pages * PAGE, self.window) + 1 if tokens else 0  # those, and its end
        around_a_place = pages_for(self.window) + 2  # a window need not start with a page, and a pass adds to its end
        sliding = min(pages, places * around_a_place)
        return pages * self.full_page + sliding * self.sliding_page + places * self.state


class PageTable:
    """One sequence's pages of one kind. A page goes back to the system when the last table lets go of it."""

    def __init__(self, page_bytes: int, context: int) -> None:
        self.pages: dict[int, Bytes] = {}
        self._page_bytes = page_bytes
        self._shared = 0  # pages below this may be another table's too, so they are copied before they are written
        self._addresses = memory.allocate(pages_for(context) + 1, np.int64)
        self.address = self._addresses[-TREE_PAGE:].ctypes.data  # of page 0's entry; the tree's stands before it

    def writable(self, index: int) -> Bytes:
        """The page, made or copied if need be. Only a sequence's last page and later ones are ever written."""
        if index not in self.pages:
            self._put(index, memory.allocate(self._page_bytes, np.uint8, huge=index != TREE_PAGE))
        elif 0 <= index < self._shared:
            copy = memory.allocate(self._page_bytes, np.uint8, huge=True)
            copy[:] = self.pages[index]
            self._put(index, copy)
            self._shared = index
        return self.pages[index]

    def cut(self, positions: int) -> None:
        count = pages_for(positions)
        self.pages = {index: page for index, page in self.pages.items() if index < count}
        self._shared = min(self._shared, count)

    def retain(self, indices: set[int]) -> None:
        self.pages = {index: page for index, page in self.pages.items() if index in indices or index == TREE_PAGE}

    def share(self, other: "PageTable", positions: int) -> None:
        """Hold the other's pages of the first `positions`, in place of our own."""
        self.cut(0)
        self._shared = pages_for(positions)
        other._shared = max(other._shared, self._shared)
        for index, page in other.pages.items():
            if 0 <= index < self._shared:
                self._put(index, page)

    def _put(self, index: int, page: Bytes) -> None:
        self._addresses[index - TREE_PAGE] = page.ctypes.data
        self.pages[index] = page
