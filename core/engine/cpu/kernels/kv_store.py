"""The kernels that write to the KV cache. A unit of work is one key/value head, for all the tokens of a pass."""

from functools import cache

from llmchat.core.engine.cpu.kernels.jit import Bytes, Floats, Ints, Kernel, intrinsic
from llmchat.core.engine.cpu.kernels.kv_format import (
    EXPONENTS,
    KvFormat,
    dot_scales,
    load_head,
    narrowed,
    power_of_two,
    value_exponent,
    vectors,
)
from llmchat.core.engine.kernels.tables import (
    MAX_HEAD_SIZE,
    NO_NODE,
    NODE,
    PAGE,
    PAGE_TABLES,
    POSITION,
    TOKEN,
    TREE_PAGE,
)
from llmchat.core.engine.kernels.value import ADDRESS, F32, I8, I64, Address, Value


@intrinsic(Bytes)
def page_of(pages: Address, token: Address, kind: Value, index: Value) -> Value:
    """Return a page of the sequence that this row of the batch belongs to. On a CPU, its handle is its address."""
    table = (token + (kind + PAGE_TABLES) * 8).load(I64)
    return (pages + (table + index) * 8).load(ADDRESS)


@cache
def store_kernel(format: KvFormat) -> Kernel:
    def rounded(floats: Address, room: Value, factor: Value, lift: int = 0) -> Address:
        numbers = floats + 4 * MAX_HEAD_SIZE
        for first, x in vectors(floats, room):
            (numbers + first * format.bytes).store(narrowed(x * factor, format.stored) ^ lift)
        return numbers

    @intrinsic()
    def write_key(key: Address, size: Value, room: Value, floats: Address, head: Address, slot: Value) -> None:
        load_head(format, key, size, room, floats)
        scale, inverse = dot_scales(floats, room, format.stored)
        (head + slot * 4).store(scale)
        numbers = rounded(floats, room, inverse, format.key_lift)
        for first, place in format.key_pieces(head, slot, room):
            place.store((numbers + first * format.bytes).load(I8, format.per_word * format.bytes))

    @intrinsic()
    def write_value(value: Address, size: Value, room: Value, floats: Address, head: Address, slot: Value) -> None:
        load_head(format, value, size, room, floats)
        exponent = value_exponent(floats, room)
        (head + EXPONENTS + slot * 4).store(exponent)
        numbers = rounded(floats, room, power_of_two(-exponent.splat(4)).lane(0) * format.largest_value)
        for dimension, place in format.value_numbers(head, slot, room):
            place.store((numbers + dimension * format.bytes).load(I8, format.bytes))

    def store(
        head: int, scratch: Bytes, tokens: int, heads: int, k: Floats, v: Floats, size: int, room: int,
        batch: Ints, pages: Ints, kind: int, base: int, head_bytes: int,
    ) -> None:  # fmt: skip
        """Round one head's keys and values into the cache. `base` is where the layer starts in a page."""
        for index in range(tokens):
            token, source = batch + index * TOKEN, (index * heads + head) * size
            page, slot = token[POSITION] // PAGE, token[POSITION] % PAGE
            if token[NODE] != NO_NODE:
                page, slot = TREE_PAGE, token[NODE]
            target = page_of(pages, token, kind, page) + (base + head * head_bytes)
            write_key(k + source, size, room, scratch, target, slot)
            write_value(v + source, size, room, scratch, target, slot)

    return Kernel(store, f"-{format.bits}")


@cache
def settle_kernel(format: KvFormat) -> Kernel:
    @intrinsic()
    def copy_slot(source: Address, old: Value, target: Address, new: Value, room: Value, numbers: Address) -> None:
        for field in (0, EXPONENTS):
            (target + field + new * 4).store((source + field + old * 4).load(F32))
        for pieces, count in ((format.key_pieces, format.per_word), (format.value_numbers, 1)):
            for first, place in pieces(source, old, room):
                (numbers + first * format.bytes).store(place.load(I8, count * format.bytes))
            for first, place in pieces(target, new, room):
                place.store((numbers + first * format.bytes).load(I8, count * format.bytes))

    def settle(
        head: int, scratch: Bytes, tokens: int, room: int,
        batch: Ints, pages: Ints, kind: int, base: int, head_bytes: int,
    ) -> None:  # fmt: skip
        """Copy one head's keys and values for a path of nodes from the tree's page to their positions."""
        start = base + head * head_bytes
        for index in range(tokens):
            token = batch + index * TOKEN
            tree, page = page_of(pages, token, kind, TREE_PAGE), page_of(pages, token, kind, token[POSITION] // PAGE)
            copy_slot(tree + start, token[NODE], page + start, token[POSITION] % PAGE, room, scratch)

    return Kernel(settle, f"-{format.bits}")
