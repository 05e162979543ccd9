"""Six-bit quants, arranged anew as they are loaded. They take the same bytes, but half the work to decode.

Sixteen columns are three words. Each has the quants of four columns in the low six bits of its bytes, and the spare
bits hold the last four columns.
"""

from llmchat.core.engine.kernels.block import EACH_BYTE, Block
from llmchat.core.engine.kernels.formats import Format
from llmchat.core.engine.kernels.value import Index, Value

SIX_BITS = 63 * EACH_BYTE


def is_repacked(format: Format) -> bool:
    """Return whether the quants, which come first in a block, are arranged in this way."""
    return format.bits == 6


def _mixed(first: Value, second: Value, third: Value) -> Value:
    """Join the three words' spare bits. To save masking, other bits get mixed in, which `repack` makes up for."""
    return (first >> 2 ^ second >> 4 ^ third >> 6) & SIX_BITS


def repack(quants: list[Value]) -> list[Value]:
    """Pack a group's four words of quants into three."""
    *kept, last = quants
    spare = last ^ _mixed(*kept)
    return [word | spare << shift & ~SIX_BITS for word, shift in zip(kept, (2, 4, 6), strict=True)]


def repacked_word(block: Block, field: str, group: Index, index: int) -> Value:
    """Load the quants of a group's four columns from 4 * `index` on."""
    words = [block.word(field, (group * 3 + i) * 4) for i in range(3)]
    return words[index] & SIX_BITS if index < 3 else _mixed(*words)
