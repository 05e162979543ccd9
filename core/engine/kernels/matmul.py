"""Matrix products, generated for each tensor type from its description.

A unit of work is a strip of `ISA.rows` rows, and tokens pass over it in tiles. The first tile decodes the weights
straight into registers. If more tiles follow, it also leaves them in a slab of scratch memory, which stays in the L1
cache. All the while, later weights are asked for at an even pace, so that memory and arithmetic overlap.
Every way does the same arithmetic in the same order.
"""

from functools import cache

from gguf import GGMLQuantizationType

from llmchat.core.engine.kernels.block import Block
from llmchat.core.engine.kernels.formats import FORMATS
from llmchat.core.engine.kernels.jit import Bytes, Floats, Kernel, as_floats, intrinsic
from llmchat.core.engine.kernels.repacking import repack
from llmchat.core.engine.kernels.rounding import TILE, Rounding
from llmchat.core.engine.kernels.simd.target import ISA
from llmchat.core.engine.kernels.simd.vector import F32, I8, Address, Index, Value, cases, loop
from llmchat.core.engine.kernels.tile import VECTOR, Packed, Unpacked, multiply_block

BATCH = 192  # the most tokens in one product
ROWS = ISA.rows
AHEAD = 2048  # bytes between the end of the weights in use and those that are asked for
# Bytes. A small slab leaves the L1 cache to the inputs of a few tokens. Those of many come from further away in any
# case, and a large slab reads them in longer runs.
SMALL_SLAB, LARGE_SLAB, FEW_TOKENS = 6000, 16000, 32
TOTALS = BATCH * VECTOR
SCRATCH = TOTALS + 2 * LARGE_SLAB  # a slab has at least one block, even if that is larger


@intrinsic()
def copy_vector(source: Address, target: Address) -> None:
    target.store(source.load(F32, ROWS))


@cache
def product_kernel(kind: GGMLQuantizationType) -> Kernel:
    format = FORMATS[kind]
    block_columns, block_bytes, groups = format.columns, format.size * ROWS, format.groups
    group_bytes, unpacked_bytes = block_bytes // groups, VECTOR * sum(Unpacked.layout(format).values())
    input_bytes = Rounding.of(format).size
    tile_bytes = TILE * input_bytes
    small_slab, large_slab = (max(1, size // unpacked_bytes) for size in (SMALL_SLAB, LARGE_SLAB))

    def multiply_tile(
        weights: Unpacked, x: Address, tokens: int, out: Address, ahead: Address, pace: Index, most: int
    ) -> None:
        """`ahead` moves on by `pace` bytes for each group, which is no more than `most`."""
        inputs = [x + token * input_bytes for token in range(tokens)]
        multiply_block(weights, inputs, out, lambda group: (ahead + pace * group).prefetch(most))

    @intrinsic()
    def only_tile(weights: Address, blocks: Value, slab: Address, x: Address, tokens: Value, out: Address) -> None:
        for count in cases(tokens, range(1, TILE + 1)):
            for block in loop(blocks):
                here = weights + block * block_bytes
                packed, ahead = Packed(format, here, slab, keep=False), here + block_bytes + AHEAD
                multiply_tile(packed, x + block * tile_bytes, count, out, ahead, group_bytes, group_bytes)

    @intrinsic()
    def first_tile(
        weights: Address, blocks: Value, slab: Address, x: Address, out: Address, ahead: Address, share: Value
    ) -> None:
        pace, most = share * TILE, group_bytes * TILE // (TILE + 1)
        for block in loop(blocks):
            packed = Packed(format, weights + block * block_bytes, slab + block * unpacked_bytes, keep=True)
            multiply_tile(packed, x + block * tile_bytes, TILE, out, ahead + block * groups * pace, pace, most)

    @intrinsic()
    def later_tile(
        blocks: Value, slab: Address, x: Address, tokens: Value, out: Address, ahead: Address, share: Value
    ) -> None:
        for count in cases(tokens, range(1, TILE + 1)):
            pace, most = share * count, group_bytes * count // (TILE + count)
            for block in loop(blocks):
                unpacked = Unpacked(format, slab + block * unpacked_bytes)
                multiply_tile(unpacked, x + block * tile_bytes, count, out, ahead + block * groups * pace, pace, most)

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
        if tokens <= TILE:
            only_tile(weights, blocks, slab, x, tokens, totals)
        else:
            slab_blocks = small_slab if tokens <= FEW_TOKENS else large_slab
            share = (group_bytes + tokens - 1) // tokens  # what a token asks for, of each group in the next slab
            for first in range(0, blocks, slab_blocks):
                size = min(slab_blocks, blocks - first)
                ahead = weights + ((first + slab_blocks) * block_bytes + AHEAD)
                first_tile(weights + first * block_bytes, size, slab, x + first * tile_bytes, totals, ahead, share)
                for token in range(TILE, tokens, TILE):
                    tile, count = x + (token // TILE * blocks + first) * tile_bytes, min(TILE, tokens - token)
                    asked = token * size * groups * share
                    later_tile(size, slab, tile, count, totals + token * ROWS, ahead + asked, share)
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
        if format.repacked:
            block = Block(target, format.layout)
            quants = [format.quants(block, column) for column in range(0, format.columns, 4)]
            words = [word for first in range(0, len(quants), 4) for word in repack(quants[first : first + 4])]
            for index, word in enumerate(words):
                (target + index * VECTOR).store(word)

    def interleave(unit: int, scratch: Bytes, source: Bytes, strips: int, blocks: int, target: Bytes) -> None:
        for start in range(0, strips * ROWS * blocks * size, ROWS * blocks * size):
            for block in range(blocks):
                interleave_block(source + start + block * size, blocks * size, target + start + block * size * ROWS)

    return Kernel(interleave, f"-{kind.name}")
