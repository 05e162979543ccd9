"""Attention over the paged KV cache.

The softmax of each page is worked out from nothing, and pages are merged in order. A part is the result of the first
pages, or of a single later one, and `finish` merges a token's parts. So the bits are the same whether one workgroup
takes all the pages, as for a prompt, or each page has its own, as for decoding.

A tree's pending nodes have a page of their own. A node reads its ancestors from there as if they were at their true
positions, so for the pages that those would be in, it is alone in its item.
"""

import operator
from functools import reduce
from typing import Any, NamedTuple

from llmchat.core.engine.gpu.kernels.attention_tiles import SCORES_PITCH, THREADS, FloatTile, TensorTile, Tile
from llmchat.core.engine.gpu.kernels.kv_cache import LayerCache
from llmchat.core.engine.gpu.kernels.ptx import Ptx
from llmchat.core.engine.gpu.kernels.rows import Row, Strided
from llmchat.core.engine.gpu.kernels.tables import (
    FIRST_PART,
    ITEM,
    ITEMS_START,
    JOINED,
    PATH,
    page_number,
    token_row,
)
from llmchat.core.engine.gpu.kernels.target import Pointer, Target
from llmchat.core.engine.kernels.formulas import BYTE_MAX, MASKED
from llmchat.core.engine.kernels.tables import PAGE, POSITION, SETTLED, TREE_PAGE
from llmchat.core.engine.kernels.value import Index, Value

PARTS_AT_ONCE = 8  # that `finish` loads before it merges them


class Queries(NamedTuple):
    """What a layer's queries see, and where their parts go."""

    heads: int
    scale: float
    window: int
    horizon: int  # the column of a token's row that has the last position which it sees
    parts: Any  # a buffer: for each part and head, `room` sums of values, the highest score and the sum of the weights

    def part_at(self, cache: LayerCache, token: Pointer, page: Value, head: Value) -> Pointer:
        part = (token + FIRST_PART).word() + (page + 1 - (token + JOINED).word()).at_least(0)
        parts: Pointer = self.parts
        return parts + (part * self.heads + head) * (cache.room + 4)

    def first_seen(self, token: Pointer) -> Value:
        return ((token + POSITION).word() + 1 - self.window).at_least(0)


class Item:
    """A workgroup's share of an item: some rows, each of which is a token and a query head of one key/value head."""

    def __init__(self, table: Pointer, index: Value, group: int, kv_head: Value, first_row: Value) -> None:
        self.first, self.count, self.first_page, self.end_page = (
            table + (table + ITEMS_START).word() + index * ITEM
        ).words(ITEM)
        self.table, self.kv_head, self._group, self._first_row = table, kv_head, group, first_row

    def has(self, row: Index) -> Value:
        return (self._first_row + row).compare("<", self.count * self._group)

    def token_and_head(self, row: Index) -> tuple[Value, Value]:
        """A row that the item lacks repeats the last one."""
        token, head = divmod((self._first_row + row).at_most(self.count * self._group - 1), self._group)
        return self.first + token, self.kv_head * self._group + head


def attend(
    g: Target, line: Value, q: Strided, table: Pointer, count_at: int, width: int,
    cache: LayerCache, queries: Queries, rows: int,
) -> None:  # fmt: skip
    """Work out parts. The grid is `width` workgroups wide, and each takes `rows` rows of every so many items."""
    tile: Tile = TensorTile(g, rows, cache) if isinstance(g, Ptx) else FloatTile(g, rows, cache)
    for index in g.loop(g.workgroup(0), (table + count_at).word(), width):
        item = Item(table, index, queries.heads // cache.kv_heads, line % cache.kv_heads, line // cache.kv_heads * rows)
        first = token_row(table, item.first)
        # No token of the item is before its first; but in a tree, any may be as early as the sequence's end.
        earliest = (first + POSITION).word().at_most((first + SETTLED).word())
        first_page = item.first_page.at_least((earliest + 1 - queries.window).at_least(0) // PAGE)
        with g.when(item.has(0) & first_page.compare("<", item.end_page)):
            _attend_item(g, tile, item, first_page, q, cache, queries)


def _attend_item(
    g: Target, tile: Tile, item: Item, first_page: Value, q: Strided, cache: LayerCache, queries: Queries
) -> None:
    g.await_inputs()
    g.barrier()
    for cell in range(0, tile.rows * cache.room, 4 * THREADS):
        row, column = divmod((g.thread * 4 + cell) % (tile.rows * cache.room), cache.room)
        token, head = item.token_and_head(row)
        four = (q.row(token) + head * cache.size + column.at_most(cache.size - 4)).floats(4)
        scaled = ((value * queries.scale).where(column.compare("<", cache.size), 0.0) for value in four)
        (tile.queries + row * tile.query_pitch + column).store(*scaled)

    softmax = _Softmax(g, tile, item, queries)
    sums = [g.variable(g.constant(0.0)) for _ in tile.cells for _ in range(tile.cell_width)]
    for page in g.loop(first_page, item.end_page):
        (tile.keys + g.thread).store(key := _key_of_thread(g, item, page, cache, queries))
        if cache.bits == 8:
            (softmax.key_scales + g.thread).store(cache.peak(cache.pages + key) / BYTE_MAX)
            (softmax.value_peaks + g.thread).store(cache.peak(cache.pages + key + cache.values_start))
        g.barrier()
        tile.score()
        g.barrier()
        softmax.take(page)
        g.barrier()
        weighted = [each * (1 / BYTE_MAX) for each in tile.weigh()] if cache.bits == 8 else tile.weigh()
        for index, (row, _) in enumerate(tile.cells):
            old, new = (softmax.factors + row * 2).floats(2)
            for at in range(index * tile.cell_width, (index + 1) * tile.cell_width):
                sums[at].value = _merged(g, sums[at].value, old, weighted[at], new)
        g.barrier()

    def part(row: Index) -> Pointer:
        token, head = item.token_and_head(row)
        return queries.part_at(cache, token_row(item.table, token), item.first_page, head)

    for index, (row, column) in enumerate(tile.cells):
        with g.when(item.has(row) & column.compare("<", cache.room)):
            (part(row) + column).store(*(each.value for each in sums[index * tile.cell_width :][: tile.cell_width]))
    for row, peak, total in softmax.rows:
        with g.when(item.has(row) & softmax.lane.compare("==", 0)):
            (part(row) + cache.room).store(peak.value, total.value)


def _key_of_thread(g: Target, item: Item, page: Value, cache: LayerCache, queries: Queries) -> Value:
    """Find the key at this thread's position in the page. Past the last one, memory may hold anything, even NaN."""
    table, last = item.table, token_row(item.table, item.first + item.count - 1)
    settled, position = (last + SETTLED).word(), (page * PAGE + g.thread).at_most((last + queries.horizon).word())
    in_cache = position.compare("<", settled)
    ancestor = (table + (last + PATH).word() + (position - settled).at_least(0)).word()
    number = page_number(table, last, cache.kind, (position // PAGE).where(in_cache, TREE_PAGE))
    return cache.key_at(number, item.kv_head, (position % PAGE).where(in_cache, ancestor))


def _weight(g: Target, score: Value, peak: Value) -> Value:
    return g.constant(0.0).where(score.compare("==", MASKED), g.exp(score - peak))


def _merging(g: Target, peak: Value, new_peak: Value) -> tuple[Value, Value, Value]:
    """Return the higher of two peaks, and the factors of the sums that go with each."""
    higher = peak.at_least(new_peak)
    return higher, _weight(g, peak, higher), _weight(g, new_peak, higher)


def _merged(g: Target, total: Value, factor: Value, more: Value, its_factor: Value) -> Value:
    return g.pin(g.fma(total, g.pin(factor), g.pin(g.pin(more) * g.pin(its_factor))))


class _Softmax:
    """The highest score and the sum of the weights so far, for the rows that a thread helps with."""

    def __init__(self, g: Target, tile: Tile, item: Item, queries: Queries) -> None:
        self._g, self._tile, self._item, self._queries = g, tile, item, queries
        self._helpers = THREADS // tile.least_rows
        row, self.lane = divmod(g.thread, self._helpers)
        self._slots = [first + i for first in range(0, PAGE, 4 * self._helpers) for i in range(4)]  # after 4 * lane
        self.rows = [
            (row + first, g.variable(g.constant(MASKED)), g.variable(g.constant(0.0)))
            for first in range(0, tile.rows, tile.least_rows)
        ]
        self.factors = g.shared("factors", 2 * tile.rows)  # for each row, those of the old sums and of the new
        self._in_bytes = tile.cache.bits == 8
        if self._in_bytes:
            self.key_scales, self.value_peaks = g.shared("key_scales", PAGE), g.shared("value_peaks", PAGE)

    def take(self, page: Value) -> None:
        """Turn the page's scores into weights."""
        g = self._g
        for row, peak, total in self.rows:
            token = token_row(self._item.table, self._item.token_and_head(row)[0])
            origin, own = page * PAGE + self.lane * 4, self._tile.scores + row * SCORES_PITCH
            low, high = self._queries.first_seen(token) - origin, (token + self._queries.horizon).word() - origin
            scores = self._load(own)
            if self._in_bytes:
                scores = list(map(operator.mul, scores, self._load(self.key_scales)))
            scores = [
                score.where(low.compare("<=", slot) & high.compare(">=", slot), MASKED)
                for slot, score in zip(self._slots, scores, strict=True)
            ]
            (page_peak,) = g.across([reduce(Value.at_least, scores)], Value.at_least, self._helpers)
            weights = [_weight(g, score, page_peak) for score in scores]
            (page_total,) = g.across([reduce(operator.add, weights)], operator.add, self._helpers)
            if self._in_bytes:  # by the peak, since a weight times a value's scale would be too small for a half
                weights = list(map(operator.mul, weights, self._load(self.value_peaks)))
            for index in range(0, len(weights), 4):
                (own + self.lane * 4 + self._slots[index]).store(*weights[index : index + 4])
            peak.value, old, new = _merging(g, peak.value, page_peak)
            total.value = _merged(g, total.value, old, page_total, new)
            with g.when(self.lane.compare("==", 0)):
                (self.factors + row * 2).store(old, new)

    def _load(self, by_slot: Pointer) -> list[Value]:
        return [number for first in self._slots[::4] for number in (by_slot + self.lane * 4 + first).floats(4)]


def finish(row: Row, out: Strided, table: Pointer, cache: LayerCache, queries: Queries, sinks: Pointer | None) -> None:
    """A step of a row: merge the token's parts. A head's sink is one more score, which has no value."""
    g, token = row.g, token_row(table, row.token)
    joined, last_page = (token + JOINED).word(), (token + queries.horizon).word() // PAGE
    first_page = (queries.first_seen(token) // PAGE).at_least((joined - 1).at_most(last_page))
    results = []
    for column in row.columns:
        head, dimension = divmod(column, cache.size)
        peak, sums = g.variable(g.constant(MASKED)), [g.variable(g.constant(0.0)) for _ in range(5)]
        for start in g.loop(first_page, last_page + 1, PARTS_AT_ONCE):
            pages = [start + i for i in range(PARTS_AT_ONCE)]
            parts = [queries.part_at(cache, token, page.at_most(last_page), head) for page in pages]
            loaded = [(part + cache.room).floats(2) + (part + dimension).floats(4) for part in parts]
            for page, (part_peak, *part_sums) in zip(pages, loaded, strict=True):
                peak.value, old, new = _merging(g, peak.value, part_peak.where(page.compare("<=", last_page), MASKED))
                for total, more in zip(sums, part_sums, strict=True):
                    total.value = _merged(g, total.value, old, more, new)
        weights, *values = (total.value for total in sums)
        factor = g.constant(1.0)
        if sinks:
            _, factor, of_sink = _merging(g, peak.value, (sinks + head).float())
            weights = g.fma(weights, factor, of_sink)
        results.append([value * (factor / weights) for value in values])
    row[out] = results
