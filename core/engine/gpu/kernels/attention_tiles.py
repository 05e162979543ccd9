"""The two products of attention for one page: queries by keys, and weights by values."""

from llmchat.core.engine.gpu.kernels.kv_cache import LayerCache
from llmchat.core.engine.gpu.kernels.ptx import WARP, Ptx
from llmchat.core.engine.gpu.kernels.target import Pointer, Target
from llmchat.core.engine.kernels.tables import PAGE
from llmchat.core.engine.kernels.value import Value

THREADS = PAGE
SCORES_PITCH = PAGE + 16  # like the queries' pitch, it keeps rows in different banks of shared memory


class SharedArrays:
    def __init__(self, g: Target, rows: int, cache: LayerCache) -> None:
        self.rows, self.cache, self.room, self.query_pitch = rows, cache, cache.room, cache.room + 4
        self.queries = g.shared("queries", rows * self.query_pitch)
        self.scores = g.shared("scores", rows * SCORES_PITCH)  # which become the weights
        self.keys = g.shared("keys", PAGE)  # for each position, where its key is in the layer's buffer


class FloatTile(SharedArrays):
    """A thread scores one key, and then adds up two dimensions of the values for some rows."""

    least_rows, cell_width = 8, 2

    def __init__(self, g: Target, rows: int, cache: LayerCache) -> None:
        super().__init__(g, rows, cache)
        self._g, words = g, self.room // 2
        # A thread keeps to one word of the values where it can, since each load then serves all its rows.
        across = min(THREADS, 1 << (words - 1).bit_length())
        row, word = divmod(g.thread, across)
        self._columns = [(word + first) * 2 for first in range(0, words, across)]
        self._rows = [row + first for first in range(0, rows, THREADS // across)]
        self.cells = [(row, column) for column in self._columns for row in self._rows]

    def score(self) -> None:
        g, key = self._g, self.cache.pages + (self.keys + self._g.thread).word()
        totals = [g.variable(g.constant(0.0)) for _ in range(self.rows)]
        for column in g.loop(0, self.room, 32):
            numbers = [number for eight in range(0, 32, 8) for number in self.cache.floats(key, column + eight, 8)]
            for row, total in enumerate(totals):
                query, own = self.queries + column + row * self.query_pitch, total.value
                for four in range(0, 32, 4):
                    for a, b in zip((query + four).floats(4), numbers[four : four + 4], strict=True):
                        own = g.fma(a, b, own)
                total.value = own
        for row, total in enumerate(totals):
            (self.scores + g.thread + row * SCORES_PITCH).store(total.value)

    def weigh(self) -> list[Value]:
        g, values = self._g, self.cache.pages + self.cache.values_start
        totals = [g.variable(g.constant(0.0)) for _ in range(2 * len(self.cells))]
        for slot in g.loop(0, PAGE, 8):
            places = (self.keys + slot).words(4) + (self.keys + slot + 4).words(4)
            own = iter(totals)
            for column in self._columns:
                pairs = [self.cache.floats(values + place, column.at_most(self.room - 2), 2) for place in places]
                for row in self._rows:
                    start = self.scores + row * SCORES_PITCH + slot
                    weights = start.floats(4) + (start + 4).floats(4)
                    for numbers in zip(*pairs, strict=True):
                        total = next(own)
                        for weight, number in zip(weights, numbers, strict=True):
                            total.value = g.fma(weight, number, total.value)
        return [total.value for total in totals]


class TensorTile(SharedArrays):
    """A warp scores 32 keys, and then adds up every fourth 16 dimensions of the values. Both use the tensor cores.

    The order along a product's shared axis is free, so each thread takes the words that it can load at once.
    """

    least_rows, cell_width = 16, 4

    def __init__(self, g: Ptx, rows: int, cache: LayerCache) -> None:
        super().__init__(g, rows, cache)
        self._g = g
        self._warp, lane = divmod(g.thread, WARP)
        self._quad, self._place = divmod(lane, 4)
        self._slabs = [self._warp * 16 + first for first in range(0, self.room, 16 * THREADS // WARP)]
        self.cells = [(self._quad + row, slab + self._place * 4) for slab in self._slabs for row in range(0, rows, 8)]

    def score(self) -> None:
        g, first_key = self._g, self._warp * 32
        keys = [self.cache.pages + (self.keys + first_key + self._quad + key).word() for key in range(0, 32, 8)]
        totals = {(top, key): [g.constant(0.0)] * 4 for top in range(0, self.rows, 16) for key in range(4)}
        for column in range(0, self.room, 32):
            words = [self.cache.halves(key, self._place * 8 + column, 8) for key in keys]
            for top in range(0, self.rows, 16):
                for half in (0, 1):
                    a = self._fragment(self.queries + self._place * 8 + column + 4 * half, self.query_pitch, top)
                    for key, b in enumerate(words):
                        totals[top, key] = g.multiply_fragments(a, b[2 * half : 2 * half + 2], totals[top, key])
        for (top, key), four in totals.items():
            place = self.scores + self._quad * SCORES_PITCH + first_key + self._place * 2 + top * SCORES_PITCH + 8 * key
            place.store(*four[:2])
            (place + 8 * SCORES_PITCH).store(*four[2:])

    def weigh(self) -> list[Value]:
        g, values, tops = self._g, self.cache.pages + self.cache.values_start, range(0, self.rows, 16)
        totals = {
            (slab, top, odd): [g.constant(0.0)] * 4
            for slab in range(len(self._slabs))
            for top in tops
            for odd in (0, 1)
        }
        for slot in range(0, PAGE, 16):
            places = (self.keys + self._place * 4 + slot).words(4)
            weights = [self._fragment(self.scores + self._place * 4 + slot, SCORES_PITCH, top) for top in tops]
            for slab, column in enumerate(self._slabs):
                first = column.at_most(self.room - 16) + self._quad * 2
                words = [word for place in places for word in self.cache.halves(values + place, first, 2)]
                # A word has two dimensions of one position, but the tensor cores want two positions of one dimension.
                even = [words[i] & 0xFFFF | words[i + 1] << 16 for i in (0, 2)]
                odd = [words[i] >> 16 | words[i + 1] & 0xFFFF0000 for i in (0, 2)]
                for top, a in zip(tops, weights, strict=True):
                    for which, b in enumerate((even, odd)):
                        totals[slab, top, which] = g.multiply_fragments(a, b, totals[slab, top, which])
        cells = ((slab, top, i) for slab in range(len(self._slabs)) for top in tops for i in range(4))
        return [totals[slab, top, which][i] for slab, top, i in cells for which in (0, 1)]

    def _fragment(self, start: Pointer, pitch: int, top: int) -> list[Value]:
        """Load four floats of each of the thread's two rows, as halves."""
        upper, lower = ((start + self._quad * pitch + row * pitch).floats(4) for row in (top, top + 8))
        return [self._g.to_halves(*row[i : i + 2]) for i in (0, 2) for row in (upper, lower)]


Tile = FloatTile | TensorTile
