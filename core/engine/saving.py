"""A sequence's past as bytes: the number of its checkpoints and their positions, then its pages and states."""

import struct
from collections.abc import Iterator, Sequence
from typing import BinaryIO

import numpy as np

from llmchat.core.base.errors import LlmchatError
from llmchat.core.engine.embedded import count_uncounted
from llmchat.core.engine.kernels.tables import FULL, PAGE, SLIDING
from llmchat.core.engine.layout import Layout
from llmchat.core.engine.pages import pages_for
from llmchat.core.engine.past import Past
from llmchat.core.weights.spec import Bytes

NUMBER = struct.Struct("<I")


def _positions(past: Past) -> list[int]:
    """Those that a saved past can go back to, its end included."""
    return sorted({*past.checkpoints, len(past.tokens)} - {0})


def _pages(past: Past, positions: list[int]) -> Iterator[tuple[int, int]]:
    """The kind and the index of each page that these need."""
    yield from ((FULL, index) for index in range(pages_for(max(positions, default=0))))
    sliding = {index for position in positions for index in past.sizes.window_pages(position)}
    yield from ((SLIDING, index) for index in sorted(sliding))


def size(past: Past) -> int:
    positions, page_bytes = _positions(past), {FULL: past.sizes.full_page, SLIDING: past.sizes.sliding_page}
    pages = sum(page_bytes[kind] for kind, _ in _pages(past, positions))
    return NUMBER.size + len(positions) * (NUMBER.size + past.sizes.state) + pages


def save(past: Past, layout: Layout, file: BinaryIO) -> None:
    positions = _positions(past)
    last, used = divmod(len(past.tokens), PAGE)
    file.write(b"".join(map(NUMBER.pack, [len(positions), *positions])))
    for kind, index in _pages(past, positions):
        page = past.table(kind).pages[index]
        file.write((layout.cleared(page, kind, used) if index == last else page).data)
    for position in positions:
        file.write(past.checkpoints.get(position, past.state).data)


def load(past: Past, file: BinaryIO, tokens: Sequence[int]) -> None:
    """Into an empty past, which has no tokens until all has been read."""
    count = _numbers(file, 1)[0]
    positions = _numbers(file, min(count, len(tokens)))
    if len(positions) != count or positions != sorted(set(positions) - {0}) or positions[-1:] != [len(tokens)]:
        raise LlmchatError("The saved cache is damaged.")
    for kind, index in _pages(past, positions):
        _fill(file, past.table(kind).writable(index))
    states = {position: _fill(file, past.new_state(huge=True)) for position in positions}
    past.tokens, past.uncounted, past.state = list(tokens), count_uncounted(tokens), states[len(tokens)]
    past.checkpoints |= states


def _numbers(file: BinaryIO, count: int) -> list[int]:
    data = _fill(file, np.empty(count * NUMBER.size, np.uint8))
    return [number for (number,) in NUMBER.iter_unpack(data.tobytes())]


def _fill(file: BinaryIO, array: Bytes) -> Bytes:
    if array.size and file.readinto(array.data) != array.size:  # type: ignore[attr-defined]
        raise LlmchatError("The saved cache is cut short.")
    return array
