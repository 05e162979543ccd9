"""The vector code of attention: one page of the cache, for a tile of a few rows. A row is one query head of one token.

Scores are base-2 logarithms, and each has its value's exponent added. So a weight includes its value's scale, and the
page's highest score gives the largest weight that the integers hold. The softmax's sum takes the scales out again.
"""

import math
import operator
from collections.abc import Iterator

import numpy as np

from llmchat.core.engine.cpu.kernels.kv_format import (
    EXPONENTS,
    KEYS,
    KvFormat,
    dot_scales,
    hadamard,
    hadamard_size,
    load_head,
    narrowed,
    power_of_two,
    vectors,
)
from llmchat.core.engine.cpu.kernels.ops import LANES
from llmchat.core.engine.cpu.kernels.simd.target import ISA
from llmchat.core.engine.kernels.formulas import MASKED
from llmchat.core.engine.kernels.tables import MAX_HEAD_SIZE, MAX_TREE, PAGE
from llmchat.core.engine.kernels.value import (
    CACHE_LINE,
    F32,
    I8,
    I32,
    ROUNDER,
    Address,
    Index,
    Value,
    Variable,
    cases,
    loop,
)

TILE = 6  # rows that share one load of keys or values
TILE_LANES = 8  # of a vector with a number for each of them
SLOTS = PAGE + MAX_TREE  # a page's, and then the tree's
UNROLL = 4  # words in one turn of a product's loop
LOWEST_PEAK = MASKED / 2  # so that masked scores are far below the peak even where there are no others
NEGLIGIBLE = -64.0  # a score this far below the peak gets a weight of exactly 0

# What a row keeps from page to page, at these bytes.
QUERY = 0  # rounded
SUMS = QUERY + 4 * MAX_HEAD_SIZE  # of the weighted values
TOTALS = SUMS + 4 * MAX_HEAD_SIZE  # of the weights, lane by lane
QUERY_SCALE = TOTALS + 4 * LANES
FIRST_SUM = QUERY_SCALE + 4  # what its dot products start from, which makes up for the keys' lift
ROW = QUERY_SCALE + CACHE_LINE

# What a tile needs for one page, at these bytes of the scratch memory.
SCORES = 0  # [TILE][SLOTS]
WEIGHTS = SCORES + 4 * TILE * SLOTS  # [TILE][SLOTS], rounded; a row has room for floats
UNSCALE = WEIGHTS + 4 * TILE * SLOTS  # [SLOTS]: 2^-exponent of each value
PAGE_PEAKS = UNSCALE + 4 * SLOTS  # each row's highest score in this page
OLD_SHARES = PAGE_PEAKS + CACHE_LINE  # what each row's sums so far are multiplied by
NEW_SHARES = OLD_SHARES + CACHE_LINE  # and those of this page
WORK = NEW_SHARES + CACHE_LINE


def start_row(
    format: KvFormat, query: Address, size: Value, room: Value, scale: Value, sink: Value, row: Address, peak: Address
) -> None:
    """Round a row's query, and start its softmax with the sink: a score that has no value."""
    floats, sums = row + SUMS, Variable(row.constant(I32, 0, LANES))
    load_head(format, query, size, room, floats)
    step, inverse = dot_scales(floats, room, format.operand)
    for first, x in vectors(floats, room):
        numbers = narrowed(x * inverse, format.operand)
        (row + QUERY + first * (4 // format.per_word)).store(numbers)
        (floats + first * 4).store(x.like(0.0))
        if format.key_lift:
            sums.value += numbers.to(I32)
    (row + FIRST_SUM).store(sums.value.fold(operator.add) * -format.key_lift)
    (row + QUERY_SCALE).store(step * scale * math.log2(math.e) / _gain(format, room))
    (row + TOTALS).store(row.constant(I32, [format.largest_weight] + [0] * (LANES - 1)).to(F32))
    peak.store((sink * math.log2(math.e)).at_least(LOWEST_PEAK))


def finish_row(format: KvFormat, row: Address, size: Value, room: Value, out: Address) -> None:
    """Divide a row's sums by the total of its weights, and rotate them back."""
    if format.rotated:
        hadamard(row + SUMS, room)
    total = (row + TOTALS).load(F32, LANES).fold(operator.add) * format.largest_value * _gain(format, room)
    for i in loop(size // 8):
        (out + i * 32).store((row + SUMS + i * 32).load(F32, 8) * (total.like(1.0) / total))


def _gain(format: KvFormat, room: Value) -> Value | float:
    return hadamard_size(room).to(F32) if format.rotated else 1.0


def _shapes(height: Value) -> Iterator[tuple[int, int]]:
    """Branch on the tile's height. Yield it, and how many lanes of each row fit the registers at once."""
    for count in cases(height, range(1, TILE + 1)):
        yield count, next(n for n in (LANES, LANES // 2, LANES // 4) if (count + 1) * n < ISA.registers * ISA.lanes)


class _Prefetcher:
    """Goes through a page's keys and values and on into the next page's, at a `pace` in 256ths of the products'."""

    def __init__(
        self, format: KvFormat, room: Value, page: Address, next_page: Address, first: Value, pace: Value
    ) -> None:
        self._size, self._pace, self._position = room * (2 * PAGE * format.bytes), pace, Variable(first << 8)
        self._page, self._next_page = page + KEYS, next_page + KEYS + self._size * -1

    def advance(self, used: int) -> Address:
        """Return the place to prefetch from while the products use this many bytes."""
        offset = self._position.value >> 8
        self._position.value += self._pace * used
        return _either(offset.compare("<", self._size), self._page, self._next_page) + offset


def _either(condition: Value, first: Address, second: Address) -> Address:
    return Address(first.builder, first.builder.select(condition.ir, first.ir, second.ir))


def prefetch_scales(head: Address) -> None:
    head.prefetch(KEYS)


def _add_products(
    format: KvFormat, totals: list[Variable], rows: list[Address], cached: Address, depth: Value, ahead: _Prefetcher,
    *, rows_unsigned: bool,
) -> None:  # fmt: skip
    """Add to each row's totals its dot products with the lanes of `cached`, over at least `depth` numbers."""
    lanes, word_bytes = totals[0].value.lanes, format.per_word * format.bytes
    dot = ISA.dot_floats if format.operand == F32 else ISA.dot_bytes if format.operand == I8 else ISA.dot_shorts
    for turn in loop((depth + (UNROLL * format.per_word - 1)) // (UNROLL * format.per_word)):
        later = ahead.advance(UNROLL * lanes * word_bytes)
        for step in range(UNROLL):
            word = turn * UNROLL + step
            for line in range(0, UNROLL * lanes * word_bytes, CACHE_LINE):
                if line // (lanes * word_bytes) == step:  # all at once, they are measurably slower to come
                    (later + line).prefetch()
            numbers = ISA.pin(format.load(cached + word * (LANES * word_bytes), lanes))
            for total, row in zip(totals, rows, strict=True):
                factors = (row + word * 4).load(numbers.element).splat(lanes)
                pair = (factors, numbers) if rows_unsigned else (numbers, factors)
                total.value = ISA.pin(dot(total.value, *pair))


def _floats(total: Variable) -> Value:
    return total.value if total.value.element == F32 else total.value.to(F32)


def score(
    format: KvFormat, tile: Address, height: Value, head: Address, keys: Value, size: Value, room: Value,
    scores: Address, page: Address, next_page: Address, first: Value, pace: Value,
) -> None:  # fmt: skip
    """Score the first `keys` of a head's page, at least one, for each row of the tile."""
    ahead = _Prefetcher(format, room, page, next_page, first, pace)
    for count, lanes in _shapes(height):
        rows = [tile + index * ROW for index in range(count)]
        for part in loop((keys + (lanes - 1)) // lanes):
            block, lane = divmod(part * lanes, LANES)
            cached = head + KEYS + (block * room * LANES + lane * format.per_word) * format.bytes
            totals = [Variable((row + FIRST_SUM).load(format.sum).splat(lanes)) for row in rows]
            queries, depth = [row + QUERY for row in rows], room if format.rotated else size
            _add_products(format, totals, queries, cached, depth, ahead, rows_unsigned=False)
            scales, exponents = ((head + field + part * (4 * lanes)).load(F32, lanes) for field in (0, EXPONENTS))
            for index, (total, row) in enumerate(zip(totals, rows, strict=True)):
                result = ISA.fma(_floats(total), scales * (row + QUERY_SCALE).load(F32), exponents)
                (scores + index * 4 * SLOTS + part * (4 * lanes)).store(result)


def unscale(head: Address, count: Value, out: Address) -> None:
    """Write 2^-exponent for the first `count` values of a head's page."""
    for first, exponents in vectors(head + EXPONENTS, count + (LANES - 1)):
        (out + first * 4).store(power_of_two(-exponents))


def find_peaks(work: Address, height: Value, slots: Value, peaks: Address) -> None:
    """Find each row's highest score in the page, raise its peak so far, and work out the shares of old and new."""
    for row in loop(height):
        highest = Variable(work.constant(F32, LOWEST_PEAK, LANES))
        for _, scores in vectors(work + SCORES + row * (4 * SLOTS), slots):
            highest.value = highest.value.at_least(scores)
        (work + PAGE_PEAKS + row * 4).store(highest.value.fold(Value.at_least))
    old, new = peaks.load(F32, TILE_LANES), (work + PAGE_PEAKS).load(F32, TILE_LANES)
    peak = old.at_least(new)
    peaks.store(peak)
    (work + OLD_SHARES).store(power_of_two(old - peak))
    (work + NEW_SHARES).store(power_of_two(new - peak))


def _weights(format: KvFormat, x: Value) -> Value:
    """Return `largest_weight` * 2^x for x <= 0, as exactly as the cache's numbers warrant."""
    degree = 2 if format.bits == 8 else 4  # within 3e-3 and 4e-6; an even degree is exact at 0, so nothing overflows
    fit = np.polynomial.Chebyshev.interpolate(np.exp2, degree, [-0.5, 0.5]).convert(kind=np.polynomial.Polynomial)
    highest, *others = (x.like(float(coefficient) * format.largest_weight) for coefficient in fit.coef[::-1])
    shifted = x + (ROUNDER + 127)  # its low bits are now a float's exponent, for the integer nearest to x
    fraction, series = x - (shifted - (ROUNDER + 127)), highest
    for coefficient in others:
        series = ISA.fma(series, fraction, coefficient)
    return x.like(0.0).where(x.compare("<", NEGLIGIBLE), series * (shifted.view(I32) << 23).view(F32))


def _merge(work: Address, index: Index, sums: Address, of_page: Value) -> None:
    old_share, new_share = ((work + field + index * 4).load(F32) for field in (OLD_SHARES, NEW_SHARES))
    sums.store(ISA.fma(of_page, of_page.like(new_share), sums.load(F32, of_page.lanes) * old_share))


def weigh(format: KvFormat, work: Address, index: Value, slots: Value, row: Address) -> None:
    """Turn the scores of one of the tile's rows into rounded weights, and add those to the row's totals."""
    peak, totals = (work + PAGE_PEAKS + index * 4).load(F32), Variable(work.constant(F32, 0.0, LANES))
    for first, scores in vectors(work + SCORES + index * (4 * SLOTS), slots):
        weights = _weights(format, scores - peak)
        _weight_at(format, work, index, first).store(narrowed(weights, format.operand))
        totals.value = ISA.fma(weights, (work + UNSCALE + first * 4).load(F32, LANES), totals.value)
    _merge(work, index, row + TOTALS, totals.value)


def _weight_at(format: KvFormat, work: Address, index: Index, slot: Index) -> Address:
    return work + WEIGHTS + index * (4 * SLOTS) + slot * (4 // format.per_word)


def clear_tree_weights(format: KvFormat, work: Address, index: Value) -> None:
    _weight_at(format, work, index, PAGE).store(work.constant(format.operand, 0, MAX_TREE))


def move_weight(format: KvFormat, work: Address, index: Value, slot: Value, node: Value) -> None:
    """Move a row's weight from a slot of the page to a node of the tree."""
    source = _weight_at(format, work, index, slot)
    _weight_at(format, work, index, node + PAGE).store(source.load(format.operand))
    source.store(work.constant(format.operand, 0))


def mix(
    format: KvFormat, work: Address, tile: Address, height: Value, room: Value,
    page: Address, in_page: Value, tree: Address, in_tree: Value, next_page: Address, first: Value, pace: Value,
) -> None:  # fmt: skip
    """Add the page's values and then the tree's, by their weights, to each row's sums."""
    ahead = _Prefetcher(format, room, page, next_page, first, pace)
    for count, lanes in _shapes(height):
        for part in loop(room // lanes):
            block, lane = divmod(part * lanes, LANES)
            offset = ((room + block * LANES) * PAGE + lane * format.per_word) * format.bytes + KEYS
            totals = [Variable(work.constant(format.sum, 0, lanes)) for _ in range(count)]
            for source in loop(in_tree.at_most(1) + 1):  # as a loop, the product is compiled once
                is_page = source.compare("==", 0)
                head, depth = _either(is_page, page, tree), in_page.where(is_page, in_tree)
                weights = [_weight_at(format, work, index, source * PAGE) for index in range(count)]
                with work.builder.if_then(depth.compare(">", 0).ir):
                    _add_products(format, totals, weights, head + offset, depth, ahead, rows_unsigned=True)
            for index, total in enumerate(totals):
                _merge(work, index, tile + index * ROW + SUMS + part * (4 * lanes), _floats(total))
