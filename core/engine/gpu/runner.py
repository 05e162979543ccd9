"""A network that is loaded on a card. A pass is recorded once for each rough size of batch, and then replayed."""

import weakref
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from llmchat.core.engine.batch import Batch
from llmchat.core.engine.cache_layout import CacheLayout
from llmchat.core.engine.checks import checked_matrices
from llmchat.core.engine.deferred_logits import DeferredLogits, PassLogits
from llmchat.core.engine.device import Output
from llmchat.core.engine.embedded import Embedded
from llmchat.core.engine.gpu.buffers import CardBuffers
from llmchat.core.engine.gpu.cache_memory import CardMemory
from llmchat.core.engine.gpu.driver import Driver, Region
from llmchat.core.engine.gpu.kernels.calls import Buffer, Call
from llmchat.core.engine.gpu.kernels.product import LOGITS_START
from llmchat.core.engine.gpu.pass_table import FEW_TOKENS, pass_table
from llmchat.core.engine.gpu.steps import BLOCK_TOKENS, GpuSteps, Loaded
from llmchat.core.engine.gpu.weights import CardWeights
from llmchat.core.engine.inputs import Inputs
from llmchat.core.engine.kernels.formats import FORMATS
from llmchat.core.engine.kernels.tables import MAX_TREE, NO_NODE, NODE
from llmchat.core.engine.rows import Rows
from llmchat.core.engine.transformer import forward, recurrent_inputs
from llmchat.core.values.events import Report, ignore
from llmchat.core.weights.spec import Floats, Matrix, Network

BATCH = 512
Shape = tuple[int, int]  # the most tokens in a pass, and the most that give logits
SETTLING: Shape = (0, 0)


def _table_on_card(net: Network) -> Matrix | None:
    """Return the embeddings, if the card looks them up: they must be there anyway, or be quantised and so small."""
    table = net.embedding
    is_small = table.kind in FORMATS and FORMATS[table.kind].bits != 32
    return table if not net.input_projection and (table is net.output or is_small) else None


def matrices_on_card(net: Network) -> list[Matrix]:
    return list(dict.fromkeys(filter(None, (*checked_matrices(net), _table_on_card(net)))))


class CardInputs(Inputs):
    """The rows that the host makes. Of a `table` that is on the card, those are only the vectors that tokens bring."""

    def __init__(self, table: Matrix | None, width: int) -> None:
        super().__init__()
        self.table, self.looked_up = table, Rows.named("embedding", width)
        self._arrays: dict[Rows, Floats] = {}

    def embeddings(self, table: Matrix, *, stand_in: int | None = None) -> Rows:
        is_on_card = table is self.table and stand_in is None
        return self.looked_up if is_on_card else super().embeddings(table, stand_in=stand_in)

    def for_pass(self, batch: Batch) -> dict[Rows, Floats]:
        filled: dict[Rows, Floats] = {}

        def array(rows: Rows) -> Floats:
            if rows not in self._arrays:
                self._arrays[rows] = np.zeros((BATCH, rows.width), np.float32)
            return filled.setdefault(rows, self._arrays[rows][: len(batch.ids)])

        self.fill(batch.ids, batch.positions, array)
        for row, token in enumerate(batch.ids if self.table else ()):
            if isinstance(token, Embedded):
                array(self.looked_up)[row] = token.vector()[: self.looked_up.width]
        return filled


class GpuRunner:
    def __init__(
        self,
        driver: Driver,
        compile: Callable[[list[Call], Report], list[tuple[Call, Any]]],
        net: Network,
        context: int,
        kv_bits: int,
        report: Report,
    ) -> None:
        self._driver, self._compile, self._net, self._layout = driver, compile, net, CacheLayout(net)
        self._recorded: dict[Shape, Callable[[], None]] = {}
        self._serial = 0  # of the pass
        self._deferred: weakref.WeakSet[PassLogits] = weakref.WeakSet()
        self.batch = Batch(BATCH, context, block_tokens=BLOCK_TOKENS)
        weights = CardWeights(driver, matrices_on_card(net))
        self.memory = CardMemory(driver, self._layout, kv_bits, on_growth=self._recorded.clear)
        self._buffers = CardBuffers(driver, self.batch, self._layout)
        self._inputs = CardInputs(_table_on_card(net), net.embedding.columns)
        parts = (self._inputs, weights, self._buffers, self.memory)
        self._loaded = Loaded(*parts, self._layout.last_writer, driver.tensor_cores)
        # These shapes have all the kernels that a chat needs, so that none is compiled in the middle of a reply.
        compile([call for shape in ((1, 1), (BATCH, 1), SETTLING) for call in self.calls(shape)], report)
        weights.fill(report)

    def run(self) -> Output | None:
        for held in self._deferred:
            held.copy_all()
        self._deferred.clear()
        for rows, array in self._inputs.for_pass(self.batch).items():
            self._driver.write(self._buffers[rows].start, 0, array)
        count = self.batch.counts.logit_tokens
        self._start((_rounded_up(self.batch.counts.tokens), _rounded_up(count)))

        # A draft's first row is always needed, and the others only as far as it is right.
        is_draft = count > 1 and self.batch.tokens[0, NODE] != NO_NODE
        vocabulary, hidden = self._net.output.rows, self._buffers[self._hidden]
        logits = self._buffers.logits(_rounded_up(count), vocabulary).start
        regions = [
            Region(logits, 0, 4 * (LOGITS_START + (1 if is_draft else count) * vocabulary)),
            Region(hidden.start, 0, 4 * max(1, count) * hidden.stride),
        ]
        results, states = (part.view(np.float32) for part in self._driver.read(regions))
        if results.view(np.int32)[0] == self._serial:
            return None
        first_rows, states = results[LOGITS_START:].reshape(-1, vocabulary), states.reshape(-1, hidden.stride)[:count]
        if not is_draft:
            return Output(first_rows, states)
        self._deferred.add(rest := PassLogits(count, partial(_read_rows, self._driver, logits, vocabulary), first_rows))
        return Output(DeferredLogits(rest, range(count)), states)

    def settle(self) -> None:
        self._start(SETTLING)

    def calls(self, shape: Shape) -> list[Call]:
        if shape == SETTLING:
            steps = GpuSteps(self._loaded, MAX_TREE, 0)
            steps.settle(list(self._layout.writers))
            for mixer in self._layout.recurrent:
                steps.recur(mixer, recurrent_inputs(mixer), out=Rows.named("mixed", mixer.output.columns))
        else:
            steps = GpuSteps(self._loaded, *shape)
            if self._inputs.table:
                steps.look_up(self._inputs.table, out=self._inputs.looked_up)
            self._hidden = forward(self._net, steps)
        return steps.calls.finished()

    def _start(self, shape: Shape) -> None:
        if shape not in self._recorded:
            self._recorded[shape] = self._driver.record(
                self._compile(self.calls(shape), ignore), long=shape[0] > FEW_TOKENS
            )
        self._serial = self._serial % 2**30 + 1
        self._driver.write(self._buffers.table, 0, pass_table(self.batch, self._buffers.part_count, self._serial))
        self._recorded[shape]()


def _read_rows(driver: Driver, logits: Buffer, vocabulary: int, start: int, stop: int) -> Floats:
    (data,) = driver.read([Region(logits, 4 * (LOGITS_START + start * vocabulary), 4 * (stop - start) * vocabulary)])
    return data.view(np.float32).reshape(-1, vocabulary)


def _rounded_up(tokens: int) -> int:
    """Round a count of tokens up, so that few shapes of pass are recorded. Kernels skip the missing tokens."""
    if tokens <= 1:
        return tokens
    return -(-tokens // BLOCK_TOKENS) * BLOCK_TOKENS if tokens <= FEW_TOKENS else 1 << (tokens - 1).bit_length()
