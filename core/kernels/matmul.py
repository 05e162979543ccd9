"""Matrix products, generated for each tensor type from its description.

A unit of work is a strip of `ISA.rows` rows. For a few tokens, memory sets the pace, so weights are decoded
straight into registers. For a prompt, a slab of the strip is decoded once into scratch memory, which stays in
the L1 cache while all tokens pass over it. Both ways do the same arithmetic in the same order.
"""

from collections.abc import Callable
from functools import cache

from gguf import GGMLQuantizationType

from llmchat.core.kernels.activations import BLOCK
from llmchat.core.kernels.block import Block
from llmchat.core.kernels.formats import FORMATS
from llmchat.core.kernels.jit import Bytes, Floats, Kernel, intrinsic
from llmchat.core.kernels.ops import as_floats
from llmchat.core.kernels.simd.target import ISA
from llmchat.core.kernels.simd.vector import F32, I8, I32, Address, Value, Variable, loop
from llmchat.core.kernels.tile import VECTOR, Group, accumulate, decode, precision_for
import os

BATCH = int(os.environ.get("X_BATCH", 256))  # the most tokens in one product
ROWS, TILE = ISA.rows, ISA.tokens
SLAB = 16384  # bytes of decoded quants
AHEAD = 2048  # bytes between the weights in use and those asked for
TOTALS = (BATCH + TILE) * VECTOR
SCRATCH = TOTALS + 4 * SLAB


@cache
def product_kernel(kind: GGMLQuantizationType) -> Kernel:
    format = FORMATS[kind]
    precision = precision_for(format)
    block_columns, block_bytes, input_bytes = format.columns, format.size * ROWS, precision.size
    starts = range(0, block_columns, format.group)
    words = format.group * precision.bytes // 4
    group_bytes = (words + 2) * VECTOR
    slab_blocks = max(1, SLAB // (block_columns * precision.bytes * ROWS))
    factor_count = 0

    def direct(tokens: int) -> Callable[..., None]:
        @intrinsic()
        def multiply_directly(weights: Address, blocks: Value, x: Address, stride: Value, out: Address) -> None:
            totals = [Variable(out.constant(F32, 0.0, ROWS)) for _ in range(tokens)]
            with loop(blocks) as index:
                here, row = weights + index * block_bytes, x + index * (block_columns // BLOCK * input_bytes)
                sums = [total.value for total in totals]
                for number, start in enumerate(starts):
                    share = block_bytes // len(starts)
                    (here + AHEAD + number * share).prefetch(share)
                    inputs = [row + stride * token + start // BLOCK * input_bytes for token in range(tokens)]
                    group = decode(format, Block(here, format.layout), start)
                    sums = accumulate(format, group, start % BLOCK, inputs, sums)
                for total, value in zip(totals, sums, strict=True):
                    total.value = value
            for token, total in enumerate(totals):
                (out + token * VECTOR).store(total.value)

        return multiply_directly

    @intrinsic()
    def decode_slab(weights: Address, blocks: Value, slab: Address) -> None:
        nonlocal factor_count
        with loop(blocks) as index:
            here = weights + index * block_bytes
            for number, start in enumerate(starts):
                group = decode(format, Block(here, format.layout), start)
                target, factors = slab + (index * len(starts) + number) * group_bytes, group.factors()
                factor_count = len(factors)
                for place, vector in enumerate(factors):
                    (target + (words + place) * VECTOR).store(vector)
                for place in range(words):
                    (target + place * VECTOR).store(group.word(place))

    def decoded(here: Address) -> Group:
        element = F32 if format.bits == 32 else I32
        return Group(
            lambda place: (here + place * VECTOR).load(element, ROWS),
            words,
            lambda: [(here + (words + place) * VECTOR).load(F32, ROWS) for place in range(factor_count)],
        )

    @intrinsic()
    def multiply_slab(slab: Address, count: Value, x: Address, stride: Value, out: Address, ahead: Address) -> None:
        with loop(count) as index:
            inputs = [x + stride * token + index * input_bytes for token in range(TILE)]
            for row in inputs:
                (row + stride * TILE).prefetch(input_bytes)
            (ahead + index * 64).prefetch()
            for number, start in enumerate(range(0, BLOCK, format.group)):
                group = decoded(slab + (index * (BLOCK // format.group) + number) * group_bytes)
                sums = [(out + token * VECTOR).load(F32, ROWS) for token in range(TILE)]
                for token, value in enumerate(accumulate(format, group, start, inputs, sums)):
                    (out + token * VECTOR).store(value)

    one, two, three, four = map(direct, (1, 2, 3, 4))

    def multiply(
        strip: int,
        scratch: Bytes,
        weights: Bytes,
        rows: int,
        columns: int,
        x: Bytes,
        tokens: int,
        out: Floats,
        step: int,
    ) -> None:
        """out[token * step + row] = weights[row] . x[token]"""
        blocks, stride = columns // block_columns, columns // BLOCK * input_bytes
        weights = weights + strip * blocks * block_bytes
        totals, slab = as_floats(scratch), scratch + TOTALS
        if tokens <= 8:
            for token in range(0, tokens, 4):
                inputs, sums, left = x + token * stride, totals + token * ROWS, tokens - token
                if left == 1:
                    one(weights, blocks, inputs, stride, sums)
                elif left == 2:
                    two(weights, blocks, inputs, stride, sums)
                elif left == 3:
                    three(weights, blocks, inputs, stride, sums)
                else:
                    four(weights, blocks, inputs, stride, sums)
        else:
            for i in range((tokens + TILE) * ROWS):
                totals[i] = 0
            for first in range(0, blocks, slab_blocks):
                size = min(slab_blocks, blocks - first)
                decode_slab(weights + first * block_bytes, size, slab)
                count = size * block_columns // BLOCK
                inputs, ahead = x + first * block_columns // BLOCK * input_bytes, weights + (first + size) * block_bytes
                for token in range(0, tokens, TILE):  # the last tile may run past the tokens; nobody reads that
                    multiply_slab(slab, count, inputs + token * stride, stride, totals + token * ROWS, ahead)
                    ahead = ahead + (count * 64 if token < 10 * TILE else 0)
        for token in range(tokens):
            for lane in range(min(ROWS, rows - strip * ROWS)):
                out[token * step + strip * ROWS + lane] = totals[token * ROWS + lane]

    return Kernel(multiply, f"-{kind.name}")


@cache
def interleaving_kernel(kind: GGMLQuantizationType) -> Kernel:
    """Arranges a file's rows as block.py describes."""
    format = FORMATS[kind]
    size = format.size

    @intrinsic()
    def interleave_block(source: Address, stride: Value, target: Address) -> None:
        with loop(stride.like(ROWS)) as lane:
            offset = 0
            for field in format.layout.values():
                piece = min(field, format.word)
                for place in range(offset, offset + field, piece):
                    (target + place * ROWS + lane * piece).store((source + lane * stride + place).load(I8, piece))
                offset += field

    def interleave(unit: int, scratch: Bytes, source: Bytes, strips: int, blocks: int, target: Bytes) -> None:
        for start in range(0, strips * ROWS * blocks * size, ROWS * blocks * size):
            for block in range(blocks):
                interleave_block(source + start + block * size, blocks * size, target + start + block * size * ROWS)

    return Kernel(interleave, f"-{kind.name}")
