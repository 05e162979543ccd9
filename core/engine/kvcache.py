"""Keys and values, and the tokens that they were computed from. Memory is taken page by page."""

from collections.abc import Sequence
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

from llmchat.core.base import memory
from llmchat.core.base.errors import LlmchatError
from llmchat.core.engine.kernels.attention import PAGE, padded
from llmchat.core.engine.kernels.ops import LANES
from llmchat.core.weights.spec import Network


def _pages_for(positions: int) -> int:
    return -(-positions // PAGE)


class KeyValueCache:
    """kernels/attention.py has the layout of a page."""

    def __init__(self, network: Network, context: int) -> None:
        self.tokens: list[int] = []
        self._room = padded(network.head_size)
        self.layer_size = network.kv_heads * 2 * PAGE * self._room  # halves in a page
        self.addresses = memory.allocate(_pages_for(context), np.int64)
        self._page_size = len(network.layers) * self.layer_size
        self._pages: list[NDArray[np.float16]] = []

    @property
    def size(self) -> int:
        """Bytes that `save` writes."""
        return _pages_for(len(self.tokens)) * self._page_size * 2

    def reserve(self, positions: int) -> None:
        missing = _pages_for(positions) - len(self._pages)
        if missing > 0:
            purpose = f"Growing the cache to {positions:,} tokens"
            memory.require(missing * self._page_size * 2, purpose, "Lower --context, or start a new conversation.")
        for _ in range(missing):
            page = memory.allocate(self._page_size, np.float16, huge=True)
            self.addresses[len(self._pages)] = page.ctypes.data
            self._pages.append(page)

    def keep(self, count: int) -> None:
        """Forget all but the first tokens. A spare page stays: a rejected draft often steps back over an edge."""
        del self.tokens[count:]
        del self._pages[_pages_for(count) + 1 :]

    def save(self, file: BinaryIO) -> None:
        """Slots past the last token may hold what is left of another conversation, so they are cleared first."""
        whole, used = divmod(len(self.tokens), PAGE)
        if used:
            keys, values = self._pages[whole].reshape(-1, 2, PAGE * self._room).swapaxes(0, 1)
            stale = np.arange(PAGE).reshape(-1, 1, LANES) >= used
            np.copyto(keys.reshape(len(keys), PAGE // LANES, self._room, LANES), 0, where=stale)
            values.reshape(len(values), -1, PAGE, LANES)[:, :, used:] = 0
        for page in self._pages[: _pages_for(len(self.tokens))]:
            file.write(page.view(np.uint8).data)

    def load(self, file: BinaryIO, tokens: Sequence[int]) -> None:
        self.tokens.clear()
        self.reserve(len(tokens))
        for page in self._pages[: _pages_for(len(tokens))]:
            if file.readinto(page.view(np.uint8).data) != page.nbytes:  # type: ignore[attr-defined]
                raise LlmchatError("The saved cache is cut short.")
        self.tokens.extend(tokens)
