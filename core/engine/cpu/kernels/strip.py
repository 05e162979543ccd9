"""A block of weights for all the rows of a strip, with one row in each lane of a vector."""

from llmchat.core.engine.cpu.kernels.simd.target import ISA
from llmchat.core.engine.kernels.block import Block
from llmchat.core.engine.kernels.value import I8, I16, I32, Address, Index, Type, Value


class StripBlock(Block):
    lift = 128 if ISA.unsigned_weights else 0
    rows = ISA.rows

    def __init__(self, start: Address, layout: dict[str, int]) -> None:
        self._start, self._fields = start, {}
        for name, size in layout.items():
            self._fields[name], start = start, start + size * self.rows

    def byte(self, field: str) -> Value:
        return self._load(field, 0, I8).to(I32, signed=False)

    def short(self, field: str, index: Index = 0) -> Value:
        return self._load(field, index * 2, I16).to(I32, signed=False)

    def half(self, field: str, index: Index = 0) -> Value:
        return ISA.from_half(self._load(field, index * 2, I16))

    def word(self, field: str, offset: Index = 0) -> Value:
        return self._load(field, offset, I32)

    def look_up(self, table: list[int], indices: Value) -> Value:
        return ISA.look_up(self._start.constant(I8, table), indices)

    def gather(self, entries: list[int], indices: Value) -> Value:
        return ISA.gather(entries, indices.view(I16)).view(I32)

    def _load(self, field: str, offset: Index, element: Type) -> Value:
        return (self._fields[field] + offset * self.rows).load(element, self.rows)
