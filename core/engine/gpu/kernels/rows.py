"""The small steps between the products. Any chain of them on rows of one width is fused into one kernel.

A workgroup takes one token. Each thread holds a few runs of four columns in its registers from step to step.
"""

import operator
from collections.abc import Callable
from functools import reduce
from typing import Any, NamedTuple

from llmchat.core.engine.gpu.kernels import rounded
from llmchat.core.engine.gpu.kernels.target import Combine, Pointer, Target
from llmchat.core.engine.kernels import formulas
from llmchat.core.engine.kernels.value import F32, I32, Index, Value

THREADS = 256
Four = list[Value]  # neighbouring columns


class Strided(NamedTuple):
    """A row of floats for each token."""

    start: Any  # a buffer, which a kernel gets as a pointer
    stride: int
    column: int = 0

    def row(self, token: Index) -> Pointer:
        start: Pointer = self.start
        return start + token * self.stride + self.column


class Geometry(NamedTuple):
    """How rows are shared out. A piece is what a step must see whole, such as a head or all that a norm covers."""

    width: int
    piece: int

    @property
    def threads_per_piece(self) -> int:
        return min(THREADS, 1 << (self.piece // 4 - 1).bit_length())

    @property
    def workgroups(self) -> int:
        return -(-self.width // self.piece * self.threads_per_piece // THREADS)


class Row:
    """One thread's share of a token's rows. A thread past their end repeats other columns, and stores nothing."""

    def __init__(self, g: Target, token: Value, line: Value, geometry: Geometry) -> None:
        self.g, self.token, self.width, self._span = g, token, geometry.width, geometry.threads_per_piece
        piece, lane = divmod(line * THREADS + g.thread, self._span)
        last_piece = geometry.width // geometry.piece - 1
        within = [lane * 4 + first for first in range(0, geometry.piece, 4 * self._span)]
        self.real = [piece.compare("<=", last_piece) & column.compare("<", geometry.piece) for column in within]
        self.columns = [piece.at_most(last_piece) * geometry.piece + at.at_most(geometry.piece - 4) for at in within]
        self._held: dict[Strided, list[Four]] = {}
        self._stores: dict[Strided, None] = {}

    def __getitem__(self, rows: Strided) -> list[Four]:
        if rows not in self._held:
            self._held[rows] = [(rows.row(self.token) + column).floats(4) for column in self.columns]
        return self._held[rows]

    def __setitem__(self, rows: Strided, values: list[Four]) -> None:
        self._held[rows], self._stores[rows] = values, None

    def combined(self, values: list[Four], combine: Combine = operator.add) -> Value:
        """Combine a whole piece, in a way that zeros do not change."""
        own = (reduce(combine, four).where(real, 0) for four, real in zip(values, self.real, strict=True))
        return self.g.across([reduce(combine, own)], combine, self._span)[0]

    def in_blocks(self, values: list[Four], combine: Combine) -> list[Value]:
        """Combine each 32 columns."""
        return self.g.across([reduce(combine, four) for four in values], combine, 8)

    def exchange(self, four: Four, distances: list[Value]) -> Four:
        """Return the numbers that are so many columns from each of the four, in other threads of the piece."""
        own = self.g.shared("exchange", 4 * THREADS) + self.g.thread * 4
        self.g.barrier()
        own.store(*four)
        self.g.barrier()
        return [(own + distance + i).float() for i, distance in enumerate(distances)]

    def write_back(self) -> None:
        for index, (column, real) in enumerate(zip(self.columns, self.real, strict=True)):
            with self.g.when(real):
                for rows in self._stores:
                    (rows.row(self.token) + column).store(*self._held[rows][index])


def each(function: Callable[..., Value], *values: list[Four]) -> list[Four]:
    """Apply a function column by column."""
    return [list(map(function, *fours)) for fours in zip(*values, strict=True)]


def magnitude_bits(number: Value) -> Value:
    """Compared as these integers, NaN is the largest, so it reaches a scale instead of vanishing."""
    return number.view(I32) & 0x7FFFFFFF


def four_bytes(quants: Four) -> Value:
    return reduce(operator.or_, ((quant & 255) << 8 * i for i, quant in enumerate(quants)))


def chain(g: Target, line: Value, count: Pointer, count_at: int, geometry: Geometry, steps: tuple[Any, ...]) -> None:
    """The kernel. Each step is one of the functions below, or one like them, with its arguments."""
    token = g.workgroup(0)
    with g.when(token.compare("<", (count + count_at).word())):
        g.await_inputs()
        row = Row(g, token, line, geometry)
        for function, *arguments in steps:
            function(row, *arguments)
        row.write_back()


def norm(row: Row, x: Strided, out: Strided, weight: Pointer, bias: Pointer | None, size: int, epsilon: float) -> None:
    values, weights = row[x], [(weight + column % size).floats(4) for column in row.columns]
    if bias:
        mean = row.combined(values) / size
        values = each(lambda number: number - mean, values)
    factor = formulas.norm_factor(row.g, row.combined(each(operator.mul, values, values)), size, epsilon)
    row[out] = each(lambda number, weight: number * factor * weight, values, weights)
    if bias:
        row[out] = each(operator.add, row[out], [(bias + column).floats(4) for column in row.columns])


def add(row: Row, x: Strided, other: Strided) -> None:
    row[x] = each(operator.add, row[x], row[other])


def scale(row: Row, x: Strided, factor: float | Strided) -> None:
    number = factor.row(row.token).float() if isinstance(factor, Strided) else factor
    row[x] = each(lambda value: value * number, row[x])


def clip(row: Row, x: Strided, out: Strided, low: float, high: float) -> None:
    row[out] = each(lambda value: value.at_least(low).at_most(high), row[x])


def activate(row: Row, x: Strided, activation: str, up: Strided | None) -> None:
    def function(gate: Value, factor: Value | None = None) -> Value:
        if activation == "exact gelu":
            return formulas.exact_gelu(row.g, gate)
        if activation == "clamped" and factor:
            gate, factor = formulas.clamped(gate, factor)
        result = formulas.activated(row.g, gate, *formulas.ACTIVATIONS[activation])
        return result * factor if factor else result

    row[x] = each(function, row[x], row[up]) if up else each(function, row[x])


def sigmoid_gate(row: Row, x: Strided, gate: Strided, one_for_all: bool) -> None:
    gates = [[gate.row(row.token).float()] * 4 for _ in row.columns] if one_for_all else row[gate]
    row[x] = each(lambda value, gate: formulas.times_sigmoid(row.g, value, gate), row[x], gates)


def rotate(row: Row, x: Strided, table: Strided, size: int, pairs: int, neighbours: bool) -> None:
    """Apply RoPE to heads of `size`, which are the pieces. A head is never more than four columns for a thread."""
    (own,), angles = row[x], table.row(row.token)
    columns = [row.columns[0] % size + i for i in range(4)]
    turning = [column.compare("<", 2 * pairs) for column in columns]
    firsts = [(column % 2).compare("==", 0) if neighbours else column.compare("<", pairs) for column in columns]
    if neighbours:
        partners = [own[i ^ 1] for i in range(4)]
    else:
        distances = [row.g.constant(pairs).where(first, -pairs) for first in firsts]
        partners = row.exchange(
            own, [d.where(turns & row.real[0], 0) for d, turns in zip(distances, turning, strict=True)]
        )
    result = []
    for value, partner, column, first, turns in zip(own, partners, columns, firsts, turning, strict=True):
        pair = (column // 2 if neighbours else column) % pairs
        cos, sin = (angles + pair).float(), (angles + pair + pairs).float()
        a, b = formulas.rotated(value.where(first, partner), partner.where(first, value), cos, sin)
        result.append(a.where(first, b).where(turns, value))
    row[x] = [result]


def round_to_bytes(row: Row, x: Strided, out: Pointer, columns: int, transposed: bool) -> None:
    """Make the input of a product with this many columns. A token's row may hold several such inputs."""
    g, values = row.g, row[x]
    if transposed:  # as the codebooks give their weights: word i of sixteen columns has i, i + 4, i + 8 and i + 12
        values = [row.exchange(four, [g.thread % 4 * -3 + 3 * i for i in range(4)]) for four in values]
    peaks = row.in_blocks(each(magnitude_bits, values), Value.at_least)
    scales = [formulas.rounding_scales(peak.view(F32), formulas.BYTE_MAX) for peak in peaks]
    quants = [[g.nearest(value * inverse) for value in four] for four, (_, inverse) in zip(values, scales, strict=True)]
    sums = row.in_blocks(quants, operator.add)
    for column, real, four, (step, _), total in zip(row.columns, row.real, quants, scales, sums, strict=True):
        own = rounded.Input(out, columns, row.token * (row.width // columns) + column // columns)
        block, word = divmod(column % columns // 4, 8)
        with g.when(real):
            own.store_word(block, word, four_bytes(four))
            with g.when(word.compare("==", 0)):
                own.factors(block).store(step, total.to(F32))
