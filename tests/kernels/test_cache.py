"""Compiled kernels are reused, but never when they are damaged or out of date."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import llmchat
from llmchat.core.engine.kernels import cache

ROUND = """
import sys, numpy as np
from llmchat.core.engine.cpu.thread_pool import call
from llmchat.core.engine.cpu.kernels.rounding import Rounding, rounding_kernel
out = np.zeros(64, np.int8)
call(rounding_kernel(Rounding(1, 32, 32, 0, transposed=False)), np.ones(32, np.float32), out, 1)
print(out[0], "compiled" if "numba" in sys.modules else "cached")
"""


def run(script, **environment):
    variables = os.environ | {name: str(value) for name, value in environment.items()}
    return subprocess.check_output([sys.executable, "-P", "-c", script], env=variables, text=True).strip()


def test_a_damaged_kernel_is_compiled_again(tmp_path):
    assert run(ROUND, LLMCHAT_CACHE=tmp_path) == "127 compiled"
    (file,) = tmp_path.glob("kernels/*")
    for damaged in (b"", file.read_bytes()[:-9] + b"x" * 9):
        assert run(ROUND, LLMCHAT_CACHE=tmp_path) == "127 cached"
        file.write_bytes(damaged)
        assert run(ROUND, LLMCHAT_CACHE=tmp_path) == "127 compiled"


def test_kernels_run_without_a_cache_folder(tmp_path):
    (tmp_path / "file").touch()
    assert run(ROUND, LLMCHAT_CACHE=tmp_path / "file" / "cache") == "127 compiled"


@pytest.mark.parametrize(
    ("file", "old", "new", "result"),
    [
        ("kernels/formulas.py", "HALF_MAX = 127,", "HALF_MAX = 99,", "99 compiled"),
        ("cpu/kernels/simd/portable.py", "import ir", "import ir  # changed", "127 compiled"),
        ("cpu/kernels/compiler.py", "import ir", "import ir  # changed", "127 compiled"),
        ("cpu/kernels/matmul.py", "import cache", "import cache  # changed", "127 cached"),
    ],
)
def test_a_change_compiles_the_kernels_that_depend_on_it(tmp_path, file, old, new, result):
    shutil.copytree(Path(llmchat.__file__).parent, tmp_path / "llmchat", ignore=shutil.ignore_patterns("__pycache__"))
    places = {"LLMCHAT_CACHE": tmp_path, "PYTHONPATH": tmp_path, "PYTHONDONTWRITEBYTECODE": 1}
    assert run(ROUND, **places) == "127 compiled"
    source = tmp_path / "llmchat/core/engine" / file
    source.write_bytes(source.read_bytes().replace(old.encode(), new.encode()))
    assert run(ROUND, **places) == result


def test_kernels_import_nothing_that_their_key_would_miss():
    """The key follows lines that read `from llmchat... import`, and only to modules in a folder of kernels."""
    engine = Path(cache.__file__).parent.parent
    files = [file for file in engine.rglob("*.py") if "kernels" in file.relative_to(engine).parts]
    assert len(files) > 20
    for file in files:
        for line in re.findall(r"^ *(?:from|import) (?:llmchat|\.).*", file.read_text("utf-8"), re.MULTILINE):
            followed = re.match(r" *from llmchat\.core\.engine(\.\w+)?\.kernels", line)
            names_types = re.fullmatch(
                r"from llmchat\.core\.weights\.tensor_types import (NewerType, )?TensorType", line
            )
            assert file.stem == "cache" or followed or names_types, file  # a type's name is in its kernel's name


def test_what_was_long_unused_is_removed(tmp_path):
    used, unused, folder = tmp_path / "used", tmp_path / "unused", tmp_path / "folder"
    cache.save(used, b"code")
    cache.save(unused, b"code")
    cache.save(folder / "kernel", b"code")
    for path in (used, unused, folder):
        os.utime(path, (0, 0))
    assert cache.load(used) == b"code"
    cache.save(tmp_path / "new", b"code")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["new", "used"]


def test_a_whole_pass_runs_from_the_cache_without_numba():
    """Cached code that called into numba's or Python's libraries would crash here."""
    script = """
import sys
sys.path.append(".")
from gguf import GGMLQuantizationType as Type
from llmchat.core.engine.engine import Engine
from tests.engine.networks import random_network, read
net = random_network(kinds=(Type.Q8_0, Type.F16), extras=True)
print(read(Engine(net, context=64, threads=2), range(50)).sum(), "numba" in sys.modules)
"""
    first, second = run(script).split(), run(script).split()
    assert second == [first[0], "False"]
