"""How keys and values are rounded for the KV cache, and where they lie in a page.

Each key/value head of each layer has this part of a page. `room` is the head's size, rounded up to `LANES`:

    the keys' scales        [PAGE] floats
    the values' exponents   [PAGE] floats; a value's numbers are at most 2^exponent
    the keys                [PAGE / LANES][room / n][LANES positions][n dimensions]
    the values              [room / LANES][PAGE / n][LANES dimensions][n positions]

`n` numbers are what one lane of the CPU's dot-product instruction takes. So scores and outputs are the same kind of
product, with one result in each lane.
"""

import math
import operator
from collections.abc import Iterator
from dataclasses import dataclass

from llmchat.core.engine.cpu.kernels.ops import LANES
from llmchat.core.engine.cpu.kernels.rounding import SHORT_MAX, nearest
from llmchat.core.engine.cpu.kernels.simd.target import ISA
from llmchat.core.engine.kernels.formulas import BYTE_MAX, rounding_scales, within_halves
from llmchat.core.engine.kernels.tables import PAGE
from llmchat.core.engine.kernels.value import F16, F32, I8, I16, I32, Address, Type, Value, Variable, bits_of, loop

EXPONENTS, KEYS = 4 * PAGE, 8 * PAGE  # where they start in a head's part of a page, in bytes
# A dot product is at most the product of two lengths, so with vectors this long it fits a word. Limiting the length,
# and not each number, leaves a key's outliers all 16 bits.
LONGEST = 46_000
LARGEST_FACTOR = 4095  # of a weight and of a value in shorts: a page of their products fits a word
SMALLEST_VALUE = 2.0**-16  # smaller values share its exponent
LOG_ERROR = 0.0862  # the most by which a float's bits, read as a fixed-point number, fall short of its logarithm


@dataclass(frozen=True)
class KvFormat:
    """The types in which this CPU stores and multiplies a cache of 8 or 16 bits."""

    bits: int

    @property
    def operand(self) -> Type:
        """The type of the numbers that are multiplied: the narrowest that the CPU is fast at."""
        if self.bits == 8 and ISA.multiplies_bytes and ISA.partial == I32:
            return I8
        return I16 if ISA.multiplies_shorts else F32

    @property
    def sum(self) -> Type:
        """The type in which products add up."""
        return F32 if self.operand == F32 else I32

    @property
    def stored(self) -> Type:
        if self.bits == 8:
            return I8
        return F16 if self.operand == F32 else I16

    @property
    def bytes(self) -> int:
        """The size of a stored number."""
        return self.bits // 8

    @property
    def per_word(self) -> int:
        return 32 // bits_of(self.operand)

    @property
    def rotated(self) -> bool:
        """Whether heads go through a Hadamard transform, which spreads an outlier over all of a head's numbers."""
        return self.bits == 8

    @property
    def key_lift(self) -> int:
        """What is added to a key's numbers for a CPU that multiplies unsigned bytes by signed ones."""
        return 128 if self.operand == I8 and ISA.unsigned_weights else 0

    @property
    def largest_value(self) -> int:
        return BYTE_MAX if self.bits == 8 else LARGEST_FACTOR

    @property
    def largest_weight(self) -> int:
        if self.operand == I8:
            return 255 if ISA.unsigned_weights else BYTE_MAX
        return LARGEST_FACTOR

    def head_bytes(self, room: int) -> int:
        """Count the bytes that one key/value head has in a page."""
        return KEYS + 2 * PAGE * room * self.bytes

    def load(self, place: Address, lanes: int) -> Value:
        """Load stored numbers as operands, `per_word` to a lane."""
        if self.stored == F16:
            return ISA.from_half(place.load(I16, lanes))
        numbers = place.load(self.stored, lanes * self.per_word)
        return (numbers if self.stored == self.operand else numbers.to(self.operand)).view(I32)

    def key_pieces(self, head: Address, slot: Value, room: Value) -> Iterator[tuple[Value, Address]]:
        """Loop over the pieces of a slot's key, of `per_word` numbers. Yield each one's first dimension and place."""
        block, lane = divmod(slot, LANES)
        start = head + KEYS + (block * room * LANES + lane * self.per_word) * self.bytes
        for piece in loop(room // self.per_word):
            yield piece * self.per_word, start + piece * (self.per_word * LANES * self.bytes)

    def value_numbers(self, head: Address, slot: Value, room: Value) -> Iterator[tuple[Value, Address]]:
        """Loop over the numbers of a slot's value. Yield each one's dimension and place."""
        word, within = divmod(slot, self.per_word)
        start = head + KEYS + (room * PAGE + word * (LANES * self.per_word) + within) * self.bytes
        for block in loop(room // LANES):
            for lane in range(LANES):
                yield block * LANES + lane, start + (block * (PAGE * LANES) + lane * self.per_word) * self.bytes


def narrowed(x: Value, element: Type) -> Value:
    """Round floats to the nearest numbers of this type."""
    if element == F16:
        return ISA.to_half(x)
    return x if element == F32 else nearest(x).to(element)


def vectors(floats: Address, room: Value) -> Iterator[tuple[Value, Value]]:
    """Loop over a head's floats. Yield each vector's first dimension, and the vector."""
    for index in loop(room // LANES):
        yield index * LANES, (floats + index * (4 * LANES)).load(F32, LANES)


def hadamard_size(room: Value) -> Value:
    """Return how many numbers are transformed together: the largest power of two that divides `room`."""
    return room & room.like(0) - room


def hadamard(floats: Address, room: Value) -> None:
    """Transform a head in place. Doing it twice, or to both sides of a dot product, multiplies by `hadamard_size`."""
    for first, x in vectors(floats, room):
        for bit in (1, 2, 4, 8, 16):
            signs = floats.constant(I32, [-1 if lane & bit else 1 for lane in range(LANES)]).to(F32)
            x = ISA.fma(x, signs, x.pick(lane ^ bit for lane in range(LANES)))
        (floats + first * 4).store(x)
    for stage in loop(room.like(4)):  # enough for the widest head
        distance = room.like(LANES) << stage
        with room.builder.if_then(distance.compare("<", hadamard_size(room)).ir):
            for pair in loop(room // (2 * LANES)):
                first = pair * (2 * LANES) - (pair * LANES & distance - 1)
                low, high = floats + first * 4, floats + (first + distance) * 4
                a, b = low.load(F32, LANES), high.load(F32, LANES)
                low.store(a + b)
                high.store(a - b)


def load_head(format: KvFormat, source: Address, size: Value, room: Value, floats: Address) -> None:
    """Copy a query, key or value to `floats`, padded with zeros and rotated if the format asks for it."""
    (floats + (room - LANES) * 4).store(floats.constant(F32, 0.0, LANES))
    for i in loop(size // 8):
        (floats + i * 32).store(within_halves((source + i * 32).load(F32, 8)))
    if format.rotated:
        hadamard(floats, room)


def _peak(floats: Address, room: Value) -> Value:
    """Return the largest magnitude. Compared as integers, NaN is the largest, so a damaged model shows."""
    peaks = Variable(floats.constant(I32, 0, LANES))
    for _, x in vectors(floats, room):
        peaks.value = peaks.value.at_least(x.view(I32) & 0x7FFFFFFF)
    return peaks.value.fold(Value.at_least).view(F32)


def dot_scales(floats: Address, room: Value, element: Type) -> tuple[Value, Value]:
    """Return the step in which a query or a key is rounded to this type, and its inverse."""
    if element in (F16, F32):
        return floats.constant(F32, 1.0), floats.constant(F32, 1.0)
    if element == I8:
        return rounding_scales(_peak(floats, room), BYTE_MAX)
    squares = Variable(floats.constant(F32, 0.0, LANES))
    for _, x in vectors(floats, room):
        squares.value = ISA.fma(x, x, squares.value)
    length = ISA.sqrt(squares.value.fold(operator.add))
    return rounding_scales(_peak(floats, room).at_least(length * (SHORT_MAX / LONGEST)), SHORT_MAX)


def value_exponent(floats: Address, room: Value) -> Value:
    """Return a number that is a little above the base-2 logarithm of a value's largest magnitude."""
    peak = _peak(floats, room).at_least(SMALLEST_VALUE)
    return peak.view(I32).to(F32) * 2.0**-23 + (LOG_ERROR - 127) + (peak - peak)  # the last term hands NaN on


def power_of_two(exponents: Value) -> Value:
    return ISA.exp(exponents * math.log(2))
