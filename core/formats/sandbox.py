"""Running a model's Jinja template in a child process, under limits on time and memory."""

import json
import subprocess
import sys
import threading
import weakref
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from llmchat.core.base.errors import LlmchatError, OptionName
from llmchat.core.base.text import one_line
from llmchat.core.formats.tokenizers.tokenizer import MAX_TEXT

MAX_SECONDS = 5.0
MAX_MEMORY = 2**30
MAX_TEMPLATE = 2**18  # characters

_LIMITS_ITSELF = sys.platform == "linux"  # elsewhere a process cannot limit its own memory, so its parent watches


class TemplateError(LlmchatError):
    def __init__(self, cause: str) -> None:
        super().__init__(f"The model's chat template failed: {one_line(cause)}. Choose a ", OptionName("format"), ".")


class TemplateRefusal(TemplateError):
    """It raised an error within its limits, so other messages may suit it."""


class Sandbox:
    """Any thread may call it. The process starts on demand, and ends when this object or the program does."""

    def __init__(self, source: str) -> None:
        if len(source) > MAX_TEMPLATE:
            raise TemplateError(f"it is longer than the limit of {MAX_TEMPLATE:,} characters")
        self._source = source
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None

    def render(self, variables: Mapping[str, object]) -> str:
        request = json.dumps({"source": self._source, "variables": variables}).encode() + b"\n"
        with self._lock:
            process = self._process if self._process and self._process.poll() is None else self._start()
            self._process = None  # until it has answered: after an interrupt, its next line would be a stale one
            try:
                answer = json.loads(_exchange(process, request))
                self._process = process
            except (OSError, ValueError):
                raise TemplateError(f"it needs more than {MAX_SECONDS:g} s or {MAX_MEMORY >> 20:,} MiB") from None
            finally:
                if self._process is None:
                    _end(process)
        if "error" in answer:
            raise TemplateRefusal(answer["error"].rstrip("."))
        return str(answer["text"])

    def _start(self) -> "subprocess.Popen[bytes]":
        worker = Path(__file__).with_name("sandbox_worker.py")
        limits = map(str, (MAX_SECONDS, MAX_MEMORY, 2 * MAX_TEXT))
        try:
            process = subprocess.Popen(
                [sys.executable, "-I", "-S", worker, *limits, *filter(None, sys.path)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                start_new_session=True,  # Ctrl-C is for the parent
            )
        except OSError as error:
            raise TemplateError(f"its process did not start ({error.strerror})") from None
        weakref.finalize(self, _end, process)
        return process


def _exchange(process: "subprocess.Popen[bytes]", request: bytes) -> bytes:
    assert process.stdin and process.stdout
    answered = threading.Event()
    if not _LIMITS_ITSELF:
        threading.Thread(target=_watch_memory, args=(process, answered), daemon=True).start()
    try:
        process.stdin.write(request)
        process.stdin.flush()
        return process.stdout.readline()
    finally:
        answered.set()


def _watch_memory(process: "subprocess.Popen[bytes]", answered: threading.Event) -> None:
    while not answered.wait(0.05):
        import psutil

        with suppress(psutil.Error):
            child = psutil.Process(process.pid)
            for member in [*child.children(), child]:  # in a Windows venv, python.exe only launches the real one
                if member.memory_info().rss > MAX_MEMORY:
                    member.kill()


def _end(process: "subprocess.Popen[bytes]") -> None:
    with suppress(OSError), process:  # closes the pipes, and waits
        process.kill()
