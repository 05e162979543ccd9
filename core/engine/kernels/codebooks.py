"""The IQ2 and IQ3 types: an index picks four or eight magnitudes from a grid, and the signs are kept apart.

The grids are the `gguf` package's. Each has at most eight different magnitudes, so here an entry is one word of
nibbles: which magnitude it is. With the sign as its top bit, a nibble then picks the weight from a table of 16.
"""

from typing import Any

import numpy as np
from gguf import quants

from llmchat.core.engine.kernels.block import Block, four_bits
from llmchat.core.engine.kernels.simd.target import ISA
from llmchat.core.engine.kernels.simd.vector import Index, Value

EACH_NIBBLE = 0x0F0F0F0F


def _weights(b: Block, kind: Any, index: Value, signs: Value, column: Index) -> Value:
    """Four columns, from their entry in the grid. `signs` has a bit for each of the eight columns that they are in."""
    kind.init_grid()
    magnitudes = [int(magnitude) for magnitude in np.resize(kind.grid_map, 8)]
    grid = np.searchsorted(kind.grid_map, kind.grid.reshape(kind.grid_shape))
    shifts = np.array([0, 8, 16, 24, 4, 12, 20, 28])[: grid.shape[1]]
    entry = ISA.gather(index.table((grid << shifts).sum(axis=1).tolist()), index)
    nibbles = entry >> column % grid.shape[1] & EACH_NIBBLE | four_bits(signs >> column % 8) << 3
    return b.look_up([*magnitudes, *(-magnitude for magnitude in magnitudes)], nibbles)


def _with_eighth(signs: Value) -> Value:
    """Seven signs are stored. The last makes the number of negative weights even."""
    parity = signs
    for shift in (4, 2, 1):
        parity = parity ^ parity >> shift
    return signs | (parity & 1) << 7


def iq2_xxs(b: Block, column: Index) -> Value:
    """A group is two words: four indices, then four times seven signs and the scale."""
    group, entry = divmod(column // 8, 4)
    index, signs = b.bits("qs", group * 64 + entry * 8, 8), b.bits("qs", group * 64 + 32 + entry * 7, 7)
    return _weights(b, quants.IQ2_XXS, index, _with_eighth(signs), column)


def iq2_xs(b: Block, column: Index) -> Value:
    index, signs = b.bits("qs", column // 8 * 16, 9), b.bits("qs", column // 8 * 16 + 9, 7)
    return _weights(b, quants.IQ2_XS, index, _with_eighth(signs), column)


def iq2_s(b: Block, column: Index) -> Value:
    index = b.number("qs", column // 8, 8) | b.number("qh", column // 8, 2) << 8
    return _weights(b, quants.IQ2_S, index, b.number("signs", column // 8, 8), column)


def iq3_xxs(b: Block, column: Index) -> Value:
    """In "scales", a group has a word: four times seven signs, and the scale."""
    group, eight = divmod(column // 8, 4)
    signs = b.bits("scales", group * 32 + eight * 7, 7)
    return _weights(b, quants.IQ3_XXS, b.number("qs", column // 4, 8), _with_eighth(signs), column)


def iq3_s(b: Block, column: Index) -> Value:
    index = b.number("qs", column // 4, 8) | b.number("qh", column // 4, 1) << 8
    return _weights(b, quants.IQ3_S, index, b.number("signs", column // 8, 8), column)
