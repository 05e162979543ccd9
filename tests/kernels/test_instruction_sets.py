"""The kernel tests again on every other instruction set: really where this CPU can, otherwise pretended.

LLMCHAT_ALL_TYPES=1 runs them for every tensor type. tests/long/neon.sh runs the real NEON instructions under qemu.
"""

import os
import platform
import subprocess
import sys
from types import SimpleNamespace

import pytest

from llmchat.core.engine.cpu.kernels.simd import target
from llmchat.core.engine.cpu.kernels.simd.arm import Neon
from llmchat.core.engine.cpu.kernels.simd.x86 import Avx2, Avx512, AvxVnni
from tests.support import ROOT

TESTS = ["tests/kernels/test_products.py", "tests/kernels/test_attention.py", "tests/engine/test_forward.py"]
# Compiling all types for four more sets takes eight minutes. Those that stay use every primitive between them.
LEFT_OUT = "F32 BF16 Q4_0 Q4_1 Q5_0 Q5_1 Q2_K Q3_K Q5_K IQ4_XS MXFP4 IQ2_XXS IQ2_S IQ3_XXS"
if not os.environ.get("LLMCHAT_ALL_TYPES"):
    TESTS += ["-k", f"not ({' or '.join(LEFT_OUT.split())})"]
X86 = platform.machine().lower() in ("x86_64", "amd64")
OPCODES = {AvxVnni: "vpdpbusd", Avx512: "zmm", Neon: "sdot"}


def cpu_for(isa):
    features = ",".join(f"+{name}" for name in sorted(isa.needs))
    return {"NUMBA_CPU_NAME": "haswell" if features else "generic", "NUMBA_CPU_FEATURES": features}


def runs_here(isa):
    return all(f"+{name}" in target.FEATURES.split(",") for name in isa.needs) and (X86 or not isa.needs)


def run(arguments, environment):
    command = [sys.executable, *arguments]
    done = subprocess.run(command, env=os.environ | environment, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout


@pytest.mark.parametrize("isa", [i for i in target.BEST_FIRST if i is not type(target.ISA)], ids=lambda i: i.__name__)
def test_kernels(isa):
    if runs_here(isa):
        run(["-m", "pytest", "-qx", *TESTS], cpu_for(isa))
    else:
        run(["-m", "pytest", "-qx", "-p", "tests.kernels.other_cpu", *TESTS], {"PRETEND_ISA": isa.__name__})


@pytest.mark.parametrize("isa", [isa for isa in OPCODES if not runs_here(isa)], ids=lambda isa: isa.__name__)
def test_every_kernel_compiles_with_the_real_instructions(isa):
    """Pretending leaves out just these. LLVM aborts on one that it cannot select, hence the process."""
    if not X86 and isa is not Neon:
        pytest.skip("LLVM can read inline assembly only for the host")
    assert OPCODES[isa] in run(["-m", "tests.kernels.cross_compile", isa.__name__], {}).split()


@pytest.mark.parametrize(("capabilities", "name"), [(0x1FFFFF, "Neon"), (0x0FFFFF, "Portable")])
def test_linux_on_arm_is_asked_for_the_dot_product(monkeypatch, capabilities, name):
    """HWCAP_ASIMDDP is bit 20 of AT_HWCAP, which is entry 16: arch/arm64/include/uapi/asm/hwcap.h."""
    monkeypatch.setattr(target, "sys", SimpleNamespace(platform="linux"))
    monkeypatch.setattr(target, "platform", SimpleNamespace(machine=lambda: "aarch64"))
    library = SimpleNamespace(getauxval={16: capabilities}.get)
    monkeypatch.setattr(target, "ctypes", SimpleNamespace(CDLL=lambda name: library))
    assert type(target.choose(target.host_features())).__name__ == name


@pytest.mark.parametrize(
    ("features", "name"),
    [
        ("", "Portable"),
        ("+avx,+f16c,-avx2,-fma", "Portable"),
        ("+avx2,+fma,+f16c,-avxvnni,+avx512f,+avx512bw,+avx512vl,-avx512vnni", Avx2.__name__),
        ("+avx2,+fma,+f16c,+avxvnni", "AvxVnni"),
        ("+avx2,+fma,+f16c,+avxvnni,+avx512f,+avx512bw,+avx512vl,+avx512vnni", "Avx512"),
        ("+neon", "Portable"),
        ("+neon,+dotprod", "Neon"),
    ],
)
def test_the_best_set_that_the_cpu_has_is_chosen(features, name):
    assert type(target.choose(features)).__name__ == name
