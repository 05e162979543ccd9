"""The target that prints WGSL, which wgpu translates for Vulkan and Metal."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from llvmlite import ir

from llmchat.core.engine.gpu.kernels.target import LARGEST_EXPONENT, Array, Mutable, Pointer, Target
from llmchat.core.engine.kernels.value import F32, I32, Index, Type, Value

BOOL = ir.IntType(1)
OPERATORS = {
    "add": "+",
    "sub": "-",
    "mul": "*",
    "udiv": "/",
    "urem": "%",
    "shl": "<<",
    "lshr": ">>",
    "and_": "&",
    "or_": "|",
    "xor": "^",
    "fadd": "+",
    "fsub": "-",
    "fmul": "*",
    "fdiv": "/",
}


@dataclass(frozen=True)
class Named:
    """A value in the WGSL text."""

    type: Type
    name: str


def _text(operand: Any) -> str:
    operand = operand.ir if isinstance(operand, Value) else operand
    if isinstance(operand, Named):
        return operand.name
    if isinstance(operand, ir.Constant) and operand.type == F32:
        return f"{float(operand.constant)!r}f"
    return f"{getattr(operand, 'constant', operand) & 0xFFFFFFFF}u"


class Printer:
    """Stands where llvmlite's IRBuilder does, so that `Value` and the tensor formats work on WGSL too."""

    def __init__(self) -> None:
        self.lines: list[str | Callable[[], str]] = []  # an access to memory is spelt once its array's type is known
        self._known: list[dict[str, Named]] = [{}]  # the expressions that have a name, for each open block

    def let(self, kind: Type, form: str, *operands: Any) -> Named:
        """Give a name to an expression without side effects, unless it has one."""
        code = form.format(*map(_text, operands))
        for scope in self._known:
            if code in scope:
                return scope[code]
        self._known[-1][code] = self.fresh(kind, lambda: code)
        return self._known[-1][code]

    def fresh(self, kind: Type, code: Callable[[], str], keyword: str = "let") -> Named:
        named = Named(kind, f"v{len(self.lines)}")
        self.lines.append(lambda: f"{keyword} {named.name} = {code()};")
        return named

    @contextmanager
    def block(self, head: str) -> Iterator[None]:
        self.lines.append(f"{head} {{")
        self._known.append({})
        yield
        self._known.pop()
        self.lines.append("}")

    def __getattr__(self, name: str) -> Callable[[Any, Any], Named]:
        return lambda a, b: self.let(a.type, f"{{}} {OPERATORS[name]} {{}}", a, b)

    def ashr(self, a: Any, b: Any) -> Named:
        return self.let(I32, "u32(i32({}) >> {})", a, b)

    def fneg(self, a: Any) -> Named:
        return self.let(F32, "-{}", a)

    def trunc(self, a: Any, kind: Type) -> Any:
        return a  # there is only one width

    def sitofp(self, a: Any, kind: Type) -> Named:
        return self.let(F32, "f32(i32({}))", a)

    def bitcast(self, a: Any, kind: Type) -> Any:
        return a if a.type == kind else self.let(kind, f"bitcast<{'f32' if kind == F32 else 'u32'}>({{}})", a)

    def icmp_signed(self, relation: str, a: Any, b: Any) -> Named:
        return self.let(BOOL, f"(bitcast<i32>({{}}) {relation} bitcast<i32>({{}}))", a, b)

    def fcmp_ordered(self, relation: str, a: Any, b: Any) -> Named:
        return self.let(BOOL, f"({{}} {relation} {{}})", a, b)

    def select(self, condition: Any, a: Any, b: Any) -> Named:
        return self.let(a.type, "select({}, {}, {})", b, a, condition)


class WgslVariable:
    def __init__(self, printer: Printer, first: Value) -> None:
        self._printer, self._named = printer, printer.fresh(first.element, lambda: _text(first), "var")

    @property
    def value(self) -> Value:
        return Value(self._printer, self._printer.fresh(self._named.type, lambda: self._named.name))

    @value.setter
    def value(self, new: Value) -> None:
        self._printer.lines.append(f"{self._named.name} = {_text(new)};")


class Wgsl(Target):
    def __init__(self, threads: int) -> None:
        super().__init__(threads)
        self._printer = Printer()
        self._tables: dict[tuple[int, ...], str] = {}
        self._counts: dict[Array, set[int]] = {}  # how many words its accesses have
        self._written: set[Array] = set()
        self.thread = self._let(I32, "thread")

    def workgroup(self, axis: int) -> Value:
        return self._let(I32, f"workgroup.{'xy'[axis]}")

    def constant(self, number: float) -> Value:
        kind = I32 if isinstance(number, int) else F32
        return self._let(kind, "{}", kind(number))

    def variable(self, first: Value) -> Mutable:
        return WgslVariable(self._printer, first)

    def loop(self, start: Index, end: Index, step: Index = 1) -> Iterator[Value]:
        i = f"i{len(self._printer.lines)}"
        with self._printer.block(f"for (var {i} = {_text(start)}; i32({i}) < i32({_text(end)}); {i} += {_text(step)})"):
            yield self._let(I32, i)

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        with self._printer.block(f"if {_text(condition)}"):
            yield

    def barrier(self) -> None:
        self._printer.lines.append("workgroupBarrier();")

    def load(self, place: Pointer, count: int) -> list[Value]:
        elements = self._elements(place, count)
        vector = f"vec{count}" if count > 1 else ""
        loaded = self._printer.fresh(I32, lambda: f"{vector}({', '.join(elements())})")
        return [self._let(I32, f"{{}}[{i}]" if vector else "{}", loaded) for i in range(count)]

    def store(self, place: Pointer, words: list[Value]) -> None:
        self._written.add(place.array)
        elements, texts = self._elements(place, len(words)), list(map(_text, words))

        def statements() -> str:
            width = self._width(place.array)
            parts = (", ".join(texts[first : first + width]) for first in range(0, len(words), width))
            vector = f"vec{width}" if width > 1 else ""
            return " ".join(f"{element} = {vector}({part});" for element, part in zip(elements(), parts, strict=True))

        self._printer.lines.append(statements)

    def table(self, entries: list[int], index: Value) -> Value:
        name = self._tables.setdefault(tuple(entries), f"table{len(self._tables)}")
        return self._let(I32, f"{name}[{{}}]", index)

    def pin(self, x: Value) -> Value:
        """The grid's third axis is always 0, but the compiler cannot know that."""
        return self._let(F32, "bitcast<f32>(bitcast<u32>({}) ^ workgroup.z)", x)

    def fma(self, a: Value, b: Value, c: Value) -> Value:
        return self._let(F32, "fma({}, {}, {})", a, b, c)

    def exp(self, x: Value) -> Value:
        return self._let(F32, "exp({})", x.at_most(LARGEST_EXPONENT).at_least(-LARGEST_EXPONENT))

    def sqrt(self, x: Value) -> Value:
        return self._let(F32, "sqrt({})", x)

    def nearest(self, x: Value) -> Value:
        return self._let(I32, "u32(i32(round({})))", x)

    def from_half(self, word: Value) -> Value:
        return self._let(F32, "unpack2x16float({}).x", word)

    def to_halves(self, low: Value, high: Value) -> Value:
        return self._let(I32, "pack2x16float(vec2({}, {}))", low, high)

    def dot_bytes(self, a: Value, b: Value, total: Value) -> Value:
        return self._let(I32, "u32(dot4I8Packed({}, {})) + {}", a, b, total)

    def source(self) -> str:
        head, opening = [], []
        for binding, array in enumerate(self.buffers):
            access = "read_write" if array in self._written else "read"
            head.append(
                f"@group(0) @binding({binding}) var<storage, {access}> {array.name}: array<{self._type(array)}>;"
            )
            opening.append(f"_ = arrayLength(&{array.name});")  # or wgpu would not expect a buffer that goes unused
        for array, words in self.shared_sizes.items():
            head.append(f"var<workgroup> {array.name}: array<{self._type(array)}, {words // self._width(array)}>;")
        # Drivers take very long to compile a constant array that is indexed at run time, so the workgroup fills one.
        for entries, name in self._tables.items():
            head.append(f"var<workgroup> {name}: array<u32, {len(entries)}>;")
            stores = " ".join(f"{name}[{index}] = {entry}u;" for index, entry in enumerate(entries))
            opening.append(f"if thread == 0u {{ {stores} }} workgroupBarrier();")
        head.append(f"@compute @workgroup_size({self.threads})")
        head.append("fn main(@builtin(local_invocation_index) thread: u32, @builtin(workgroup_id) workgroup: vec3u) {")
        body = (line if isinstance(line, str) else line() for line in self._printer.lines)
        return "\n".join([*head, *opening, *body, "}"])

    def _let(self, kind: Type, form: str, *operands: Any) -> Value:
        return Value(self._printer, self._printer.let(kind, form, *operands))

    def _elements(self, place: Pointer, count: int) -> Callable[[], list[str]]:
        """Note an access. The result will list the elements of the array that hold its words."""
        self._counts.setdefault(place.array, set()).add(count)
        fixed = sum(offset for offset in place.offsets if isinstance(offset, int))
        index = _text(sum((offset for offset in place.offsets if isinstance(offset, Value)), self.constant(0)) + fixed)

        def elements() -> list[str]:
            width = self._width(place.array)
            return [f"{place.array.name}[{index} / {width}u + {i}u]" for i in range(count // width)]

        return elements

    def _width(self, array: Array) -> int:
        """Count the words in an element. WGSL has no pointer casts, so it is that of the narrowest access."""
        return min(self._counts.get(array, {1}))

    def _type(self, array: Array) -> str:
        return "u32" if self._width(array) == 1 else f"vec{self._width(array)}<u32>"
