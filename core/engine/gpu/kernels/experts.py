"""A mixture of experts: choosing them, listing a pass's tokens by expert, and adding up their results.

A pair is a token and one of its experts. Pairs are numbered token by token, and each has its own row of results. Each
is worked out alone, and a token's results are added in its own order, so the batch changes no bit.
"""

import operator
from functools import reduce
from typing import Any, NamedTuple

from llmchat.core.engine.gpu.kernels.rows import Row, Strided
from llmchat.core.engine.gpu.kernels.target import Pointer, Target
from llmchat.core.engine.kernels import formulas
from llmchat.core.engine.kernels.value import I32, Value

THREADS = 256
TILE = 4  # words that describe a tile: its expert, where its pairs start in the lists, their count, and a spare one


class Routing(NamedTuple):
    """How experts are chosen, and where the choices go. All but the first four are buffers, or pointers in a kernel."""

    expert_count: int
    chosen: int
    scoring: str
    normalised: bool
    bias: Any
    scales: Any
    experts: Any  # of each pair
    weights: Any  # of each pair


class ExpertLists(NamedTuple):
    """The pairs of each expert, cut into tiles for the products."""

    header: Any  # the number of tiles, and then the tiles
    pairs: Any  # each expert has room for all the tokens of a pass
    room: int

    def tile(self, index: Value) -> tuple[Value, Pointer, Value]:
        """Return a tile's expert, its pairs and their count, which is 0 past the last tile."""
        expert, start, count, _ = (self.header + TILE + index * TILE).words(TILE)
        return expert, self.pairs + start, count.where(index.compare("<", self.header.word()), 0)


def _own_experts(g: Target, count: int) -> list[tuple[Value, Value]]:
    """Return a thread's experts, each with whether it is real; if not, it stands for the last."""
    numbers = (g.thread + first for first in range(0, count, THREADS))
    return [(number.at_most(count - 1), number.compare("<", count)) for number in numbers]


def choose(g: Target, line: Value, table: Pointer, count_at: int, scores: Strided, routing: Routing) -> None:
    """Find a token's experts. They are valid and distinct whatever the scores are, NaN included."""
    token, own = g.workgroup(0), _own_experts(g, routing.expert_count)
    with g.when(token.compare("<", (table + count_at).word())):
        g.await_inputs()
        weights = [(scores.row(token) + expert).float() for expert, _ in own]
        if routing.scoring == "softmax":
            (peak,) = g.across([reduce(Value.at_least, weights)], Value.at_least, THREADS)
            weights = [g.exp(score - peak).where(real, 0.0) for score, (_, real) in zip(weights, own, strict=True)]
            (total,) = g.across([reduce(operator.add, weights)], operator.add, THREADS)
            weights = [weight / total for weight in weights]
        else:
            weights = [formulas.times_sigmoid(g, score.like(1.0), score) for score in weights]

        # An expert's rank is the number of those that beat it. As integers, any floats are in a strict order.
        keys, own_keys = g.shared("keys", len(own) * THREADS), []
        for index, (weight, (expert, real)) in enumerate(zip(weights, own, strict=True)):
            bits = (weight + (routing.bias + expert).float() if routing.bias else weight).view(I32)
            own_keys.append(bits ^ bits.shift_signed(31) >> 1)
            (keys + g.thread + index * THREADS).store(own_keys[-1].where(real, -(2**31)))
        g.barrier()
        ranks = [g.variable(g.constant(0)) for _ in own]
        for first in g.loop(0, routing.expert_count, 16):
            others = [key for four in range(0, 16, 4) for key in (keys + first + four).words(4)]
            for rank, key, (expert, _) in zip(ranks, own_keys, own, strict=True):
                beaten = (
                    other.compare(">", key) | other.compare("==", key) & (first + i).compare("<", expert)
                    for i, other in enumerate(others)
                )
                rank.value = sum((g.constant(1).where(one, 0) for one in beaten), rank.value)

        taken = [real & rank.value.compare("<", routing.chosen) for rank, (_, real) in zip(ranks, own, strict=True)]
        if routing.normalised:
            (total,) = g.across(
                [reduce(operator.add, map(Value.where, weights, taken, [0.0] * len(own)))], operator.add, THREADS
            )
            weights = [weight / total for weight in weights]
        for weight, rank, is_taken, (expert, _) in zip(weights, ranks, taken, own, strict=True):
            with g.when(is_taken):
                pair = token * routing.chosen + rank.value
                (routing.experts + pair).store(expert)
                (routing.weights + pair).store(weight * (routing.scales + expert).float() if routing.scales else weight)


def make_lists(
    g: Target, line: Value, table: Pointer, count_at: int, routing: Routing, lists: ExpertLists, tile_size: int
) -> None:
    """List each expert's pairs, and cut the lists into tiles. There is one workgroup."""
    own, pair_count = _own_experts(g, routing.expert_count), (table + count_at).word() * routing.chosen
    sizes, tile_counts = [g.variable(g.constant(0)) for _ in own], g.shared("keys", len(own) * THREADS)
    g.await_inputs()
    for first in g.loop(0, pair_count, 16):
        chosen = [expert for four in range(0, 16, 4) for expert in (routing.experts + first + four).words(4)]
        for size, (expert, real) in zip(sizes, own, strict=True):
            for i, other in enumerate(chosen):
                with g.when(real & other.compare("==", expert) & (first + i).compare("<", pair_count)):
                    (lists.pairs + expert * lists.room + size.value).store(first + i)
                    size.value += 1
    for index, size in enumerate(sizes):
        (tile_counts + g.thread + index * THREADS).store((size.value + tile_size - 1) // tile_size)
    g.barrier()

    for size, (expert, real) in zip(sizes, own, strict=True):
        tile = g.variable(g.constant(0))  # first, the tiles of all the experts before it
        for first in g.loop(0, expert, 16):
            counts = [count for four in range(0, 16, 4) for count in (tile_counts + first + four).words(4)]
            tile.value = sum(
                (count.where((first + i).compare("<", expert), 0) for i, count in enumerate(counts)), tile.value
            )
        for start in g.loop(0, size.value, tile_size):
            count = (size.value - start).at_most(tile_size)
            (lists.header + TILE + tile.value * TILE).store(expert, expert * lists.room + start, count, count)
            tile.value += 1
        with g.when(real & expert.compare("==", routing.expert_count - 1)):
            lists.header.store(tile.value)


def combine(row: Row, out: Strided, results: Strided, routing: Routing) -> None:
    """A step of a row: add up the results of the token's pairs, by their weights."""
    totals = [[row.g.constant(0.0)] * 4 for _ in row.columns]
    for rank in range(routing.chosen):
        pair = row.token * routing.chosen + rank
        weight, own = (routing.weights + pair).float(), results.row(pair)
        for column, four in zip(row.columns, totals, strict=True):
            four[:] = map(row.g.fma, (own + column).floats(4), [weight] * 4, four.copy())
    row[out] = totals
