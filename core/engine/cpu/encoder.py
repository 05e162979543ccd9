"""From a tile's pixels to embeddings for the text model: it runs the pass of vision.py over all the patches."""

from collections.abc import Callable, Generator, Sequence

import numpy as np
from numpy.typing import NDArray

from llmchat.core.engine import vision
from llmchat.core.engine.batch import Batch
from llmchat.core.engine.cpu.buffers import Buffers
from llmchat.core.engine.cpu.cache_memory import PagePlace
from llmchat.core.engine.cpu.kernels import attention
from llmchat.core.engine.cpu.kernels.matmul import BATCH
from llmchat.core.engine.cpu.plan import Plan
from llmchat.core.engine.cpu.steps import BLOCKS, TOKENS, CpuSteps
from llmchat.core.engine.cpu.thread_pool import ThreadPool
from llmchat.core.engine.cpu.weights import Weights
from llmchat.core.engine.inputs import Inputs, rope_rows
from llmchat.core.engine.kernels.tables import FULL, LAST_SEEN, NO_NODE, NODE, PAGE_TABLES, POSITION, SETTLED, TREE_PAGE
from llmchat.core.engine.pages import pages_for
from llmchat.core.engine.rows import Rows
from llmchat.core.errors import LlmchatError
from llmchat.core.system import memory
from llmchat.core.values.events import ignore
from llmchat.core.weights.convert import matrices
from llmchat.core.weights.spec import Floats
from llmchat.core.weights.vision.spec import COLOURS, Vision

Pixels = NDArray[np.uint8]  # (height, width, colours)
Pair = tuple[Rows, Floats]  # the rows of one batch, and the array with those of the whole tile
MOST_PATCHES = 1 << 20  # far more than a tile has; only the list of pages depends on it
ARRAYS = 4  # of a row of floats for each patch, that encoding has at once


def stages(net: Vision) -> int:
    """Count how often `Encoder.encode` has to be resumed."""
    return len(net.layers) + 1


class Encoder:
    """A vision encoder on the CPU. Only the engine's thread may use it, since they may share a thread pool."""

    def __init__(self, net: Vision, pool: ThreadPool) -> None:
        self._net, self._pool, self._buffers, self._inputs = net, pool, Buffers(), Inputs()
        self._batch = Batch(BATCH, MOST_PATCHES, block_tokens=attention.QUERIES)
        weights = Weights(matrices(net))
        weights.fill(pool.threads, ignore)
        # All layers use the same pages, since none needs its keys and values again.
        pages = {layer.attention: PagePlace(FULL, 0) for layer in net.layers}

        def planned(write: Callable[..., None], *arguments: object) -> Plan:
            steps = CpuSteps(self._inputs, weights, self._buffers, self._batch, pool.threads, pages, {})
            write(steps, *arguments)
            return steps.plan

        self._x, self._q, self._positions = (Rows.named(name, net.patches.rows) for name in ("x", "q", "positions"))
        self._pixels = Rows.named("pixels", net.patches.columns)
        self._tokens = Rows.named("tokens", net.projections[0].columns)
        self._out = Rows.named("out", net.projections[-1].rows)
        self._embed = planned(vision.embed, net, self._pixels, self._positions, self._x)
        self._layers = [
            (planned(vision.store, layer, self._x, self._q), planned(vision.attend, layer, self._x, self._q))
            for layer in net.layers
        ]
        self._finish = planned(vision.finish, net, self._x)
        self._project = planned(vision.project, net, self._tokens, self._out)
        self._deepstack = {
            one.after_layer: planned(vision.project, one, self._tokens, self._out) for one in net.deepstack
        }

    def encode(self, tile: Pixels) -> Generator[None, None, Floats]:
        """Return each token's embedding and any DeepStack vectors. It pauses after each layer, for other work."""
        net, width = self._net, self._x.width
        rows, columns = len(tile) // net.patch, tile.shape[1] // net.patch
        needed = 4 * rows * columns * (ARRAYS * width + 2 * self._pixels.width)
        memory.require(needed, "The picture", "Close other programs.")
        x = np.empty((rows * columns, width), np.float32)
        with np.errstate(all="ignore"):  # damage is reported once, from the result
            inputs = [(self._pixels, _patches(net, tile)), (self._positions, _positions(net, rows, columns))]
        self._run(self._embed, inputs, (self._x, x))
        del inputs
        deeper = []

        if net.layers:
            page_bytes = PagePlace(FULL, 0).size(net.layers[0].attention)
            pages = memory.allocate(pages_for(len(x)) * page_bytes, np.uint8, huge=True).reshape(-1, page_bytes)
            q, angles = np.empty_like(x), self._rope_table(rows, columns)
            for index, (store, attend) in enumerate(self._layers):
                self._batch.tokens[:, [NODE, SETTLED, LAST_SEEN]] = NO_NODE, len(x), len(x) - 1
                self._batch.tokens[:, PAGE_TABLES + FULL] = -TREE_PAGE
                self._batch.pages[-TREE_PAGE:][: len(pages)] = [page.ctypes.data for page in pages]
                self._run(store, [(self._x, x), *angles], (self._q, q))
                self._run(attend, [(self._x, x), (self._q, q)], (self._x, x))
                if index in self._deepstack:
                    deeper.append(self._projected(self._deepstack[index], x.reshape(rows, columns, width)))
                yield
        self._run(self._finish, [(self._x, x)], (self._x, x))
        return np.hstack([self._projected(self._project, x.reshape(rows, columns, width)), *deeper])

    def _projected(self, plan: Plan, patches: Floats) -> Floats:
        with np.errstate(all="ignore"):
            tokens = _merged(self._net, patches)
        embeddings = np.empty((len(tokens), self._out.width), np.float32)
        self._run(plan, [(self._tokens, tokens)], (self._out, embeddings))
        if not np.isfinite(embeddings).all():
            raise LlmchatError("The model's encoder of pictures is damaged: it gives no numbers. Download it again.")
        return embeddings

    def _rope_table(self, rows: int, columns: int) -> list[Pair]:
        if not (rope := self._net.layers[0].attention.rope):
            return []
        places = np.indices((1, rows, columns)).reshape(3, -1).T  # time, row and column
        return [(self._inputs.rope_table(rope), rope_rows(rope, places))]

    def _run(self, plan: Plan, inputs: Sequence[Pair], output: Pair) -> None:
        result, results = output
        for start in range(0, len(results), BATCH):
            count = min(BATCH, len(results) - start)
            for rows, whole in inputs:
                self._buffers[rows][:count, : whole.shape[1]] = whole[start : start + count]
            blocks = [(first, min(attention.QUERIES, count - first)) for first in range(0, count, attention.QUERIES)]
            self._batch.blocks[: len(blocks)] = blocks
            self._batch.tokens[:count, POSITION] = np.arange(start, start + count)
            self._pool.run(plan, {TOKENS.name: count, BLOCKS.name: len(blocks)})
            results[start : start + count] = self._buffers[result][:count]


def _patches(net: Vision, tile: Pixels) -> Floats:
    """Return a row for each patch, from the top left. Pixels past the last whole patch are left out."""
    rows, columns = len(tile) // net.patch, tile.shape[1] // net.patch
    covered = tile[: rows * net.patch, : columns * net.patch]
    pixels = ((covered.astype(np.float32) / 255 - net.mean) / net.deviation).astype(np.float32, copy=False)
    order = (0, 2, 1, 3, 4) if net.colours_last else (0, 2, 4, 1, 3)
    return pixels.reshape(rows, net.patch, columns, net.patch, COLOURS).transpose(order).reshape(rows * columns, -1)


def _positions(net: Vision, rows: int, columns: int) -> Floats:
    """Return what is added to each patch to tell where it is."""
    if net.position_grid is not None:
        grid = _stretched(_stretched(net.position_grid, rows).swapaxes(0, 1), columns).swapaxes(0, 1)
    else:
        assert net.position_axes is not None
        by_column, by_row = net.position_axes
        grid = by_row[:rows, None] + by_column[:columns]
    return grid.reshape(rows * columns, -1)


def _stretched(grid: Floats, count: int) -> Floats:
    """Interpolate the grid along its first axis, with the ends kept where they are."""
    if len(grid) == count:
        return grid
    places = np.linspace(0, len(grid) - 1, count)
    before = places.astype(int)
    after, share = np.minimum(before + 1, len(grid) - 1), (places - before).astype(np.float32)[:, None, None]
    stretched: Floats = grid[before] * (1 - share) + grid[after] * share
    return stretched


def _merged(net: Vision, patches: Floats) -> Floats:
    """Turn (rows, columns, width) into a row for each square of patches."""
    rows, columns, width = patches.shape
    squares = patches.reshape(rows // net.merged, net.merged, columns // net.merged, net.merged, width).swapaxes(1, 2)
    squares = squares.reshape(-1, net.merged**2, width)
    tokens: Floats = squares.mean(axis=1) if net.averaged else squares.reshape(len(squares), -1)
    if net.token_scale is not None:
        tokens = tokens * net.token_scale
    if net.token_shift is not None:
        tokens = tokens + net.token_shift
    return tokens
