"""A graphics card as a device: what fits it, and the kernels that are compiled for it."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from llmchat.core.engine.cache_layout import CacheLayout
from llmchat.core.engine.device import Runner
from llmchat.core.engine.gpu.cache_memory import RESERVE, cache_sizes
from llmchat.core.engine.gpu.driver import Driver
from llmchat.core.engine.gpu.kernels.calls import Call, Program
from llmchat.core.engine.gpu.kernels.tiles import STRIP
from llmchat.core.engine.gpu.runner import BATCH, GpuRunner, matrices_on_card
from llmchat.core.engine.kernels import cache
from llmchat.core.engine.strips import size_in_strips
from llmchat.core.errors import OptionName, OutOfMemoryError
from llmchat.core.system.limits import default_threads
from llmchat.core.system.memory import shortage
from llmchat.core.values.events import Progress, Report, ignore
from llmchat.core.weights.spec import Network


class Gpu:
    prefill_chunk = BATCH

    def __init__(self, driver: Driver) -> None:
        self.driver, self.name = driver, driver.name
        self.fingerprint = cache.fingerprint(__package__, driver.identity)
        self._compiled: dict[Program, Any] = {}

    def free_memory(self) -> int:
        return self.driver.free() - RESERVE

    def load(self, net: Network, context: int, kv_bits: int, report: Report) -> Runner:
        self.check_room(net, 0, kv_bits)
        return GpuRunner(self.driver, self.compile, net, context, kv_bits, report)

    def close(self) -> None:
        """There is nothing to stop: memory goes back with the last reference to it."""

    def check_room(self, net: Network, tokens: int, kv_bits: int) -> None:
        """Raise unless the card can hold the network, and a KV cache of so many tokens."""
        sizes, free = [size_in_strips(matrix, STRIP) for matrix in matrices_on_card(net)], self.driver.free()
        needed = sum(sizes) + cache_sizes(CacheLayout(net), kv_bits).sequence(tokens) + RESERVE
        if max(sizes) > self.driver.largest_buffer:
            problem = f"A matrix has {max(sizes) / 1e6:,.0f} MB, more than {self.name} holds in one piece."
        elif needed > free:
            problem = shortage(needed, free, f"On {self.name}, the model")
        else:
            return
        raise OutOfMemoryError(
            f"{problem} Use a smaller model or quantisation, or set ", OptionName("device"), " to cpu."
        )

    def compile(self, calls: list[Call], report: Report = ignore) -> list[tuple[Call, Any]]:
        """Return each call with its kernel. Drivers compile slowly, so threads do that while the next is traced."""
        missing = [
            program for program in dict.fromkeys(call.program for call in calls) if program not in self._compiled
        ]
        with ThreadPoolExecutor(default_threads()) as pool:
            compiling = []
            for done, program in enumerate(missing):
                source = self._source(program, partial(report, Progress("compile", done, len(missing))))
                compiling.append(pool.submit(self.driver.compile, source))
            self._compiled.update(zip(missing, (each.result() for each in compiling), strict=True))
        return [(call, self._compiled[call.program]) for call in calls]

    def _source(self, program: Program, tracing: Callable[[], None]) -> str:
        modules = [f"{__package__}.kernels.{name}" for name in ("calls", "ptx", "wgsl")]
        modules += [function.__module__ for function in program.functions]
        file = cache.file_for("gpu", modules, (self.driver.language, program.description))
        if (source := cache.load(file)) is None:
            tracing()
            cache.save(file, source := program.trace(self.driver.target(program.threads)).encode())
        return source.decode()
