"""Matrix products, generated for each tensor type from its description.

A unit of work is a strip of `ISA.rows` rows. For very few tokens, memory sets the pace, so weights are decoded
straight into registers. For more, a slab of the strip is unpacked once into scratch memory, which stays in
the L1 cache while the tokens pass over it in tiles. Both ways do the same arithmetic in the same order.
"""

from functools import cache

from gguf import GGMLQuantizationType

from llmchat.core.engine.kernels.formats import FORMATS
from llmchat.core.engine.kernels.jit import Bytes, Floats, Kernel, as_floats, intrinsic
from llmchat.core.engine.kernels.rounding import TILE, Rounding
from llmchat.core.engine.kernels.simd.target import ISA
from llmchat.core.engine.kernels.simd.vector import F32, I8, Address, Value, cases, loop
from llmchat.core.engine.kernels.tile import VECTOR, Packed, Unpacked, multiply_block

BATCH = 192  # the most tokens in one product
DIRECT = 4  # the most that go without a slab
ROWS = ISA.rows
AHEAD = 2048  # bytes between the block in use and the weights that are asked for
SLAB = 21000  # bytes
TOTALS = BATCH * VECTOR
SCRATCH = TOTALS + 2 * SLAB


@intrinsic()
def copy_vector(source: Address, target: Address) -> None:
    target.store(source.load(F32, ROWS))


@cache
def product_kernel(kind: GGMLQuantizationType) -> Kernel:
    format = FORMATS[kind]
    block_columns, block_bytes, unpacked_bytes = format.columns, format.size * ROWS, Unpacked.size(format)
    input_bytes = Rounding.of(format).size
    tile_bytes, slab_blocks = TILE * input_bytes, max(1, SLAB // unpacked_bytes)

    half_block = -(-block_bytes // 2)  # what a tile asks for, so that two fetch the next slab

    def inputs(x: Address, block: Value, tokens: int) -> list[Address]:
        return [x + block * tile_bytes + token * input_bytes for token in range(tokens)]

    @intrinsic()
    def multiply_packed(weights: Address, blocks: Value, x: Address, tokens: Value, out: Address) -> None:
        for count in cases(tokens, range(1, DIRECT + 1)):
            for block in loop(blocks):
                here = weights + block * block_bytes
                ahead = here + block_bytes + AHEAD
                multiply_block(Packed(format, here), inputs(x, block, count), out, ahead, block_bytes)

    @intrinsic()
    def unpack(weights: Address, blocks: Value, slab: Address) -> None:
        for block in loop(blocks):
            Unpacked(format, slab + block * unpacked_bytes).fill(Packed(format, weights + block * block_bytes))

    @intrinsic()
    def multiply_slab(slab: Address, blocks: Value, x: Address, tokens: Value, out: Address, ahead: Address) -> None:
        for count in cases(tokens, range(1, TILE + 1)):
            for block in loop(blocks):
                weights = Unpacked(format, slab + block * unpacked_bytes)
                multiply_block(weights, inputs(x, block, count), out, ahead + block * half_block, half_block)

    def multiply(
        strip: int, scratch: Bytes, weights: Bytes, rows: int, columns: int,
        x: Bytes, tokens: int, out: Floats, step: int,
    ) -> None:  # fmt: skip
        """out[token * step + row] = weights[row] . x[token]"""
        blocks = columns // block_columns
        weights = weights + strip * blocks * block_bytes
        totals, slab = as_floats(scratch), scratch + TOTALS
        for i in range(tokens * ROWS):
            totals[i] = 0
        if tokens <= DIRECT:
            multiply_packed(weights, blocks, x, tokens, totals)
        else:
            for first in range(0, blocks, slab_blocks):
                size = min(slab_blocks, blocks - first)
                unpack(weights + first * block_bytes, size, slab)
                for token in range(0, tokens, TILE):
                    tile = x + (token // TILE * blocks + first) * tile_bytes
                    ahead = weights + ((first + size) * block_bytes + (size * half_block if token else 0))
                    multiply_slab(slab, size, tile, min(TILE, tokens - token), totals + token * ROWS, ahead)
        for token in range(tokens):
            if (strip + 1) * ROWS <= rows:
                copy_vector(totals + token * ROWS, out + (token * step + strip * ROWS))
            else:
                for lane in range(rows % ROWS):
                    out[token * step + strip * ROWS + lane] = totals[token * ROWS + lane]

    return Kernel(multiply, f"-{kind.name}")


@cache
def interleaving_kernel(kind: GGMLQuantizationType) -> Kernel:
    """Arranges a file's rows as block.py describes."""
    format = FORMATS[kind]
    size = format.size

    @intrinsic()
    def interleave_block(source: Address, stride: Value, target: Address) -> None:
        for lane in loop(stride.like(ROWS)):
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
