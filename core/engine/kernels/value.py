"""LLVM values with Python's operators, so that a kernel reads as arithmetic.

Nothing here computes: `a * b + 1` appends instructions to the kernel that is being compiled, and a Python
loop around it unrolls. Vectors may be wider than the CPU's registers; LLVM splits them.
"""

from collections.abc import Iterable, Iterator
from typing import Any, TypeAlias

from llvmlite import ir

Type: TypeAlias = Any
I8, I16, I32, I64 = (ir.IntType(bits) for bits in (8, 16, 32, 64))
F16, F32, VOID = ir.HalfType(), ir.FloatType(), ir.VoidType()
ADDRESS = I8.as_pointer()
Operand: TypeAlias = "Value | float"
Index: TypeAlias = "Value | int"
CACHE_LINE = 64  # bytes
ROUNDER = 1.5 * 2**23  # adding this leaves a float's nearest integer in its low bits


def bits_of(element: Type) -> int:
    if isinstance(element, ir.IntType):
        return int(element.width)
    return 16 if element == F16 else 32


def shaped(element: Type, lanes: int) -> Type:
    """A vector type; no lanes means a scalar."""
    return ir.VectorType(element, lanes) if lanes else element


class Value:
    """A number or a vector of numbers. Scalars and Python numbers spread over the lanes as needed."""

    def __init__(self, builder: Any, value: Any) -> None:
        self.builder, self.ir = builder, value
        self.lanes: int = getattr(value.type, "count", 0)
        self.element: Type = value.type.element if self.lanes else value.type

    def _new(self, value: Any) -> "Value":
        return Value(self.builder, value)

    def like(self, other: Operand) -> "Value":
        """`other` with as many lanes as this has; a Python number also gets this type."""
        if isinstance(other, Value):
            return other if other.lanes == self.lanes else other.splat(self.lanes)
        return self._new(self.ir.type([other] * self.lanes if self.lanes else other))

    def with_lanes(self, numbers: list[int]) -> "Value":
        """A constant of the same type."""
        return self._new(self.ir.type(numbers))

    def _binary(self, name: str, other: Operand) -> "Value":
        operation = getattr(self.builder, f"f{name}" if self.element == F32 else name)
        return self._new(operation(self.ir, self.like(other).ir))

    def __add__(self, other: Operand) -> "Value":
        return self._binary("add", other)

    __radd__ = __add__

    def __sub__(self, other: Operand) -> "Value":
        return self._binary("sub", other)

    def __mul__(self, other: Operand) -> "Value":
        return self._binary("mul", other)

    __rmul__ = __mul__

    def __truediv__(self, other: Operand) -> "Value":
        return self._binary("div", other)

    def __floordiv__(self, divisor: int) -> "Value":
        """Not for negative numbers; nor is %."""
        return self._binary("udiv", divisor)

    def __mod__(self, divisor: int) -> "Value":
        return self._binary("urem", divisor)

    def __divmod__(self, divisor: int) -> tuple["Value", "Value"]:
        return self // divisor, self % divisor

    def __and__(self, other: Operand) -> "Value":
        return self._binary("and_", other)

    def __or__(self, other: Operand) -> "Value":
        return self._binary("or_", other)

    def __xor__(self, other: Operand) -> "Value":
        return self._binary("xor", other)

    def __lshift__(self, count: Index) -> "Value":
        return self._binary("shl", count)

    def __rshift__(self, count: Index) -> "Value":
        """Shifts zeros in."""
        return self._binary("lshr", count if isinstance(count, int) else count.to(self.element))

    def shift_signed(self, count: int) -> "Value":
        return self._binary("ashr", count)

    def __neg__(self) -> "Value":
        return self._new(self.builder.fneg(self.ir))

    def compare(self, relation: str, other: Operand) -> "Value":
        """Return a condition for `where`, as in `x.compare("<", 3)`. Python's own comparisons do not work here."""
        compare = self.builder.fcmp_ordered if self.element == F32 else self.builder.icmp_signed
        return self._new(compare(relation, self.ir, self.like(other).ir))

    def where(self, condition: "Value", otherwise: Operand) -> "Value":
        """Return this value where `condition`, a result of `compare`, holds, and `otherwise` elsewhere."""
        return self._new(self.builder.select(condition.ir, self.ir, self.like(otherwise).ir))

    def at_least(self, floor: Operand) -> "Value":
        """NaN stays NaN, here and in `at_most`, so that a damaged model shows in its logits."""
        return self.like(floor).where(self.compare("<", floor), self)

    def at_most(self, ceiling: Operand) -> "Value":
        return self.like(ceiling).where(self.compare(">", ceiling), self)

    def view(self, element: Type) -> "Value":
        """The same bits, cut into other elements."""
        lanes = self.lanes * bits_of(self.element) // bits_of(element)
        return self._new(self.builder.bitcast(self.ir, shaped(element, lanes)))

    def to(self, element: Type, *, signed: bool = True) -> "Value":
        """The same numbers, as another type. Floats do not become integers here."""
        wider = bits_of(element) > bits_of(self.element)
        if isinstance(element, ir.IntType) and wider:
            name = "sext" if signed else "zext"
        elif isinstance(element, ir.IntType):
            name = "trunc"
        elif isinstance(self.element, ir.IntType):
            name = "sitofp"
        else:
            name = "fpext" if wider else "fptrunc"
        return self._new(getattr(self.builder, name)(self.ir, shaped(element, self.lanes)))

    def pick(self, lanes: Iterable[int], second: "Value | None" = None) -> "Value":
        """A vector of these lanes; those of `second` are numbered after ours."""
        order = list(lanes)
        return self._new(self.builder.shuffle_vector(self.ir, (second or self).ir, shaped(I32, len(order))(order)))

    def lane(self, index: int) -> "Value":
        return self._new(self.builder.extract_element(self.ir, I32(index)))

    def all_lanes(self) -> list["Value"]:
        """Return each lane as a scalar. A scalar is its own only lane."""
        return [self.lane(index) for index in range(self.lanes)] or [self]

    @staticmethod
    def of_lanes(scalars: list["Value"]) -> "Value":
        """Undo `all_lanes`."""
        if len(scalars) == 1:
            return scalars[0]
        vector = shaped(scalars[0].element, len(scalars))(ir.Undefined)
        for index, scalar in enumerate(scalars):
            vector = scalar.builder.insert_element(vector, scalar.ir, I32(index))
        return scalars[0]._new(vector)

    def splat(self, lanes: int) -> "Value":
        empty = shaped(self.element, 1)(ir.Undefined)
        return self._new(self.builder.insert_element(empty, self.ir, I32(0))).pick([0] * lanes)

    def split(self, lanes: int) -> list["Value"]:
        return [self.pick(range(start, start + lanes)) for start in range(0, self.lanes, lanes)]

    def fold(self, combine: Any) -> "Value":
        """All lanes combined into a scalar, always in the same order."""
        if self.lanes == 1:
            return self.lane(0)
        halved: Value = combine(*self.split(self.lanes // 2))
        return halved.fold(combine)

    def table(self, words: list[int]) -> "Address":
        """Constant words, kept with the code."""
        module, name = self.builder.module, f"table{hash(tuple(words))}"
        if name not in module.globals:
            table = ir.GlobalVariable(module, ir.ArrayType(I32, len(words)), name)
            table.initializer, table.global_constant, table.linkage = table.value_type(words), True, "linkonce_odr"
        return Address(self.builder, module.globals[name])

    def call(self, name: str, result: Type, *arguments: "Value") -> "Value":
        """The LLVM intrinsic `name(self, *arguments)`."""
        values = [self.ir, *(argument.ir for argument in arguments)]
        module, signature = self.builder.module, ir.FunctionType(result, [value.type for value in values])
        return self._new(self.builder.call(module.globals.get(name) or ir.Function(module, signature, name), values))


def join(parts: list[Value]) -> Value:
    """A power of two of vectors, end to end."""
    if len(parts) == 1:
        return parts[0]
    left, right = join(parts[: len(parts) // 2]), join(parts[len(parts) // 2 :])
    return left.pick(range(2 * left.lanes), right)


def choose(choices: list[Value], indices: Value, first_bit: int = 1) -> Value:
    """For each lane, the choice that the bits of its index name, from `first_bit` up. They are a power of two."""
    if len(choices) == 1:
        return choices[0]
    clear = (indices & first_bit).compare("==", 0)
    halved = [even.where(clear, odd) for even, odd in zip(choices[::2], choices[1::2], strict=True)]
    return choose(halved, indices, 2 * first_bit)


class Address:
    """A place in memory. Arithmetic on it counts bytes."""

    def __init__(self, builder: Any, pointer: Any) -> None:
        self.builder, self.ir = builder, builder.bitcast(pointer, ADDRESS)

    def __add__(self, offset: Index) -> "Address":
        return Address(self.builder, self.builder.gep(self.ir, [I64(offset) if isinstance(offset, int) else offset.ir]))

    def typed(self, kind: Type) -> Any:
        return self.builder.bitcast(self.ir, kind.as_pointer())

    def load(self, element: Type, lanes: int = 0) -> Value:
        return Value(self.builder, self.builder.load(self.typed(shaped(element, lanes)), align=1))

    def store(self, value: Value) -> None:
        self.builder.store(value.ir, self.typed(value.ir.type), align=1)

    def constant(self, element: Type, number: float | list[int], lanes: int = 0) -> Value:
        if isinstance(number, list):
            return Value(self.builder, shaped(element, len(number))(number))
        return Value(self.builder, shaped(element, lanes)(None)).like(number)

    def integer(self, number: int) -> Value:
        return self.constant(I64, number)

    def stack(self, size: int) -> "Address":
        """Room for the duration of this intrinsic."""
        with self.builder.goto_block(self.builder.function.entry_basic_block):
            room = self.builder.alloca(ir.ArrayType(I8, size))
            room.align = CACHE_LINE
        return Address(self.builder, room)

    def prefetch(self, size: int = 1) -> None:
        """Ask for these bytes early. It is safe for any address."""
        read, keep, data = (self.constant(I32, number) for number in (0, 3, 1))  # into the nearest data cache
        for line in range(0, size, CACHE_LINE):
            Value(self.builder, (self + line).ir).call("llvm.prefetch.p0", VOID, read, keep, data)


class Variable:
    """A value that changes from one turn of a `loop` to the next."""

    def __init__(self, first: Value) -> None:
        self._builder = first.builder
        with self._builder.goto_block(self._builder.function.entry_basic_block):
            self._slot = self._builder.alloca(first.ir.type)
        self.value = first

    @property
    def value(self) -> Value:
        return Value(self._builder, self._builder.load(self._slot))

    @value.setter
    def value(self, new: Value) -> None:
        self._builder.store(new.ir, self._slot)


def loop(count: Value) -> Iterator[Value]:
    """Like range(count), but the loop happens at run time, so its body is written once. count is at least 1."""
    builder, index = count.builder, Variable(count.like(0))
    body, after = builder.append_basic_block(), builder.append_basic_block()
    builder.branch(body)
    builder.position_at_end(body)
    yield index.value
    index.value += 1
    builder.cbranch(index.value.compare("<", count).ir, body, after)
    builder.position_at_end(after)


def cases(number: Value, choices: Iterable[int]) -> Iterator[int]:
    """The body is written for each choice, and at run time the one for `number` is taken."""
    builder = number.builder
    after = builder.append_basic_block()
    switch = builder.switch(number.ir, after)
    for choice in choices:
        case = builder.append_basic_block()
        switch.add_case(number.like(choice).ir, case)
        builder.position_at_end(case)
        yield choice
        builder.branch(after)
    builder.position_at_end(after)
