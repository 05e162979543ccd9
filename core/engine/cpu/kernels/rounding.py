"""Rounding a matrix product's input to integers, in blocks as long as those of the weights.

A rounded block is its quants, the steps if it has any, each group's sum, and the scale. If the weights have a zero,
a sum is multiplied by it already, and starts the group's dot product. Otherwise it is for the weights' offset.
Tokens come in tiles, [tile][block][token], which is the order that a product reads them in.

Steps let AVX2 multiply full bytes, though it adds products up in shorts. Every four columns that meet in a short
are rounded with a step of their own, an integer, chosen so that no weights can overflow it. The instruction that
widens shorts multiplies by the step for nothing. Small numbers get small steps, so this is no coarser than bytes.
"""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, reduce

import numpy as np

from llmchat.core.engine.cpu.kernels.jit import Bytes, Floats, Kernel, intrinsic
from llmchat.core.engine.cpu.kernels.simd.target import ISA
from llmchat.core.engine.cpu.kernels.strip import StripBlock
from llmchat.core.engine.kernels.formats import Format
from llmchat.core.engine.kernels.formulas import BYTE_MAX, TINY, rounding_scales
from llmchat.core.engine.kernels.value import F32, I8, I16, I32, ROUNDER, Address, Index, Type, Value, join, loop

TILE = ISA.tokens
SHORT_MAX = 32767
# What the quants of one sign in a short add up to before rounding, which adds at most 2. Times 255 that still fits,
# and four equal numbers stay exact.
QUAD_SUM = 124
# By a block's columns. A block's dot product must fit a word, and long blocks have group scales of up to 32 besides.
LARGEST_STEP = {32: 4096, 256: 16}


@dataclass(frozen=True)
class Rounding:
    """The form in which a format's weights meet their input."""

    bytes: int  # of one number: 1 where the CPU can multiply bytes, else 2; 4 is an unrounded float
    columns: int
    group: int
    zero: int
    transposed: bool  # whether each sixteen columns go as 0, 4, 8, 12, 1, 5 and so on

    @classmethod
    def of(cls, format: Format) -> "Rounding":
        integer_bytes = 1 if ISA.multiplies_bytes else 2
        size = 4 if format.bits == 32 else integer_bytes
        zero = StripBlock.lift if format.bits == 8 else format.zero
        return cls(size, format.columns, format.group, zero, transposed=format.codebook is not None)

    @property
    def name(self) -> str:
        """The suffix for the name of a kernel or a buffer that is made for this form."""
        return f"{self.bytes}-{self.columns}-{self.group}-{self.zero}-{self.transposed:d}"

    @property
    def stepped(self) -> bool:
        """Whether the weights are full bytes, for a CPU that adds their products up in shorts."""
        return ISA.partial == I16 and self.zero == StripBlock.lift

    @property
    def words(self) -> int:
        """The number of words in a group's quants."""
        return self.group * self.bytes // 4

    @property
    def dot(self) -> Type:
        """The type of a dot product that is under way."""
        return I32 if self.stepped else {1: ISA.partial, 2: I32, 4: F32}[self.bytes]

    @property
    def _sums_start(self) -> int:
        return self.columns * self.bytes + (self.columns // 2 if self.stepped else 0)

    @property
    def size(self) -> int:
        return self._sums_start + 4 * (self.columns // self.group + 1)

    def load(self, floats: Address, count: int) -> Value:
        """Load the input's next numbers, in the order of the weights."""
        x = floats.load(F32, count)
        return x.pick(np.arange(count).reshape(-1, 4, 4).swapaxes(1, 2).ravel().tolist()) if self.transposed else x

    def quants(self, block: Address, group: Index) -> Address:
        return block + group * (self.group * self.bytes)

    def steps(self, block: Address, group: Index) -> Address:
        return block + self.columns + group * (self.group // 2)

    def sums(self, block: Address, word: Index) -> Address:
        """Locate the groups' sums. Each has a word, or a short if the block is long and the weights have no zero."""
        return block + self._sums_start + word * 4

    def scale(self, block: Address) -> Address:
        return block + (self.size - 4)


def nearest(x: Value) -> Value:
    return (x + ROUNDER).view(I32) - x.like(ROUNDER).view(I32)


def _peak(sizes: list[Value]) -> Value:
    """Return the largest magnitude. Compared as integers, NaN is the largest, so it reaches the scale."""
    return reduce(Value.at_least, (size.view(I32) & 0x7FFFFFFF for size in sizes)).fold(Value.at_least).view(F32)


def _round_plainly(form: Rounding, source: Address, target: Address) -> None:
    # In shorts, a block's dot product must fit a word, and a group's sum a short.
    largest = BYTE_MAX if form.bytes == 1 else 2.0**18 / form.columns - 1
    peak = _peak([(source + 4 * start).load(F32, 16) for start in range(0, form.columns, 16)])
    scale, inverse = rounding_scales(peak, largest)
    form.scale(target).store(scale)
    for group in loop(source.integer(form.columns // form.group)):
        quants = nearest(form.load(source + group * (4 * form.group), form.group) * inverse)
        # Weights become shorts as a word's even bytes, then its odd ones.
        order = (start + i for start in range(0, form.group, 4) for i in (0, 2, 1, 3))
        form.quants(target, group).store(quants.to(I8) if form.bytes == 1 else quants.to(I16).pick(order))
        four = reduce(operator.add, quants.split(4))
        if form.zero and form.dot == I16:  # one short for each half of the words
            halves = join([four.pick([i]) + four.pick([i + 1]) for i in (0, 2)])
            form.sums(target, group).store((halves * -form.zero).to(I16))
        elif form.zero:
            form.sums(target, group).store(four.fold(operator.add) * -form.zero)
        elif form.columns > form.group:
            (form.sums(target, 0) + group * 2).store(four.fold(operator.add).to(I16))
        else:
            form.sums(target, 0).store(four.fold(operator.add))


def _quad_sizes(x: Value) -> Value:
    """Return each column's larger sum of one sign in its short. Columns 0, 1, 4, 5 share one, as do 2, 3, 6, 7."""

    def quad_sums(x: Value) -> Value:
        pairs = x + x.pick(i ^ 1 for i in range(x.lanes))
        return pairs + pairs.pick(i ^ 4 for i in range(x.lanes))

    return quad_sums(x.at_least(0.0)).at_least(quad_sums((-x).at_least(0.0)))


def _round_in_steps(form: Rounding, source: Address, target: Address) -> None:
    largest = LARGEST_STEP[form.columns]
    peak = _peak([_quad_sizes(form.load(source + 4 * start, 16)) for start in range(0, form.columns, 16)])
    form.scale(target).store(peak / (QUAD_SUM * largest))
    inverse = peak.like(largest) / peak.at_least(TINY)
    for group in loop(source.integer(form.columns // form.group)):
        x = form.load(source + group * (4 * form.group), form.group) * inverse
        steps = nearest(_quad_sizes(x) + 0.5).at_least(1).at_most(largest)
        quants = nearest(x * QUAD_SUM / steps.to(F32))
        form.quants(target, group).store(quants.to(I8))
        form.steps(target, group).store(steps.pick(i for i in range(form.group) if i % 8 in (0, 2)).to(I16))
        form.sums(target, group).store((quants * steps).fold(operator.add) * -form.zero)


@cache
def row_rounder(form: Rounding) -> Callable[..., None]:
    """Return the intrinsic that rounds part of a token's row, for any kernel that makes a product's input."""

    @intrinsic()
    def round_blocks(source: Address, out: Address, token: Value, first: Value, count: Value, blocks: Value) -> None:
        """Round `count` blocks of floats, at least one, which start at block `first` of a row of `blocks`."""
        tile, place = divmod(token, TILE)
        for block in loop(count):
            floats = source + block * (4 * form.columns)
            target = out + ((tile * blocks + first + block) * TILE + place) * form.size
            if form.bytes == 4:
                target.store(floats.load(F32, form.columns))
            elif form.stepped:
                _round_in_steps(form, floats, target)
            else:
                _round_plainly(form, floats, target)

    return round_blocks


@cache
def rounding_kernel(form: Rounding) -> Kernel:
    round_blocks, columns = row_rounder(form), form.columns

    def round_row(token: int, scratch: Bytes, x: Floats, out: Bytes, blocks: int) -> None:
        round_blocks(x + token * blocks * columns, out, token, 0, blocks, blocks)

    return Kernel(round_row, f"-{form.name}")
