#!/usr/bin/env python3
"""Run llmchat from this checkout, after installing it into .venv if that is needed.

python3 run.py [arguments]            llmchat itself
python3 run.py --tests [arguments]    pytest
python3 run.py --lint                 ruff, mypy and the import contracts
"""

from __future__ import annotations  # so that an older Python gets as far as being told

import hashlib
import os
import platform
import signal
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
PROGRAMS = VENV / ("Scripts" if os.name == "nt" else "bin")
LINT = [["ruff", "check"], ["ruff", "format", "--check"], ["mypy"], ["lint-imports"]]
OLDEST_PYTHON, OLDEST_GLIBC, OLDEST_MACOS = (3, 11), (2, 31), 14


def obstacle() -> str | None:
    """Why llmchat cannot be installed for this Python, if we know that a library has no wheel for it."""
    if sys.version_info < OLDEST_PYTHON:
        return "llmchat needs Python 3.11 or newer."
    if sys.maxsize < 2**32:
        return "llmchat needs a 64-bit Python."
    if sys.platform == "darwin" and platform.machine() != "arm64":
        return "llmchat needs a Mac with Apple Silicon and an arm64 Python: numba has no wheels for Intel Macs."
    if sys.platform == "darwin" and int(platform.mac_ver()[0].partition(".")[0]) < OLDEST_MACOS:
        return "llmchat needs macOS 14 or newer: the libraries that read scans have no wheels for older ones."
    if sysconfig.get_platform() == "win-arm64":
        return "llmchat needs the x64 Python, which Windows on Arm also runs: tiktoken has no wheels for the Arm one."
    if sys.platform == "linux":
        library, version = platform.libc_ver()
        if library != "glibc" or tuple(map(int, version.split(".")[:2])) < OLDEST_GLIBC:
            return "llmchat needs a Linux with glibc 2.31 or newer, such as Debian 11: llguidance has no other wheels."
    return None


def source_state() -> str:
    """Changes with the sources. An editable install is a tree of links, which a new file would miss."""
    folders = ("app", "core", "tui", "prompts", "assets")
    files = [ROOT / "pyproject.toml", *(file for folder in folders for file in (ROOT / folder).rglob("*"))]
    times = sorted((str(f), f.stat().st_mtime_ns) for f in files if f.is_file() and f.suffix != ".pyc")
    return hashlib.sha256(repr(times).encode()).hexdigest()


def install(extras: str) -> None:
    stamp, state = VENV / f"installed{extras}", source_state()
    if stamp.exists() and stamp.read_text() == state and (ROOT / "build").exists():
        return
    print(f"Installing llmchat into {VENV} ...", file=sys.stderr)
    if not any(PROGRAMS.glob("pip*")):
        venv.create(VENV, with_pip=True, symlinks=os.name != "nt")
    pip = [str(PROGRAMS / "python"), "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
    editable = ["--editable", f".{extras}", "--config-settings", "editable_mode=strict"]
    no_compiler = ["--only-binary", ":all:"]
    if subprocess.call([*pip, *no_compiler, *editable], cwd=ROOT, stdin=subprocess.DEVNULL, stdout=sys.stderr):
        sys.exit("The installation failed; pip's message above has the cause.")
    stamp.write_text(state)


def main(arguments: list[str]) -> int:
    if arguments == ["--lint"]:
        install("[lint]")
        return max(abs(subprocess.call([str(PROGRAMS / tool), *rest], cwd=ROOT)) for tool, *rest in LINT)
    if arguments[:1] == ["--tests"]:
        install("[test]")
        return subprocess.call([str(PROGRAMS / "pytest"), "-n", "2", "--dist", "worksteal", *arguments[1:]], cwd=ROOT)
    install("")
    command = [str(PROGRAMS / "llmchat"), *arguments]
    if os.name != "nt":
        os.execv(command[0], command)
    # On Windows, exec would return to the shell while the app still runs. So we wait, and leave Ctrl-C to the app.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    return subprocess.call(command)


if __name__ == "__main__":
    sys.exit(obstacle() or main(sys.argv[1:]))
