"""NEON with the dot-product extension: Apple Silicon, and most Arm cores since 2018."""

from collections.abc import Iterator
from itertools import count

from llmchat.core.engine.cpu.kernels.simd.portable import Modern
from llmchat.core.engine.kernels.value import I8, I32, VOID, Address, Type, Value

FULL_SYSTEM = 15  # the only kind of instruction barrier


class Neon(Modern):
    needs = frozenset({"neon", "dotprod"})
    registers, rows = 32, 16
    register, multiplies_bytes = "w", True
    multiplies_shorts = False

    def dot_bytes(self, total: Value | None, weights: Value, inputs: Value) -> Value:
        name = "llvm.aarch64.neon.sdot.v4i32.v16i8"
        return self.each_register(name, I32, total or weights.like(0), weights.view(I8), inputs.view(I8))

    def spread_words(self, start: Address, element: Type) -> Iterator[Value]:
        """Load four words at once, since `sdot` and `fmla` can multiply by any one lane of a register."""
        for first in count(0, 4):
            four = (start + 4 * first).load(element, 4)
            for lane in range(4):
                yield four.pick([lane] * self.rows)

    def look_up(self, table: Value, indices: Value) -> Value:
        indices = indices.view(I8)
        tables = table.pick(i % 16 for i in range(indices.lanes))
        return self.each_register("llvm.aarch64.neon.tbl1.v16i8", I8, tables, indices).view(I32)

    def pause(self, anchor: Value) -> None:
        """Wait on an instruction barrier, since Arm's `yield` takes no time on most cores."""
        anchor.to(I32).like(FULL_SYSTEM).call("llvm.aarch64.isb", VOID)
