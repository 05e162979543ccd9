"""The KV cache in the computer's memory: where each layer lies within a page or a state. A handle is an address."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, cast

import numpy as np

from llmchat.core.engine.cache_layout import CacheLayout
from llmchat.core.engine.cpu.kernels.kv_format import KEYS, KvFormat
from llmchat.core.engine.cpu.kernels.ops import LANES
from llmchat.core.engine.cpu.recurrent import note_bytes, state_bytes
from llmchat.core.engine.kernels.tables import FULL, PAGE, SLIDING, STATES
from llmchat.core.engine.pages import Allocation, CacheSizes
from llmchat.core.engine.rows import padded
from llmchat.core.system import memory
from llmchat.core.weights.spec import Attention, Bytes, Recurrent


class PagePlace(NamedTuple):
    """Where and how a layer's keys and values lie in a page."""

    kind: int  # FULL or SLIDING
    start: int  # in bytes
    format: KvFormat = KvFormat(16)

    def size(self, layer: Attention) -> int:
        """Count the layer's bytes in a page."""
        return layer.kv_heads * self.format.head_bytes(padded(layer.head_size))


@dataclass(frozen=True, eq=False)
class HostAllocation(Allocation):
    array: Bytes


def _clear_from(slot: int, heads: Bytes, format: KvFormat) -> None:
    """Zero a layer's part of a page, given as (heads, bytes), from this slot on. kv_format.py has its order."""
    count, stale = len(heads), np.arange(PAGE) >= slot
    heads[:, :KEYS].reshape(count, 2, PAGE, -1)[:, :, slot:] = 0
    keys, values = np.split(heads[:, KEYS:], 2, axis=1)
    keys = keys.reshape(count, PAGE // LANES, -1, LANES, format.per_word * format.bytes)
    np.copyto(keys, 0, where=stale.reshape(-1, 1, LANES, 1))
    values = values.reshape(count, -1, PAGE // format.per_word, LANES, format.per_word, format.bytes)
    np.copyto(values, 0, where=stale.reshape(-1, 1, format.per_word, 1))


def _array(allocation: Allocation) -> Bytes:
    return cast(HostAllocation, allocation).array


class HostMemory:
    steady_share = 0.9  # other programs take and give back memory all the time

    def __init__(self, layout: CacheLayout, kv_bits: int) -> None:
        self.pages: dict[Attention, PagePlace] = {}  # of the layers with keys and values of their own
        self.states: dict[Recurrent, tuple[int, int]] = {}  # where each starts in a state and in a note, in bytes
        ends, state, note = {FULL: 0, SLIDING: 0}, 0, 0
        for layer, kind in layout.writers.items():
            self.pages[layer] = PagePlace(kind, ends[kind], KvFormat(kv_bits))
            ends[kind] += self.pages[layer].size(layer)
        for mixer in layout.recurrent:
            self.states[mixer] = (state, note)
            state, note = state + state_bytes(mixer), note + note_bytes(mixer)
        self.sizes = CacheSizes(ends[FULL], ends[SLIDING], layout.window, state, note)
        self.empty_state = self.allocate(STATES, sparse=True)

    def free(self) -> int:
        return memory.free()

    def gaps(self) -> Counter[int]:
        return Counter()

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
        copy = _array(allocation).copy()
        for layer, place in self.pages.items():
            if place.kind == allocation.kind:
                _clear_from(slots, copy[place.start :][: place.size(layer)].reshape(layer.kv_heads, -1), place.format)
        return copy

    def write(self, allocation: Allocation, fill: Callable[[Bytes], object]) -> None:
        fill(_array(allocation))
