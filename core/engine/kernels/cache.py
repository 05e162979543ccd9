"""Compiled kernels on disk. A file's name changes with anything that could change its code."""

import contextlib
import hashlib
import re
import shutil
import time
from collections.abc import Iterable
from functools import cache
from pathlib import Path

import llvmlite
from llvmlite import binding as llvm

from llmchat.core.base.folders import cache_folder
from llmchat.core.engine.kernels.simd import target

CHECKSUM = 32  # bytes at the start of a file, so that a damaged or half-written one is never run
UNUSED_SECONDS = 30 * 24 * 3600  # after which a file is taken to be an old version's

# By module name. Read now, as they are imported: an upgrade may replace the files while we run.
_SOURCES = {path.stem: path.read_bytes() for path in Path(__file__).parent.rglob("*.py") if path.stem != "__init__"}
_IMPORT = re.compile(rb"from llmchat\.core\.engine\.kernels([\w.]*) import (\([^)]*\)|.*)")


@cache
def _with_imports(module: str) -> frozenset[str]:
    """The module, and those of this package that it imports, directly or not."""
    lines = _IMPORT.findall(_SOURCES[module])
    names = {name.decode() for path, imported in lines for name in re.findall(rb"\w+", path + b" " + imported)}
    return frozenset({module}).union(*map(_with_imports, names & _SOURCES.keys()))


def _digest(modules: Iterable[str]) -> str:
    machine = (llvmlite.__version__, llvm.get_process_triple(), target.CPU, target.FEATURES, type(target.ISA))
    sources = b"".join(_SOURCES[name] for name in sorted(modules))
    return hashlib.sha256(repr(machine).encode() + sources).hexdigest()[:20]


@cache
def arithmetic_id() -> str:
    """Changes with anything that could change any kernel: a source file here, LLVM, the CPU."""
    return _digest(_SOURCES)


def file_for(name: str, module: str) -> Path:
    """Where the kernel `name` is kept, which a module of this package defines."""
    sources = _with_imports(module.rpartition(".")[2]) | _with_imports("jit")
    return cache_folder() / "kernels" / f"{name}-{_digest(sources)}"


def load(file: Path) -> bytes | None:
    try:
        data = file.read_bytes()
    except OSError:
        return None
    if hashlib.sha256(data[CHECKSUM:]).digest() != data[:CHECKSUM]:
        return None
    with contextlib.suppress(OSError):  # a cache that is read-only still serves
        file.touch()
    return data[CHECKSUM:]


def save(file: Path, code: bytes) -> None:
    """Also removes what has long been out of use."""
    with contextlib.suppress(OSError):  # without a cache, the next start compiles again
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(hashlib.sha256(code).digest() + code)
        for other in file.parent.iterdir():
            if time.time() - other.stat().st_mtime > UNUSED_SECONDS:
                remove = shutil.rmtree if other.is_dir() else Path.unlink
                remove(other)
