"""Compiled kernels on disk. A file's name changes with anything that could change its code."""

import contextlib
import hashlib
import re
import shutil
import time
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from llmchat.core.system.folders import cache_folder

CHECKSUM = 32  # bytes at the start of a file, so that a damaged or half-written one is never run
UNUSED_SECONDS = 30 * 24 * 3600  # after which a file is taken to be an old version's

_PACKAGE, _ENGINE = "llmchat.core.engine", Path(__file__).parent.parent
# The source of every kernel, by module name. It is read now, as they are imported: an upgrade may replace the files.
_SOURCES = {
    ".".join((_PACKAGE, *path.relative_to(_ENGINE).with_suffix("").parts)): path.read_bytes()
    for pattern in ("kernels/*.py", "*/kernels/**/*.py")
    for path in _ENGINE.glob(pattern)
}
_IMPORT = re.compile(rb"from (llmchat[\w.]*) import (\([^)]*\)|.*)")


@cache
def _with_imports(module: str) -> frozenset[str]:
    """Return the module, and the modules of kernels that it imports, directly or not."""
    found = set()
    for package, names in _IMPORT.findall(_SOURCES[module]):
        found |= {package.decode(), *(f"{package.decode()}.{name}" for name in re.findall(r"\w+", names.decode()))}
    return frozenset({module}).union(*map(_with_imports, found & _SOURCES.keys()))


def _digest(modules: Iterable[str], variant: object) -> str:
    sources = b"".join(_SOURCES[name] for name in sorted(modules))
    return hashlib.sha256(repr(variant).encode() + sources).hexdigest()[:20]


def fingerprint(package: str, machine: object) -> str:
    """Return a text that changes with the machine, and with the source of any kernel in a device's package."""
    own = (module for module in _SOURCES if module.startswith(package))
    return _digest(frozenset().union(*map(_with_imports, own)), machine)


def file_for(name: str, modules: Iterable[str], variant: object) -> Path:
    """Return where a kernel is kept that these modules make. `variant` is all else that its code depends on."""
    return cache_folder() / "kernels" / f"{name}-{_digest(frozenset().union(*map(_with_imports, modules)), variant)}"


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
    """Store a kernel, and remove those that have long been out of use."""
    with contextlib.suppress(OSError):  # without a cache, the next start compiles again
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(hashlib.sha256(code).digest() + code)
        for other in file.parent.iterdir():
            if time.time() - other.stat().st_mtime > UNUSED_SECONDS:
                remove = shutil.rmtree if other.is_dir() else Path.unlink  # 0.1.0 kept them in folders
                remove(other)
