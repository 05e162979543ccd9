"""Run the command line, in this process or in another."""

import io
import json
import os
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from typing import NamedTuple
from unittest.mock import patch

from llmchat.cli.main import main


class Result(NamedTuple):
    status: int
    out: str
    err: str


def run(*words, piped=b"", terminal=False):
    """With `terminal`, stdout claims to be one."""
    out, err = io.TextIOWrapper(io.BytesIO(), newline=""), io.StringIO()
    out.isatty = lambda: terminal
    out.reconfigure(encoding="utf-8")
    with patch("sys.stdin", io.TextIOWrapper(io.BytesIO(piped))), redirect_stdout(out), redirect_stderr(err):
        try:
            status = main(list(map(str, words)))
        except SystemExit as exit:  # after --help
            status = exit.code
    return Result(status, out.buffer.getvalue().decode(), err.getvalue())


def answer(*words, **how):
    """What --generate --json prints."""
    status, out, err = run("--generate", *words, "--json", **how)
    assert status == 0, err
    return json.loads(out)


def refusal(*words, status=1, **how):
    """The one line of a command that fails."""
    result = run(*words, **how)
    assert (result.status, result.out, result.err.count("\n")) == (status, "", 1), result
    return result.err


def start(*words, env=(), python=("-m", "llmchat"), **streams):
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | streams
    environment = os.environ | {name: str(value) for name, value in dict(env).items()}
    return subprocess.Popen([sys.executable, *python, *map(str, words)], env=environment, **streams)


def finish(process):
    out, err = process.communicate(timeout=600)
    return Result(process.returncode, (out or b"").decode(), (err or b"").decode())


def saved(*conversation):
    return [(m["role"], m["content"]) for m in json.loads(run("export", *conversation, "--as", "json").out)["messages"]]
