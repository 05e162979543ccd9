"""The two decorators that kernels are written with, and the cache of their machine code.

They only take notes. numba is imported when something has to be compiled, so a warm start goes without it.
"""

import contextlib
import ctypes
import hashlib
import os
import struct
import threading
from collections.abc import Callable
from functools import cache, cached_property
from pathlib import Path
from typing import Any, Generic, Self, TypeVar

import llvmlite
import numpy as np
from llvmlite import binding as llvm

from llmchat.core.base.folders import cache_folder
from llmchat.core.engine.kernels.simd import target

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


class Halves(Pointer[int]):
    element = "int16"


class Bytes(Pointer[int]):
    element = "uint8"


class Ints(Pointer[int]):
    element = "int64"


# Those that the compiler has not seen yet, with their result types.
pending_intrinsics: list[tuple[Callable[..., Any], type | None]] = []
_llvm_lock = threading.Lock()


def intrinsic(result: type | None = None) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Vector code that kernels may call. It runs while compiling: pointers come as `Address`, numbers as `Value`."""

    def note(function: Callable[..., Any]) -> Callable[..., Any]:
        pending_intrinsics.append((function, result))
        return function

    return note


@cache
def arithmetic_id() -> str:
    """Changes with anything that could change a kernel: any source file here, LLVM, the CPU."""
    digest = hashlib.sha256(repr((llvmlite.__version__, target.CPU, target.FEATURES, type(target.ISA))).encode())
    digest.update(llvm.get_process_triple().encode())
    for source in sorted(Path(__file__).parent.rglob("*.py")):
        digest.update(source.read_bytes())
    return digest.hexdigest()[:20]


def target_machine() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    llvm.initialize_native_asmparser()
    # LLVM turns plain loops into calls of these; they are all that a kernel needs from outside.
    for name, function in (("memset", ctypes.memset), ("memcpy", ctypes.memmove), ("memmove", ctypes.memmove)):
        llvm.add_symbol(name, ctypes.cast(function, ctypes.c_void_p).value)
    machine = llvm.Target.from_triple(llvm.get_process_triple())
    return machine.create_target_machine(cpu=target.CPU, features=target.FEATURES, opt=3, jit=True)


class Kernel:
    """A numba function `(unit, scratch, *arguments)` that does one unit of a step's work.

    Its machine code is `void entry(int64 *arguments, int64 unit, void *scratch)`, the same for every kernel.
    """

    def __init__(self, function: Callable[..., None], variant: str = "") -> None:
        self.function, self.name = function, function.__name__ + variant
        self.parameters = [kind for name, kind in function.__annotations__.items() if name != "return"]

    def words(self, *arguments: Any) -> list[int]:
        """The arguments as `entry` takes them. An array goes as its address, and None as a null pointer."""
        return [
            struct.unpack("q", struct.pack("d", value))[0] if kind is float
            else value.ctypes.data if isinstance(value, np.ndarray)
            else int(value or 0)
            for kind, value in zip(self.parameters[2:], arguments, strict=True)
        ]  # fmt: skip

    def ready(self) -> bool:
        """Whether `address` needs no compiling."""
        return "address" in vars(self) or self._cached() is not None

    @cached_property
    def address(self) -> int:
        with _llvm_lock:
            code = self._cached() or self._compile()
            engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), target_machine())
            engine.add_object_file(llvm.ObjectFileRef.from_data(code))
            engine.finalize_object()
            vars(self).setdefault("_engines", []).append(engine)  # it owns the code
            return int(engine.get_function_address("entry"))

    def _file(self) -> Path:
        return cache_folder() / "kernels" / arithmetic_id() / self.name

    def _cached(self) -> bytes | None:
        """The file is a checksum, then the code; so a damaged or half-written one is never run."""
        with contextlib.suppress(OSError):
            data = self._file().read_bytes()
            if hashlib.sha256(data[32:]).digest() == data[:32]:
                return data[32:]
        return None

    def _compile(self) -> bytes:
        from llmchat.core.engine.kernels.compiler import compile_kernel

        code = compile_kernel(self)
        with contextlib.suppress(OSError):  # without a cache, the next start compiles again
            os.makedirs(self._file().parent, exist_ok=True)
            self._file().write_bytes(hashlib.sha256(code).digest() + code)
        return code


kernel = Kernel
