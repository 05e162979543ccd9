"""The inside of a product: how a team of 32 threads multiplies a strip of 32 rows by a few tokens.

A thread decodes a chunk of columns into its registers once, and then goes through the tokens.
"""

from collections.abc import Callable
from functools import reduce
from typing import NamedTuple

from llmchat.core.engine.gpu.kernels import rounded
from llmchat.core.engine.gpu.kernels.ptx import Ptx
from llmchat.core.engine.gpu.kernels.target import Pointer, Target
from llmchat.core.engine.kernels.block import EACH_BYTE, Block
from llmchat.core.engine.kernels.formats import Format
from llmchat.core.engine.kernels.value import F32, Index, Value

STRIP = 32  # rows that are interleaved
TEAM = 32  # threads


class RowsBlock(Block):
    """A block of weights for one row, or as vectors for several neighbouring ones. Only whole words can be loaded."""

    def __init__(self, start: Pointer, format: Format, row: Value, rows: int) -> None:
        self._g, self._row, self._rows, self._fields = start.g, row, rows, {}
        for name, size in format.layout.items():
            self._fields[name], start = start, start + size * STRIP // 4

    def byte(self, field: str) -> Value:
        return self._pieces(field, 0, 1)

    def short(self, field: str, index: Index = 0) -> Value:
        return self._pieces(field, index * 2, 2)

    def half(self, field: str, index: Index = 0) -> Value:
        return self._g.from_half(self.short(field, index))

    def word(self, field: str, offset: Index = 0) -> Value:
        return self._pieces(field, offset, 4)

    def look_up(self, table: list[int], indices: Value) -> Value:
        return Value.of_lanes([self._g.look_up_bytes(table, lane) for lane in indices.all_lanes()])

    def gather(self, entries: list[int], indices: Value) -> Value:
        table = self._g.table
        return Value.of_lanes([table(entries, i & 0xFFFF) | table(entries, i >> 16) << 16 for i in indices.all_lanes()])

    def _pieces(self, field: str, offset: Index, size: int) -> Value:
        word, first_byte = divmod(self._row * size, 4)
        words = (self._fields[field] + word + offset * (STRIP // 4)).words(max(1, self._rows * size // 4))
        if size == 4:
            return Value.of_lanes(words)
        places = (divmod(row * size, 4) for row in range(self._rows))
        return Value.of_lanes([words[i] >> (first_byte + at) * 8 & (1 << 8 * size) - 1 for i, at in places])


class Group(NamedTuple):
    """Decoded weights of 16 or 32 columns: weight = scale * signed byte + offset."""

    words: list[Value]
    scale: Value
    offset: Value | None


class DotTile:
    """Each thread has one row, and takes one token at a time. Any card can do this."""

    rows, tokens = 1, 1  # for a thread, and for a step of the team

    def __init__(self, g: Target, lane: Value) -> None:
        self.g, self.first_row = g, lane
        self.own_tokens: list[Index] = [0]  # which of a step's tokens the thread gets results for
        self.input_token: Index = 0  # and which one's bytes it loads
        self.own_words: list[Index] = [0, 1, 2, 3]  # of each sixteen columns

    def input_words(self, x: rounded.Input, first_block: Value, block: int) -> list[Value]:
        return x.words(first_block, block)

    def dots(self, weights: list[Value], inputs: list[Value]) -> list[Value]:
        pairs = zip(weights, inputs, strict=True)
        return [reduce(lambda total, pair: self.g.dot_bytes(pair[0], pair[1], total), pairs, self.g.constant(0))]


class TensorTile:
    """Four threads share four rows, and the tensor cores take eight tokens at a time."""

    rows, tokens = 4, 8

    def __init__(self, g: Ptx, lane: Value) -> None:
        quad, self._place = divmod(lane, 4)
        self.g, self.first_row = g, quad * self.rows
        self.own_tokens: list[Index] = [self._place * 2, self._place * 2 + 1]
        self.input_token: Index = quad
        self.own_words: list[Index] = [self._place]

    def input_words(self, x: rounded.Input, first_block: Value, block: int) -> list[Value]:
        return x.two_words(first_block, block, self._place)

    def dots(self, weights: list[Value], inputs: list[Value]) -> list[Value]:
        results, zeros = [], [self.g.constant(0)] * 4
        for row in range(0, self.rows, 2):  # the tensor cores see these two as their rows `quad` and `quad + 8`
            results += self.g.multiply_fragments([w.lane(row + i) for w in weights for i in (0, 1)], inputs, zeros)
        return [Value.of_lanes(results[token::2]) for token in (0, 1)]


Tile = DotTile | TensorTile
Multiply = Callable[[Callable[[Index], Value]], list[Value]]  # from the numbers of a step's inputs to the thread's sums


def quantised_chunk(
    tile: Tile, format: Format, blocks: list[Block], x: Pointer, columns: int, first: Value
) -> Multiply:
    """Decode the blocks, which start at the column `first`. Returns what multiplies them by a step's tokens."""
    g, groups = tile.g, [_group(tile, format, block, group) for block in blocks for group in range(format.groups)]
    first_block, per_block = first // rounded.BLOCK, rounded.BLOCK // format.group

    def multiply(input_number: Callable[[Index], Value]) -> list[Value]:
        source = rounded.Input(x, columns, input_number(tile.input_token))
        own = [rounded.Input(x, columns, input_number(token)) for token in tile.own_tokens]
        totals = [groups[0].scale.like(0.0)] * len(own)
        for block in range(len(groups) // per_block):
            words, shares = tile.input_words(source, first_block, block), [groups[0].scale.like(0.0)] * len(own)
            steps, sums = zip(*(each.factors(first_block, block).floats(2) for each in own), strict=True)
            for index, group in enumerate(groups[block * per_block :][:per_block]):
                inputs = words[index * len(group.words) :][: len(group.words)]
                for token, dot in enumerate(tile.dots(group.words, inputs)):
                    shares[token] = g.fma(dot.to(F32), group.scale, shares[token])
                if group.offset:
                    if per_block > 1:  # the input has sums only for whole blocks
                        sums = tuple(dot.to(F32) for dot in tile.dots([w.like(EACH_BYTE) for w in group.words], inputs))
                    shares = [g.fma(group.offset, total, share) for total, share in zip(sums, shares, strict=True)]
            totals = [g.pin(g.fma(*operands)) for operands in zip(shares, steps, totals, strict=True)]
        return totals

    return multiply


def float_chunk(tile: Tile, format: Format, blocks: list[Block], x: Pointer, columns: int, first: Value) -> Multiply:
    """Do as `quantised_chunk` does, for weights that are floats. Their input is not rounded."""
    assert format.quants
    weights = [format.quants(block, column) for block in blocks for column in range(format.columns)]

    def multiply(input_number: Callable[[Index], Value]) -> list[Value]:
        start, totals = x + input_number(0) * columns + first, [tile.g.constant(0.0)] * 4
        for column in range(0, len(weights), 4):
            totals = list(map(tile.g.fma, weights[column : column + 4], (start + column).floats(4), totals))
        a, b, c, d = map(tile.g.pin, totals)
        return [tile.g.pin(a + b) + tile.g.pin(c + d)]

    return multiply


def _group(tile: Tile, format: Format, block: Block, group: int) -> Group:
    words: list[Value] = []
    for sixteen in range(group * format.group, (group + 1) * format.group, 16):
        if format.codebook:
            words += map(format.codebook(block, sixteen), tile.own_words)
        elif format.quants:
            words += [format.quants(block, word * 4 + sixteen) for word in tile.own_words]
    return Group([signed_quants(format, word) for word in words], *group_factors(format, block, group))


def signed_quants(format: Format, word: Value) -> Value:
    """Subtract the format's zero from four bytes at once. With the top bits set first, none borrows from the next."""
    return word + (128 - format.zero) * EACH_BYTE ^ 128 * EACH_BYTE if format.zero else word


def group_factors(format: Format, block: Block, group: int) -> tuple[Value, Value | None]:
    """Return a group's scale and its offset, if it has one."""
    scale, offset = format.scale(block), format.offset(block) if format.offset else None
    if format.group_scale:
        scale *= format.group_scale(block, group).to(F32)
    if offset and format.group_offset:
        offset *= format.group_offset(block, group).to(F32)
    return scale, offset
