"""The mixers that carry a state from token to token: the gated delta net, and the short convolution.

A workgroup takes one part of the channels through the moves of one span. Each thread keeps its share of the state in
registers. In a layer's buffer, a state or a note is [part][number][thread].
"""

import math
import operator
from collections.abc import Callable, Iterator
from functools import reduce
from typing import Any, NamedTuple

from llmchat.core.engine.gpu.kernels.rows import Strided
from llmchat.core.engine.gpu.kernels.tables import RUNS_START, SPAN_COUNT
from llmchat.core.engine.gpu.kernels.target import Mutable, Pointer, Target
from llmchat.core.engine.kernels import formulas
from llmchat.core.engine.kernels.tables import FROM_NOTE, IN_SCRATCH, MOVE, TARGET
from llmchat.core.engine.kernels.value import Value


class Shares(NamedTuple):
    """How a mixer's state and notes are shared out."""

    parts: int
    threads: int
    state: int  # floats for each thread
    note: int

    @classmethod
    def of_convolution(cls, width: int, taps: int) -> "Shares":
        threads = math.gcd(width, 256)
        return cls(width // threads, threads, taps - 1, 1)

    @classmethod
    def of_delta_net(cls, heads: int, key_size: int, value_size: int, taps: int) -> "Shares":
        """A part is a value head, and a thread has a column of its state. Each head convolves q and k for itself."""
        channels = 2 * -(-key_size // value_size) + 1
        return cls(heads, value_size, channels * (taps - 1) + key_size, channels + 2)


class Memory(NamedTuple):
    """Where a layer's states and notes are. The first three are buffers, which a kernel gets as pointers."""

    table: Any
    states: Any
    notes: Any
    shares: Shares


class DeltaShape(NamedTuple):
    key_heads: int
    key_size: int
    tiled: bool
    taps: int


def _moves(
    g: Target, part: Value, memory: Memory, state: list[Mutable], from_row: Callable[[Value], list[Value]]
) -> Iterator[tuple[list[Value], Value]]:
    """Loop over the span's moves, and yield each token's input and its row. The body moves `state` on."""
    table, shares, span = memory.table, memory.shares, g.workgroup(0)

    def places(start: Pointer, handle: Value, count: int) -> list[Pointer]:
        own = start + ((handle - 1) * shares.parts + part) * (count * shares.threads) + g.thread
        return [own + index * shares.threads for index in range(count)]

    with g.when(span.compare("<", (table + SPAN_COUNT).word())):
        run = table + (table + RUNS_START).word() + span
        end, held = (run + 1).word(), g.variable(g.constant(IN_SCRATCH))
        g.await_inputs()
        for move in g.loop(run.word(), end, MOVE):
            source, target, row, note = (table + move).words(MOVE)
            with g.when(source.compare("!=", held.value)):
                for number, place in zip(state, places(memory.states, source, len(state)), strict=True):
                    number.value = place.float()
            inputs, noted = (
                [g.variable(value) for value in from_row(row.at_least(0))],
                places(memory.notes, note, shares.note),
            )
            with g.when(row.compare("==", FROM_NOTE)):
                for number, place in zip(inputs, noted, strict=True):
                    number.value = place.float()
            with g.when(row.compare("!=", FROM_NOTE) & note.compare("!=", 0)):
                for number, place in zip(inputs, noted, strict=True):
                    place.store(number.value)

            yield [number.value for number in inputs], row

            held.value, is_last = target, (move + MOVE).compare("==", end)
            leaves = is_last | (table + (move + MOVE).at_most(end - MOVE) + TARGET).word().compare("!=", target)
            with g.when(target.compare("!=", IN_SCRATCH) & leaves):
                for number, place in zip(state, places(memory.states, target, len(state)), strict=True):
                    place.store(number.value)


def _convolve(g: Target, x: Value, earlier: list[Mutable], taps: list[Value]) -> Value:
    """Return one channel's output, while `x` joins its earlier inputs. Both lists have the oldest first."""
    inputs = [*(number.value for number in earlier), x]
    for number, later in zip(earlier, inputs[1:], strict=True):
        number.value = later
    return reduce(lambda total, pair: g.fma(pair[0], pair[1], total), zip(inputs, taps, strict=True), g.constant(0.0))


def short_convolution(g: Target, part: Value, memory: Memory, bcx: Strided, taps: Pointer, out: Strided) -> None:
    """Set out = c * convolution(b * x)."""
    width, channel = memory.shares.parts * g.threads, part * g.threads + g.thread
    earlier = [g.variable(g.constant(0.0)) for _ in range(memory.shares.state)]
    own_taps = [(taps + channel + age * width).float() for age in range(len(earlier) + 1)]

    def from_row(row: Value) -> list[Value]:
        return [(bcx.row(row) + channel).float() * (bcx.row(row) + channel + 2 * width).float()]

    for (x,), row in _moves(g, part, memory, earlier, from_row):
        result = _convolve(g, x, earlier, own_taps)
        with g.when(row.compare("!=", FROM_NOTE)):
            (out.row(row) + channel).store(result * (bcx.row(row) + channel + width).float())


def delta_net(
    g: Target, head: Value, memory: Memory, shape: DeltaShape, inputs: tuple[Strided, Strided, Strided],
    taps: Pointer, decay_rate: Pointer, decay_bias: Pointer, out: Strided,
) -> None:  # fmt: skip
    heads, size, keys = memory.shares.parts, shape.key_size, shape.key_heads * shape.key_size
    key_head = head % shape.key_heads if shape.tiled else head // (heads // shape.key_heads)
    own = [g.thread + first for first in range(0, size, g.threads)]  # the thread's numbers of q, and of k
    queries = [key_head * size + index.at_most(size - 1) for index in own]
    channels = [*queries, *(query + keys for query in queries), head * g.threads + g.thread + 2 * keys]
    channel_count = 2 * keys + heads * g.threads
    own_taps = [[(taps + channel + age * channel_count).float() for age in range(shape.taps)] for channel in channels]
    earlier = [[g.variable(g.constant(0.0)) for _ in range(shape.taps - 1)] for _ in channels]
    column = [g.variable(g.constant(0.0)) for _ in range(size)]
    room = len(own) * g.threads
    q, k = g.shared("q_and_k", 2 * room), g.shared("q_and_k", 2 * room) + room

    def from_row(row: Value) -> list[Value]:
        qkv, strength, decay = (rows.row(row) for rows in inputs)
        return [*((qkv + channel).float() for channel in channels), (strength + head).float(), (decay + head).float()]

    for (*numbers, strength, decay), row in _moves(g, head, memory, [*sum(earlier, []), *column], from_row):  # noqa: RUF017
        convolved = (_convolve(g, *each) for each in zip(numbers, earlier, own_taps, strict=True))
        *q_and_k, v = (formulas.times_sigmoid(g, x, x) for x in convolved)
        own_q, own_k = (
            [x.where(i.compare("<", size), 0.0) for x, i in zip(half, own, strict=True)]
            for half in (q_and_k[: len(own)], q_and_k[len(own) :])
        )
        products = [
            reduce(operator.add, map(operator.mul, a, b)) for a, b in ((own_q, own_q), (own_k, own_k), (own_q, own_k))
        ]
        q_squares, k_squares, overlap = g.across(products, operator.add, g.threads)
        q_factor, k_factor = formulas.length_factor(g, q_squares, size), formulas.length_factor(g, k_squares, 1.0)
        g.barrier()
        for index, q_number, k_number in zip(own, own_q, own_k, strict=True):
            (q + index).store(q_number * q_factor)
            (k + index).store(k_number * k_factor)
        g.barrier()

        old = [number.value for number in column]
        gates = formulas.delta_gates(g, strength, decay, (decay_rate + head).float(), (decay_bias + head).float())
        error, output = formulas.delta_rule(
            g, v, _dot(g, old, k), _dot(g, old, q), overlap * q_factor * k_factor, *gates
        )
        with g.when(row.compare("!=", FROM_NOTE)):
            (out.row(row) + head * g.threads + g.thread).store(output)
        g.barrier()  # so that the compiler loads k anew, instead of keeping all of it in registers
        for first in range(0, size, 4):
            for i, key in enumerate((k + first).floats(4), first):
                column[i].value = g.fma(old[i], gates[1], error * key)


def _dot(g: Target, column: list[Value], x: Pointer) -> Value:
    totals = [g.constant(0.0)] * 4
    for first in range(0, len(column), 4):
        totals = list(map(g.fma, column[first : first + 4], (x + first).floats(4), totals))
    return totals[0] + totals[1] + (totals[2] + totals[3])
