"""The inside of every matrix product: one group of columns, for `ISA.rows` rows and a few tokens.

Each lane adds up its own row in column order, so a result does not depend on the batch or on the thread.
"""

from collections.abc import Callable
from dataclasses import dataclass

from llmchat.core.kernels.activations import BLOCK, BYTE, FLOAT, SHORT, Precision
from llmchat.core.kernels.block import Block
from llmchat.core.kernels.formats import Format
from llmchat.core.kernels.simd.target import ISA
from llmchat.core.kernels.simd.vector import F32, I16, I32, Address, Value

VECTOR = 4 * ISA.rows  # bytes


def precision_for(format: Format) -> Precision:
    """The form in which weights and inputs meet."""
    return FLOAT if format.bits == 32 else BYTE if ISA.byte_run(format.bits) else SHORT


@dataclass(frozen=True)
class Group:
    """Weights, ready to multiply. A word is fetched only when it is wanted, since registers are few."""

    word: Callable[[int], Value]
    words: int
    factors: Callable[[], list[Value]]  # the scale and the offset, as far as the format has them


def decode(format: Format, block: Block, start: int) -> Group:
    """The group that starts at this column of the block."""
    precision = precision_for(format)
    shifted = format.bits == 8 and precision == BYTE and ISA.unsigned_weights

    def word(index: int) -> Value:
        if precision == FLOAT:
            return format.quants(block, start + index)
        if precision == BYTE:
            quants = format.quants(block, start + 4 * index)
            return quants ^ 0x80808080 if shifted else quants
        shorts = format.quants(block, start + 4 * (index // 2)).view(I16)
        return (shorts if index % 2 else shorts << 8).shift_signed(8).view(I32)

    def factors() -> list[Value]:
        if format.scaling is None:
            return []
        scale, offset = format.scaling(block, start // format.group)
        if shifted:
            offset = scale * -128.0 if offset is None else offset - scale * 128.0
        return [scale] if offset is None else [scale, offset]

    return Group(word, format.group * precision.bytes // 4, factors)


def accumulate(format: Format, group: Group, start: int, inputs: list[Address], totals: list[Value]) -> list[Value]:
    """Add the group's share to each token's totals. `inputs` are blocks, and `start` is a column in them."""
    precision = precision_for(format)
    run = ISA.byte_run(format.bits) if precision == BYTE else BLOCK
    dots: list[Value] = []
    for first in range(0, group.words, run):
        parts: list[Value | None] = [None] * len(inputs)
        for index in range(first, min(first + run, group.words)):
            weights = ISA.pin(group.word(index))
            words = (weights.like((x + start * precision.bytes + 4 * index).load(weights.element)) for x in inputs)
            parts = [ISA.pin(_dot(precision, part, weights, x)) for part, x in zip(parts, words, strict=True)]
        done = [ISA.finish(part) if precision == BYTE else part for part in parts if part]
        dots = [a + b for a, b in zip(dots, done, strict=True)] if dots else done

    factors = group.factors()

    def add(total: Value, dot: Value, x: Address) -> Value:
        if not factors:
            return total + dot
        total = ISA.fma(dot.to(F32), factors[0] * precision.scale(x), total)
        return ISA.fma(factors[1], total.like(precision.sum(x, start, format.group)), total) if factors[1:] else total

    return [ISA.pin(add(*cell)) for cell in zip(totals, dots, inputs, strict=True)]


def _dot(precision: Precision, total: Value | None, weights: Value, x: Value) -> Value:
    if precision == FLOAT:
        return weights * x if total is None else ISA.fma(weights, x, total)
    return (ISA.dot_bytes if precision == BYTE else ISA.dot_shorts)(total, weights, x)
