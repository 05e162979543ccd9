"""From a tile's pixels to embeddings for the text model, on the same kernels.

Every patch attends to every other, and a tile has more patches than a pass has room for. So each layer makes two
rounds over them, a batch at a time: the first stores their keys and values, and the second attends.
"""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from numpy.typing import NDArray

from llmchat.core.base import memory
from llmchat.core.base.events import ignore
from llmchat.core.engine.batch import BLOCKS, TOKENS, Batch
from llmchat.core.engine.buffers import Buffers
from llmchat.core.engine.kernels import attention
from llmchat.core.engine.kernels.matmul import BATCH
from llmchat.core.engine.kernels.tables import FULL, NO_NODE, PAGE, POSITION
from llmchat.core.engine.kernels.vision import layer_norm
from llmchat.core.engine.plan import Plan
from llmchat.core.engine.steps import Steps
from llmchat.core.engine.team import Team
from llmchat.core.engine.weights import Weights
from llmchat.core.weights.convert import matrices
from llmchat.core.weights.spec import Attention, Floats
from llmchat.core.weights.vision import LayerNorm, Linear, Vision, VisionLayer


class VisionSteps(Steps):
    """All layers use the same pages, since none needs its keys and values again."""

    def __init__(self, net: Vision, weights: Weights, buffers: Buffers, batch: Batch, threads: int) -> None:
        self.vision, self.weights, self.buffers, self.batch, self.threads = net, weights, buffers, batch, threads
        self.plan, self.tokens, self._blocks = Plan(), TOKENS, BLOCKS

    def layer_norm(self, x: Floats, norm: LayerNorm, *, out: Floats) -> None:
        self.each_token(layer_norm, x, norm.weight, norm.bias, out, x.shape[1], self.vision.norm_epsilon)

    def linear(self, x: Floats, part: Linear, *, out: Floats) -> None:
        self.multiply(x, (part.matrix, out))
        self.add(out, part.bias)

    def gelu(self, x: Floats) -> None:
        self.activate(x, np.ones(x.shape[1], np.float32), "gelu")

    def _cache_of(self, layer: Attention) -> tuple[object, ...]:
        return self.batch.tokens, FULL, 0


def store_round(do: VisionSteps, x: Floats, q: Floats, layer: VisionLayer) -> None:
    h, k, v = (do.buffers.floats(name, x.shape[1]) for name in ("h", "k", "v"))
    do.layer_norm(x, layer.attention_norm, out=h)
    do.multiply(h, (layer.attention.query, q), (layer.attention.key, k), (layer.attention.value, v))
    assert layer.attention.qkv_bias is not None
    for part, bias in zip((q, k, v), np.split(layer.attention.qkv_bias, 3), strict=True):
        do.add(part, bias)
    do.store(k, v, layer.attention)


def attend_round(do: VisionSteps, x: Floats, q: Floats, layer: VisionLayer) -> None:
    h, mixed = (do.buffers.floats(name, x.shape[1]) for name in ("h", "mixed"))
    do.attend(q, layer.attention, out=mixed)
    do.multiply(mixed, (layer.attention.output, h))
    do.add(h, layer.attention.output_bias)
    do.add(x, h)

    inner = do.buffers.floats("inner", layer.up.matrix.rows)
    do.layer_norm(x, layer.ffn_norm, out=h)
    do.linear(h, layer.up, out=inner)
    do.gelu(inner)
    do.linear(inner, layer.down, out=h)
    do.add(x, h)


class Encoder:
    """Only the thread that has the engine may use it, since they share a team."""

    def __init__(self, net: Vision, team: Team) -> None:
        self._net, self._team = net, team
        weights, buffers, self._batch = Weights(matrices(net)), Buffers(), Batch(block_tokens=attention.QUERIES)
        weights.fill(team.threads, ignore)
        self._make_pages(net.layers[0].attention, len(net.positions))

        def planned(write: Callable[[VisionSteps], None]) -> Plan:
            write(steps := VisionSteps(net, weights, buffers, self._batch, team.threads))
            return steps.plan

        x, q = self._x, self._q = (
            buffers.floats("x", net.positions.shape[1]),
            buffers.floats("q", net.positions.shape[1]),
        )
        pixels = self._pixels = buffers.floats("pixels", net.patches.matrix.columns)
        merged = self._merged = buffers.floats("merged", net.projection.columns)
        out = self._out = buffers.floats("out", net.projection.rows)
        self._embed = planned(lambda do: do.linear(pixels, net.patches, out=x))
        self._layers = [
            [planned(partial(write, x=x, q=q, layer=layer)) for write in (store_round, attend_round)]
            for layer in net.layers
        ]
        self._norm = planned(lambda do: do.layer_norm(x, net.output_norm, out=x))
        self._project = planned(lambda do: do.multiply(merged, (net.projection, out)))

    def encode(self, tile: NDArray[np.uint8]) -> Floats:
        """(height, width, colours) -> (tokens, the text model's width)"""
        net = self._net
        side = net.tile // net.patch
        covered = tile[: side * net.patch, : side * net.patch]
        pixels = ((covered.astype(np.float32) / 255 - net.mean) / net.deviation).astype(np.float32, copy=False)
        patches = pixels.reshape(side, net.patch, side, net.patch, -1).transpose(0, 2, 4, 1, 3).reshape(side**2, -1)
        x = self._each_batch(self._embed, patches, self._pixels, self._x) + net.positions
        q = np.empty_like(x)

        for storing, attending in self._layers:
            for rows, count in _batches(len(x)):
                self._x[:count], self._batch.tokens[:count, POSITION] = x[rows], range(rows.start, rows.stop)
                self._run(storing, count)
                q[rows] = self._q[:count]
            self._batch.tokens[:, POSITION] = len(x) - 1  # a causal mask hides nothing from the last position
            for rows, count in _batches(len(x)):
                self._x[:count], self._q[:count] = x[rows], q[rows]
                self._run(attending, count)
                x[rows] = self._x[:count]

        x = self._each_batch(self._norm, x, self._x, self._x)
        squares = x.reshape(side // net.merged, net.merged, side // net.merged, -1).swapaxes(1, 2)
        return self._each_batch(self._project, squares.reshape(net.tokens, -1), self._merged, self._out)

    def _make_pages(self, layer: Attention, positions: int) -> None:
        """And the tables of kernels/tables.py. The list of pages starts with the one for a tree, which goes unused."""
        halves, count = layer.kv_heads * 2 * PAGE * attention.padded(layer.head_size), -(-positions // PAGE)
        memory.require(2 * halves * count, "The picture", "Close other programs.")
        self._pages = memory.allocate(halves * count, np.int16).reshape(count, halves)
        self._addresses = np.array([0, *(page.ctypes.data for page in self._pages)], np.int64)
        self._batch.tokens[:] = (0, NO_NODE, positions, 0, self._addresses[1:].ctypes.data, 0)

    def _each_batch(self, plan: Plan, inputs: Floats, source: Floats, result: Floats) -> Floats:
        outputs = np.empty((len(inputs), result.shape[1]), np.float32)
        for rows, count in _batches(len(inputs)):
            source[:count, : inputs.shape[1]] = inputs[rows]
            self._run(plan, count)
            outputs[rows] = result[:count]
        return outputs

    def _run(self, plan: Plan, count: int) -> None:
        blocks = [(first, min(attention.QUERIES, count - first)) for first in range(0, count, attention.QUERIES)]
        self._batch.blocks[: len(blocks)] = blocks
        self._team.run(plan, {TOKENS.name: count, BLOCKS.name: len(blocks)})


def _batches(total: int) -> Iterator[tuple[slice, int]]:
    for start in range(0, total, BATCH):
        count = min(BATCH, total - start)
        yield slice(start, start + count), count
