"""A product's input, rounded to bytes in blocks of 32 columns.

Inputs come in tiles of eight, as the tensor cores read them: [tile][block], and there each input's eight words of
bytes, followed by each one's scale and the sum of its bytes. The words are in the order 0, 4, 1, 5, 2, 6, 3, 7.
"""

from llmchat.core.engine.gpu.kernels.target import Pointer
from llmchat.core.engine.kernels.value import Index, Value

BLOCK, TILE = 32, 8
RECORD = TILE * (8 + 2)  # words for one block of a tile


def size(inputs: int, columns: int) -> int:
    """Count the bytes of that many inputs."""
    return 4 * -(-inputs // TILE) * columns // BLOCK * RECORD


class Input:
    def __init__(self, start: Pointer, columns: int, number: Value) -> None:
        tile, place = divmod(number, TILE)
        start += tile * (columns // BLOCK * RECORD)
        self._words, self._factors = start + place * 8, start + place * 2 + 8 * TILE

    def store_word(self, block: Value, index: Value, word: Value) -> None:
        (self._words + block * RECORD + (index % 4 * 2 + index // 4)).store(word)

    def words(self, first_block: Value, block: int) -> list[Value]:
        start = self._words + first_block * RECORD + block * RECORD
        stored = start.words(4) + (start + 4).words(4)
        return stored[::2] + stored[1::2]

    def two_words(self, first_block: Value, block: int, index: Value) -> list[Value]:
        """Load the words `index` and `index + 4`."""
        return (self._words + first_block * RECORD + index * 2 + block * RECORD).words(2)

    def factors(self, first_block: Index, block: int = 0) -> Pointer:
        """Return the place of the scale and the sum, which are floats."""
        return self._factors + first_block * RECORD + block * RECORD
