"""The inside of every matrix product: one block of columns, for `ISA.rows` rows and a tile of a few tokens.

Each lane adds up its own row in column order, so a result does not depend on the batch or on the thread.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from llmchat.core.engine.cpu.kernels.repacking import is_repacked, repacked_word
from llmchat.core.engine.cpu.kernels.rounding import SHORT_MAX, Rounding
from llmchat.core.engine.cpu.kernels.simd.target import ISA
from llmchat.core.engine.cpu.kernels.strip import StripBlock
from llmchat.core.engine.kernels.formats import Format
from llmchat.core.engine.kernels.formulas import BYTE_MAX
from llmchat.core.engine.kernels.value import CACHE_LINE, F32, I16, I32, Address, Index, Value, Variable, loop

VECTOR = 4 * ISA.rows  # bytes


@dataclass(frozen=True)
class Stream:
    """Memory that will be needed soon. A piece of it is prefetched during each group."""

    start: Address
    pace: Index  # bytes from one piece to the next
    most: int  # the largest that the pace can be

    def after(self, groups: Index) -> "Stream":
        return replace(self, start=self.start + self.pace * groups)


class Unpacked:
    """A block's weights in scratch memory, decoded once for many tokens. Everything is a vector, a row to a lane."""

    def __init__(self, format: Format, start: Address) -> None:
        self.format, self.form = format, Rounding.of(format)
        self._start, self._fields = start, {}
        for name, vectors in self._layout(format).items():
            self._fields[name], start = start, start + vectors * VECTOR

    @staticmethod
    def _layout(format: Format) -> dict[str, int]:
        return {
            "scale": 1,
            "offset": 1 if format.offset else 0,
            "group_scales": format.groups if format.group_scale else 0,
            "group_offsets": format.groups // 2 if format.group_offset else 0,  # shorts, two to a word
            "words": format.groups * Rounding.of(format).words,
        }

    @classmethod
    def size(cls, format: Format) -> int:
        return VECTOR * sum(cls._layout(format).values())

    def _at(self, field: str, index: Index = 0) -> Address:
        return self._fields[field] + index * VECTOR

    def groups(self) -> Iterable[Index]:
        return loop(self._start.integer(self.format.groups)) if self.format.groups > 1 else [0]

    def factor(self, field: str, index: Index = 0) -> Value:
        return self._at(field, index).load(F32 if field in ("scale", "offset") else I32, ISA.rows)

    def words(self, group: Index) -> Iterator[Value]:
        """Yield the group's weights. Each word is loaded only when it is taken, since registers are few."""
        for index in range(self.form.words):
            place = self._at("words", group * self.form.words + index)
            yield ISA.pin(place.load(F32 if self.form.bytes == 4 else I32, ISA.rows))


class Packed(Unpacked):
    """A block as the engine keeps it, on its way to being unpacked.

    The factors are decoded at once, and each word as it is taken. It is written down only if `keep` says that more
    tokens will follow.
    """

    def __init__(self, format: Format, source: Address, start: Address, *, keep: bool) -> None:
        super().__init__(format, start)
        self._block, self._keep = StripBlock(source, format.layout), keep
        # All are decoded before any is stored, or LLVM would read and decode anew what they have in common.
        for place, value in list(self._factors()):
            place.store(value)

    def _factors(self) -> Iterator[tuple[Address, Value]]:
        format, block = self.format, self._block
        if format.bits != 32:
            yield self._at("scale"), format.scale(block)
        if format.offset:
            yield self._at("offset"), format.offset(block)
        if format.group_scale:
            for group in range(format.groups):
                scale = format.group_scale(block, group)
                yield self._at("group_scales", group), _shorts(scale, scale) if self.form.dot == I16 else scale
        if format.group_offset:
            for pair in range(format.groups // 2):
                low, high = (format.group_offset(block, 2 * pair + i) for i in range(2))
                yield self._at("group_offsets", pair), _shorts(low, high)

    def groups(self) -> Iterator[Index]:
        """Loop over the groups. Narrow quants go two groups a turn, since those may share bytes.

        Longer turns outgrow the CPU's cache of decoded instructions, which costs up to a quarter of the speed.
        """
        if self.format.groups == 1 or self.format.bits == 8 or self.format.codebook:
            yield from super().groups()
        else:
            for pair in loop(self._start.integer(self.format.groups // 2)):
                yield from (pair * 2, pair * 2 + 1)

    def words(self, group: Index) -> Iterator[Value]:
        quants = self._quants(group)
        for index, word in enumerate(map(ISA.pin, _as_shorts(quants) if self.form.bytes == 2 else quants)):
            if self._keep:
                self._at("words", group * self.form.words + index).store(word)
            yield word

    def _quants(self, group: Index) -> Iterator[Value]:
        """Yield the group's quants, four to a word, or its floats."""
        format, block, first = self.format, self._block, group * self.format.group
        if format.codebook:
            for column in range(0, format.group, 16):
                yield from map(format.codebook(block, first + column), range(4))
        elif is_repacked(format):
            for index in range(format.group // 4):
                yield repacked_word(block, next(iter(format.layout)), group, index)
        else:
            assert format.quants
            for column in range(0, format.group, 1 if format.bits == 32 else 4):
                yield format.quants(block, first + column)


def _as_shorts(words: Iterator[Value]) -> Iterator[Value]:
    """Widen each word's even bytes and then its odd ones, for a CPU that cannot multiply bytes."""
    for word in words:
        yield (word.view(I16) << 8).shift_signed(8).view(I32)
        yield word.view(I16).shift_signed(8).view(I32)


def _shorts(low: Value, high: Value) -> Value:
    """Pack two small numbers into each word."""
    order = (2 * (lane + side * ISA.rows) for lane in range(ISA.rows) for side in (0, 1))
    return low.view(I16).pick(order, high.view(I16)).view(I32)


def _spread(place: Address) -> Value:
    """Load one word of a token's input, and broadcast it to every row."""
    return place.load(I32).splat(ISA.rows)


class Totals:
    """Each token's sums so far, a vector of floats. They stay in registers between blocks if there are enough."""

    def __init__(self, format: Format, start: Address, tokens: int) -> None:
        self._places = [start + token * VECTOR for token in range(tokens)]
        needed = (2 * tokens + 3) * ISA.rows // ISA.lanes  # the totals, the dot products, and some weights
        in_registers = format.groups == 1 and needed <= ISA.registers
        self._held = [Variable(place.load(F32, ISA.rows)) for place in self._places] if in_registers else []

    def __getitem__(self, token: int) -> Value:
        return self._held[token].value if self._held else self._places[token].load(F32, ISA.rows)

    def __setitem__(self, token: int, total: Value) -> None:
        if self._held:
            self._held[token].value = ISA.pin(total)
        else:
            self._places[token].store(total)

    def write_back(self) -> None:
        for place, total in zip(self._places, self._held, strict=False):
            place.store(total.value)


def multiply_block(weights: Unpacked, inputs: list[Address], totals: Totals, streams: list[Stream]) -> None:
    """Add the block's share to each token's totals."""
    format, form = weights.format, weights.form
    dots = [Variable(inputs[0].constant(F32 if form.bytes == 4 else I32, 0, ISA.rows)) for _ in inputs]
    for group in weights.groups():
        lines = [stream.after(group).start + line for stream in streams for line in range(0, stream.most, CACHE_LINE)]
        for partials in _runs(weights, group, inputs, lines):
            scale = weights.factor("group_scales", group) if format.group_scale else None
            for dot, partial in zip(dots, partials, strict=True):
                dot.value = ISA.pin(dot.value + _widen(partial, scale))

    # From integers to floats, with the scales of the block's weights and of its input.
    sums = _offset_sums(weights, inputs) if format.offset else []
    block_scale = weights.factor("scale")
    for token, (x, dot) in enumerate(zip(inputs, dots, strict=True)):
        total = totals[token]
        if form.bytes == 4:
            total += dot.value
        elif format.offset:
            share = dot.value.to(F32) * block_scale
            share = ISA.fma(sums[token].to(F32), weights.factor("offset"), share)
            total = ISA.fma(share, form.scale(x).load(F32), total)
        else:
            total = ISA.fma(dot.value.to(F32), block_scale * form.scale(x).load(F32), total)
        totals[token] = total


def _offset_sums(weights: Unpacked, inputs: list[Address]) -> list[Value]:
    """Return what the block's offset multiplies for each token: the groups' sums of the input by their offsets."""
    format, form = weights.format, weights.form
    if not format.group_offset:
        return [_spread(form.sums(x, 0)) for x in inputs]
    totals: list[Any] = [None] * len(inputs)
    for pair in range(format.groups // 2):
        offsets = weights.factor("group_offsets", pair)
        for token, x in enumerate(inputs):
            totals[token] = ISA.pin(ISA.dot_shorts(totals[token], offsets, _spread(form.sums(x, pair))))
    return totals


def _runs(weights: Unpacked, group: Index, inputs: list[Address], lines: list[Address]) -> Iterator[list[Value]]:
    """Yield each token's dot product with the group, in several runs if shorts could not hold the whole of it.

    With a zero, a short may wrap around on the way, but it ends at its true value, which does fit.
    The cache `lines` are prefetched between the words, which is measurably faster than all at once.
    """
    format, form = weights.format, weights.form
    run = form.words
    if form.dot == I16:
        largest_weight = form.zero or 2**format.bits - 1
        run = min(run, SHORT_MAX // (2 * BYTE_MAX * largest_weight))
        assert run == form.words or not form.zero
    together = 2 if form.stepped else 1  # no more than need be, since registers are few
    all_words = weights.words(group)
    quants = [ISA.spread_words(form.quants(x, group), F32 if form.bytes == 4 else I32) for x in inputs]
    for start in range(0, form.words, run):
        partials: list[Any] = [_spread(form.sums(x, group)).view(form.dot) if form.zero else None for x in inputs]
        for first in range(start, start + run, together):
            for line in lines[first * len(lines) // form.words : (first + together) * len(lines) // form.words]:
                line.prefetch()
            words = [next(all_words) for _ in range(together)]
            for token, x in enumerate(inputs):
                if form.stepped:
                    shorts, steps = _dot(form, None, words, quants[token]), _spread(form.steps(x, group) + 2 * first)
                    partials[token] = ISA.pin(ISA.dot_shorts(partials[token], shorts, steps))
                else:
                    partials[token] = _dot(form, partials[token], words, quants[token])
        yield partials


def _dot(form: Rounding, total: Any, words: list[Value], quants: Iterator[Value]) -> Any:
    dot = {1: ISA.dot_bytes, 2: ISA.dot_shorts, 4: ISA.dot_floats}[form.bytes]
    for word in words:
        total = ISA.pin(dot(total, word, next(quants)))
    return total


def _widen(partial: Value, scale: Value | None) -> Value:
    """Return a run's dot product as one word, times its group's scale."""
    if partial.element == I16:
        return ISA.dot_shorts(None, partial, scale or partial.like(1))
    return partial * scale if scale else partial
