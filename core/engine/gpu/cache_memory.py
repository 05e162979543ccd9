"""The KV cache on a card. Each layer has a buffer for each kind of memory, with a slot in it for every allocation."""

import weakref
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from llmchat.core.engine.cache_layout import CacheLayout
from llmchat.core.engine.gpu.driver import Driver, Region, out_of_memory
from llmchat.core.engine.gpu.kernels.calls import Buffer
from llmchat.core.engine.gpu.kernels.kv_cache import LayerCache
from llmchat.core.engine.gpu.kernels.recurrent import Shares
from llmchat.core.engine.kernels.tables import FULL, NOTES, PAGE, SLIDING, STATES
from llmchat.core.engine.pages import Allocation, CacheSizes
from llmchat.core.weights.spec import Attention, Bytes, DeltaNet, Mixer, Recurrent

RESERVE = 512 << 20  # bytes that are left for the buffers of passes, for draft trees, and for the desktop
FIRST_BYTES = 64 << 20  # that a pool starts with
FIRST_SLOTS = range(2, 17)


class Slots(NamedTuple):
    """One layer's part of a pool."""

    size: int  # the bytes in a slot
    buffer: Buffer


def shares_of(mixer: Recurrent) -> Shares:
    if isinstance(mixer, DeltaNet):
        return Shares.of_delta_net(mixer.value_heads, mixer.key_size, mixer.value_size, len(mixer.taps))
    return Shares.of_convolution(mixer.taps.shape[1], len(mixer.taps))


def slot_sizes(layout: CacheLayout, kv_bits: int) -> dict[int, dict[Mixer, int]]:
    """Return the bytes that each layer has in an allocation, for each kind."""
    sizes: dict[int, dict[Mixer, int]] = {FULL: {}, SLIDING: {}, STATES: {}, NOTES: {}}
    for layer, kind in layout.writers.items():
        sizes[kind][layer] = 4 * LayerCache(None, kind, layer.kv_heads, layer.head_size, kv_bits).page_words
    for mixer in layout.recurrent:
        shares = shares_of(mixer)
        thread_bytes = 4 * shares.parts * shares.threads
        sizes[STATES][mixer], sizes[NOTES][mixer] = (thread_bytes * shares.state, thread_bytes * shares.note)
    return sizes


def cache_sizes(layout: CacheLayout, kv_bits: int) -> CacheSizes:
    totals = {kind: sum(layers.values()) for kind, layers in slot_sizes(layout, kv_bits).items()}
    return CacheSizes(totals[FULL], totals[SLIDING], layout.window, totals[STATES], totals[NOTES])


class Pool:
    """The allocations of one kind. The lowest slots are taken first, so that its end is mostly unused."""

    def __init__(self, driver: Driver, sizes: dict[Mixer, int]) -> None:
        self._driver, self.slot_bytes, self.widest = driver, sum(sizes.values()), max(sizes.values(), default=0)
        self.count = max(FIRST_SLOTS[0], min(FIRST_BYTES // max(1, self.slot_bytes), FIRST_SLOTS[-1]))
        self.most = driver.largest_buffer // max(1, self.widest)
        self.layers = {layer: Slots(size, driver.allocate(self.count * size)) for layer, size in sizes.items()}
        self.used: set[int] = set()

    @property
    def needed(self) -> int:
        """The fewest slots that it could shrink to."""
        return max(self.used.copy(), default=0) + 1

    def take(self) -> int | None:
        slot = next((slot for slot in range(self.count) if slot not in self.used), None)
        if slot is not None:
            self.used.add(slot)
        return slot

    def resize(self, count: int) -> None:
        """Move to new buffers. One layer at a time has two."""
        kept = min(count, self.count)
        self.count = kept  # which is right for old and new buffers alike, should this be interrupted
        for layer in self.layers:
            size, old = self.layers[layer]
            new = self._driver.allocate(count * size)
            self._driver.copy(Region(old, 0, kept * size), new, 0)
            self.layers[layer] = Slots(size, new)
            self._driver.read([Region(new, 0, 4)])  # so that the old one is free before the next is made
            del old
        self.count = count

    def regions(self, allocation: Allocation) -> list[Region]:
        return [Region(buffer, (allocation.handle - 1) * size, size) for size, buffer in self.layers.values()]


class CardMemory:
    steady_share = 0.95

    def __init__(self, driver: Driver, layout: CacheLayout, kv_bits: int, on_growth: Callable[[], None]) -> None:
        """`on_growth` is called before a pool gets new buffers."""
        self._driver, self._layout, self._kv_bits, self._on_growth = driver, layout, kv_bits, on_growth
        self.sizes = cache_sizes(layout, kv_bits)
        self._pools = {kind: Pool(driver, sizes) for kind, sizes in slot_sizes(layout, kv_bits).items()}
        self.empty_state = self.allocate(STATES)

    def layer_cache(self, layer: Attention) -> LayerCache:
        owner = self._layout.owners[layer]
        kind = self._layout.writers[owner]
        return LayerCache(self.buffer(kind, owner), kind, owner.kv_heads, owner.head_size, self._kv_bits)

    def buffer(self, kind: int, layer: Mixer) -> Buffer:
        return self._pools[kind].layers[layer].buffer

    def free(self) -> int:
        """Count what the card has left, and the unused ends of the pools, which they could give up."""
        taken = [(pool, pool.needed) for pool in self._pools.values() if pool.slot_bytes]
        room = self._driver.free() - RESERVE + sum((pool.count - slots) * pool.slot_bytes for pool, slots in taken)
        # Even the last step of growth needs one layer's old buffer beside its new one.
        pool, slots = taken[0]
        room -= (room + slots * pool.slot_bytes) * pool.widest // (pool.slot_bytes + pool.widest)
        return max(0, min(room, sum((pool.most - slots) * pool.slot_bytes for pool, slots in taken)))

    def gaps(self) -> Counter[int]:
        """Count the free slots that lie below a used one, and so stay with their pool."""
        return Counter({kind: (pool.needed - len(pool.used)) * pool.slot_bytes for kind, pool in self._pools.items()})

    def allocate(self, kind: int, *, sparse: bool = False) -> Allocation:
        pool = self._pools[kind]
        while (slot := pool.take()) is None:
            self._grow(pool)
        allocation = Allocation(kind, slot + 1)
        weakref.finalize(allocation, pool.used.discard, slot).atexit = False
        return allocation

    def _grow(self, pool: Pool) -> None:
        """Double a pool, but take only half of the free memory. If there is none, the other pools shrink first."""

        def affordable() -> int:
            return (self._driver.free() - RESERVE - pool.count * pool.widest) // max(1, 2 * pool.slot_bytes)

        if pool.count >= pool.most:
            raise out_of_memory(self._driver.name)
        self._on_growth()
        for other in self._pools.values():
            if affordable() < 1 and other.needed < other.count:
                other.resize(other.needed)
        pool.resize(min(pool.count + max(1, min(pool.count, affordable())), pool.most))

    def copy(self, page: Allocation) -> Allocation:
        copy, pool = self.allocate(page.kind), self._pools[page.kind]
        for source, target in zip(pool.regions(page), pool.regions(copy), strict=True):
            self._driver.copy(source, target.buffer, target.start)
        return copy

    def read(self, allocation: Allocation, slots: int = PAGE) -> Bytes:
        pool = self._pools[allocation.kind]
        parts = self._driver.read(pool.regions(allocation)) if pool.layers else [np.empty(0, np.uint8)]
        for layer, part in zip(pool.layers, parts, strict=False):
            if isinstance(layer, Attention):
                part.reshape(2 * layer.kv_heads, PAGE, -1)[:, slots:] = 0
        return np.concatenate(parts)

    def write(self, allocation: Allocation, fill: Callable[[Bytes], object]) -> None:
        data = np.empty(self.sizes.of(allocation.kind), np.uint8)
        fill(data)
        for buffer, start, size in self._pools[allocation.kind].regions(allocation):
            self._driver.write(buffer, start, data[:size])
            data = data[size:]
