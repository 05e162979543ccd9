"""The inside of every matrix product: one block of columns, for `ISA.rows` rows and a few tokens.

Each lane adds up its own row in column order, so a result does not depend on the batch or on the thread.
"""

import operator
from collections.abc import Iterable, Iterator
from functools import reduce
from typing import Any

from llmchat.core.engine.kernels.block import Block
from llmchat.core.engine.kernels.formats import Format
from llmchat.core.engine.kernels.rounding import Rounding
from llmchat.core.engine.kernels.simd.target import ISA
from llmchat.core.engine.kernels.simd.vector import F32, I16, I32, Address, Index, Value, Variable, loop

VECTOR = 4 * ISA.rows  # bytes


class Packed:
    """A block as the engine keeps it. A word is decoded only when it is wanted, since registers are few."""

    def __init__(self, format: Format, start: Address) -> None:
        self.format, self.form, self._start = format, Rounding.of(format), start
        self._block, self._scales = Block(start, format.layout), start.stack(format.groups * VECTOR)

    def groups(self) -> Iterable[Index]:
        format = self.format
        if format.group_scale:
            for index in range(format.groups):
                scale = format.group_scale(self._block, index)
                if self.form.partial == I16:  # one for each short
                    scale = scale.view(I16).pick(i & ~1 for i in range(2 * ISA.rows))
                (self._scales + index * VECTOR).store(ISA.pin(scale))
        # Unrolled whole, a long block would outgrow the CPU's cache of decoded instructions.
        turns = max(1, format.columns // 64)
        for turn in loop(self._start.integer(turns)) if turns > 1 else [0]:
            yield from (turn * (format.groups // turns) + i for i in range(format.groups // turns))

    def word(self, group: Index, index: int) -> Value:
        first = group * self.format.group
        if self.form.bytes == 2:
            shorts = self.format.quants(self._block, first + index // 2 * 4).view(I16)
            return (shorts if index % 2 else shorts << 8).shift_signed(8).view(I32)
        quants = self.format.quants(self._block, first + index * 4 // self.form.bytes)
        return quants ^ 0x80808080 if self.form.zero == 128 else quants

    def group_scale(self, group: Index) -> Value:
        return (self._scales + group * VECTOR).load(I32, ISA.rows)

    def offset(self, group: int) -> Value:
        assert self.format.offset
        return self.format.offset(self._block, group)

    def scale(self) -> Value:
        return self._block.half("d")


class Unpacked:
    """The same in scratch memory, decoded once for many tokens: the scale, then each group's vectors."""

    def __init__(self, format: Format, start: Address) -> None:
        self.format, self.form, self._start = format, Rounding.of(format), start
        self._words = format.group * self.form.bytes // 4

    @staticmethod
    def size(format: Format) -> int:
        return VECTOR * (1 + Unpacked._group_vectors(format) * format.groups)

    @staticmethod
    def _group_vectors(format: Format) -> int:
        return format.group * Rounding.of(format).bytes // 4 + bool(format.group_scale) + bool(format.offset)

    def _at(self, group: Index, index: int) -> Address:
        return self._start + group * (self._group_vectors(self.format) * VECTOR) + (1 + index) * VECTOR

    def fill(self, packed: Packed) -> None:
        for group in packed.groups():
            for index in range(self._words):
                self._at(group, index).store(ISA.pin(packed.word(group, index)))
            if self.format.group_scale:
                self._at(group, self._words).store(ISA.pin(packed.group_scale(group)))
        for group in range(self.format.groups if self.format.offset else 0):
            self._at(group, self._group_vectors(self.format) - 1).store(ISA.pin(packed.offset(group)))
        if self.format.bits != 32:
            self._start.store(packed.scale())

    def groups(self) -> Iterable[Index]:
        return loop(self._start.integer(self.format.groups)) if self.format.groups > 1 else [0]

    def word(self, group: Index, index: int) -> Value:
        return self._at(group, index).load(F32 if self.format.bits == 32 else I32, ISA.rows)

    def group_scale(self, group: Index) -> Value:
        return self._at(group, self._words).load(I32, ISA.rows)

    def offset(self, group: Index) -> Value:
        return self._at(group, self._group_vectors(self.format) - 1).load(F32, ISA.rows)

    def scale(self) -> Value:
        return self._start.load(F32, ISA.rows)


def multiply_block(weights: Packed | Unpacked, inputs: list[Address], out: Address, ahead: Address, size: int) -> None:
    """Add the block's share to each token's vector in `out`. Meanwhile ask for `size` bytes `ahead`, bit by bit."""
    format, form = weights.format, weights.form

    def runs() -> Iterator[tuple[Index, list[Value]]]:
        for group in weights.groups():
            (ahead + group * (size // format.groups)).prefetch(size // format.groups)
            yield from ((group, run) for run in _runs(weights, group, inputs))

    if format.group_scale:
        sums = [Variable(out.constant(I32, 0, ISA.rows)) for _ in inputs]
        for group, run in runs():
            scale = weights.group_scale(group)
            for total, partial in zip(sums, run, strict=True):
                total.value = ISA.pin(total.value + _widen(partial, scale))
        dots = [total.value for total in sums]
    else:
        parts = zip(*([_widen(partial) for partial in run] for _, run in runs()), strict=True)
        dots = [reduce(operator.add, each) for each in parts]

    places = [out + token * VECTOR for token in range(len(inputs))]
    if form.bytes == 4:
        totals = [place.load(F32, ISA.rows) + dot for place, dot in zip(places, dots, strict=True)]
    else:
        scale = weights.scale()
        totals = [
            ISA.pin(ISA.fma(dot.to(F32), scale * form.scale(x).load(F32), place.load(F32, ISA.rows)))
            for dot, x, place in zip(dots, inputs, places, strict=True)
        ]
    for index in range(format.groups if format.offset else 0):
        offset, words = weights.offset(index), (form.word(x, index).load(F32) for x in inputs)
        totals = [ISA.pin(ISA.fma(offset, word, total)) for word, total in zip(words, totals, strict=True)]
    for place, result in zip(places, totals, strict=True):
        place.store(result)


def _runs(weights: Packed | Unpacked, group: Index, inputs: list[Address]) -> Iterable[list[Value]]:
    """Each token's dot product with the group; in several runs, if shorts could not hold the whole of it.

    With a zero, a short may wrap around on the way, but it ends at its true value, which does fit.
    """
    format, form = weights.format, weights.form
    words = form.group * form.bytes // 4
    run = 32767 // (2 * 127 * (form.zero or 2**format.bits - 1)) if form.partial == I16 else words
    assert run >= words or not form.zero
    dot = {1: ISA.dot_bytes, 2: ISA.dot_shorts, 4: ISA.dot_floats}[form.bytes]
    for first in range(0, words, run):
        partials: list[Any] = [
            form.word(x, group).load(I32).splat(ISA.rows).view(form.partial) if form.zero else None for x in inputs
        ]
        for index in range(first, min(first + run, words)):
            word = ISA.pin(weights.word(group, index))
            for token, x in enumerate(inputs):
                numbers = word.like((form.quants(x, group) + 4 * index).load(word.element))
                partials[token] = ISA.pin(dot(partials[token], word, numbers))
        yield partials


def _widen(partial: Value, scale: Value | None = None) -> Value:
    """A run's dot product as one word, times its group's scale."""
    if partial.element == I16:
        return ISA.dot_shorts(None, partial, scale or partial.like(1))
    return partial * scale if scale else partial
