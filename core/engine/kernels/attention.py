"""Causal attention over a paged F16 cache.

A page holds `PAGE` positions. In it, each key/value head of each layer has its keys as [PAGE / 32][size][32
positions], then its values as [size / 32][PAGE][32 dimensions], with the size rounded up to 32. Scores and
outputs are then the same product, with one result in each lane. The softmax is brought up to date page by page.
Pages begin at fixed positions, and a masked key adds an exact zero, so the batch cannot change a result.
"""

import operator

from llmchat.core.engine.kernels.jit import Bytes, Floats, Halves, Ints, intrinsic, kernel
from llmchat.core.engine.kernels.ops import LANES, as_floats, exp
from llmchat.core.engine.kernels.simd.target import ISA
from llmchat.core.engine.kernels.simd.vector import ADDRESS, F32, I16, I32, Address, Value, Variable, cases, loop

PAGE = 128
QUERIES = 48  # the most rows in a unit of work; a row is one query head of one token
MAX_HEAD_SIZE = 512
SCRATCH = 4 * QUERIES * (2 * MAX_HEAD_SIZE + PAGE + 2)
TILE = 6  # rows that share one load of keys or values
NOTHING = -1e30  # below every score


def padded(size: int) -> int:
    return -(-size // LANES) * LANES


@intrinsic(Halves)
def page_at(pages: Address, index: Value) -> Value:
    return (pages + index * 8).load(ADDRESS)


@intrinsic()
def to_halves(source: Address, target: Address) -> None:
    """Eight floats. Clipped, because zero times infinity would spoil a masked position."""
    target.store(ISA.to_half(source.load(F32, 8).at_least(-65504.0).at_most(65504.0)))


@intrinsic(Halves)
def as_halves(pointer: Address) -> Address:
    return pointer


@kernel
def remember(
    head: int,
    scratch: Bytes,
    k: Floats,
    v: Floats,
    step: int,
    size: int,
    tokens: int,
    position: Ints,
    pages: Ints,
    base: int,
) -> None:
    """Write one head's keys and values to the cache. `base` is where the layer starts in a page."""
    room, key = (size + LANES - 1) // LANES * LANES, as_halves(scratch)
    for token in range(tokens):
        page, slot = (position[0] + token) // PAGE, (position[0] + token) % PAGE
        keys = page_at(pages, page) + (base + head * 2 * PAGE * room)
        values, source = keys + PAGE * room, token * step + head * size
        for i in range(0, size, 8):
            to_halves(k + (source + i), key + i)
            to_halves(v + (source + i), values + ((i // LANES * PAGE + slot) * LANES + i % LANES))
        for i in range(size):
            keys[(slot // LANES * room + i) * LANES + slot % LANES] = key[i]


@intrinsic()
def product(a: Address, a_step: Value, rows: Value, b: Address, depth: Value, c: Address, c_step: Value) -> None:
    """c[row][lane] += sum of a[row][k] * b[k][lane] over k < depth, for up to `TILE` rows"""
    for count in cases(rows, range(1, TILE + 1)):
        width = LANES if (count + 1) * LANES < ISA.registers * ISA.lanes else LANES // 2
        for part in loop(c.integer(LANES // width)):
            targets = [c + (c_step * row + part * width) * 4 for row in range(count)]
            totals = [Variable(target.load(F32, width)) for target in targets]
            for k in loop(depth):
                (b + k * 2 * LANES + 4096).prefetch()
                cached = ISA.from_half((b + (k * LANES + part * width) * 2).load(I16, width))
                for row, total in enumerate(totals):
                    total.value = ISA.pin(ISA.fma(cached, (a + (a_step * row + k) * 4).load(F32), total.value))
            for target, total in zip(targets, totals, strict=True):
                target.store(total.value)


@intrinsic()
def soften(scores: Address, first: Value, end: Value, state: Address, out: Address, vectors: Value) -> None:
    """Turn one row's scores of a page into weights, for the keys in [first, end); the others get 0.

    `state` has the highest score and the sum of the weights so far. A new highest score shrinks `out`.
    """
    places = [scores.constant(I32, list(range(start, start + LANES))) for start in range(0, PAGE, LANES)]
    seen = [place.compare(">=", first.to(I32)) & place.compare("<", end.to(I32)) for place in places]
    parts = [(scores + 4 * LANES * i).load(F32, LANES).where(mask, NOTHING) for i, mask in enumerate(seen)]
    before, peaks = state.load(F32), parts[0]
    for part in parts[1:]:
        peaks = peaks.at_least(part)
    peak = peaks.fold(Value.at_least).at_least(before)
    total = scores.constant(F32, 0.0, LANES)
    for i, (part, mask) in enumerate(zip(parts, seen, strict=True)):
        weights = exp(part - peak).where(mask, 0.0)
        (scores + 4 * LANES * i).store(weights)
        total += weights
    shrink = exp((before - peak).splat(4)).fold(lambda a, b: a)
    state.store(peak)
    (state + 4).store((state + 4).load(F32) * shrink + total.fold(operator.add))
    for vector in loop(vectors):
        (out + vector * 4 * LANES).store((out + vector * 4 * LANES).load(F32, LANES) * shrink)


@kernel
def attend(
    unit: int, scratch: Bytes, q: Floats, step: int, out: Floats, heads: int, kv_heads: int, size: int, scale: float,
    skipped: int, tokens: int, unit_rows: int, window: int, position: Ints, pages: Ints, base: int,
) -> None:  # fmt: skip
    """`unit_rows` of the rows that share one key/value head. `q` starts `skipped` tokens into the batch."""
    group, room = heads // kv_heads, (size + LANES - 1) // LANES * LANES
    units = (tokens * group + unit_rows - 1) // unit_rows
    kv_head, first = unit // units, unit % units * unit_rows
    rows, origin = min(unit_rows, tokens * group - first), position[0] + skipped
    queries = as_floats(scratch)
    sums, scores = queries + rows * room, queries + 2 * rows * room
    state = scores + TILE * PAGE
    for row in range(rows):
        token, head = (first + row) // group, kv_head * group + (first + row) % group
        for i in range(size):
            queries[row * room + i] = q[token * step + head * size + i] * scale
        for i in range(room):
            sums[row * room + i] = 0
        state[2 * row], state[2 * row + 1] = NOTHING, 0

    end = origin + (first + rows - 1) // group + 1
    for page in range(max(0, origin + first // group + 1 - window) // PAGE, (end + PAGE - 1) // PAGE):
        keys = page_at(pages, page) + (base + kv_head * 2 * PAGE * room)
        values, count = keys + PAGE * room, min(PAGE, end - page * PAGE)
        for row in range(0, rows, TILE):
            tile = min(TILE, rows - row)
            for i in range(tile * PAGE):
                scores[i] = 0
            for key in range(0, count, LANES):
                product(queries + row * room, room, tile, keys + key * room, size, scores + key, PAGE)
            for i in range(row, row + tile):
                seen = origin + (first + i) // group + 1 - page * PAGE
                soften(scores + (i - row) * PAGE, seen - window, seen, state + 2 * i, sums + i * room, room // LANES)
            for i in range(0, room, LANES):
                product(scores, PAGE, tile, values + i * PAGE, count, sums + (row * room + i), room)

    for row in range(rows):
        token, head = (first + row) // group, kv_head * group + (first + row) % group
        for i in range(size):
            out[(token * heads + head) * size + i] = sums[row * room + i] / state[2 * row + 1]
