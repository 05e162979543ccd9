"""The kernel tests again on every other instruction set: really where this CPU can, otherwise pretended.

tests/long/neon.sh runs the real NEON instructions under qemu.
"""

import os
import platform
import subprocess
import sys

import pytest

from llmchat.core.engine.kernels.simd import target
from llmchat.core.engine.kernels.simd.x86 import Avx2, Avx512, AvxVnni
from tests.support import ROOT

TESTS = ["tests/kernels/test_products.py", "tests/engine/test_forward.py"]
X86 = platform.machine().lower() in ("x86_64", "amd64")


def cpu_for(isa):
    features = ",".join(f"+{name}" for name in sorted(isa.needs))
    return {"NUMBA_CPU_NAME": "haswell" if features else "generic", "NUMBA_CPU_FEATURES": features}


def run(arguments, environment):
    command = [sys.executable, *arguments]
    done = subprocess.run(command, env=os.environ | environment, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout


@pytest.mark.parametrize("isa", [i for i in target.BEST_FIRST if i is not type(target.ISA)], ids=lambda i: i.__name__)
def test_kernels(isa):
    if all(f"+{name}" in target.FEATURES.split(",") for name in isa.needs) and (X86 or not isa.needs):
        run(["-m", "pytest", "-qx", *TESTS], cpu_for(isa))
    else:
        run(["-m", "pytest", "-qx", "-p", "tests.kernels.other_cpu", *TESTS], {"PRETEND_ISA": isa.__name__})


@pytest.mark.skipif(not X86, reason="compiles for x86")
@pytest.mark.parametrize(("isa", "opcode"), [(AvxVnni, r"\xc4..\x50"), (Avx512, r"\x62...\x50")])
def test_the_real_instructions_compile(isa, opcode):
    """Pretending leaves out just these, so see that LLVM takes them and emits vpdpbusd."""
    script = f"""
import re
from gguf import GGMLQuantizationType as Type
from llmchat.core.engine.kernels import attention, compiler, matmul
from llmchat.core.engine.kernels.simd.target import ISA
compiler.compile_kernel(attention.attend)
code = compiler.compile_kernel(matmul.product_kernel(Type.IQ4_NL))
print(type(ISA).__name__, len(re.findall(rb"{opcode}", code, re.DOTALL)))
"""
    name, count = run(["-c", script], cpu_for(isa)).split()
    assert name == isa.__name__ and int(count) >= 16 * sum(range(isa.tokens + 1))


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
