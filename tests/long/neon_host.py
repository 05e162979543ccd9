"""For neon.sh: compile kernels for Arm on the host, since LLVM takes twenty times as long under qemu.

Each line of input is the path of a kernel's file in the cache. A line of output says that it is written.
"""

import os
import sys
from pathlib import Path

from tests.kernels import cross_compile

if __name__ == "__main__":
    machine = cross_compile.target_machine(os.environ["NEON_TRIPLE"], os.environ["NEON_CPU"])
    kernels = {kernel.name: kernel for kernel in cross_compile.all_kernels()}
    for line in sys.stdin:
        file = Path(line.rstrip("\n"))
        if kernel := kernels.get(file.name.rpartition("-")[0]):
            cross_compile.jit.cache.save(file, bytes(machine.emit_object(kernel.optimised(machine))))
        print(flush=True)
