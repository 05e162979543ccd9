"""What a kernel is written in. A kernel is the work of one thread; `g`, its target, writes down each thing it does.

Threads come in workgroups, which share some memory and can wait for each other. All memory is arrays of 32-bit words.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import reduce
from typing import Protocol

from llmchat.core.engine.kernels.block import byte
from llmchat.core.engine.kernels.value import F32, I32, Index, Value

Combine = Callable[[Value, Value], Value]
LARGEST_EXPONENT = 80.0  # of `exp`, whose result stays finite


class Mutable(Protocol):
    """A value that changes in a loop or in a branch."""

    value: Value


@dataclass(frozen=True)
class Array:
    """One of a kernel's buffers, or an array that a workgroup shares."""

    name: str
    shared: bool = False
    constant: bool = False  # no kernel writes it, so it may be read at any time


@dataclass(frozen=True)
class Pointer:
    """A place in an array. Arithmetic on it counts words, and an access to several must be aligned to their count."""

    g: "Target"
    array: Array
    offsets: tuple[Index, ...] = ()

    def __add__(self, offset: Index) -> "Pointer":
        return Pointer(self.g, self.array, (*self.offsets, offset))

    def words(self, count: int) -> list[Value]:
        return self.g.load(self, count)

    def floats(self, count: int) -> list[Value]:
        return [word.view(F32) for word in self.words(count)]

    def word(self) -> Value:
        return self.words(1)[0]

    def float(self) -> Value:
        return self.floats(1)[0]

    def store(self, *values: Value) -> None:
        self.g.store(self, [value.view(I32) for value in values])


class Target(ABC):
    """Integers wrap around at 32 bits. They compare as signed numbers, and divide as unsigned ones."""

    thread: Value  # its number in its workgroup
    _neighbours = 16  # threads whose values `across` combines in a first step

    def __init__(self, threads: int) -> None:
        self.threads = threads
        self.buffers: list[Array] = []
        self.shared_sizes: dict[Array, int] = {}

    def buffer(self, *, constant: bool) -> Pointer:
        """Give the kernel one more parameter."""
        self.buffers.append(Array(f"buffer{len(self.buffers)}", constant=constant))
        return Pointer(self, self.buffers[-1])

    def shared(self, name: str, words: int) -> Pointer:
        """Return the workgroup's array of this name, which has at least that many words."""
        array = Array(name, shared=True)
        self.shared_sizes[array] = max(words, self.shared_sizes.get(array, 0))
        return Pointer(self, array)

    def across(self, values: Sequence[Value], combine: Combine, width: int) -> list[Value]:
        """Combine each value with the same one of all threads in a run of `width`, in a fixed order.

        All threads of the workgroup must get here. `width` is a power of two, or a multiple of 32.
        """
        first = min(width, self._neighbours)
        near = self._across_neighbours(values, combine, first)
        return self._across_memory(near, combine, width // first, first)

    def _across_neighbours(self, values: Sequence[Value], combine: Combine, width: int) -> list[Value]:
        return self._across_memory(values, combine, width, 1)

    def _across_memory(self, values: Sequence[Value], combine: Combine, count: int, stride: int) -> list[Value]:
        if count == 1:
            return list(values)
        room = self.shared("across", len(values) * self.threads)
        self.barrier()
        for index, value in enumerate(values):
            (room + self.thread + index * self.threads).store(value)
        self.barrier()
        run = room + self.thread // (count * stride) * (count * stride)
        return [
            reduce(
                combine, ((run + index * self.threads + i * stride).word().view(value.element) for i in range(count))
            )
            for index, value in enumerate(values)
        ]

    def look_up_bytes(self, table: list[int], indices: Value) -> Value:
        """Replace each byte of `indices` by that one of the table's 16."""
        entries = [entry & 255 for entry in table]
        return reduce(Value.__or__, (self.table(entries, byte(indices, i)) << 8 * i for i in range(4)))

    def pin(self, x: Value) -> Value:
        """Return a float that is worked out just as it is written. Some drivers otherwise regroup sums as they like."""
        return x

    def prefetch(self, start: Pointer, words: int) -> None:  # noqa: B027 (not every target can)
        """Have the workgroup ask for memory that it will read soon."""

    def await_inputs(self) -> None:  # noqa: B027 (most targets start a kernel only when the last has ended)
        """Wait for the kernels before this one. Until then, a kernel may touch only constant buffers."""

    @abstractmethod
    def workgroup(self, axis: int) -> Value:
        """Return the workgroup's place along axis 0 or 1 of the grid."""

    @abstractmethod
    def constant(self, number: float) -> Value:
        """Return an integer or a float, as `number` is."""

    @abstractmethod
    def variable(self, first: Value) -> Mutable: ...

    @abstractmethod
    def loop(self, start: Index, end: Index, step: Index = 1) -> Iterator[Value]:
        """Do as `range` does, but while the kernel runs."""

    @abstractmethod
    def when(self, condition: Value) -> AbstractContextManager[None]:
        """Run the block only in the threads where the condition holds."""

    @abstractmethod
    def barrier(self) -> None:
        """Wait until all threads of the workgroup are here, and see what they have stored in shared arrays."""

    @abstractmethod
    def load(self, place: Pointer, count: int) -> list[Value]: ...

    @abstractmethod
    def store(self, place: Pointer, words: list[Value]) -> None: ...

    @abstractmethod
    def table(self, entries: list[int], index: Value) -> Value:
        """Return one of the entries, which are kept with the code."""

    @abstractmethod
    def fma(self, a: Value, b: Value, c: Value) -> Value: ...

    @abstractmethod
    def exp(self, x: Value) -> Value: ...

    @abstractmethod
    def sqrt(self, x: Value) -> Value: ...

    @abstractmethod
    def nearest(self, x: Value) -> Value:
        """Round a float to an integer."""

    @abstractmethod
    def from_half(self, word: Value) -> Value:
        """Return the half-precision number in a word's low 16 bits as a float."""

    @abstractmethod
    def to_halves(self, low: Value, high: Value) -> Value:
        """Pack two floats into a word."""

    @abstractmethod
    def dot_bytes(self, a: Value, b: Value, total: Value) -> Value:
        """Return total + the four products of the words' signed bytes."""

    @abstractmethod
    def source(self) -> str:
        """End the kernel, and return its text for the driver."""
