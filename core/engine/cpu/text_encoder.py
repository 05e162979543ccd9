"""From texts' tokens to their pooled vectors: it runs the pass of engine/text_encoder.py on the CPU.

The texts of a group lie end to end, without padding, and are cut into chunks of one pass each. Each text has its own
pages of keys and values. The group goes through the network in stages: a stage attends in one layer and stores the
keys and values of the next, so odd and even layers have separate halves of a page.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from llmchat.core.engine import text_encoder
from llmchat.core.engine.batch import Batch
from llmchat.core.engine.cpu.buffers import Buffers
from llmchat.core.engine.cpu.cache_memory import PagePlace
from llmchat.core.engine.cpu.device import compile_kernels
from llmchat.core.engine.cpu.kernels import attention, schedule
from llmchat.core.engine.cpu.kernels.matmul import BATCH
from llmchat.core.engine.cpu.plan import Plan
from llmchat.core.engine.cpu.steps import BLOCKS, TOKENS, CpuSteps, heads_together
from llmchat.core.engine.cpu.thread_pool import ThreadPool
from llmchat.core.engine.cpu.weights import Weights
from llmchat.core.engine.inputs import Embeddings, Inputs, rope_rows
from llmchat.core.engine.kernels.tables import FULL, LAST_SEEN, NO_NODE, NODE, PAGE_TABLES, POSITION, SETTLED, TOKEN
from llmchat.core.engine.pages import pages_for
from llmchat.core.engine.rows import Rows
from llmchat.core.system import memory
from llmchat.core.values.events import Report
from llmchat.core.weights.convert import matrices
from llmchat.core.weights.encoder.spec import TextEncoder
from llmchat.core.weights.spec import Bytes, Floats, Rope

GROUP_TOKENS = 2 * BATCH  # more are no faster, and harder to share out evenly; a longer text is a group of its own
GROUP_TEXTS = 32  # each takes a page, however short it is

Table = NDArray[np.int64]  # a row of kernels/tables.py for each token


class EncoderInput(NamedTuple):
    ids: Sequence[int]
    second: int | None = None  # in a pair, where the tokens of the second type start


def groups(texts: Sequence[EncoderInput]) -> Iterator[list[EncoderInput]]:
    """Yield the texts in order, as many at a time as `TextEncoderRunner.run` takes."""
    group: list[EncoderInput] = []
    tokens = 0
    for text in texts:
        if group and (tokens + len(text.ids) > GROUP_TOKENS or len(group) == GROUP_TEXTS):
            yield group
            group, tokens = [], 0
        group.append(text)
        tokens += len(text.ids)
    if group:
        yield group


class _Chunk(NamedTuple):
    """The rows, tables and plans for one pass's share of a group. Its plans hold the addresses of the others."""

    x: Floats
    q: Floats
    batch: Batch
    stages: list[Plan]


class TextEncoderRunner:
    """A text encoder's plans and buffers on one thread pool. One thread at a time may use it."""

    def __init__(self, net: TextEncoder, pool: ThreadPool, weights: Weights | None = None) -> None:
        """Without the `weights` of another runner, it has to `load` its own."""
        self._net, self._pool, self._buffers, self._inputs = net, pool, Buffers(), Inputs()
        self.weights, self._embeddings = weights or Weights(matrices(net.layers)), Embeddings(net.embedding, None)
        layers = [layer.attention for layer in net.layers]
        self._half_page = max(map(PagePlace(FULL, 0).size, layers))
        self._places = {layer: PagePlace(FULL, index % 2 * self._half_page) for index, layer in enumerate(layers)}
        self._block_tokens = attention.QUERIES // heads_together(layers[0], pool.threads)
        self._pages: list[Bytes] = []
        self._chunks = [self._new_chunk(0)]

    def load(self, report: Report) -> None:
        """Compile the kernels, and read the weights."""
        kernels = [kernel for stage in self._chunks[0].stages for kernel in stage.kernels]
        compile_kernels([*self.weights.kernels, *kernels, schedule.work], report)
        self.weights.fill(self._pool.threads, report)

    def run(self, group: Sequence[EncoderInput]) -> Floats:
        """Return a pooled row for each text of one of the `groups`. No bit of it depends on the other texts."""
        net, lengths = self._net, np.array([len(text.ids) for text in group])
        ends = np.cumsum(lengths)
        table, pages = self._tables(lengths)
        tables = np.split(table, range(BATCH, len(table), BATCH))
        self._chunks += map(self._new_chunk, range(len(self._chunks), len(tables)))
        chunks, embedded = self._chunks[: len(tables)], self._embedded(group)
        for number, (chunk, its_table) in enumerate(zip(chunks, tables, strict=True)):
            chunk.x[: len(its_table)] = embedded[number * BATCH :][:BATCH]
            self._describe(chunk, its_table, pages)

        ropes = {layer.attention.rope for layer in net.layers}
        angles = [{rope: rope_rows(rope, part[:, [POSITION]]) for rope in ropes if rope} for part in tables]
        last = len(net.layers)
        for stage in range(last + 1 if net.pooling == "mean" else last):
            for chunk, its_angles in zip(chunks, angles, strict=True):
                self._run_stage(chunk, stage, its_angles)
        if net.pooling == "mean":
            states = np.concatenate([chunk.x for chunk in chunks])
            return np.array([text.mean(axis=0) for text in np.split(states, ends)[:-1]])

        # Only one token of each text counts, so the others skip the last stage.
        pooled, first = ends - lengths if net.pooling == "first" else ends - 1, chunks[0]
        places = [divmod(index, BATCH) for index in pooled]
        first.x[: len(group)] = [chunks[number].x[row] for number, row in places]
        first.q[: len(group)] = [chunks[number].q[row] for number, row in places]
        self._describe(first, table[pooled], pages)
        self._run_stage(first, last, {})
        return first.x[: len(group)].copy()

    def _new_chunk(self, number: int) -> _Chunk:
        net, batch = self._net, Batch(BATCH, self._net.max_tokens, block_tokens=self._block_tokens)
        x = Rows.named(f"x {number}", net.embedding.columns)
        q = Rows.named(f"q {number}", net.layers[0].attention.query.rows)
        stages = []
        for attending, storing in zip((None, *net.layers), (*net.layers, None), strict=True):
            do = CpuSteps(self._inputs, self.weights, self._buffers, batch, self._pool.threads, self._places, {})
            if attending:
                text_encoder.attend(do, net, attending, x, q)
            else:
                text_encoder.embed(do, net, x)
            if storing:
                text_encoder.store(do, storing, x, q)
            else:
                text_encoder.finish(do, net, x)
            stages.append(do.plan)
        return _Chunk(self._buffers[x], self._buffers[q], batch, stages)

    def _tables(self, lengths: NDArray[np.int64]) -> tuple[Table, list[int]]:
        """Return the table of all the group's tokens, and its list of pages."""
        counts = np.array([pages_for(length) for length in lengths])
        if (missing := counts.sum() - len(self._pages)) > 0:
            size = 2 * self._half_page
            rows = 4 * int(lengths.sum()) * (2 * self._net.embedding.columns + self._chunks[0].q.shape[1])
            memory.require(missing * size + rows, "The text", "Close other programs, or shorten it.")
            self._pages += list(memory.allocate(missing * size, np.uint8).reshape(missing, size))
        table = np.empty((lengths.sum(), TOKEN), np.int64)
        table[:, POSITION] = np.concatenate([np.arange(length) for length in lengths])
        table[:, NODE] = NO_NODE
        table[:, SETTLED] = np.repeat(lengths, lengths)
        # The kernels look up a page for a draft tree just before a text's first. It is never used, so any will do.
        table[:, PAGE_TABLES + FULL] = np.repeat(1 + np.cumsum(counts) - counts, lengths)
        return table, [0, *(page.ctypes.data for page in self._pages[: counts.sum()])]

    def _embedded(self, group: Sequence[EncoderInput]) -> Floats:
        net, ids = self._net, [token for text in group for token in text.ids]
        rows, start = np.empty((len(ids), net.embedding.columns), np.float32), 0
        self._embeddings.fill(ids, rows)
        for text in group:
            own, start = rows[start : start + len(text.ids)], start + len(text.ids)
            if net.positions is not None:
                own += net.positions[: len(own)]
            if net.token_types is not None:
                own[: text.second] += net.token_types[0]
                own[len(own[: text.second]) :] += net.token_types[:2][-1]  # some models have only one type
        return rows

    def _describe(self, chunk: _Chunk, table: Table, pages: list[int]) -> None:
        """Fill the chunk's tables. A block of queries has tokens of one text only."""
        batch = chunk.batch
        starts = np.flatnonzero(np.diff(table[:, PAGE_TABLES + FULL], prepend=0)).tolist()
        blocks = [
            (first, min(self._block_tokens, end - first))
            for start, end in zip(starts, [*starts[1:], len(table)], strict=True)
            for first in range(start, end, self._block_tokens)
        ]
        batch.tokens[: len(table)], batch.blocks[: len(blocks)], batch.pages[: len(pages)] = table, blocks, pages
        batch.counts = batch.counts._replace(tokens=len(table), blocks=len(blocks))

    def _run_stage(self, chunk: _Chunk, stage: int, angles: dict[Rope, Floats]) -> None:
        counts = chunk.batch.counts
        for rope, rows in angles.items():
            self._buffers[self._inputs.rope_table(rope)][: len(rows)] = rows
        if stage:
            table, window = chunk.batch.tokens[: counts.tokens], self._net.layers[stage - 1].attention.window
            ends = np.minimum(table[:, SETTLED], table[:, POSITION] + window) if window else table[:, SETTLED]
            table[:, LAST_SEEN] = ends - 1
        self._pool.run(chunk.stages[stage], {TOKENS.name: counts.tokens, BLOCKS.name: counts.blocks})
