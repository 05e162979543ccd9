"""Any card with a Vulkan or a Metal driver, through wgpu."""

import logging
import sys
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from itertools import accumulate
from typing import Any

import numpy as np
import psutil
import wgpu
from numpy.typing import NDArray
from wgpu.backends.wgpu_native.extras import set_instance_extras

from llmchat.core.engine.gpu import vulkan
from llmchat.core.engine.gpu.driver import Region, failure, out_of_memory
from llmchat.core.engine.gpu.kernels.calls import Buffer, Call
from llmchat.core.engine.gpu.kernels.target import Target
from llmchat.core.engine.gpu.kernels.wgsl import Wgsl
from llmchat.core.system import memory
from llmchat.core.text import one_line
from llmchat.core.weights.spec import Bytes

# Desktops reset a card that is busy with one submission for about two seconds.
CALLS_IN_SUBMISSION, LONG_CALLS_IN_SUBMISSION = 128, 3
STAGED_BYTES = 64 << 20  # of writes, which wgpu holds in memory until the next submission is done
METAL_SHARE = 2 / 3  # of a Mac's memory, that Metal lets a process keep on the card
USAGE = wgpu.BufferUsage


@cache
def adapters() -> list[Any]:
    """List the cards. DirectX is left out, since its default compiler lacks packed dot products."""
    logging.getLogger("wgpu").setLevel(logging.CRITICAL)  # its warnings would land on the app's screen
    set_instance_extras(backends=["Metal" if sys.platform == "darwin" else "Vulkan"])
    return list(wgpu.gpu.enumerate_adapters_sync())


def has_own_memory(adapter: Any) -> bool:
    return sys.platform != "darwin" and str(adapter.info["adapter_type"]) == "DiscreteGPU"


def free_memory(adapter: Any) -> int:
    if sys.platform == "darwin":
        return min(memory.free(), int(METAL_SHARE * psutil.virtual_memory().total))
    if adapter.info["adapter_type"] == "CPU":
        return memory.free()
    free = vulkan.free_memory(adapter.info["vendor_id"], adapter.info["device_id"])
    return free if has_own_memory(adapter) else min(free, memory.free())


class CardRoom:
    """The memory that a card has left. It is measured when a model opens the card, and then kept by counting."""

    def __init__(self, adapter: Any) -> None:
        self._adapter, self._size, self._size_when_empty = adapter, 0, 0
        self._lock, self._buffers = threading.Lock(), weakref.WeakSet[Buffer]()

    def measure(self) -> None:
        free, taken = free_memory(self._adapter), self._taken()
        if not taken:
            self._size_when_empty = free
        # A Mac's share and a heap without a budget do not shrink by what we have taken, so that may not be added.
        self._size = min(free + taken, self._size_when_empty)

    def free(self) -> int:
        return self._size - self._taken()

    def add(self, buffer: Buffer) -> None:
        with self._lock:
            self._buffers.add(buffer)

    def _taken(self) -> int:
        with self._lock:
            return sum(buffer.size for buffer in self._buffers)


@cache
def room_on(index: int) -> CardRoom:
    """Return a card's one count of its memory, which all the models on it share."""
    return CardRoom(adapters()[index])


class WebGpu:
    tensor_cores, language = False, "WGSL"

    def __init__(self, index: int) -> None:
        adapter = adapters()[index]
        info, limits = adapter.info, adapter.limits
        self.name: str = info["device"]
        self.identity = f"{self.name}, {info['backend_type']}, {info['description']}, wgpu {wgpu.__version__}"
        self.largest_buffer: int = min(limits["max-storage-buffer-binding-size"], limits["max-buffer-size"])
        with self._errors():
            self._device = adapter.request_device_sync(required_limits=dict(limits))
        self._room = room_on(index)
        self._room.measure()
        self._lock, self._staged = threading.RLock(), 0
        self._readable: Any = None

    def free(self) -> int:
        return self._room.free()

    def allocate(self, size: int, *, constant: bool = False) -> Buffer:
        with self._errors(), self._lock:
            whole_vectors = -(-size // 16) * 16
            handle = self._device.create_buffer(
                size=whole_vectors, usage=USAGE.STORAGE | USAGE.COPY_SRC | USAGE.COPY_DST
            )
            self._room.add(buffer := Buffer(size, handle, constant=constant))
        return buffer

    def write(self, buffer: Buffer, start: int, data: NDArray[Any]) -> None:
        with self._errors(), self._lock:
            self._device.queue.write_buffer(buffer.handle, start, data)
            self._staged += data.nbytes
            if self._staged > STAGED_BYTES:
                self.read([Region(buffer, 0, 4)])

    def copy(self, source: Region, target: Buffer, start: int) -> None:
        with self._errors():
            encoder = self._device.create_command_encoder()
            # wgpu does not copy within one buffer, so the bytes go by way of another.
            between = self.allocate(source.size).handle if source.buffer is target else None
            if between:
                encoder.copy_buffer_to_buffer(source.buffer.handle, source.start, between, 0, source.size)
            origin = (between, 0) if between else (source.buffer.handle, source.start)
            encoder.copy_buffer_to_buffer(*origin, target.handle, start, source.size)
            self._device.queue.submit([encoder.finish()])

    def read(self, regions: Sequence[Region]) -> list[Bytes]:
        *starts, size = accumulate((region.size for region in regions), initial=0)
        with self._errors(), self._lock:
            if not self._readable or self._readable.size < size:
                self._readable = self._device.create_buffer(size=size, usage=USAGE.MAP_READ | USAGE.COPY_DST)
            # If this is interrupted, the buffer stays mapped, and the next read must take another.
            readable, self._readable, self._staged = self._readable, None, 0
            encoder = self._device.create_command_encoder()
            for region, start in zip(regions, starts, strict=True):
                encoder.copy_buffer_to_buffer(region.buffer.handle, region.start, readable, start, region.size)
            self._device.queue.submit([encoder.finish()])
            readable.map_sync("READ_NOSYNC", 0, size)
            data = np.frombuffer(readable.read_mapped(0, size, copy=False), np.uint8).copy()
            readable.unmap()
            self._readable = readable
        return [data[start : start + region.size] for region, start in zip(regions, starts, strict=True)]

    def target(self, threads: int) -> Target:
        return Wgsl(threads)

    def compile(self, source: str) -> Any:
        with self._errors():
            module = self._device.create_shader_module(code=source)
            return self._device.create_compute_pipeline(layout="auto", compute={"module": module})

    def record(self, calls: Sequence[tuple[Call, Any]], *, long: bool) -> Callable[[], None]:
        """wgpu cannot replay commands. So those of the next pass are written while the card runs this one."""
        with self._errors():
            dispatches = [(pipeline, self._bound(pipeline, call.buffers), call.grid) for call, pipeline in calls]
        size = LONG_CALLS_IN_SUBMISSION if long else CALLS_IN_SUBMISSION
        pieces = [dispatches[first : first + size] for first in range(0, len(dispatches), size)]
        prepared: list[list[Any]] = []

        def start(buffers: object = calls) -> None:
            with self._errors():
                # They leave the list before they are submitted: to submit commands twice would abort the process.
                for commands in prepared.pop() if prepared else map(self._encoded, pieces):
                    self._device.queue.submit([commands])
                prepared.append(list(map(self._encoded, pieces)))

        return start

    def _bound(self, pipeline: Any, buffers: list[Buffer]) -> Any:
        entries = [{"binding": index, "resource": {"buffer": each.handle}} for index, each in enumerate(buffers)]
        return self._device.create_bind_group(layout=pipeline.get_bind_group_layout(0), entries=entries)

    def _encoded(self, dispatches: list[tuple[Any, Any, tuple[int, int]]]) -> Any:
        encoder = self._device.create_command_encoder()
        compute = encoder.begin_compute_pass()
        for pipeline, buffers, grid in dispatches:
            compute.set_pipeline(pipeline)
            compute.set_bind_group(0, buffers)
            compute.dispatch_workgroups(*grid)
        compute.end()
        return encoder.finish()

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except wgpu.GPUOutOfMemoryError:
            raise out_of_memory(self.name) from None
        except (wgpu.GPUError, RuntimeError) as error:
            raise failure(self.name, one_line(str(error))[-300:].rstrip(".")) from error
