"""How keys and values lie in a card's pages, and the kernels that put them there.

In a layer's buffer, a page has for each key/value head its `PAGE` keys and then its values. Each is `room` numbers: the
head's size, rounded up to 32. At 16 bits they are halves. At 8 bits they are bytes, followed by their peak and a spare
word, and heads go through `hadamard` first.
"""

from typing import Any, NamedTuple

from llmchat.core.engine.gpu.kernels.rows import Row, Strided, each, four_bytes, magnitude_bits
from llmchat.core.engine.gpu.kernels.tables import TOKEN_COUNT, page_number, token_row
from llmchat.core.engine.gpu.kernels.target import Pointer, Target
from llmchat.core.engine.kernels.formulas import BYTE_MAX, rounding_scales, within_halves
from llmchat.core.engine.kernels.tables import NO_NODE, NODE, PAGE, POSITION, TREE_PAGE
from llmchat.core.engine.kernels.value import F32, Index, Value


class LayerCache(NamedTuple):
    """One layer's keys and values."""

    pages: Any  # a buffer, which a kernel gets as a pointer
    kind: int
    kv_heads: int
    size: int  # of a head
    bits: int

    @property
    def room(self) -> int:
        return -(-self.size // 32) * 32

    @property
    def key_words(self) -> int:
        return self.room // 2 if self.bits == 16 else self.room // 4 + 2

    @property
    def values_start(self) -> int:
        """The words from a key to its value."""
        return PAGE * self.key_words

    @property
    def page_words(self) -> int:
        return self.kv_heads * 2 * self.values_start

    def key_at(self, page: Value, head: Index, slot: Value) -> Value:
        return (page * self.kv_heads + head) * (2 * self.values_start) + slot * self.key_words

    def peak(self, key: Pointer) -> Value:
        """Load what `BYTE_MAX` stands for in a key or a value of bytes."""
        return (key + self.room // 4).float()

    def halves(self, key: Pointer, first: Index, count: int) -> list[Value]:
        """Load two or eight numbers of a key or a value, as words of two halves. Bytes come without their scale."""
        if self.bits == 16:
            return (key + first // 2).words(count // 2)
        numbers = self.floats(key, first, count)
        return list(map(key.g.to_halves, numbers[::2], numbers[1::2]))

    def floats(self, key: Pointer, first: Index, count: int) -> list[Value]:
        """Load the same numbers as `halves` does, as floats."""
        if self.bits == 16:
            return [key.g.from_half(half) for word in self.halves(key, first, count) for half in (word, word >> 16)]
        words = (key + first // 4).words(2) if count == 8 else [(key + first // 4).word() >> first % 4 * 8]
        return [(words[i // 4] << 24 - i % 4 * 8).shift_signed(24).to(F32) for i in range(count)]


def hadamard(row: Row, x: Strided, size: int) -> None:
    """A step of a row: spread each head's outliers over its numbers. It keeps dot products, and undoes itself."""
    (four,), together = row[x], size & -size
    for distance in (1 << bit for bit in range(together.bit_length() - 1)):
        if distance < 4:
            four = [
                four[i ^ distance] - own if i & distance else four[i ^ distance] + own for i, own in enumerate(four)
            ]
        else:
            is_first = (row.g.thread & distance // 4).compare("==", 0)
            others = row.exchange(four, [row.g.constant(distance).where(is_first, -distance)] * 4)
            four = [other + own.where(is_first, -own) for own, other in zip(four, others, strict=True)]
    row[x] = each(lambda number: number * together**-0.5, [four])


def store(row: Row, x: Strided, table: Pointer, cache: LayerCache, as_values: bool) -> None:
    """A step of a row, whose pieces are heads: write the token's keys, or its values, to the cache."""
    g, token = row.g, token_row(table, row.token)
    position, node = (token + POSITION).word(), (token + NODE).word()
    settled = node.compare("==", NO_NODE)
    page = page_number(table, token, cache.kind, (position // PAGE).where(settled, TREE_PAGE))
    (four,), (head, dimension) = each(within_halves, row[x]), divmod(row.columns[0], cache.size)
    key = (
        cache.pages + cache.key_at(page, head, (position % PAGE).where(settled, node)) + as_values * cache.values_start
    )
    if cache.bits == 16:
        with g.when(row.real[0]):
            (key + dimension // 2).store(g.to_halves(*four[:2]), g.to_halves(*four[2:]))
        return
    peak = row.combined(each(magnitude_bits, [four]), Value.at_least).view(F32)
    _, inverse = rounding_scales(peak, BYTE_MAX)
    with g.when(row.real[0]):
        (key + dimension // 4).store(four_bytes([g.nearest(number * inverse) for number in four]))
        with g.when(dimension.compare("==", 0)):
            (key + cache.room // 4).store(peak)


def settle(g: Target, line: Value, table: Pointer, cache: LayerCache) -> None:
    """Copy the keys and values of one accepted node from the tree's page to their position."""
    token = token_row(table, g.workgroup(0))
    with g.when(g.workgroup(0).compare("<", (table + TOKEN_COUNT).word())):
        position, node = (token + POSITION).word(), (token + NODE).word()
        tree, page = (page_number(table, token, cache.kind, index) for index in (TREE_PAGE, position // PAGE))
        g.await_inputs()
        for index in g.loop(g.thread * 2, 2 * cache.kv_heads * cache.key_words, g.threads * 2):
            which, word = divmod(index, cache.key_words)
            start = cache.pages + which % 2 * cache.values_start + word
            words = (start + cache.key_at(tree, which // 2, node)).words(2)
            (start + cache.key_at(page, which // 2, position % PAGE)).store(*words)
