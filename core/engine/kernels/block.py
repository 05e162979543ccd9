"""One block of a quantised matrix, for several rows at once: what a format's description reads from.

The engine keeps a file's bytes as they are, but interleaves `ISA.rows` rows word by word. So the word at
offset N of a block in the file becomes the vector at offset N * rows, with one row in each lane.
"""

from llmchat.core.engine.kernels.simd.target import ISA
from llmchat.core.engine.kernels.simd.vector import I8, I16, I32, Address, Index, Value

EACH_BYTE = 0x01010101
LIFT = 128 if ISA.unsigned_weights else 0  # added to quants that are signed bytes, for a CPU that wants them unsigned


def byte(word: Value, index: int) -> Value:
    return word >> 8 * index & 255


def four_bits(word: Value) -> Value:
    """The lowest four bits, one to a byte."""
    return (word & 15) * 0x00204081 & EACH_BYTE


class Block:
    def __init__(self, start: Address, layout: dict[str, int]) -> None:
        self._fields = {}
        for name, size in layout.items():
            self._fields[name], start = start, start + size * ISA.rows

    def byte(self, field: str) -> Value:
        return self._fields[field].load(I8, ISA.rows).to(I32, signed=False)

    def short(self, field: str, index: Index = 0) -> Value:
        return (self._fields[field] + index * 2 * ISA.rows).load(I16, ISA.rows)

    def half(self, field: str, index: Index = 0) -> Value:
        return ISA.from_half(self.short(field, index))

    def word(self, field: str, offset: Index = 0) -> Value:
        return (self._fields[field] + offset * ISA.rows).load(I32, ISA.rows)

    def signed_word(self, field: str, offset: Index) -> Value:
        """Four quants that are signed bytes."""
        return self.word(field, offset) ^ LIFT * EACH_BYTE

    def bits(self, field: str, first: Index, width: int) -> Value:
        """An unsigned number from bit `first` on, which lies within one word."""
        return self.word(field, first // 32 * 4) >> first % 32 & (1 << width) - 1

    def number(self, field: str, index: Index, width: int) -> Value:
        """One of a row of such numbers."""
        return self.bits(field, index * width, width)

    def signed_byte(self, field: str, byte: int) -> Value:
        return (self.word(field, byte & ~3) << 24 - byte % 4 * 8).shift_signed(24)

    def planes(self, field: str, column: Index, *, width: int, span: int) -> Value:
        """The `width`-bit numbers of four columns, one to a byte, packed in GGML's usual way.

        `span` bytes hold `span` columns in their lowest bits, the next `span` columns in the bits above, and so on.
        """
        row, place = divmod(column, span)
        run, plane = divmod(row, 8 // width)
        return self.word(field, run * span + place) >> plane * width & ((1 << width) - 1) * EACH_BYTE

    def look_up(self, table: list[int], indices: Value) -> Value:
        return ISA.look_up(next(iter(self._fields.values())).constant(I8, table), indices)

    def look_up_signed(self, table: list[int], indices: Value) -> Value:
        """Four quants that are signed bytes."""
        return self.look_up([quant + LIFT for quant in table], indices)
