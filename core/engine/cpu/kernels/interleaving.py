"""The kernel that arranges a file's rows in strips while a model loads."""

from functools import cache

from llmchat.core.engine.cpu.kernels.jit import Bytes, Kernel, intrinsic
from llmchat.core.engine.cpu.kernels.matmul import ROWS
from llmchat.core.engine.cpu.kernels.repacking import is_repacked, repack
from llmchat.core.engine.cpu.kernels.strip import StripBlock
from llmchat.core.engine.cpu.kernels.tile import VECTOR
from llmchat.core.engine.kernels.formats import FORMATS
from llmchat.core.engine.kernels.value import I8, I32, Address, Value, join, loop
from llmchat.core.weights.tensor_types import TensorType

QUAD = 16  # bytes in four words, which one instruction loads
WRITE_AHEAD = 4096  # bytes by which the target is prefetched: its pages were cleared too long ago to be in a cache


def _interleave_quad(source: Address, stride: Value, target: Address) -> None:
    """Turn four words of each row into four vectors with a word of each row, as transposes of 4 x 4 words."""
    a, b, c, d = (join([(source + stride * row).load(I32, 4) for row in range(i, ROWS, 4)]) for i in range(4))
    for word in (0, 2):
        ab, cd = (_zipped(*pair, (word, ROWS + word, word + 1, ROWS + word + 1)) for pair in ((a, b), (c, d)))
        (target + word * VECTOR).store(_zipped(ab, cd, (0, 1, ROWS, ROWS + 1)))
        (target + (word + 1) * VECTOR).store(_zipped(ab, cd, (2, 3, ROWS + 2, ROWS + 3)))


def _zipped(first: Value, second: Value, lanes: tuple[int, ...]) -> Value:
    """Pick these lanes, and the same within every later four. The lanes of `second` start at `ROWS`."""
    return first.pick((start + lane for start in range(0, ROWS, 4) for lane in lanes), second)


@cache
def interleaving_kernel(kind: TensorType) -> Kernel:
    """Return the kernel that arranges a file's rows as block.py describes."""
    format = FORMATS[kind]
    size = format.size

    @intrinsic()
    def interleave_block(source: Address, stride: Value, target: Address) -> None:
        offset, leftovers = 0, []
        for field in format.layout.values():
            piece = min(field, format.piece)
            quads = field // QUAD if piece == 4 else 0
            for quad in loop(stride.like(quads)) if quads else ():
                place = quad * QUAD + offset
                (target + place * ROWS + WRITE_AHEAD).prefetch(QUAD * ROWS)
                _interleave_quad(source + place, stride, target + place * ROWS)
            leftovers += [(at, piece) for at in range(offset + quads * QUAD, offset + field, piece)]
            offset += field
        for at, piece in leftovers:
            (target + (at * ROWS + WRITE_AHEAD)).prefetch(piece * ROWS)
        for lane in loop(stride.like(ROWS)):
            for at, piece in leftovers:
                (target + at * ROWS + lane * piece).store((source + lane * stride + at).load(I8, piece))
        if is_repacked(format):
            assert format.quants
            block = StripBlock(target, format.layout)
            quants = [format.quants(block, column) for column in range(0, format.columns, 4)]
            words = [word for first in range(0, len(quants), 4) for word in repack(quants[first : first + 4])]
            for index, word in enumerate(words):
                (target + index * VECTOR).store(word)

    def interleave(unit: int, scratch: Bytes, source: Bytes, strips: int, blocks: int, target: Bytes) -> None:
        for start in range(0, strips * ROWS * blocks * size, ROWS * blocks * size):
            for block in range(blocks):
                interleave_block(source + start + block * size, blocks * size, target + start + block * size * ROWS)

    return Kernel(interleave, f"-{kind.name}")
