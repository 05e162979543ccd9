"""One block of a quantised matrix: what a format's description reads from.

Devices keep a file's bytes as they are, but interleave the rows of a strip word by word, or by whole fields where those
are smaller. So the piece at offset N of a block in the file is at N * rows, with the strip's rows side by side.
"""

from abc import ABC, abstractmethod

from llmchat.core.engine.kernels.value import Index, Value

EACH_BYTE = 0x01010101


def byte(word: Value, index: int) -> Value:
    return word >> 8 * index & 255


def four_bits(word: Value) -> Value:
    """Spread the lowest four bits, one to a byte."""
    return (word & 15) * 0x00204081 & EACH_BYTE


class Block(ABC):
    """A device supplies the loads. Each gives 32-bit words: one on a GPU, and one for each row of a strip on a CPU."""

    lift = 0  # added to quants that are signed bytes, for a device that wants them unsigned

    @abstractmethod
    def byte(self, field: str) -> Value: ...

    @abstractmethod
    def short(self, field: str, index: Index = 0) -> Value: ...

    @abstractmethod
    def half(self, field: str, index: Index = 0) -> Value:
        """Load a half-precision number as a float."""

    @abstractmethod
    def word(self, field: str, offset: Index = 0) -> Value:
        """Load four bytes. `offset` counts bytes from the field's start, and is a multiple of 4."""

    @abstractmethod
    def look_up(self, table: list[int], indices: Value) -> Value:
        """Replace each byte of `indices` by that one of the table's 16 bytes."""

    @abstractmethod
    def gather(self, entries: list[int], indices: Value) -> Value:
        """Replace each short of `indices` by that one of the entries, which are shorts too."""

    def signed_word(self, field: str, offset: Index) -> Value:
        """Load four quants that are signed bytes."""
        return self.word(field, offset) ^ self.lift * EACH_BYTE

    def bits(self, field: str, first: Index, width: int) -> Value:
        """Load an unsigned number from bit `first` on, which lies within one word."""
        return self.word(field, first // 32 * 4) >> first % 32 & (1 << width) - 1

    def number(self, field: str, index: Index, width: int) -> Value:
        """Load one of a row of unsigned numbers of `width` bits."""
        return self.bits(field, index * width, width)

    def signed_byte(self, field: str, byte: int) -> Value:
        return (self.word(field, byte & ~3) << 24 - byte % 4 * 8).shift_signed(24)

    def planes(self, field: str, column: Index, *, width: int, span: int) -> Value:
        """Load the `width`-bit numbers of four columns, one to a byte, which are packed in GGML's usual way.

        `span` bytes hold `span` columns in their lowest bits, the next `span` columns in the bits above, and so on.
        """
        row, place = divmod(column, span)
        run, plane = divmod(row, 8 // width)
        return self.word(field, run * span + place) >> plane * width & ((1 << width) - 1) * EACH_BYTE

    def look_up_signed(self, table: list[int], indices: Value) -> Value:
        """Look up four quants that are signed bytes."""
        return self.look_up([quant + self.lift for quant in table], indices)
