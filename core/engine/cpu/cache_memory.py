"""The KV cache in the computer's memory: where each layer lies within a page or a state. A handle is an address."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, cast

import numpy as np

from llmchat.core.engine.cache_layout import CacheLayout
from llmchat.core.engine.cpu.kernels.ops import LANES
from llmchat.core.engine.cpu.recurrent import note_bytes, state_bytes
from llmchat.core.engine.kernels.tables import FULL, PAGE, SLIDING, STATES
from llmchat.core.engine.pages import Allocation, CacheSizes
from llmchat.core.engine.rows import padded
from llmchat.core.system import memory
from llmchat.core.weights.spec import Attention, Bytes, Recurrent


class PagePlace(NamedTuple):
    kind: int  # FULL or SLIDING
    start: int  # in halves


@dataclass(frozen=True, eq=False)
class HostAllocation(Allocation):
    array: Bytes


def halves_in_page(attention: Attention) -> int:
    """Count a layer's keys and values in a page. kernels/attention.py has their order."""
    return attention.kv_heads * 2 * PAGE * padded(attention.head_size)


def _array(allocation: Allocation) -> Bytes:
    return cast(HostAllocation, allocation).array


class HostMemory:
    steady_share = 0.9  # other programs take and give back memory all the time

    def __init__(self, layout: CacheLayout) -> None:
        self.pages: dict[Attention, PagePlace] = {}  # of the layers with keys and values of their own
        self.states: dict[Recurrent, tuple[int, int]] = {}  # where each starts in a state and in a note, in bytes
        ends, state, note = {FULL: 0, SLIDING: 0}, 0, 0
        for layer, kind in layout.writers.items():
            self.pages[layer] = PagePlace(kind, ends[kind])
            ends[kind] += halves_in_page(layer)
        for mixer in layout.recurrent:
            self.states[mixer] = (state, note)
            state, note = state + state_bytes(mixer), note + note_bytes(mixer)
        self.sizes = CacheSizes(2 * ends[FULL], 2 * ends[SLIDING], layout.window, state, note)
        self.empty_state = self.allocate(STATES, sparse=True)

    def free(self) -> int:
        return memory.free()

    def allocate(self, kind: int, *, sparse: bool = False) -> Allocation:
        array = memory.allocate(self.sizes.of(kind), np.uint8, huge=not sparse)
        return HostAllocation(kind, array.ctypes.data, array)

    def copy(self, page: Allocation) -> Allocation:
        copy = self.allocate(page.kind)
        _array(copy)[:] = _array(page)
        return copy

    def read(self, allocation: Allocation, slots: int = PAGE) -> Bytes:
        if slots == PAGE:
            return _array(allocation)
        copy, stale = _array(allocation).copy(), np.arange(PAGE).reshape(-1, 1, LANES) >= slots
        for layer, (kind, start) in self.pages.items():
            if kind == allocation.kind:
                halves = copy.view(np.uint16)[start:][: halves_in_page(layer)]
                keys, values = halves.reshape(layer.kv_heads, 2, -1).swapaxes(0, 1)
                np.copyto(keys.reshape(len(keys), PAGE // LANES, -1, LANES), 0, where=stale)
                values.reshape(len(values), -1, PAGE, LANES)[:, :, slots:] = 0
        return copy

    def write(self, allocation: Allocation, fill: Callable[[Bytes], object]) -> None:
        fill(_array(allocation))
