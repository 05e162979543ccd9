"""AVX2, AVX-VNNI and AVX-512 VNNI."""

from llvmlite import ir

from llmchat.core.engine.cpu.kernels.simd.portable import Modern
from llmchat.core.engine.kernels.value import I8, I16, I32, VOID, Value, choose, join


class Avx2(Modern):
    """Products are pinned before they are added: Zen 3 runs mul, mul, add, add 5% faster than mul, add, mul, add."""

    needs = frozenset({"avx2", "fma", "f16c"})
    lanes, rows = 8, 16
    direct_tokens, ahead = 5, 1024
    register, unsigned_weights = "v", True
    multiplies_bytes, partial = True, I16  # vpmaddubsw leaves pairs of products in shorts
    # Each instruction has a name for each register width, so a set with other `lanes` must replace them all.
    byte_product, short_product = "llvm.x86.avx2.pmadd.ub.sw", "llvm.x86.avx2.pmadd.wd"
    shuffle = "llvm.x86.avx2.pshuf.b"

    def dot_bytes(self, total: Value | None, weights: Value, inputs: Value) -> Value:
        pairs = self.each_register(self.byte_product, I16, weights.view(I8), inputs.view(I8))
        return pairs if total is None else total + self.pin(pairs)

    def dot_shorts(self, total: Value | None, weights: Value, inputs: Value) -> Value:
        pairs = self.each_register(self.short_product, I32, weights.view(I16), inputs.view(I16))
        return pairs if total is None else total + self.pin(pairs)

    def look_up(self, table: Value, indices: Value) -> Value:
        indices = indices.view(I8)
        return self.each_register(self.shuffle, I8, table.pick(i % 16 for i in range(indices.lanes)), indices).view(I32)

    def gather(self, entries: list[int], indices: Value) -> Value:
        name, table = "llvm.x86.avx2.gather.d.d.256", indices.table(entries)
        start, entry_bytes = Value(table.builder, table.ir), table.constant(I8, 4)

        def words(indices: Value) -> Value:
            return indices.like(0).call(name, indices.ir.type, start, indices, indices.like(-1), entry_bytes)

        return join([words(part & 0xFFFF) | words(part >> 16) << 16 for part in indices.view(I32).split(8)]).view(I16)

    def pause(self, anchor: Value) -> None:
        anchor.builder.asm(ir.FunctionType(VOID, []), "pause", "", [], side_effect=True)


class AvxVnni(Avx2):
    needs = Avx2.needs | {"avxvnni"}
    tokens, direct_tokens, ahead = 6, 6, 4096
    byte_product, short_product = "llvm.x86.avx512.vpdpbusd.256", "llvm.x86.avx512.vpdpwssd.256"
    partial = I32

    def dot_bytes(self, total: Value | None, weights: Value, inputs: Value) -> Value:
        total = weights.like(0) if total is None else total
        return self.each_register(self.byte_product, I32, total, weights.view(I8), inputs.view(I8))

    def dot_shorts(self, total: Value | None, weights: Value, inputs: Value) -> Value:
        total = weights.like(0) if total is None else total
        return self.each_register(self.short_product, I32, total, weights.view(I16), inputs.view(I16))


class Avx512(AvxVnni):
    needs = Avx2.needs | {"avx512f", "avx512bw", "avx512vl", "avx512vnni"}
    lanes, registers, rows = 16, 32, 32
    direct_tokens, ahead, slab = 8, 6144, 14_000
    byte_product, short_product = "llvm.x86.avx512.vpdpbusd.512", "llvm.x86.avx512.vpdpwssd.512"
    shuffle = "llvm.x86.avx512.pshuf.b.512"

    def gather(self, entries: list[int], indices: Value) -> Value:
        """Look the entries up in registers, which is several times as fast as from memory.

        One instruction picks from 64 shorts. Each higher bit of the index then chooses between two such results.
        """

        def from_registers(shorts: Value) -> Value:
            registers = [shorts.with_lanes(entries[first : first + 32]) for first in range(0, len(entries), 32)]
            choices = [
                low.call("llvm.x86.avx512.vpermi2var.hi.512", low.ir.type, shorts, high)
                for low, high in zip(registers[::2], registers[1::2], strict=True)
            ]
            return choose(choices, shorts, first_bit=64)

        return join([from_registers(part) for part in indices.split(32)])
