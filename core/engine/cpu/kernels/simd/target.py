"""The CPU that kernels are compiled for, and so the instruction set. numba's variables override the host."""

import ctypes
import os
import platform
import sys

from llvmlite import binding as llvm

from llmchat.core.engine.cpu.kernels.simd.arm import Neon
from llmchat.core.engine.cpu.kernels.simd.portable import Portable
from llmchat.core.engine.cpu.kernels.simd.x86 import Avx2, Avx512, AvxVnni

BEST_FIRST = (Avx512, AvxVnni, Avx2, Neon, Portable)
AT_HWCAP, HWCAP_ASIMDDP = 16, 1 << 20  # how Linux on Arm reports the dot-product extension


def host_features() -> str:
    """Return this CPU's features as LLVM writes them, such as "+avx2,-avx512f"."""
    if sys.platform == "darwin" and platform.machine() == "arm64":
        return "+neon,+dotprod"  # every Apple Silicon Mac has both, and LLVM may not list them there
    if sys.platform == "linux" and platform.machine() == "aarch64":  # LLVM never lists dotprod there
        return "+neon,+dotprod" if ctypes.CDLL(None).getauxval(AT_HWCAP) & HWCAP_ASIMDDP else "+neon"
    try:
        return str(llvm.get_host_cpu_features().flatten())
    except RuntimeError:
        return ""


def choose(features: str) -> Portable:
    present = {feature[1:] for feature in features.split(",") if feature.startswith("+")}
    return next(isa for isa in BEST_FIRST if isa.needs <= present)()


def wanted_features() -> str:
    if "NUMBA_CPU_FEATURES" in os.environ:
        return os.environ["NUMBA_CPU_FEATURES"]
    return "" if os.environ.get("NUMBA_CPU_NAME") == "generic" else host_features()


CPU: str = os.environ.get("NUMBA_CPU_NAME") or llvm.get_host_cpu_name()
FEATURES = wanted_features()
ISA = choose(FEATURES)
