"""The CPU as a device, and a network that is loaded on it."""

import os

import numpy as np

from llmchat.core.engine.batch import Batch
from llmchat.core.engine.cache_layout import CacheLayout
from llmchat.core.engine.checks import checked_matrices
from llmchat.core.engine.cpu.buffers import Buffers
from llmchat.core.engine.cpu.cache_memory import HostMemory
from llmchat.core.engine.cpu.kernels import attention, matmul, schedule
from llmchat.core.engine.cpu.kernels.decoding import DECODED, decoding_kernel
from llmchat.core.engine.cpu.kernels.jit import Kernel, address_of, machine_facts
from llmchat.core.engine.cpu.steps import LOGITS, CpuSteps, heads_together
from llmchat.core.engine.cpu.thread_pool import ThreadPool
from llmchat.core.engine.cpu.weights import Weights, decode
from llmchat.core.engine.device import Output, Runner
from llmchat.core.engine.inputs import Inputs
from llmchat.core.engine.kernels import cache
from llmchat.core.engine.rows import Rows, padded
from llmchat.core.engine.transformer import forward, recurrent_inputs
from llmchat.core.errors import LlmchatError
from llmchat.core.system import memory
from llmchat.core.system.limits import default_threads
from llmchat.core.text import one_line
from llmchat.core.values.events import Progress, Report
from llmchat.core.weights.spec import Network


class Cpu:
    name = "CPU"
    prefill_chunk = 192

    def __init__(self, threads: int | None = None) -> None:
        self.pool = ThreadPool(threads or default_threads())  # between passes, it may run a vision encoder's plans
        self.fingerprint = cache.fingerprint(__package__, machine_facts())
        self._prepared: dict[Network, Weights] = {}

    def prepare(self, net: Network) -> None:
        """Let the other cores begin on a network that `load` will be called for, while this one has other work."""
        if self.pool.threads > 1:
            self._prepared[net] = Weights(checked_matrices(net))
            self._prepared[net].touch(self.pool.threads - 1)

    def free_memory(self) -> int:
        return memory.free()

    def load(self, net: Network, context: int, kv_bits: int, report: Report) -> Runner:
        weights = self._prepared.pop(net, None) or Weights(checked_matrices(net))
        return CpuRunner(net, weights, context, kv_bits, self.pool, report)

    def close(self) -> None:
        self.pool.close()


class CpuRunner:
    def __init__(
        self, net: Network, weights: Weights, context: int, kv_bits: int, pool: ThreadPool, report: Report
    ) -> None:
        layout = CacheLayout(net)
        self._pool, self._buffers, self._inputs, self._vocabulary = pool, Buffers(), Inputs(decode), net.output.rows
        self.memory = HostMemory(layout, kv_bits)
        widest = max((heads_together(layer, pool.threads) for layer in layout.owners), default=1)
        self.batch = Batch(matmul.BATCH, context, block_tokens=attention.QUERIES // widest)

        pages = {layer: self.memory.pages[owner] for layer, owner in layout.owners.items()}
        shared = (self._inputs, weights, self._buffers, self.batch, pool.threads, pages, self.memory.states)
        a_pass, a_path = CpuSteps(*shared, layout.last_writer), CpuSteps(*shared)
        self._hidden = self._buffers[forward(net, a_pass)]
        with a_path.plan.together():
            for layer in layout.writers:
                a_path.settle(layer)
            for mixer in layout.recurrent:
                a_path.recur(mixer, recurrent_inputs(mixer), out=Rows.named("mixed", mixer.output.columns))
        self._forward, self._settle = a_pass.plan, a_path.plan

        loaders = weights.kernels + [decoding_kernel(each.kind) for each in self._inputs.tables if each.kind in DECODED]
        compile_kernels([*loaders, *self._forward.kernels, *self._settle.kernels, schedule.work], report)
        weights.fill(pool.threads, report)

    def run(self) -> Output | None:
        counts = self.batch.counts
        logits = np.empty((counts.logit_tokens, padded(self._vocabulary)), np.float32)
        self._inputs.fill(self.batch.ids, self.batch.positions, self._buffers.__getitem__)
        self._buffers.damaged[0] = 0
        self._pool.run(self._forward, counts._asdict() | {LOGITS.name: address_of(logits)})
        if self._buffers.damaged[0]:
            return None
        return Output(logits[:, : self._vocabulary], self._hidden[: len(logits)].copy())

    def settle(self) -> None:
        self._pool.run(self._settle, self.batch.counts._asdict())


def compile_kernels(kernels: list[Kernel], report: Report) -> None:
    missing = [kernel for kernel in dict.fromkeys(kernels) if not kernel.ready()]
    for done, kernel in enumerate(missing):
        report(Progress("compile", done, len(missing)))
        try:
            kernel.address  # noqa: B018
        except ImportError as error:  # numba needs MSVCP140.dll, which comes with neither Windows nor Python
            fix = "Install Microsoft's Visual C++ Redistributable" if os.name == "nt" else "Install llmchat again"
            raise LlmchatError(f"numba does not load: {one_line(str(error)).rstrip('.')}. {fix}.") from None
