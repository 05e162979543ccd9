"""Matrix products, generated for each tensor type from its description.

A unit of work is a strip of `ISA.rows` rows, and tokens pass over it in tiles. The first tile decodes the weights
straight into registers. If more tiles follow, it also leaves them in a slab of scratch memory, which stays in the L1
cache. All the while, later weights are prefetched at an even pace, so that memory and arithmetic overlap.
Every kind of tile does the same arithmetic in the same order.
"""

from collections.abc import Callable
from functools import cache

from llmchat.core.engine.cpu.kernels.jit import Bytes, Floats, Kernel, as_floats, intrinsic
from llmchat.core.engine.cpu.kernels.rounding import TILE, Rounding
from llmchat.core.engine.cpu.kernels.simd.target import ISA
from llmchat.core.engine.cpu.kernels.tile import VECTOR, Packed, Stream, Totals, Unpacked, multiply_block
from llmchat.core.engine.kernels.formats import FORMATS, Format
from llmchat.core.engine.kernels.value import F32, Address, Value, cases, loop
from llmchat.core.weights.tensor_types import TensorType

BATCH = 288  # the most tokens in one product: room for the 280 of a picture whose tokens all see each other
ROWS = ISA.rows
DIRECT = ISA.direct_tokens
AHEAD = ISA.ahead
SLAB = ISA.slab
TOTALS = BATCH * VECTOR
SCRATCH = TOTALS + max(SLAB, *map(Unpacked.size, FORMATS.values()))


@intrinsic()
def write_out(totals: Address, tokens: Value, width: Value, out: Address, step: Value) -> None:
    """Copy each token's totals to its row. In a matrix's last strip, `width` may be less than `ROWS`."""
    for token in loop(tokens):
        source, target = totals + token * VECTOR, out + token * step * 4
        with out.builder.if_else(width.compare("==", ROWS).ir) as (whole, ragged):
            with whole:
                target.store(source.load(F32, ROWS))
            with ragged:
                for lane in loop(width):
                    (target + lane * 4).store((source + lane * 4).load(F32))


def multiply_tile(
    format: Format, weights: Callable[[Value], Unpacked], blocks: Value,
    x: Address, tokens: int, out: Address, streams: list[Stream],
) -> None:  # fmt: skip
    """Add the products of `blocks` blocks, each given by `weights`, to the totals in `out`.

    There may be more than `TILE` tokens if these are all the blocks of a row.
    """
    totals = Totals(format, out, tokens)
    for block in loop(blocks):
        unpacked = weights(block)
        size, groups = unpacked.form.size, unpacked.format.groups
        inputs = [x + ((token // TILE * blocks + block) * TILE + token % TILE) * size for token in range(tokens)]
        multiply_block(unpacked, inputs, totals, [stream.after(block * groups) for stream in streams])
    totals.write_back()


@cache
def product_kernel(kind: TensorType) -> Kernel:
    format = FORMATS[kind]
    block_columns, block_bytes, groups = format.columns, format.size * ROWS, format.groups
    unpacked_bytes, tile_bytes = Unpacked.size(format), TILE * Rounding.of(format).size
    slab_blocks, group_bytes = max(1, SLAB // unpacked_bytes), block_bytes // groups

    def streams(tokens: int, fewest: int, ahead: Address, share: Value, next_x: Address) -> list[Stream]:
        """Return what a tile of `tokens`, among at least `fewest`, prefetches: later weights, and later inputs."""
        later_weights = Stream(ahead, share * tokens, group_bytes * tokens // fewest)
        later_inputs = Stream(next_x, tile_bytes // groups, tile_bytes // groups)
        return [later_weights, later_inputs] if tokens == TILE else [later_weights]

    @intrinsic()
    def only_tile(weights: Address, blocks: Value, slab: Address, x: Address, tokens: Value, out: Address) -> None:
        def packed(block: Value) -> Packed:
            return Packed(format, weights + block * block_bytes, slab, keep=False)

        later_weights = Stream(weights + block_bytes + AHEAD, group_bytes, group_bytes)
        for count in cases(tokens, range(1, DIRECT + 1)):
            multiply_tile(format, packed, blocks, x, count, out, [later_weights])

    @intrinsic()
    def first_tile(
        weights: Address, blocks: Value, slab: Address, x: Address, out: Address,
        ahead: Address, share: Value, next_x: Address,
    ) -> None:  # fmt: skip
        def packed(block: Value) -> Packed:
            return Packed(format, weights + block * block_bytes, slab + block * unpacked_bytes, keep=True)

        multiply_tile(format, packed, blocks, x, TILE, out, streams(TILE, DIRECT + 1, ahead, share, next_x))

    @intrinsic()
    def later_tile(
        blocks: Value, slab: Address, x: Address, tokens: Value, out: Address,
        ahead: Address, share: Value, next_x: Address,
    ) -> None:  # fmt: skip
        def unpacked(block: Value) -> Unpacked:
            return Unpacked(format, slab + block * unpacked_bytes)

        for count in cases(tokens, range(1, TILE + 1)):
            multiply_tile(format, unpacked, blocks, x, count, out, streams(count, TILE + count, ahead, share, next_x))

    def multiply(
        strip: int, scratch: Bytes, weights: Bytes, rows: int, columns: int,
        x: Bytes, tokens: int, out: Floats, step: int,
    ) -> None:  # fmt: skip
        """Set out[token * step + row] = weights[row] . x[token] for the rows of one strip."""
        blocks = columns // block_columns
        weights, out = weights + strip * blocks * block_bytes, out + strip * ROWS
        totals, slab, width = as_floats(scratch), scratch + TOTALS, min(ROWS, rows - strip * ROWS)
        for i in range(tokens * ROWS):
            totals[i] = 0
        if tokens <= DIRECT:
            only_tile(weights, blocks, slab, x, tokens, totals)
            write_out(totals, tokens, width, out, step)
            return
        share = (group_bytes + tokens - 1) // tokens  # what each token prefetches of a group in the next slab
        for first in range(0, blocks, slab_blocks):
            size = min(slab_blocks, blocks - first)
            for token in range(0, tokens, TILE):
                count, sums = min(TILE, tokens - token), totals + token * ROWS
                tile = x + (token // TILE * blocks + first) * tile_bytes
                next_x = tile + blocks * tile_bytes if token + TILE < tokens else x + (first + size) * tile_bytes
                ahead = weights + ((first + slab_blocks) * block_bytes + AHEAD + token * size * groups * share)
                if token == 0:
                    first_tile(weights + first * block_bytes, size, slab, tile, sums, ahead, share, next_x)
                else:
                    later_tile(size, slab, tile, count, sums, ahead, share, next_x)
                if first + size == blocks:  # tile by tile, so that the next one hides the wait for `out`
                    write_out(sums, count, width, out + token * step, step)

    return Kernel(multiply, f"-{kind.name}")
