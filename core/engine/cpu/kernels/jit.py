"""The two decorators that kernels are written with, and the loading of their machine code.

They only record a function. numba is imported when something has to be compiled, so a warm start goes without it.
"""

import ctypes
import struct
import sys
import threading
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any, Generic, Self, TypeVar

import llvmlite
import numpy as np
from llvmlite import binding as llvm
from numpy.typing import NDArray

from llmchat.core.engine.cpu.kernels.simd import target
from llmchat.core.engine.kernels import cache
from llmchat.core.engine.kernels.value import Address

T = TypeVar("T")


class Pointer(Generic[T]):
    """What a kernel gets for an array. As in C, `p[i]` is an element and `p + i` points to it; nothing is checked."""

    def __getitem__(self, index: int) -> T:
        raise NotImplementedError

    def __setitem__(self, index: int, value: T) -> None:
        raise NotImplementedError

    def __add__(self, count: int) -> Self:
        raise NotImplementedError


class Floats(Pointer[float]):
    element = "float32"


class Bytes(Pointer[int]):
    element = "uint8"


class Ints(Pointer[int]):
    element = "int64"


# The intrinsics that the compiler has not seen yet, with their result types.
_pending_intrinsics: list[tuple[Callable[..., Any], type | None]] = []
_llvm_lock = threading.Lock()


def intrinsic(result: type | None = None) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Mark vector code that kernels may call. It runs at compile time, with an `Address` or `Value` per argument."""

    def note(function: Callable[..., Any]) -> Callable[..., Any]:
        _pending_intrinsics.append((function, result))
        return function

    return note


@intrinsic(Floats)
def as_floats(pointer: Address) -> Address:
    return pointer


def library_functions(platform: str) -> list[str]:
    """Return the C functions that LLVM turns plain loops into. A kernel needs nothing else from outside."""
    everywhere = ["memset", "memcpy", "memmove"]
    return [*everywhere, "bzero", "memset_pattern16"] if platform == "darwin" else everywhere


def machine_facts() -> tuple[object, ...]:
    """Return all that a kernel's machine code depends on, beside its source."""
    return llvmlite.__version__, llvm.get_process_triple(), target.CPU, target.FEATURES, type(target.ISA)


def _native_machine() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    llvm.initialize_native_asmparser()
    library = ctypes.CDLL("msvcrt" if sys.platform == "win32" else None)
    for name in library_functions(sys.platform):
        llvm.add_symbol(name, ctypes.cast(library[name], ctypes.c_void_p).value)
    machine = llvm.Target.from_triple(llvm.get_process_triple())
    return machine.create_target_machine(cpu=target.CPU, features=target.FEATURES, opt=3, jit=True)


def address_of(array: NDArray[Any]) -> int:
    """Return where an array starts. `array.ctypes` would take several times as long, in every pass."""
    return int(array.__array_interface__["data"][0])


def _word(kind: type, value: Any) -> int:
    if kind is float:
        return int(struct.unpack("q", struct.pack("d", value))[0])
    return address_of(value) if isinstance(value, np.ndarray) else int(value or 0)


class Kernel:
    """A numba function `(unit, scratch, *arguments)` that does one unit of a step's work.

    Its machine code is `void entry(int64 *arguments, int64 unit, void *scratch)`, the same for every kernel.
    """

    def __init__(self, function: Callable[..., None], variant: str = "") -> None:
        self.function, self.name = function, function.__name__ + variant
        self._engines: list[Any] = []  # they own the code; threads that ask for it at once each make one
        self.parameters = [kind for name, kind in function.__annotations__.items() if name != "return"]

    def words(self, *arguments: Any) -> list[int]:
        """Return the arguments as `entry` takes them: an array as its address, and None as a null pointer."""
        return [_word(kind, value) for kind, value in zip(self.parameters[2:], arguments, strict=True)]

    def ready(self) -> bool:
        """Return whether the machine code is loaded or cached, so that `address` need not compile it."""
        return "address" in vars(self) or cache.load(self._file()) is not None

    @cached_property
    def address(self) -> int:
        with _llvm_lock:
            file, machine = self._file(), _native_machine()
            code = cache.load(file)
            if code is None:
                code = bytes(machine.emit_object(self.optimised(machine)))
                cache.save(file, code)
            engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
            engine.add_object_file(llvm.ObjectFileRef.from_data(code))
            engine.finalize_object()
            self._engines.append(engine)
            return int(engine.get_function_address("entry"))

    def _file(self) -> Path:
        return cache.file_for(self.name, (self.function.__module__, __name__), machine_facts())

    def optimised(self, machine: Any) -> Any:
        """Compile the kernel to an optimised LLVM module, from which `machine` can emit the code."""
        from llmchat.core.engine.cpu.kernels import compiler

        while _pending_intrinsics:
            compiler.register_intrinsic(*_pending_intrinsics.pop())
        return compiler.compile_function(self.function, self.parameters, machine)


kernel = Kernel
