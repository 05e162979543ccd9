"""Rounding a matrix product's input to integers, 32 numbers at a time.

A rounded block is its 32 quants, then four floats: their scale, and the sums of the rounded numbers over the
first half, the second half and the whole. A weight's offset multiplies such a sum. Floats are not rounded.
"""

import operator
from dataclasses import dataclass
from functools import cache

from llmchat.core.kernels.jit import Bytes, Floats, Kernel, intrinsic
from llmchat.core.kernels.simd.vector import F32, I8, I16, I32, Address, Value

BLOCK = 32
ROUNDER = 1.5 * 2**23  # adding this leaves a float's nearest integer in its low bits


@dataclass(frozen=True)
class Precision:
    bytes: int  # of one number

    @property
    def size(self) -> int:
        return BLOCK * self.bytes + (0 if self == FLOAT else 16)

    def scale(self, block: Address) -> Value:
        return (block + BLOCK * self.bytes).load(F32)

    def sum(self, block: Address, start: int, count: int) -> Value:
        return (block + BLOCK * self.bytes + (12 if count == BLOCK else 4 + start // 4)).load(F32)


BYTE, SHORT, FLOAT = Precision(1), Precision(2), Precision(4)


@cache
def rounding_kernel(precision: Precision) -> Kernel:
    largest = 2.0 ** (8 * precision.bytes - 1) - 1

    @intrinsic()
    def round_block(source: Address, target: Address) -> None:
        x = source.load(F32, BLOCK)
        # Compared as integers, NaN is the largest, so it reaches the scale instead of vanishing.
        peak = (x.view(I32) & 0x7FFFFFFF).fold(Value.at_least).view(F32)
        scale = peak / largest
        quants = (x * (peak.like(largest) / peak.at_least(1e-30)) + ROUNDER).view(I32) - 0x4B400000
        if precision == BYTE:
            target.store(quants.to(I8))
        else:  # weights become shorts as a word's even bytes, then its odd ones
            target.store(quants.to(I16).pick(start + i for start in range(0, BLOCK, 4) for i in (0, 2, 1, 3)))
        first, second = (half.fold(operator.add) for half in quants.split(BLOCK // 2))
        for index, number in enumerate([scale, *(n.to(F32) * scale for n in (first, second, first + second))]):
            (target + BLOCK * precision.bytes + 4 * index).store(number)

    size = precision.size

    def round_row(token: int, scratch: Bytes, x: Floats, out: Bytes, blocks: int) -> None:
        for block in range(token * blocks, (token + 1) * blocks):
            round_block(x + block * BLOCK, out + block * size)

    return Kernel(round_row, f"-{precision.bytes}")
