"""Rounding a matrix product's input to integers, in blocks as long as those of the weights.

A rounded block is its quants, a word for each group, and the scale. The word is what the weights' zero takes off
the group's dot product or, if they have no zero, the float that their offset multiplies: the group's sum.
Tokens come in tiles, [tile][block][token], which is the order that a product reads them in.
"""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, reduce

from llmchat.core.engine.kernels.formats import Format
from llmchat.core.engine.kernels.jit import Bytes, Floats, Kernel, intrinsic
from llmchat.core.engine.kernels.simd.target import ISA
from llmchat.core.engine.kernels.simd.vector import F32, I8, I16, I32, ROUNDER, Address, Index, Type, Value, join, loop

TILE = ISA.tokens


@dataclass(frozen=True)
class Rounding:
    """The form in which a format's weights meet their input."""

    bytes: int  # of one number: 1 where the CPU can multiply such weights as bytes, else 2; 4 is an unrounded float
    columns: int
    group: int
    zero: int

    @classmethod
    def of(cls, format: Format) -> "Rounding":
        size = 4 if format.bits == 32 else 1 if format.bits <= ISA.byte_bits else 2
        lifted = size == 1 and format.bits == 8 and ISA.unsigned_weights
        return cls(size, format.columns, format.group, 128 if lifted else format.zero)

    @property
    def name(self) -> str:
        """For the name of a kernel that is made for this form."""
        return f"{self.bytes}-{self.columns}-{self.group}-{self.zero}"

    @property
    def size(self) -> int:
        return self.columns * self.bytes + 4 * (self.columns // self.group + 1)

    @property
    def partial(self) -> Type:
        """The type of a dot product that is under way."""
        return {1: ISA.partial, 2: I32, 4: F32}[self.bytes]

    def quants(self, block: Address, group: Index) -> Address:
        return block + group * (self.group * self.bytes)

    def word(self, block: Address, group: Index) -> Address:
        return block + self.columns * self.bytes + group * 4

    def scale(self, block: Address) -> Address:
        return block + (self.size - 4)


@cache
def row_rounder(form: Rounding) -> Callable[..., None]:
    """The intrinsic that rounds part of a token's row, for any kernel that makes a product's input."""
    largest = 127.0 if form.bytes == 1 else 2.0**18 / form.columns - 1  # a block's dot product must fit a word
    columns, size, groups = form.columns, form.size, form.columns // form.group

    def round_block(source: Address, target: Address) -> None:
        if form.bytes == 4:
            target.store(source.load(F32, columns))
            return
        # Compared as integers, NaN is the largest, so it reaches the scale instead of vanishing.
        sizes = ((source + 4 * start).load(I32, 16) & 0x7FFFFFFF for start in range(0, columns, 16))
        peak = reduce(Value.at_least, sizes).fold(Value.at_least).view(F32)
        scale, inverse = peak / largest, peak.like(largest) / peak.at_least(1e-30)
        form.scale(target).store(scale)
        for group in loop(source.integer(groups)):
            x = (source + group * (4 * form.group)).load(F32, form.group)
            quants = (x * inverse + ROUNDER).view(I32) - 0x4B400000
            # Weights become shorts as a word's even bytes, then its odd ones.
            order = (start + i for start in range(0, form.group, 4) for i in (0, 2, 1, 3))
            form.quants(target, group).store(quants.to(I8) if form.bytes == 1 else quants.to(I16).pick(order))
            four = reduce(operator.add, quants.split(4))
            if not form.zero:
                word = four.fold(operator.add).to(F32) * scale
            elif form.partial == I16:  # one short for each half of the words
                word = (join([four.pick([i]) + four.pick([i + 1]) for i in (0, 2)]) * -form.zero).to(I16)
            else:
                word = four.fold(operator.add) * -form.zero
            form.word(target, group).store(word)

    @intrinsic()
    def round_blocks(source: Address, out: Address, token: Value, first: Value, count: Value, blocks: Value) -> None:
        """`source` has the floats of `count` blocks, at least one, from block `first` of a row of `blocks`."""
        tile, place = divmod(token, TILE)
        for block in loop(count):
            round_block(source + block * (4 * columns), out + ((tile * blocks + first + block) * TILE + place) * size)

    return round_blocks


@cache
def rounding_kernel(form: Rounding) -> Kernel:
    round_blocks, columns = row_rounder(form), form.columns

    def round_row(token: int, scratch: Bytes, x: Floats, out: Bytes, blocks: int) -> None:
        round_blocks(x + token * blocks * columns, out, token, 0, blocks, blocks)

    return Kernel(round_row, f"-{form.name}")
