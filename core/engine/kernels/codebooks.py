"""The IQ2 and IQ3 types: an index picks eight or four magnitudes from a grid, and the signs are kept apart.

The grids are the `gguf` package's. Here an entry is a short that says which magnitudes it has: eight numbers of two
bits, or four of four. With the sign above it, such a number then picks the weight from a table of 16.

Sixteen columns are decoded at once, the first eight in the low short of each word and the others in the high one.
Each byte then holds four neighbouring columns, so they come out transposed: the first word has columns 0, 4, 8 and 12.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from gguf import quants

from llmchat.core.engine.kernels.block import EACH_BYTE, Block, four_bits
from llmchat.core.engine.kernels.value import Index, Value, choose

FourWords = Callable[[Index], Value]  # from 0, 1, 2 or 3 to that word of sixteen decoded columns

EACH_SHORT = 0x00010001
LOW_BYTES, HIGH_BYTES = 0x00FF00FF, 0xFF00FF00
NINTH_BITS = 0x100 * EACH_SHORT
IQ3_S_ZERO = 15  # its largest magnitude. That is small enough for unsigned quants, which multiply faster


def _entries(b: Block, kind: Any, indices: Value) -> Value:
    """Look up the grid's entry for each short of `indices`."""
    kind.init_grid()
    grid = np.searchsorted(kind.grid_map, kind.grid.reshape(kind.grid_shape))
    shifts = np.arange(0, 16, 16 // grid.shape[1])
    return b.gather((grid << shifts).sum(axis=1).tolist(), indices)


def _words(b: Block, kind: Any, numbers: list[Value], signs: Value) -> FourWords:
    """Decode the weights. Each of `numbers` has a byte for every four columns, and `signs` a byte for eight."""
    magnitudes = [int(magnitude) for magnitude in np.resize(kind.grid_map, 8)]
    weights = magnitudes + [-magnitude for magnitude in magnitudes]
    width, signs = 2 * len(numbers), signs | signs << 4

    def word(index: Index) -> Value:
        plane, shift = divmod(index * width, 8)
        number = numbers[plane] if isinstance(plane, int) else choose(numbers, plane)
        choice = number >> shift & (2**width - 1) * EACH_BYTE | signs << (index ^ 3) & 8 * EACH_BYTE
        if kind is quants.IQ3_S:
            return b.look_up([weight + IQ3_S_ZERO for weight in weights], choice)
        return b.look_up_signed(weights, choice)

    return word


def _iq2(b: Block, kind: Any, indices: Value, signs: Value) -> FourWords:
    return _words(b, kind, [_entries(b, kind, indices)], signs)


def _iq3(b: Block, kind: Any, even_indices: Value, odd_indices: Value, signs: Value) -> FourWords:
    even, odd = _entries(b, kind, even_indices), _entries(b, kind, odd_indices)
    return _words(b, kind, [even & LOW_BYTES | odd << 8 & HIGH_BYTES, even >> 8 & LOW_BYTES | odd & HIGH_BYTES], signs)


def _two(b: Block, field: str, first: Index, width: int) -> Value:
    """Load the two numbers from bit `first` on, a short each."""
    both, mask = b.bits(field, first, 2 * width), (1 << width) - 1
    return both & mask | both << 16 - width & mask << 16


def _with_eighth(signs: Value) -> Value:
    """Each short has seven signs. The last makes the number of negative weights even."""
    parity = signs
    for shift in (4, 2, 1):
        parity = parity ^ parity >> shift
    return signs | (parity & EACH_SHORT) << 7


def iq2_xxs(b: Block, column: Index) -> FourWords:
    """A group is two words: four indices, then four times seven signs and the scale."""
    group, entry = divmod(column // 8, 4)
    indices, signs = _two(b, "qs", group * 64 + entry * 8, 8), _two(b, "qs", group * 64 + 32 + entry * 7, 7)
    return _iq2(b, quants.IQ2_XXS, indices, _with_eighth(signs))


def iq2_xs(b: Block, column: Index) -> FourWords:
    """A short is nine bits of index, then seven signs."""
    both = b.word("qs", column // 4)
    return _iq2(b, quants.IQ2_XS, both & 0x1FF * EACH_SHORT, _with_eighth(both >> 9 & 0x7F * EACH_SHORT))


def iq2_s(b: Block, column: Index) -> FourWords:
    indices = _two(b, "qs", column, 8) | _two(b, "qh", column // 4, 2) << 8
    return _iq2(b, quants.IQ2_S, indices, _two(b, "signs", column, 8))


def iq3_xxs(b: Block, column: Index) -> FourWords:
    """In "scales", a group has a word: four times seven signs, and the scale."""
    group, eight = divmod(column // 8, 4)
    indices, signs = b.word("qs", column // 4), _two(b, "scales", group * 32 + eight * 7, 7)
    return _iq3(b, quants.IQ3_XXS, indices & LOW_BYTES, indices >> 8 & LOW_BYTES, _with_eighth(signs))


def iq3_s(b: Block, column: Index) -> FourWords:
    indices, ninths = b.word("qs", column // 4), four_bits(b.bits("qh", column // 4, 4))
    even, odd = indices & LOW_BYTES | ninths << 8 & NINTH_BITS, indices >> 8 & LOW_BYTES | ninths & NINTH_BITS
    return _iq3(b, quants.IQ3_S, even, odd, _two(b, "signs", column, 8))
