"""Matrix products, generated for each tensor type from its description.

A unit of work is a strip of `ISA.rows` rows. For very few tokens, memory sets the pace, so weights are decoded
straight into registers. For more, a slab of the strip is unpacked once into scratch memory, which stays in
the L1 cache while the tokens pass over it in tiles. Both ways do the same arithmetic in the same order.
"""

from functools import cache

from gguf import GGMLQuantizationType

from llmchat.core.kernels.activations import TILE, Rounding
from llmchat.core.kernels.formats import FORMATS
from llmchat.core.kernels.jit import Bytes, Floats, Kernel, intrinsic
from llmchat.core.kernels.ops import as_floats
from llmchat.core.kernels.simd.target import ISA
from llmchat.core.kernels.simd.vector import F32, I8, I32, Address, Value, Variable, cases, loop
from llmchat.core.kernels.tile import VECTOR, Packed, Unpacked, multiply_block
import os

BATCH = int(os.environ.get("X_BATCH", 256))  # the most tokens in one product
DIRECT = int(os.environ.get("X_DIRECT", 2))  # the most that go without a slab
ROWS = ISA.rows
SLAB = int(os.environ.get("X_SLAB", 21000))  # bytes
DOTS, TOTALS = TILE * VECTOR, BATCH * VECTOR
SCRATCH = DOTS + TOTALS + 2 * SLAB


@cache
def product_kernel(kind: GGMLQuantizationType) -> Kernel:
    format = FORMATS[kind]
    block_columns, block_bytes, unpacked_bytes = format.columns, format.size * ROWS, Unpacked.size(format)
    input_bytes = Rounding.of(format).size
    tile_bytes, slab_blocks = TILE * input_bytes, max(1, SLAB // unpacked_bytes)

    @intrinsic()
    def multiply_directly(weights: Address, blocks: Value, x: Address, tokens: Value, out: Address) -> None:
        for count in cases(tokens, range(1, DIRECT + 1)):
            totals = [Variable(out.constant(F32, 0.0, ROWS)) for _ in range(count)]
            dots = [Variable(out.constant(I32, 0, ROWS)) for _ in range(count)]
            for block in loop(blocks):
                inputs = [x + block * tile_bytes + token * input_bytes for token in range(count)]
                multiply_block(Packed(format, weights + block * block_bytes), inputs, totals, dots)
            for token, total in enumerate(totals):
                (out + token * VECTOR).store(total.value)

    @intrinsic()
    def unpack(weights: Address, blocks: Value, slab: Address) -> None:
        for block in loop(blocks):
            Unpacked(format, slab + block * unpacked_bytes).fill(Packed(format, weights + block * block_bytes))

    @intrinsic()
    def multiply_slab(slab: Address, blocks: Value, x: Address, tokens: Value, out: Address, room: Address, ahead: Address, following: Address) -> None:
        for count in cases(tokens, range(1, TILE + 1)):
            # These are in memory, because the dot products under way take all the registers.
            totals = [Variable.at(out + token * VECTOR, F32, ROWS) for token in range(count)]
            dots = [Variable.at(room + token * VECTOR, I32, ROWS) for token in range(count)]
            for block in loop(blocks):
                if "p" in os.environ.get("X_V", ""):
                    (following + block * tile_bytes).prefetch(tile_bytes)
                (ahead + block * (64 * format.groups)).prefetch(64 * format.groups)
                inputs = [x + block * tile_bytes + token * input_bytes for token in range(count)]
                multiply_block(Unpacked(format, slab + block * unpacked_bytes), inputs, totals, dots)

    lines = format.groups * 64

    def multiply(
        strip: int, scratch: Bytes, weights: Bytes, rows: int, columns: int, x: Bytes, tokens: int, out: Floats, step: int
    ) -> None:  # fmt: skip
        """out[token * step + row] = weights[row] . x[token]"""
        blocks = columns // block_columns
        weights = weights + strip * blocks * block_bytes
        totals, slab = as_floats(scratch + DOTS), scratch + (DOTS + TOTALS)
        if tokens <= DIRECT:
            multiply_directly(weights, blocks, x, tokens, totals)
        else:
            for i in range(tokens * ROWS):
                totals[i] = 0
            for first in range(0, blocks, slab_blocks):
                size = min(slab_blocks, blocks - first)
                unpack(weights + first * block_bytes, size, slab)
                ahead = weights + (first + size) * block_bytes
                for token in range(0, tokens, TILE):
                    inputs = x + (token // TILE * blocks + first) * tile_bytes
                    multiply_slab(slab, size, inputs, min(TILE, tokens - token), totals + token * ROWS, scratch, ahead, inputs + blocks * tile_bytes)
                    ahead = ahead + (size * lines if token < 10 * TILE else 0)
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
