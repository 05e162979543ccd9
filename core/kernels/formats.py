"""The tensor types that stay as they are in memory. Each is a description; matmul.py makes the kernels from it.

A weight is `quant * scale + offset`, where a group of 16 or 32 columns shares its scale and offset.
"""

from collections.abc import Callable
from dataclasses import dataclass

from gguf import GGMLQuantizationType as Type

from llmchat.core.kernels.block import Block
from llmchat.core.kernels.simd.vector import F32, I32, Value

Scaling = tuple[Value, Value | None]


@dataclass(frozen=True, eq=False)
class Format:
    layout: dict[str, int]  # the fields of a block and their bytes, in the file's order
    bits: int  # quants are unsigned and below 2 ** bits; but 8 means signed bytes, and 32 floats
    quants: Callable[[Block, int], Value]  # column -> its quant and the next three, as one word; or its float
    scaling: Callable[[Block, int], Scaling] | None = None  # group -> scale and offset
    columns: int = 32  # in a block
    group: int = 32
    word: int = 4  # rows are interleaved in pieces of this many bytes, or by whole fields where those are smaller

    @property
    def size(self) -> int:
        return sum(self.layout.values())


def centred(scale: Value, zero: int) -> Scaling:
    return scale, scale * -float(zero)


def nibbles(b: Block, column: int) -> Value:
    return b.planes("qs", column, width=4, span=16)


def five_bits(b: Block, column: int) -> Value:
    return nibbles(b, column) | b.bit_row("qh", column) << 4


def non_linear(b: Block, column: int) -> Value:
    return b.look_up([-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113], nibbles(b, column))


def q2_k_scaling(b: Block, group: int) -> Scaling:
    scale, low = b.number("scales", group, 0, 4), b.number("scales", group, 4, 4)
    return b.half("d") * scale.to(F32), -b.half("dmin") * low.to(F32)


def q3_k_scaling(b: Block, group: int) -> Scaling:
    low, high = b.number("scales", group % 8, group // 8 * 4, 4), b.number("scales", 8 + group % 4, group // 4 * 2, 2)
    return centred(b.half("d") * ((low | high << 4) - 32).to(F32), 4)


def q4_k_scaling(b: Block, group: int) -> Scaling:
    """Twelve bytes hold eight scales and eight minimums of six bits. Those of the last four groups are split."""

    def six_bits(which: int) -> Value:
        first = 4 * which + group % 4
        if group < 4:
            return b.number("scales", first, 0, 6)
        return b.number("scales", 4 + group, 4 * which, 4) | b.number("scales", first, 6, 2) << 4

    return b.half("d") * six_bits(0).to(F32), -b.half("dmin") * six_bits(1).to(F32)


def iq4_xs_scaling(b: Block, group: int) -> Scaling:
    low, high = b.number("scales_l", group // 2, group % 2 * 4, 4), b.short("scales_h").to(I32) >> 2 * group & 3
    return b.half("d") * ((low | high << 4) - 32).to(F32), None


FORMATS = {
    Type.F32: Format({"w": 128}, 32, lambda b, c: b.word("w", 4 * c).view(F32)),
    Type.F16: Format({"w": 64}, 32, lambda b, c: b.half("w", c), word=2),
    Type.BF16: Format({"w": 64}, 32, lambda b, c: (b.short("w", c).to(I32) << 16).view(F32), word=2),
    Type.Q8_0: Format({"d": 2, "qs": 32}, 8, lambda b, c: b.word("qs", c), lambda b, g: (b.half("d"), None)),
    Type.Q4_0: Format({"d": 2, "qs": 16}, 4, nibbles, lambda b, g: centred(b.half("d"), 8)),
    Type.Q4_1: Format({"d": 2, "m": 2, "qs": 16}, 4, nibbles, lambda b, g: (b.half("d"), b.half("m"))),
    Type.Q5_0: Format({"d": 2, "qh": 4, "qs": 16}, 5, five_bits, lambda b, g: centred(b.half("d"), 16)),
    Type.Q5_1: Format({"d": 2, "m": 2, "qh": 4, "qs": 16}, 5, five_bits, lambda b, g: (b.half("d"), b.half("m"))),
    Type.IQ4_NL: Format({"d": 2, "qs": 16}, 8, non_linear, lambda b, g: (b.half("d"), None)),
    Type.IQ4_XS: Format({"d": 2, "scales_h": 2, "scales_l": 4, "qs": 128}, 8, non_linear, iq4_xs_scaling, columns=256),
    Type.Q2_K: Format(
        {"scales": 16, "qs": 64, "d": 2, "dmin": 2},
        bits=2,
        quants=lambda b, c: b.planes("qs", c, width=2, span=32),
        scaling=q2_k_scaling,
        columns=256,
        group=16,
    ),
    Type.Q3_K: Format(
        {"hmask": 32, "qs": 64, "scales": 12, "d": 2},
        bits=3,
        quants=lambda b, c: b.planes("qs", c, width=2, span=32) | b.planes("hmask", c, width=1, span=32) << 2,
        scaling=q3_k_scaling,
        columns=256,
        group=16,
    ),
    Type.Q4_K: Format(
        {"d": 2, "dmin": 2, "scales": 12, "qs": 128},
        bits=4,
        quants=lambda b, c: b.planes("qs", c, width=4, span=32),
        scaling=q4_k_scaling,
        columns=256,
    ),
    Type.Q5_K: Format(
        {"d": 2, "dmin": 2, "scales": 12, "qh": 32, "qs": 128},
        bits=5,
        quants=lambda b, c: b.planes("qs", c, width=4, span=32) | b.planes("qh", c, width=1, span=32) << 4,
        scaling=q4_k_scaling,
        columns=256,
    ),
    Type.Q6_K: Format(
        {"ql": 128, "qh": 64, "scales": 16, "d": 2},
        bits=6,
        quants=lambda b, c: b.planes("ql", c, width=4, span=64) | b.planes("qh", c, width=2, span=32) << 4,
        scaling=lambda b, g: centred(b.half("d") * b.signed_byte("scales", g).to(F32), 32),
        columns=256,
        group=16,
    ),
}
