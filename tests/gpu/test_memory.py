"""What a card's KV cache promises, it can give. The driver here only counts bytes."""

import weakref
from dataclasses import replace

import pytest

from llmchat.core.engine.cache_layout import CacheLayout
from llmchat.core.engine.gpu import webgpu
from llmchat.core.engine.gpu.cache_memory import RESERVE, CardMemory
from llmchat.core.engine.gpu.driver import out_of_memory
from llmchat.core.engine.gpu.kernels.calls import Buffer
from llmchat.core.engine.kernels.tables import FULL, SLIDING
from llmchat.core.engine.sequences import Sequences
from llmchat.core.errors import BusyError
from tests.engine.networks import random_network
from tests.engine.test_sequences import text, turn


class CountingDriver:
    name, largest_buffer = "Card", 1 << 33

    def __init__(self, memory):
        self._memory, self._buffers = memory, weakref.WeakSet()

    def free(self):
        return self._memory - sum(buffer.size for buffer in self._buffers)

    def allocate(self, size):
        if size > self.free():
            raise out_of_memory(self.name)
        self._buffers.add(buffer := Buffer(size, None, constant=False))
        return buffer

    def copy(self, source, target, start):
        assert source.size <= min(source.buffer.size, target.size)

    def read(self, regions):
        return []


def memory_of(gigabytes, windows):
    net = random_network()
    mixers = (replace(net.layers[0].mixer, kv_heads=8, head_size=256, window=window) for window in windows)
    layout = CacheLayout(replace(net, layers=tuple(replace(net.layers[0], mixer=mixer) for mixer in mixers)))
    return CardMemory(CountingDriver(gigabytes << 30), layout, 16, on_growth=lambda: None)


def fill(memory, kind):
    return [memory.allocate(kind) for _ in range(memory.free() // memory.sizes.of(kind))]


@pytest.mark.parametrize(("gigabytes", "layers"), [(16, 8), (6, 6), (3, 32)])
def test_all_the_free_memory_can_be_taken_and_comes_back(gigabytes, layers):
    memory = memory_of(gigabytes, [0] * layers)
    promised, pages = memory.free(), fill(memory, FULL)
    assert promised > 0.8 * ((gigabytes << 30) - RESERVE) and len({page.handle for page in pages}) == len(pages)
    assert memory.free() < 2 * memory.sizes.full_page
    del pages
    assert memory.free() == promised


def test_memory_that_one_kind_of_page_had_serves_another():
    memory = memory_of(6, [0, 0, 0, 0, 512, 512, 512, 512])
    count = len(fill(memory, FULL))
    assert len(fill(memory, SLIDING)) > 0.95 * count


@pytest.mark.parametrize("windows", [[0] * 8, [0] * 4 + [512] * 4])
def test_a_conversation_grows_into_the_gap_that_an_evicted_one_left(windows):
    pool = Sequences(1 << 17, memory_of(2, windows))
    most = pool.capacity()
    assert most > 10_000
    for seed in range(3):
        assert turn(pool, text(seed, most * 3 // 4)) == most * 3 // 4
        assert pool.capacity() > 0.9 * most


def test_a_gap_is_not_promised_to_another_kind_of_page():
    memory = memory_of(2, [0] * 4 + [512] * 4)
    pages = fill(memory, FULL)
    del pages[:-1]
    assert memory.gaps()[FULL] > 1 << 30
    with pytest.raises(BusyError):
        Sequences(4096, memory).open().reserve(4096)


@pytest.mark.parametrize(
    ("reported", "left"), [(400, 400), (100, 100), (1000, 400)], ids=["budget", "busy", "no budget"]
)
def test_a_second_model_is_not_promised_the_memory_of_the_first(monkeypatch, reported, left):
    reports = iter([1000, reported])
    monkeypatch.setattr(webgpu, "free_memory", lambda adapter: next(reports))
    room = webgpu.CardRoom(None)
    room.measure()
    room.add(weights := Buffer(600, None, constant=True))
    room.measure()
    assert room.free() == left
    del weights
    assert room.free() == left + 600
