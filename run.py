#!/usr/bin/env python3
"""Run llmchat from this checkout, after installing it into .venv if that is needed.

python3 run.py [arguments]            llmchat itself
python3 run.py --tests [arguments]    pytest
python3 run.py --lint                 ruff, mypy and the import contracts
"""

import hashlib
import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
PROGRAMS = VENV / ("Scripts" if os.name == "nt" else "bin")
LINT = [["ruff", "check"], ["ruff", "format", "--check"], ["mypy"], ["lint-imports"]]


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
    if subprocess.call([*pip, *editable], cwd=ROOT, stdin=subprocess.DEVNULL, stdout=sys.stderr):
        sys.exit("The installation failed; pip's message above has the cause.")
    stamp.write_text(state)


def main(arguments: list[str]) -> int:
    if arguments == ["--lint"]:
        install("[lint]")
        return max(abs(subprocess.call([str(PROGRAMS / tool), *rest], cwd=ROOT)) for tool, *rest in LINT)
    if arguments[:1] == ["--tests"]:
        install("[test]")
        return subprocess.call([str(PROGRAMS / "pytest"), "-n", "2", *arguments[1:]], cwd=ROOT)
    install("")
    command = [str(PROGRAMS / "llmchat"), *arguments]
    if os.name != "nt":  # there, exec returns to the shell while the app still runs
        os.execv(command[0], command)
    return subprocess.call(command)


if __name__ == "__main__":
    if sys.version_info < (3, 11):  # noqa: UP036 - this file is what an older Python meets first
        sys.exit("llmchat needs Python 3.11 or newer.")
    sys.exit(main(sys.argv[1:]))
