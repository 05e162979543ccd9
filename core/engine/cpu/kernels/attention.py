"""Causal attention over a paged F16 cache.

A page holds `PAGE` positions. In it, each key/value head of each layer has its keys as [PAGE / 32][size][32
positions], then its values as [size / 32][PAGE][32 dimensions], with the size rounded up to 32 as its `room`.
Scores and outputs are then the same product, with one result in each lane. The softmax is updated page by page.
Pages begin at fixed positions, and a masked key adds an exact zero, so the batch cannot change a result.

A tree's pending nodes have a page of their own. A node's scores for its ancestors go to their true positions for
the softmax, and their values are added last and in order, just as if the path were in the cache.
"""

import operator

from llmchat.core.engine.cpu.kernels.jit import Bytes, Floats, Halves, Ints, as_floats, intrinsic, kernel
from llmchat.core.engine.cpu.kernels.ops import LANES
from llmchat.core.engine.cpu.kernels.simd.target import ISA
from llmchat.core.engine.kernels.formulas import MASKED, within_halves
from llmchat.core.engine.kernels.tables import (
    BLOCK,
    FIRST_TOKEN,
    MAX_HEAD_SIZE,
    MAX_TREE,
    NO_NODE,
    NODE,
    PAGE,
    PAGE_TABLES,
    POSITION,
    SETTLED,
    TOKEN,
    TOKEN_COUNT,
    TREE_PAGE,
)
from llmchat.core.engine.kernels.value import ADDRESS, F32, I16, I64, Address, Value, Variable, cases, loop

QUERIES = 48  # the most rows in a unit of work; a row is one query head of one token
TILE = 6  # rows that share one load of keys or values
SCORES = PAGE + MAX_TREE  # in a row
SCRATCH = 4 * (TILE * SCORES + QUERIES * (2 * MAX_HEAD_SIZE + 2))
AHEAD = 4096  # bytes between the keys or values in use and those that are asked for


@intrinsic(Halves)
def page_of(pages: Address, token: Address, kind: Value, index: Value) -> Value:
    """Return a page of the sequence that this row of the batch belongs to. On a CPU, its handle is its address."""
    table = (token + (kind + PAGE_TABLES) * 8).load(I64)
    return (pages + (table + index) * 8).load(ADDRESS)


@intrinsic()
def to_halves(source: Address, target: Address) -> None:
    """Convert eight floats."""
    target.store(ISA.to_half(within_halves(source.load(F32, 8))))


@intrinsic(Halves)
def as_halves(pointer: Address) -> Address:
    return pointer


@intrinsic(int)
def key_at(slot: Value, room: Value) -> Value:
    """Where a key starts among those of its head. Its numbers lie `LANES` apart."""
    block, lane = divmod(slot, LANES)
    return block * room * LANES + lane


@kernel
def store(
    head: int, scratch: Bytes, tokens: int, heads: int, k: Floats, v: Floats, size: int, room: int,
    batch: Ints, pages: Ints, kind: int, base: int,
) -> None:  # fmt: skip
    """Write one head's keys and values to the cache. `base` is where the layer starts in a page."""
    key = as_halves(scratch)
    for index in range(tokens):
        token = batch + index * TOKEN
        page, slot = token[POSITION] // PAGE, token[POSITION] % PAGE
        if token[NODE] != NO_NODE:
            page, slot = TREE_PAGE, token[NODE]
        keys = page_of(pages, token, kind, page) + (base + head * 2 * PAGE * room)
        values, source, target = keys + PAGE * room, (index * heads + head) * size, keys + key_at(slot, room)
        for i in range(0, size, 8):
            to_halves(k + (source + i), key + i)
            to_halves(v + (source + i), values + ((i // LANES * PAGE + slot) * LANES + i % LANES))
        for i in range(size):
            target[i * LANES] = key[i]


@kernel
def settle(head: int, scratch: Bytes, tokens: int, room: int, batch: Ints, pages: Ints, kind: int, base: int) -> None:
    """Copy one head's keys and values for a path of nodes from the tree's page to their positions."""
    start = base + head * 2 * PAGE * room
    for index in range(tokens):
        token = batch + index * TOKEN
        source, node = page_of(pages, token, kind, TREE_PAGE) + start, token[NODE]
        target, slot = page_of(pages, token, kind, token[POSITION] // PAGE) + start, token[POSITION] % PAGE
        old, new = source + key_at(node, room), target + key_at(slot, room)
        for i in range(room):
            new[i * LANES] = old[i * LANES]
        for piece in range(PAGE * room, 2 * PAGE * room, PAGE * LANES):
            for i in range(LANES):
                target[piece + slot * LANES + i] = source[piece + node * LANES + i]


@intrinsic()
def product(
    a: Address, a_step: Value, rows: Value, b: Address, depth: Value, c: Address, c_step: Value, adds: Value
) -> None:
    """c[row][lane] = sum of a[row][k] * b[k][lane] over k < depth, for up to `TILE` rows. If it `adds`, that is +=."""
    for count in cases(rows, range(1, TILE + 1)):
        fits_registers = (count + 1) * LANES < ISA.registers * ISA.lanes
        width = LANES if fits_registers else LANES // 2
        for part in loop(c.integer(LANES // width)):
            targets = [c + (c_step * row + part * width) * 4 for row in range(count)]
            totals = [Variable(target.load(F32, width).where(adds, 0.0)) for target in targets]
            for k in loop(depth):
                (b + k * 2 * LANES + AHEAD).prefetch()
                cached = ISA.from_half((b + (k * LANES + part * width) * 2).load(I16, width))
                for row, total in enumerate(totals):
                    total.value = ISA.pin(ISA.fma(cached, (a + (a_step * row + k) * 4).load(F32), total.value))
            for target, total in zip(targets, totals, strict=True):
                target.store(total.value)


@intrinsic()
def softmax(scores: Address, count: Value, state: Address, out: Address, room: Value) -> None:
    """Turn one row's `count` scores of a page into weights. A score of `MASKED` gets exactly 0.

    `state` has the highest score and the sum of the weights so far. A new highest score shrinks `out`.
    """
    before, vectors = state.load(F32), count // LANES
    peaks, totals = Variable(before.splat(LANES)), Variable(scores.constant(F32, 0.0, LANES))
    for i in loop(vectors):
        peaks.value = peaks.value.at_least((scores + i * 4 * LANES).load(F32, LANES))
    peak = peaks.value.fold(Value.at_least)
    for i in loop(vectors):
        part = (scores + i * 4 * LANES).load(F32, LANES)
        weights = part.like(0.0).where(part.compare("==", MASKED), ISA.exp(part - peak))
        (scores + i * 4 * LANES).store(weights)
        totals.value += weights
    shrink = ISA.exp((before - peak).splat(4)).lane(0)
    state.store(peak)
    (state + 4).store((state + 4).load(F32) * shrink + totals.value.fold(operator.add))
    for i in loop(room // LANES):
        (out + i * 4 * LANES).store((out + i * 4 * LANES).load(F32, LANES) * shrink)


@kernel
def attend(
    unit: int, scratch: Bytes, q: Floats, out: Floats, heads: int, group: int, together: int, size: int, room: int,
    scale: float, sinks: Floats, window: int, horizon: int, blocks: Ints, block_count: int, paths: Ints,
    batch: Ints, pages: Ints, kind: int, base: int,
) -> None:  # fmt: skip
    """One block of tokens, for `together` of the `group` heads that share a key/value head.

    A head's sink is a first score, which has no value. A row of `scores` has a page's slots, then the tree's.
    `horizon` is the column of `batch` that has the last position which a token sees.
    """
    block, first_head = blocks + unit % block_count * BLOCK, unit // block_count * together
    first, rows = block[FIRST_TOKEN], block[TOKEN_COUNT] * together
    start, first_token = base + first_head // group * 2 * PAGE * room, batch + first * TOKEN
    scores = as_floats(scratch)
    queries = scores + TILE * SCORES
    sums, state = queries + rows * room, queries + 2 * rows * room

    # Scale the queries, and find the positions and the pending nodes that any of them sees.
    lowest, end, nodes = first_token[POSITION], 0, 0
    for row in range(rows):
        index, head = first + row // together, first_head + row % together
        for i in range(size):
            queries[row * room + i] = q[(index * heads + head) * size + i] * scale
        for i in range(room):
            sums[row * room + i] = 0
        state[2 * row], state[2 * row + 1] = sinks[head], 1
        token = batch + index * TOKEN
        lowest, end, nodes = min(lowest, token[POSITION]), max(end, token[horizon] + 1), max(nodes, token[NODE] + 1)

    settled, tree = min(end, first_token[SETTLED]), page_of(pages, first_token, kind, TREE_PAGE) + start
    for origin in range(max(0, lowest + 1 - window) // PAGE * PAGE, end, PAGE):
        page, reach = page_of(pages, first_token, kind, origin // PAGE) + start, min(PAGE, end - origin)
        in_page = min(PAGE, settled - origin)
        in_tree = nodes if settled < origin + reach else 0
        slots = (reach + LANES - 1) // LANES * LANES
        for tile in range(0, rows, TILE):
            height = min(TILE, rows - tile)

            # Score the page's keys, then the tree's. As a loop, `product` is compiled once.
            for part in range(2):
                keys, count = (page, in_page) if part == 0 else (tree, in_tree)
                for key in range(0, count, LANES):
                    target = scores + (part * PAGE + key)
                    product(queries + tile * room, room, height, keys + key * room, size, target, SCORES, False)

            # Turn the scores into weights. The ancestors' go to their true slots for that, and back.
            for row in range(tile, tile + height):
                index, by_slot = first + row // together, scores + (row - tile) * SCORES
                seen, by_node = batch[index * TOKEN + horizon] + 1 - origin, by_slot + PAGE
                ancestors, path = range(max(0, in_page), min(PAGE, seen)), paths + (index * MAX_TREE + origin - settled)
                for slot in ancestors:
                    by_slot[slot] = by_node[path[slot]]
                before_window = batch[index * TOKEN + POSITION] + 1 - origin - window
                for slot in range(min(slots, before_window)):
                    by_slot[slot] = MASKED
                for slot in range(max(0, seen), slots):
                    by_slot[slot] = MASKED
                softmax(by_slot, slots, state + 2 * row, sums + row * room, room)
                for node in range(in_tree):
                    by_node[node] = 0
                for slot in ancestors:
                    by_node[path[slot]] = by_slot[slot]

            # Add up the values by their weights.
            for part in range(2):
                keys, count = (page, in_page) if part == 0 else (tree, in_tree)
                if count > 0:
                    for i in range(0, room, LANES):
                        values, target = keys + (room + i) * PAGE, sums + (tile * room + i)
                        product(scores + part * PAGE, SCORES, height, values, count, target, room, True)

    # Divide by the sum of the weights.
    for row in range(rows):
        index, head = first + row // together, first_head + row % together
        for i in range(size):
            out[(index * heads + head) * size + i] = sums[row * room + i] / state[2 * row + 1]
