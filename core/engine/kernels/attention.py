"""Causal attention over a paged F16 cache.

A page holds `PAGE` positions. In it, each key/value head of each layer has its keys as [PAGE / 32][size][32
positions], then its values as [size / 32][PAGE][32 dimensions], with the size rounded up to 32. Scores and
outputs are then the same product, with one result in each lane. The softmax is brought up to date page by page.
Pages begin at fixed positions, and a masked key adds an exact zero, so the batch cannot change a result.

A tree's pending nodes have a page of their own. A node's scores for its ancestors go to their true positions for
the softmax, and their values are added last and in order, just as if the path were in the cache.
"""

import operator

from llmchat.core.engine.kernels.jit import Bytes, Floats, Halves, Ints, as_floats, intrinsic, kernel
from llmchat.core.engine.kernels.ops import LANES, exp
from llmchat.core.engine.kernels.simd.target import ISA
from llmchat.core.engine.kernels.simd.vector import ADDRESS, F32, I16, I32, I64, Address, Value, Variable, cases, loop
from llmchat.core.engine.kernels.tables import (
    BLOCK,
    FIRST_TOKEN,
    NO_NODE,
    NODE,
    PAGE,
    PAGE_TABLES,
    PARENTS,
    POSITION,
    SETTLED,
    TOKEN,
    TOKEN_COUNT,
    TREE_PAGE,
)

QUERIES = 48  # the most rows in a unit of work; a row is one query head of one token
MAX_HEAD_SIZE = 512
TILE = 6  # rows that share one load of keys or values
SCRATCH = 4 * (QUERIES * (2 * MAX_HEAD_SIZE + 2) + 2 * TILE * PAGE)
NOTHING = -1e30  # below every score


def padded(size: int) -> int:
    return -(-size // LANES) * LANES


@intrinsic(Halves)
def page_of(token: Address, kind: Value, index: Value) -> Value:
    """A page of the sequence that this row of the batch belongs to."""
    table = Address(token.builder, (token + (kind + PAGE_TABLES) * 8).load(ADDRESS).ir)
    return (table + index * 8).load(ADDRESS)


@intrinsic(int)
def parent_of(token: Address, node: Value) -> Value:
    parents = Address(token.builder, (token + 8 * PARENTS).load(ADDRESS).ir)
    return (parents + node * 8).load(I64)


@intrinsic()
def to_halves(source: Address, target: Address) -> None:
    """Eight floats. Clipped, because zero times infinity would spoil a masked position."""
    target.store(ISA.to_half(source.load(F32, 8).at_least(-65504.0).at_most(65504.0)))


@intrinsic(Halves)
def as_halves(pointer: Address) -> Address:
    return pointer


@kernel
def store(
    unit: int,
    scratch: Bytes,
    tokens: int,
    heads: int,
    k: Floats,
    v: Floats,
    size: int,
    batch: Ints,
    kind: int,
    base: int,
) -> None:
    """Write one head's key and value for one token to the cache. `base` is where the layer starts in a page."""
    head, token = unit // tokens, batch + unit % tokens * TOKEN
    page, slot = token[POSITION] // PAGE, token[POSITION] % PAGE
    if token[NODE] != NO_NODE:
        page, slot = TREE_PAGE, token[NODE]
    room, key = (size + LANES - 1) // LANES * LANES, as_halves(scratch)
    keys = page_of(token, kind, page) + (base + head * 2 * PAGE * room)
    values, source = keys + PAGE * room, (unit % tokens * heads + head) * size
    for i in range(0, size, 8):
        to_halves(k + (source + i), key + i)
        to_halves(v + (source + i), values + ((i // LANES * PAGE + slot) * LANES + i % LANES))
    for i in range(size):
        keys[(slot // LANES * room + i) * LANES + slot % LANES] = key[i]


@kernel
def settle(head: int, scratch: Bytes, tokens: int, room: int, batch: Ints, kind: int, base: int) -> None:
    """Copy one head's keys and values for a path of nodes from the tree's page to their positions."""
    start = base + head * 2 * PAGE * room
    for index in range(tokens):
        token = batch + index * TOKEN
        source, node = page_of(token, kind, TREE_PAGE) + start, token[NODE]
        target, slot = page_of(token, kind, token[POSITION] // PAGE) + start, token[POSITION] % PAGE
        old, new = (
            source + (node // LANES * room * LANES + node % LANES),
            target + (slot // LANES * room * LANES + slot % LANES),
        )
        for i in range(room):
            new[i * LANES] = old[i * LANES]
        for piece in range(PAGE * room, 2 * PAGE * room, PAGE * LANES):
            for i in range(LANES):
                target[piece + slot * LANES + i] = source[piece + node * LANES + i]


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
def softmax(scores: Address, first: Value, end: Value, state: Address, out: Address, vectors: Value) -> None:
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
    unit: int, scratch: Bytes, q: Floats, out: Floats, heads: int, group: int, together: int, size: int, scale: float,
    sinks: Floats, window: int, blocks: Ints, block_count: int, batch: Ints, kind: int, base: int,
) -> None:  # fmt: skip
    """One block of tokens, for `together` of the `group` heads that share a key/value head.

    A head's sink is a first score, which has no value. `NOTHING` stands for none.
    """
    block, first_head = blocks + unit % block_count * BLOCK, unit // block_count * together
    first, rows = block[FIRST_TOKEN], block[TOKEN_COUNT] * together
    room = (size + LANES - 1) // LANES * LANES
    start = base + first_head // group * 2 * PAGE * room
    queries = as_floats(scratch)
    sums, scores = queries + rows * room, queries + 2 * rows * room
    node_scores, state = scores + TILE * PAGE, scores + 2 * TILE * PAGE
    opening = batch + first * TOKEN
    lowest, end, nodes = opening[POSITION], 0, 0
    for row in range(rows):
        index, head = first + row // together, first_head + row % together
        for i in range(size):
            queries[row * room + i] = q[(index * heads + head) * size + i] * scale
        for i in range(room):
            sums[row * room + i] = 0
        state[2 * row], state[2 * row + 1] = sinks[head], 1
        token = batch + index * TOKEN
        lowest, end, nodes = min(lowest, token[POSITION]), max(end, token[POSITION] + 1), max(nodes, token[NODE] + 1)

    settled = min(end, opening[SETTLED])
    for page in range(max(0, lowest + 1 - window) // PAGE, (end + PAGE - 1) // PAGE):
        origin = page * PAGE
        count, with_tree = min(PAGE, settled - origin), settled < min(end, origin + PAGE)
        keys, tree = page_of(opening, kind, page) + start, page_of(opening, kind, TREE_PAGE) + start
        for row in range(0, rows, TILE):
            tile = min(TILE, rows - row)
            for i in range((TILE + tile if with_tree else tile) * PAGE):
                scores[i] = 0
            for key in range(0, count, LANES):
                product(queries + row * room, room, tile, keys + key * room, size, scores + key, PAGE)
            for key in range(0, nodes if with_tree else 0, LANES):
                product(queries + row * room, room, tile, tree + key * room, size, node_scores + key, PAGE)

            for i in range(row, row + tile):
                token = batch + (first + i // together) * TOKEN
                by_slot, by_node = scores + (i - row) * PAGE, node_scores + (i - row) * PAGE
                seen = token[POSITION] + 1 - origin
                node, slot = token[NODE] if with_tree else NO_NODE, seen - 1
                while node != NO_NODE:
                    if 0 <= slot < PAGE:
                        by_slot[slot] = by_node[node]
                    node, slot = parent_of(token, node), slot - 1
                softmax(by_slot, seen - window, seen, state + 2 * i, sums + i * room, room // LANES)
                for node in range(nodes if with_tree else 0):
                    by_node[node] = 0
                node, slot = token[NODE] if with_tree else NO_NODE, seen - 1
                while node != NO_NODE:
                    if 0 <= slot < PAGE:
                        by_node[node] = by_slot[slot]
                    node, slot = parent_of(token, node), slot - 1

            for i in range(0, room, LANES):
                total = sums + (row * room + i)
                if count > 0:
                    product(scores, PAGE, tile, keys + (room + i) * PAGE, count, total, room)
                if with_tree:
                    product(node_scores, PAGE, tile, tree + (room + i) * PAGE, nodes, total, room)

    for row in range(rows):
        index, head = first + row // together, first_head + row % together
        for i in range(size):
            out[(index * heads + head) * size + i] = sums[row * room + i] / state[2 * row + 1]
