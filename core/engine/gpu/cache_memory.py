"""The KV cache on a card. Each layer has a buffer for each kind of memory, with a slot in it for every allocation."""

import weakref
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

RESERVE = 512 << 20  # bytes that are left for the buffers of passes, for the desktop, and for a buffer that grows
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
        sizes[STATES][mixer], sizes[NOTES][mixer] = (4 * shares.parts * shares.threads * n for n in shares[2:])
    return sizes


def cache_sizes(layout: CacheLayout, kv_bits: int) -> CacheSizes:
    totals = {kind: sum(layers.values()) for kind, layers in slot_sizes(layout, kv_bits).items()}
    return CacheSizes(totals[FULL], totals[SLIDING], layout.window, totals[STATES], totals[NOTES])


class Pool:
    """The allocations of one kind. It grows when it is full, and shrinks only with its model."""

    def __init__(self, driver: Driver, sizes: dict[Mixer, int]) -> None:
        self._driver, self.slot_bytes = driver, sum(sizes.values())
        self.count = max(FIRST_SLOTS[0], min(FIRST_BYTES // max(1, self.slot_bytes), FIRST_SLOTS[-1]))
        self.most = driver.largest_buffer // max(sizes.values(), default=1)
        self.layers = {layer: Slots(size, driver.allocate(self.count * size)) for layer, size in sizes.items()}
        self.unused = list(reversed(range(self.count)))

    def grow(self) -> None:
        """Double it, but leave the other pools half of the free memory. One layer at a time has two buffers."""
        affordable = (self._driver.free() - RESERVE) // max(1, 2 * self.slot_bytes)
        count = min(self.count + max(1, min(self.count, affordable)), self.most)
        if count == self.count:
            raise out_of_memory(self._driver.name)
        for layer, (size, old) in self.layers.items():
            self.layers[layer] = Slots(size, self._driver.allocate(count * size))
            self._driver.copy(Region(old, 0, self.count * size), self.layers[layer].buffer, 0)
            self._driver.read([Region(old, 0, 4)])  # so that the old one is free before the next is made
        self.unused += reversed(range(self.count, count))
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
        pools = [pool for pool in self._pools.values() if pool.slot_bytes]
        addressable = sum((pool.most - pool.count) * pool.slot_bytes for pool in pools)
        unused = sum(len(pool.unused) * pool.slot_bytes for pool in pools)
        return unused + max(0, min(self._driver.free() - RESERVE, addressable))

    def allocate(self, kind: int, *, sparse: bool = False) -> Allocation:
        pool = self._pools[kind]
        if not pool.unused:
            self._on_growth()
            pool.grow()
        allocation = Allocation(kind, pool.unused.pop() + 1)
        weakref.finalize(allocation, pool.unused.append, allocation.handle - 1).atexit = False
        return allocation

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
