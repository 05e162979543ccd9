"""A graphics card as a device, and a network that is loaded on it."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from llmchat.core.engine.batch import Batch
from llmchat.core.engine.cache_layout import CacheLayout
from llmchat.core.engine.checks import checked_matrices
from llmchat.core.engine.device import Output, Runner
from llmchat.core.engine.gpu.buffers import CardBuffers
from llmchat.core.engine.gpu.cache_memory import RESERVE, CardMemory, cache_sizes
from llmchat.core.engine.gpu.driver import Driver, Region
from llmchat.core.engine.gpu.kernels.calls import Call, Program
from llmchat.core.engine.gpu.kernels.product import LOGITS_START
from llmchat.core.engine.gpu.kernels.tiles import STRIP
from llmchat.core.engine.gpu.pass_table import FEW_TOKENS, pass_table
from llmchat.core.engine.gpu.steps import BLOCK_TOKENS, GpuSteps, Loaded
from llmchat.core.engine.gpu.weights import CardWeights
from llmchat.core.engine.inputs import Inputs
from llmchat.core.engine.kernels import cache
from llmchat.core.engine.kernels.tables import MAX_TREE
from llmchat.core.engine.rows import Rows
from llmchat.core.engine.strips import size_in_strips
from llmchat.core.engine.transformer import forward, recurrent_inputs
from llmchat.core.errors import OptionName, OutOfMemoryError
from llmchat.core.system.limits import default_threads
from llmchat.core.system.memory import shortage
from llmchat.core.values.events import Progress, Report, ignore
from llmchat.core.weights.spec import Floats, Network

BATCH = 512


class Gpu:
    prefill_chunk = BATCH

    def __init__(self, driver: Driver) -> None:
        self.driver, self.name = driver, driver.name
        self.fingerprint = cache.fingerprint(__package__, driver.identity)
        self._compiled: dict[Program, Any] = {}

    def load(self, net: Network, context: int, kv_bits: int, report: Report) -> Runner:
        return GpuRunner(self, net, context, kv_bits, report)

    def close(self) -> None:
        """There is nothing to stop: memory goes back with the last reference to it."""

    def check_room(self, net: Network, tokens: int, kv_bits: int) -> None:
        """Raise unless the card can hold the network, and a KV cache of so many tokens."""
        sizes, free = [size_in_strips(matrix, STRIP) for matrix in checked_matrices(net)], self.driver.free()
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
                source = self._source(program, lambda done=done: report(Progress("compile", done, len(missing))))  # type: ignore[misc]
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


class GpuRunner:
    def __init__(self, gpu: Gpu, net: Network, context: int, kv_bits: int, report: Report) -> None:
        matrices, self._layout = checked_matrices(net), CacheLayout(net)
        gpu.check_room(net, 0, kv_bits)
        self._gpu, self._driver, self._net, self._serial = gpu, gpu.driver, net, 0
        self._recorded: dict[tuple[int, int], Callable[[], None]] = {}  # by `_bucket`s of tokens; (0, 0) settles
        self._staged: dict[Rows, Floats] = {}  # the inputs, on their way to the card
        self.batch = Batch(BATCH, context, block_tokens=BLOCK_TOKENS)
        self.memory = CardMemory(self._driver, self._layout, kv_bits, on_growth=self._recorded.clear)
        self._buffers, weights = (
            CardBuffers(self._driver, self.batch, self._layout),
            CardWeights(self._driver, matrices),
        )
        self._loaded = Loaded(
            Inputs(), weights, self._buffers, self.memory, self._layout.last_writer, self._driver.tensor_cores
        )
        # These shapes have all the kernels that a chat needs, so that none is compiled in the middle of a reply.
        gpu.compile([call for shape in ((1, 1), (BATCH, 1), (0, 0)) for call in self._calls(*shape)], report)
        weights.fill(report)

    def run(self) -> Output | None:
        batch, counts, vocabulary = self.batch, self.batch.counts, self._net.output.rows
        self._loaded.inputs.fill(batch.ids, batch.positions, self._stage)
        for rows, array in self._staged.items():
            self._driver.write(self._buffers[rows].start, 0, array[: counts.tokens])
        self._start(_bucket(counts.tokens), _bucket(counts.logit_tokens))

        count, hidden = counts.logit_tokens, self._buffers[self._hidden]
        logits = self._buffers.logits(_bucket(count), vocabulary)
        regions = [Region(logits.start, 0, 4 * (LOGITS_START + count * vocabulary))]
        regions.append(Region(hidden.start, 0, 4 * max(1, count) * hidden.stride))
        results, states = (part.view(np.float32) for part in self._driver.read(regions))
        if results.view(np.int32)[0] == self._serial:
            return None
        return Output(results[LOGITS_START:].reshape(count, vocabulary), states.reshape(-1, hidden.stride)[:count])

    def settle(self) -> None:
        self._start(0, 0)

    def _stage(self, rows: Rows) -> Floats:
        if rows not in self._staged:
            self._staged[rows] = np.empty((BATCH, rows.width), np.float32)
        return self._staged[rows]

    def _start(self, *shape: int) -> None:
        tokens, logit_tokens = shape
        if (tokens, logit_tokens) not in self._recorded:
            calls = self._gpu.compile(self._calls(tokens, logit_tokens))
            self._recorded[tokens, logit_tokens] = self._driver.record(calls, long=tokens > FEW_TOKENS)
        self._serial = self._serial % 2**30 + 1
        self._driver.write(self._buffers.table, 0, pass_table(self.batch, self._buffers.part_count, self._serial))
        self._recorded[tokens, logit_tokens]()

    def _calls(self, tokens: int, logit_tokens: int) -> list[Call]:
        steps = GpuSteps(self._loaded, tokens or MAX_TREE, logit_tokens)
        if tokens:
            self._hidden = forward(self._net, steps)
        else:
            steps.settle(list(self._layout.writers))
            for mixer in self._layout.recurrent:
                steps.recur(mixer, recurrent_inputs(mixer), out=Rows.named("mixed", mixer.output.columns))
        return steps.calls.finished()


def _bucket(tokens: int) -> int:
    """Round a count of tokens up, so that few shapes of pass are recorded. Kernels skip the missing tokens."""
    if tokens <= 1:
        return tokens
    return -(-tokens // BLOCK_TOKENS) * BLOCK_TOKENS if tokens <= FEW_TOKENS else 1 << (tokens - 1).bit_length()
