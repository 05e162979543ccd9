"""A sequence's KV cache as bytes: the number of its checkpoints and their positions, then its pages and states."""

import struct
from collections.abc import Iterator, Sequence
from functools import partial
from typing import BinaryIO

import numpy as np

from llmchat.core.engine.embedded import count_uncounted
from llmchat.core.engine.kernels.tables import FULL, PAGE, SLIDING
from llmchat.core.engine.kv_cache import KVCache
from llmchat.core.engine.pages import pages_for
from llmchat.core.errors import LlmchatError
from llmchat.core.weights.spec import Bytes

NUMBER = struct.Struct("<I")


def _positions(cache: KVCache) -> list[int]:
    """Return the positions that a saved cache can go back to, its end included."""
    return sorted({*cache.checkpoints, len(cache.tokens)} - {0})


def _pages(cache: KVCache, positions: list[int]) -> Iterator[tuple[int, int]]:
    """Yield the kind and the index of each page that these positions need."""
    yield from ((FULL, index) for index in range(pages_for(max(positions, default=0))))
    sliding = {index for position in positions for index in cache.sizes.window_pages(position)}
    yield from ((SLIDING, index) for index in sorted(sliding))


def size(cache: KVCache) -> int:
    positions = _positions(cache)
    pages = sum(cache.sizes.of(kind) for kind, _ in _pages(cache, positions))
    return NUMBER.size + len(positions) * (NUMBER.size + cache.sizes.state) + pages


def save(cache: KVCache, file: BinaryIO) -> None:
    positions = _positions(cache)
    last, used = divmod(len(cache.tokens), PAGE)
    file.write(b"".join(map(NUMBER.pack, [len(positions), *positions])))
    for kind, index in _pages(cache, positions):
        page = cache.table(kind).pages[index]
        file.write(cache.memory.read(page, used if index == last else PAGE).data)
    for position in positions if cache.sizes.state else ():
        file.write(cache.memory.read(cache.checkpoints.get(position, cache.state)).data)


def load(cache: KVCache, file: BinaryIO, tokens: Sequence[int]) -> None:
    """Read into an empty cache, which has no tokens until all has been read."""
    count = _numbers(file, 1)[0]
    positions = _numbers(file, min(count, len(tokens)))
    if len(positions) != count or positions != sorted(set(positions) - {0}) or positions[-1:] != [len(tokens)]:
        raise LlmchatError("The saved cache is damaged.")
    for kind, index in _pages(cache, positions):
        cache.memory.write(cache.table(kind).writable(index), partial(_fill, file))
    states = {position: cache.new_state() for position in positions}
    for state in states.values() if cache.sizes.state else ():
        cache.memory.write(state, partial(_fill, file))
    cache.tokens, cache.uncounted, cache.state = list(tokens), count_uncounted(tokens), states[len(tokens)]
    cache.checkpoints |= states


def _numbers(file: BinaryIO, count: int) -> list[int]:
    data = _fill(file, np.empty(count * NUMBER.size, np.uint8))
    return [number for (number,) in NUMBER.iter_unpack(data.tobytes())]


def _fill(file: BinaryIO, array: Bytes) -> Bytes:
    if array.size and file.readinto(array.data) != array.size:  # type: ignore[attr-defined]
        raise LlmchatError("The saved cache is cut short.")
    return array
