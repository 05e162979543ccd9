"""Compiled kernels are reused, but never when they are damaged or out of date."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import llmchat

ADD = """
import sys, numpy as np
from llmchat.core.engine.team import call
from llmchat.core.engine.kernels import ops
x = np.float32([5])
call(ops.add, x, np.float32([2]), 1, 0)
print(x[0], "compiled" if "numba" in sys.modules else "cached")
"""


def run(script, **environment):
    variables = os.environ | {name: str(value) for name, value in environment.items()}
    return subprocess.check_output([sys.executable, "-P", "-c", script], env=variables, text=True).strip()


def test_a_damaged_kernel_is_compiled_again(tmp_path):
    assert run(ADD, LLMCHAT_CACHE=tmp_path) == "7.0 compiled"
    (file,) = tmp_path.glob("kernels/*/*")
    for damaged in (b"", file.read_bytes()[:-9] + b"x" * 9):
        assert run(ADD, LLMCHAT_CACHE=tmp_path) == "7.0 cached"
        file.write_bytes(damaged)
        assert run(ADD, LLMCHAT_CACHE=tmp_path) == "7.0 compiled"


def test_kernels_run_without_a_cache_folder(tmp_path):
    (tmp_path / "file").touch()
    assert run(ADD, LLMCHAT_CACHE=tmp_path / "file" / "cache") == "7.0 compiled"


@pytest.mark.parametrize(
    ("file", "old", "new", "result"),
    [("ops.py", "] += other", "] -= other", "3.0"), ("simd/vector.py", "import ir", "import ir  # changed", "7.0")],
)
def test_a_change_in_any_kernel_file_is_compiled(tmp_path, file, old, new, result):
    shutil.copytree(Path(llmchat.__file__).parent, tmp_path / "llmchat", ignore=shutil.ignore_patterns("__pycache__"))
    places = {"LLMCHAT_CACHE": tmp_path, "PYTHONPATH": tmp_path, "PYTHONDONTWRITEBYTECODE": 1}
    assert run(ADD, **places) == "7.0 compiled"
    source = tmp_path / "llmchat/core/engine/kernels" / file
    source.write_text(source.read_text().replace(old, new))
    assert run(ADD, **places) == f"{result} compiled"


def test_a_whole_pass_runs_from_the_cache_without_numba():
    """Cached code that called into numba's or Python's libraries would crash here."""
    script = """
import sys
sys.path.append(".")
from gguf import GGMLQuantizationType as Type
from llmchat.core.engine.engine import Engine
from tests.engine.networks import random_network
net = random_network(kinds=(Type.Q8_0, Type.F16), extras=True)
print(Engine(net, context=64, threads=2).feed(range(50)).sum(), "numba" in sys.modules)
"""
    first, second = run(script).split(), run(script).split()
    assert second == [first[0], "False"]
