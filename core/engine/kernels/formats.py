"""The tensor types that stay as they are in memory. Each is a description, from which a device makes its kernels.

    weight = scale * group_scale * (quant - zero) + offset * group_offset

A block of 32 to 256 columns shares the two floats, and a group of 16 or 32 the two integers.
No type has both a zero and an offset.

A format's functions run while a kernel is compiled, and read fields through the `Block` of block.py. `quants` returns
a 32-bit word with the quants of four neighbouring columns, one to a byte. Its column counts from the block's start, and
is either an int or a `Value` that only the running kernel knows. So it cannot go into an `if`: use arithmetic, or for
a `Value` its `compare` and `where`. A group's number is always an int.
"""

from collections.abc import Callable
from dataclasses import dataclass

from gguf import GGMLQuantizationType as Type

from llmchat.core.engine.kernels import codebooks
from llmchat.core.engine.kernels.block import EACH_BYTE, Block, byte, four_bits
from llmchat.core.engine.kernels.value import F32, Index, Value
from llmchat.core.weights.tensor_types import NewerType, TensorType


@dataclass(frozen=True, eq=False)
class Format:
    layout: dict[str, int]  # a block's fields and their bytes, in the file's order
    bits: int  # quants are unsigned and below 2 ** bits; but 8 means signed bytes (see `Block.lift`), and 32 floats
    quants: Callable[[Block, Index], Value] | None = None  # with 32 bits, it returns the column's one float
    zero: int = 0
    scale: Callable[[Block], Value] = lambda b: b.half("d")
    offset: Callable[[Block], Value] | None = None
    group_scale: Callable[[Block, int], Value] | None = None  # group -> an integer that fits a signed byte
    group_offset: Callable[[Block, int], Value] | None = None  # the same
    columns: int = 32  # in a block
    group: int = 32  # columns in a group
    codebook: Callable[[Block, Index], codebooks.FourWords] | None = None  # in place of `quants`: see codebooks.py

    @property
    def size(self) -> int:
        return sum(self.layout.values())

    @property
    def groups(self) -> int:
        return self.columns // self.group

    @property
    def piece(self) -> int:
        """The bytes that stay together when rows are interleaved: a word of quants, or one float."""
        return self.size // self.columns if self.bits == 32 else 4


def nibbles(b: Block, column: Index) -> Value:
    return b.planes("qs", column, width=4, span=16)


def five_bits(b: Block, column: Index) -> Value:
    return nibbles(b, column) | four_bits(b.word("qh") >> column) << 4


def non_linear(b: Block, column: Index) -> Value:
    values = [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113]
    return b.look_up_signed(values, nibbles(b, column))


def six_bits(b: Block, group: int, which: int) -> Value:
    """Twelve bytes hold eight scales (0) and eight minimums (1). Those of the last four groups are split."""
    first, last = b.word("scales", 4 * which), b.word("scales", 8)
    four = first & 0x3F3F3F3F if group < 4 else last >> 4 * which & 0x0F0F0F0F | first >> 2 & 0x30303030
    return byte(four, group % 4)


def q3_k_scale(b: Block, group: int) -> Value:
    low = b.bits("scales", group % 8 * 8 + group // 8 * 4, 4)
    high = b.bits("scales", 64 + group % 4 * 8 + group // 4 * 2, 2)
    return (low | high << 4) - 32


def iq4_xs_scale(b: Block, group: int) -> Value:
    low, high = b.number("scales_l", group, 4), b.short("scales_h") >> 2 * group & 3
    return (low | high << 4) - 32


def mxfp4(b: Block, column: Index) -> Value:
    """Twice each four-bit float, which makes them integers, and 12 more."""
    doubled = [0, 1, 2, 3, 4, 6, 8, 12]
    return b.look_up([12 + sign * size for sign in (1, -1) for size in doubled], nibbles(b, column))


def mxfp4_scale(b: Block) -> Value:
    """2 ** (e - 128). The two smallest are denormal floats."""
    e = b.byte("e")
    return (e - 1 << 23).where(e.compare(">", 1), e + 1 << 21).view(F32)


def odd_scale(b: Block, group: int) -> Value:
    """A nibble n stands for 2n + 1."""
    return b.number("scales", group, 4) * 2 + 1


def one_bit(b: Block, column: Index) -> codebooks.FourWords:
    """Spread sixteen bits, a nibble to each byte. Like a codebook's, the columns then come out transposed."""
    bits = b.bits("qs", column, 16)
    pairs = (bits | bits << 8) & 0x00FF00FF
    doubled = (pairs | pairs << 4) << 1
    return lambda index: doubled >> index & 2 * EACH_BYTE


def two_bits(b: Block, column: Index) -> codebooks.FourWords:
    """Each byte holds four neighbouring columns, so they come out transposed, like a codebook's."""
    word = b.word("qs", column // 4)
    return lambda index: word >> index * 2 & 3 * EACH_BYTE


FORMATS: dict[TensorType, Format] = {
    Type.F32: Format({"w": 128}, 32, lambda b, c: b.word("w", c * 4).view(F32)),
    Type.F16: Format({"w": 64}, 32, lambda b, c: b.half("w", c)),
    Type.BF16: Format({"w": 64}, 32, lambda b, c: (b.short("w", c) << 16).view(F32)),
    Type.Q8_0: Format({"d": 2, "qs": 32}, 8, lambda b, c: b.signed_word("qs", c)),
    Type.Q4_0: Format({"d": 2, "qs": 16}, 4, nibbles, zero=8),
    Type.Q4_1: Format({"d": 2, "m": 2, "qs": 16}, 4, nibbles, offset=lambda b: b.half("m")),
    Type.Q5_0: Format({"d": 2, "qh": 4, "qs": 16}, 5, five_bits, zero=16),
    Type.Q5_1: Format({"d": 2, "m": 2, "qh": 4, "qs": 16}, 5, five_bits, offset=lambda b: b.half("m")),
    Type.Q1_0: Format({"d": 2, "qs": 16}, 2, codebook=one_bit, zero=1, columns=128),
    NewerType.Q2_0: Format({"d": 2, "qs": 16}, 2, codebook=two_bits, zero=1, columns=64),
    Type.TQ2_0: Format({"qs": 64, "d": 2}, 2, lambda b, c: b.planes("qs", c, width=2, span=32), zero=1, columns=256),
    Type.IQ4_NL: Format({"d": 2, "qs": 16}, 8, non_linear),
    Type.IQ4_XS: Format(
        {"d": 2, "scales_h": 2, "scales_l": 4, "qs": 128}, 8, non_linear, group_scale=iq4_xs_scale, columns=256
    ),
    Type.MXFP4: Format({"e": 1, "qs": 16}, 5, mxfp4, zero=12, scale=mxfp4_scale),
    Type.IQ2_XXS: Format(
        {"d": 2, "qs": 64},
        bits=8,
        codebook=codebooks.iq2_xxs,
        scale=lambda b: b.half("d") * 0.125,
        group_scale=lambda b, g: b.bits("qs", 64 * g + 60, 4) * 2 + 1,
        columns=256,
    ),
    Type.IQ2_XS: Format(
        {"d": 2, "qs": 64, "scales": 8},
        bits=8,
        codebook=codebooks.iq2_xs,
        scale=lambda b: b.half("d") * 0.125,
        group_scale=odd_scale,
        columns=256,
        group=16,
    ),
    Type.IQ2_S: Format(
        {"d": 2, "qs": 32, "signs": 32, "qh": 8, "scales": 8},
        bits=8,
        codebook=codebooks.iq2_s,
        scale=lambda b: b.half("d") * 0.125,
        group_scale=odd_scale,
        columns=256,
        group=16,
    ),
    Type.IQ3_XXS: Format(
        {"d": 2, "qs": 64, "scales": 32},
        bits=8,
        codebook=codebooks.iq3_xxs,
        scale=lambda b: b.half("d") * 0.25,
        group_scale=lambda b, g: b.bits("scales", 32 * g + 28, 4) * 2 + 1,
        columns=256,
    ),
    Type.IQ3_S: Format(
        {"d": 2, "qs": 64, "qh": 8, "signs": 32, "scales": 4},
        bits=5,
        codebook=codebooks.iq3_s,
        zero=codebooks.IQ3_S_ZERO,
        group_scale=odd_scale,
        columns=256,
    ),
    Type.Q2_K: Format(
        {"scales": 16, "qs": 64, "d": 2, "dmin": 2},
        bits=2,
        quants=lambda b, c: b.planes("qs", c, width=2, span=32),
        group_scale=lambda b, g: b.number("scales", 2 * g, 4),
        offset=lambda b: -b.half("dmin"),
        group_offset=lambda b, g: b.number("scales", 2 * g + 1, 4),
        columns=256,
        group=16,
    ),
    Type.Q3_K: Format(
        {"hmask": 32, "qs": 64, "scales": 12, "d": 2},
        bits=3,
        quants=lambda b, c: b.planes("qs", c, width=2, span=32) | b.planes("hmask", c, width=1, span=32) << 2,
        zero=4,
        group_scale=q3_k_scale,
        columns=256,
        group=16,
    ),
    Type.Q4_K: Format(
        {"d": 2, "dmin": 2, "scales": 12, "qs": 128},
        bits=4,
        quants=lambda b, c: b.planes("qs", c, width=4, span=32),
        group_scale=lambda b, g: six_bits(b, g, 0),
        offset=lambda b: -b.half("dmin"),
        group_offset=lambda b, g: six_bits(b, g, 1),
        columns=256,
    ),
    Type.Q5_K: Format(
        {"d": 2, "dmin": 2, "scales": 12, "qh": 32, "qs": 128},
        bits=5,
        quants=lambda b, c: b.planes("qs", c, width=4, span=32) | b.planes("qh", c, width=1, span=32) << 4,
        group_scale=lambda b, g: six_bits(b, g, 0),
        offset=lambda b: -b.half("dmin"),
        group_offset=lambda b, g: six_bits(b, g, 1),
        columns=256,
    ),
    Type.Q6_K: Format(
        {"ql": 128, "qh": 64, "scales": 16, "d": 2},
        bits=6,
        quants=lambda b, c: b.planes("ql", c, width=4, span=64) | b.planes("qh", c, width=2, span=32) << 4,
        zero=32,
        group_scale=lambda b, g: b.signed_byte("scales", g),
        columns=256,
        group=16,
    ),
}
