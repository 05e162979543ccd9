"""The target that builds LLVM IR, which llvmlite turns into PTX for NVIDIA's driver. It needs no CUDA toolkit."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from llvmlite import binding as llvm
from llvmlite import ir

from llmchat.core.engine.gpu.kernels.target import LARGEST_EXPONENT, Array, Combine, Mutable, Pointer, Target
from llmchat.core.engine.kernels.value import F16, F32, I16, I32, VOID, Index, Type, Value, Variable, shaped

WARP = 32  # threads that run in step
GLOBAL, SHARED = 1, 3  # LLVM's numbers for these address spaces
MOST_BUFFERS = 32
LINE = 32  # words in a line of the cache
OVERLAPS_FROM = 90  # the first architecture that can start a kernel while the one before it is still running


class Ptx(Target):
    """Its values may also be vectors, which is how a thread holds several rows for the tensor cores."""

    _neighbours = WARP

    def __init__(self, threads: int, architecture: int) -> None:
        super().__init__(threads)
        self._architecture, self._module = architecture, ir.Module()
        # The parameters are known only at the end, so the kernel will be a call of this function.
        self._body = ir.Function(self._module, ir.FunctionType(VOID, [I32.as_pointer(GLOBAL)] * MOST_BUFFERS), "body")
        self._body.linkage = "internal"
        self._body.attributes.add("alwaysinline")
        self._builder = ir.IRBuilder(self._body.append_basic_block())
        self.thread = self._special("tid.x", threads)
        if architecture >= OVERLAPS_FROM:
            self._assembly("griddepcontrol.launch_dependents;")

    def workgroup(self, axis: int) -> Value:
        return self._special(f"ctaid.{'xy'[axis]}", 1 << 16)

    def constant(self, number: float) -> Value:
        return Value(self._builder, (I32 if isinstance(number, int) else F32)(number))

    def variable(self, first: Value) -> Mutable:
        return Variable(first)

    def loop(self, start: Index, end: Index, step: Index = 1) -> Iterator[Value]:
        builder, index = self._builder, Variable(self.thread.like(start))
        head, body, after = (builder.append_basic_block() for _ in range(3))
        builder.branch(head)
        builder.position_at_end(head)
        builder.cbranch(index.value.compare("<", end).ir, body, after)
        builder.position_at_end(body)
        yield index.value
        index.value += step
        builder.branch(head)
        builder.position_at_end(after)

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        inside, after = self._builder.append_basic_block(), self._builder.append_basic_block()
        self._builder.cbranch(condition.ir, inside, after)
        self._builder.position_at_end(inside)
        yield
        self._builder.branch(after)
        self._builder.position_at_end(after)

    def barrier(self) -> None:
        self._call("nvvm.barrier0", VOID)

    def await_inputs(self) -> None:
        if self._architecture >= OVERLAPS_FROM:
            self._assembly("griddepcontrol.wait;")

    def prefetch(self, start: Pointer, words: int) -> None:
        for line in self.loop(self.thread * LINE, words, self.threads * LINE):
            address = self._builder.ptrtoint(self._address(start + line, 1), ir.IntType(64))
            self._builder.asm(ir.FunctionType(VOID, [address.type]), "prefetch.global.L2 [$0];", "l", [address], True)

    def load(self, place: Pointer, count: int) -> list[Value]:
        loaded = self._builder.load(self._address(place, count), align=4 * count)
        if place.array.constant:
            loaded.set_metadata("invariant.load", self._module.add_metadata([]))
        return Value(self._builder, loaded).all_lanes()

    def store(self, place: Pointer, words: list[Value]) -> None:
        self._builder.store(Value.of_lanes(words).ir, self._address(place, len(words)), align=4 * len(words))

    def table(self, entries: list[int], index: Value) -> Value:
        name = f"table{abs(hash(tuple(entries)))}"
        if name not in self._module.globals:
            table = ir.GlobalVariable(self._module, ir.ArrayType(I32, len(entries)), name, addrspace=GLOBAL)
            table.initializer, table.linkage, table.global_constant = table.value_type(entries), "internal", True
        return Value(
            self._builder, self._builder.load(self._builder.gep(self._module.globals[name], [I32(0), index.ir]))
        )

    def look_up_bytes(self, table: list[int], indices: Value) -> Value:
        """One instruction picks four of eight bytes, each by a nibble. So look in both halves, and then choose."""
        words = [
            self.constant(int.from_bytes(bytes(e & 255 for e in table[i : i + 4]), "little")) for i in (0, 4, 8, 12)
        ]
        nibbles = self._call("nvvm.prmt", I32, indices | indices >> 4, self.constant(0), self.constant(0x4420))
        low, high = (self._call("nvvm.prmt", I32, *half, nibbles & 0x7777) for half in (words[:2], words[2:]))
        return self._call("nvvm.prmt", I32, low, high, nibbles >> 1 & 0x4444 | 0x3210)

    def fma(self, a: Value, b: Value, c: Value) -> Value:
        return self._call(f"fma.v{a.lanes}f32" if a.lanes else "fma.f32", a.ir.type, a, a.like(b), a.like(c))

    def exp(self, x: Value) -> Value:
        exponent = x.at_most(LARGEST_EXPONENT) * (1 / math.log(2))
        return self._results("ex2.approx.ftz.f32 $0, $1;", F32, 1, [exponent])[0]

    def sqrt(self, x: Value) -> Value:
        return self._call("sqrt.f32", F32, x)

    def nearest(self, x: Value) -> Value:
        return self._call("nvvm.f2i.rn", I32, x)

    def from_half(self, word: Value) -> Value:
        return word.to(I16).view(F16).to(F32)

    def to_halves(self, low: Value, high: Value) -> Value:
        return self._results("cvt.rn.f16x2.f32 $0, $1, $2;", I32, 1, [high, low])[0]

    def dot_bytes(self, a: Value, b: Value, total: Value) -> Value:
        return self._call("nvvm.idp4a.s.s", I32, a, b, total)

    def multiply_fragments(self, a: list[Value], b: list[Value], c: list[Value]) -> list[Value]:
        """Have the tensor cores make a @ b + c, for 16 rows and 8 columns: of bytes, or of halves if c is floats.

        With `quad, place = divmod(thread % 32, 4)`, a thread holds these parts:
        - b: for column `quad`, word `place` along the shared axis, and perhaps word `place + 4`;
        - a: the first of those words for rows `quad` and `quad + 8`, and then the second for both;
        - c: columns `2 * place` and `2 * place + 1` of row `quad`, and then of row `quad + 8`.
        """
        floats = c[0].element == F32
        shape = "k16.row.col.f32.f16.f16.f32" if floats else f"k{16 * len(b)}.row.col.s32.s8.s8.s32"
        numbers = iter(range(14))
        groups = ", ".join("{" + ", ".join(f"${next(numbers)}" for _ in group) + "}" for group in (c, a, b, c))
        return self._results(f"mma.sync.aligned.m16n8{shape} {groups};", c[0].element, 4, [*a, *b, *c], in_step=True)

    def source(self) -> str:
        self._builder.ret_void()
        word = I32.as_pointer(GLOBAL)
        entry = ir.Function(self._module, ir.FunctionType(VOID, [word] * len(self.buffers)), "main")
        entry.calling_convention = "ptx_kernel"
        builder = ir.IRBuilder(entry.append_basic_block())
        builder.call(self._body, [*entry.args, *[word(None)] * (MOST_BUFFERS - len(self.buffers))])
        builder.ret_void()
        self._module.add_named_metadata("nvvm.annotations", [entry, "maxntidx", I32(self.threads)])
        # Otherwise the assembler saves registers by loading each input just before its use, at up to thrice the time.
        self._module.add_named_metadata("nvvm.annotations", [entry, "minctasm", I32(1)])
        text = str(self._module)
        for array, words in self.shared_sizes.items():
            sized = f"internal addrspace({SHARED}) global [{words} x i32] undef, align 16"
            text = text.replace(
                f'@"{array.name}" = external addrspace({SHARED}) global i32', f'@"{array.name}" = {sized}'
            )

        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
        version = "+ptx78" if self._architecture >= OVERLAPS_FROM else "+ptx70"
        target = llvm.Target.from_triple("nvptx64-nvidia-cuda")
        machine = target.create_target_machine(cpu=f"sm_{self._architecture}", features=version, opt=3)
        module = llvm.parse_assembly(text)
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        tuning = llvm.create_pipeline_tuning_options(speed_level=2)
        tuning.loop_unrolling = tuning.loop_vectorization = tuning.slp_vectorization = False
        passes = llvm.create_pass_builder(machine, tuning)
        passes.getModulePassManager().run(module, passes)
        return str(machine.emit_assembly(module))

    def _across_neighbours(self, values: Sequence[Value], combine: Combine, width: int) -> list[Value]:
        everyone, last = self.constant(-1), self.constant(WARP - 1)

        def with_other(value: Value, distance: int) -> Value:
            other = self._call("nvvm.shfl.sync.bfly.i32", I32, everyone, value.view(I32), self.constant(distance), last)
            return combine(value, other.view(value.element))

        for bit in range(width.bit_length() - 1):
            values = [with_other(value, 1 << bit) for value in values]
        return list(values)

    def _address(self, place: Pointer, count: int) -> Any:
        address = self._start(place.array)
        for offset in sorted(place.offsets, key=lambda offset: isinstance(offset, int)):  # constants fit in the load
            address = self._builder.gep(address, [self.thread.like(offset).ir], inbounds=True)
        kind = shaped(I32, count if count > 1 else 0)
        return self._builder.bitcast(address, kind.as_pointer(SHARED if place.array.shared else GLOBAL))

    def _start(self, array: Array) -> Any:
        if not array.shared:
            return self._body.args[self.buffers.index(array)]
        return self._module.globals.get(array.name) or ir.GlobalVariable(
            self._module, I32, array.name, addrspace=SHARED
        )

    def _special(self, register: str, limit: int) -> Value:
        value = self._call(f"nvvm.read.ptx.sreg.{register}", I32)
        value.ir.set_metadata("range", self._module.add_metadata([I32(0), I32(limit)]))
        return value

    def _call(self, intrinsic: str, result: Type, *arguments: Value) -> Value:
        name, values = f"llvm.{intrinsic}", [argument.ir for argument in arguments]
        signature = ir.FunctionType(result, [value.type for value in values])
        function = self._module.globals.get(name) or ir.Function(self._module, signature, name)
        return Value(self._builder, self._builder.call(function, values))

    def _assembly(self, statement: str) -> None:
        self._builder.asm(ir.FunctionType(VOID, []), statement, "~{memory}", [], True)

    def _results(
        self, statement: str, kind: Type, count: int, inputs: list[Value], in_step: bool = False
    ) -> list[Value]:
        """Run an instruction that LLVM lacks. One that a warp must run `in_step` is never moved into a branch."""
        letters = {F32: "f", I32: "r"}
        constraints = ",".join([f"={letters[kind]}"] * count + [letters[value.element] for value in inputs])
        result = kind if count == 1 else ir.LiteralStructType([kind] * count)
        signature = ir.FunctionType(result, [value.ir.type for value in inputs])
        call = self._builder.asm(signature, statement, constraints, [value.ir for value in inputs], False)
        call.attributes.update(["readnone", "nounwind", *(["convergent"] if in_step else [])])
        parts = [call] if count == 1 else [self._builder.extract_value(call, index) for index in range(count)]
        return [Value(self._builder, part) for part in parts]
