"""AVX2, AVX-VNNI and AVX-512 VNNI."""

from llvmlite import ir

from llmchat.core.engine.kernels.simd.portable import Modern
from llmchat.core.engine.kernels.simd.vector import I8, I16, I32, VOID, Address, Value, join


class Avx2(Modern):
    """Products are pinned before they are added: Zen 3 runs mul, mul, add, add 5% faster than mul, add, mul, add."""

    needs = frozenset({"avx2", "fma", "f16c"})
    lanes, rows = 8, 16
    direct_tokens = 5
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

    def gather(self, table: Address, indices: Value) -> Value:
        """Eight at a time, whatever the registers' width. The last argument is the size of an entry."""
        name, start, size = "llvm.x86.avx2.gather.d.d.256", Value(table.builder, table.ir), table.constant(I8, 4)
        return join(
            [part.like(0).call(name, part.ir.type, start, part, part.like(-1), size) for part in indices.split(8)]
        )

    def pause(self, anchor: Value) -> None:
        anchor.builder.asm(ir.FunctionType(VOID, []), "pause", "", [], side_effect=True)


class AvxVnni(Avx2):
    needs = Avx2.needs | {"avxvnni"}
    tokens = direct_tokens = 6
    byte_product = "llvm.x86.avx512.vpdpbusd.256"
    partial = I32

    def dot_bytes(self, total: Value | None, weights: Value, inputs: Value) -> Value:
        total = total or weights.like(0)
        return self.each_register(self.byte_product, I32, total, weights.view(I8), inputs.view(I8))


class Avx512(AvxVnni):
    needs = Avx2.needs | {"avx512f", "avx512bw", "avx512vl", "avx512vnni"}
    lanes, registers, rows = 16, 32, 32
    byte_product, short_product = "llvm.x86.avx512.vpdpbusd.512", "llvm.x86.avx512.pmaddw.d.512"
    shuffle = "llvm.x86.avx512.pshuf.b.512"
