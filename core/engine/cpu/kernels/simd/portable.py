"""The primitives that an instruction set provides, in forms that any CPU can run."""

import math
from collections.abc import Iterator
from itertools import count

from llvmlite import ir

from llmchat.core.engine.kernels.value import (
    F16,
    F32,
    I8,
    I16,
    I32,
    I64,
    ROUNDER,
    Address,
    Type,
    Value,
    bits_of,
    choose,
    join,
    shaped,
)


class Portable:
    """The base of all instruction sets, which replace what they do better.

    A word is a 32-bit lane: four bytes or two shorts.
    """

    needs: frozenset[str] = frozenset()  # LLVM's names for CPU features
    lanes = 4  # words in a register
    registers = 16
    rows = 8  # matrix rows that are interleaved, one to a lane
    tokens = 4  # tokens that share one load of the weights
    direct_tokens = 4  # the most tokens in a product's only tile; at least `tokens`
    ahead = 4096  # bytes between the weights in use and those being prefetched; faster memory needs more
    slab = 6000  # bytes of decoded weights that all tokens pass over; few, to leave the L1 cache to the inputs
    multiplies_bytes = False  # whether it has `dot_bytes`; if not, weights go as shorts
    multiplies_shorts = True  # whether `dot_shorts` is at least as fast as floats; if not, attention uses those
    unsigned_weights = False  # whether `dot_bytes` reads its weights as unsigned bytes
    partial = I32  # the type that `dot_bytes` adds up in; I16 means two sums to a word

    def dot_bytes(self, total: Value | None, weights: Value, inputs: Value) -> Value:
        """Return total + the four products in each word."""
        raise NotImplementedError

    def dot_shorts(self, total: Value | None, weights: Value, inputs: Value) -> Value:
        """Return total + the two products in each word."""
        products = weights.view(I16).to(I32) * inputs.view(I16).to(I32)
        pairs = products.pick(range(0, products.lanes, 2)) + products.pick(range(1, products.lanes, 2))
        return pairs if total is None else total + pairs

    def dot_floats(self, total: Value | None, weights: Value, inputs: Value) -> Value:
        return weights * inputs if total is None else self.fma(weights, inputs, total)

    def spread_words(self, start: Address, element: Type) -> Iterator[Value]:
        """Yield the words from `start` on, each broadcast to all rows and loaded only when it is taken."""
        for index in count():
            yield (start + 4 * index).load(element).splat(self.rows)

    def look_up(self, table: Value, indices: Value) -> Value:
        """Replace each byte of `indices` by that one of the table's 16."""
        indices = indices.view(I8)
        return choose([table.pick([i] * indices.lanes) for i in range(16)], indices).view(I32)

    def gather(self, entries: list[int], indices: Value) -> Value:
        """Replace each short of `indices` by that one of the entries, whose number is a power of two from 64 up."""
        table = indices.table(entries)
        return join([(table + indices.lane(i).to(I64) * 4).load(I32, 1) for i in range(indices.lanes)]).to(I16)

    def fma(self, a: Value, b: Value, c: Value) -> Value:
        return a * b + c

    def exp(self, x: Value) -> Value:
        """Return e^x as 2^n * e^r, with a polynomial that is within 3e-7. x is clipped to keep clear of denormals."""
        x = x.at_least(-60.0).at_most(60.0)
        shifted = self.fma(x, x.like(1 / math.log(2)), x.like(ROUNDER))
        n = shifted - ROUNDER
        r = self.fma(n, x.like(2.12194440e-4), self.fma(n, x.like(-0.693359375), x))  # ln 2 in two parts
        series = x.like(1 / 720)
        for power in (5, 4, 3, 2, 1, 0):
            series = self.fma(series, r, x.like(1 / math.factorial(power)))
        return series * (shifted.view(I32) + 127 << 23).view(F32)  # n as a float's exponent

    def sqrt(self, x: Value) -> Value:
        return x.call("llvm.sqrt.f32", F32)

    def from_half(self, halves: Value) -> Value:
        """Convert halves to floats by their bits, or LLVM would call a library that may not be there."""
        bits = halves.to(I32, signed=False)
        size = (((bits & 0x7FFF) << 13).view(F32) * 2.0**112).view(I32)
        size = size.where((bits & 0x7C00).compare("!=", 0x7C00), size | 0x7F800000)
        return (size | (bits & 0x8000) << 16).view(F32)

    def to_half(self, floats: Value) -> Value:
        """Convert floats to halves. They must be within the range of halves."""
        bits = floats.view(I32)
        size = ((bits & 0x7FFFFFFF).view(F32) * 2.0**-112).view(I32)
        rounded = (size + 0xFFF + (size >> 13 & 1)) >> 13
        return (rounded.at_most(0x7E00) | bits >> 16 & 0x8000).to(I16)

    def pin(self, value: Value) -> Value:
        """Force the value into registers at this point. Left alone, LLVM reorders long sums until they spill."""
        return value

    def pause(self, anchor: Value) -> None:
        """Tell the core that this thread is spinning."""


class Modern(Portable):
    """The primitives that AVX2 and NEON have in common."""

    register: str  # how inline assembly asks for a vector register

    def pin(self, value: Value) -> Value:
        builder, parts = value.builder, [part.ir for part in value.split(self.lanes * 32 // bits_of(value.element))]
        kinds = [part.type for part in parts]
        constraints = ",".join([f"={self.register}"] * len(parts) + [str(index) for index in range(len(parts))])
        if len(parts) == 1:
            return Value(builder, builder.asm(ir.FunctionType(kinds[0], kinds), "", constraints, parts, True))
        pinned = builder.asm(ir.FunctionType(ir.LiteralStructType(kinds), kinds), "", constraints, parts, True)
        return join([Value(builder, builder.extract_value(pinned, index)) for index in range(len(parts))])

    def fma(self, a: Value, b: Value, c: Value) -> Value:
        return a.call(f"llvm.fma.v{a.lanes}f32", a.ir.type, a.like(b), c)

    def from_half(self, halves: Value) -> Value:
        return halves.view(F16).to(F32)

    def to_half(self, floats: Value) -> Value:
        return floats.to(F16).view(I16)

    def each_register(self, name: str, result: Type, *arguments: Value) -> Value:
        """Apply one instruction to each register of vectors that fill several."""
        registers = arguments[0].view(I32).lanes // self.lanes
        parts = zip(*(argument.split(argument.lanes // registers) for argument in arguments), strict=True)
        register = shaped(result, self.lanes * 32 // bits_of(result))
        return join([first.call(name, register, *rest) for first, *rest in parts])
