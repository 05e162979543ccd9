"""For neon.sh: a pytest plugin under qemu, which has neon_host.py fill the cache of kernels.

With $MACOS, they are compiled and loaded as for a Mac: Mach-O objects, with Apple's calling convention.
"""

import ctypes
import os
import subprocess

from llvmlite import binding as llvm

from llmchat.core.engine.cpu.kernels import jit
from llmchat.core.engine.cpu.kernels.simd import target
from llmchat.core.engine.kernels import cache


@ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t)
def memset_pattern16(start, pattern, size):
    """Only Apple's C library has it."""
    ctypes.memmove(start, ctypes.string_at(pattern, 16) * (size // 16 + 1), size)


if os.environ.get("MACOS"):
    llvm.get_process_triple, target.CPU = lambda: "arm64-apple-darwin23.0.0", "apple-m1"
    for name in jit.library_functions("darwin"):  # LLVM drops the underscore only on a real Mac
        function = memset_pattern16 if name == "memset_pattern16" else ctypes.CDLL(None)[name]
        llvm.add_symbol(f"_{name}", ctypes.cast(function, ctypes.c_void_p).value)

for_host = {
    "NEON_TRIPLE": llvm.get_process_triple(),
    "NEON_CPU": target.CPU,
    "NUMBA_CPU_NAME": "generic",
    "PYTHONPATH": os.environ["HOST_PATH"],
    "LD_LIBRARY_PATH": "",
}
command = [os.environ["HOST_PYTHON"], "-m", "tests.long.neon_host", type(target.ISA).__name__, "--all-types"]
host = subprocess.Popen(command, env=os.environ | for_host, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
load_cached = cache.load


def load(file):
    if load_cached(file) is None:
        print(file, file=host.stdin, flush=True)
        assert host.stdout.readline(), "the host's compiler has ended"
    return load_cached(file)


cache.load = load
