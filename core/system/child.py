"""A Python process for work that may crash, loop for ever or ask for all memory. It answers in lines.

Only Linux lets a process limit its own memory, so the parent watches that. The child limits its own time, with
`faulthandler`'s timer: that needs no GIL, so it also ends one endless call, and it works after the parent is gone.
"""

import json
import queue
import subprocess
import sys
import threading
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

_LOOK_EVERY = 0.05  # seconds


class Child:
    """A Python process that ends with `close`, or when this object or the program does."""

    def __init__(self, *arguments: str) -> None:
        """Start Python with these arguments. Raises OSError."""
        self._process = subprocess.Popen(
            [sys.executable, *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            # Ctrl-C is for the parent. The first says so on Unix, and the second on Windows.
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        )
        self.close = weakref.finalize(self, _end, self._process)
        self._next_look = 0.0
        # Windows cannot wait for a pipe with a timeout, so a thread reads it.
        self._lines: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        threading.Thread(target=_pass_on, args=(self._process.stdout, self._lines), daemon=True).start()

    @property
    def running(self) -> bool:
        return self._process.poll() is None

    def send(self, request: bytes) -> None:
        assert self._process.stdin
        with suppress(OSError):  # if it has died, `next_line` tells
            self._process.stdin.write(request)
            self._process.stdin.flush()
        self._next_look = time.monotonic() + _LOOK_EVERY

    def next_line(self, max_memory: int, waiting: Callable[[], None] = lambda: None) -> bytes:
        """Return its next line, or nothing if it has ended or is over `max_memory`. `waiting` runs between waits."""
        while True:
            if time.monotonic() >= self._next_look:
                waiting()
                if self._memory() > max_memory:
                    return b""
                self._next_look = time.monotonic() + _LOOK_EVERY
            with suppress(queue.Empty):
                return self._lines.get(timeout=_LOOK_EVERY)

    def _memory(self) -> int:
        import psutil  # late, since most answers come before the first look

        try:
            process = psutil.Process(self._process.pid)
            # In a Windows venv, python.exe only launches the real one, and takes that with it when it is killed.
            family = [process, *process.children()] if sys.platform == "win32" else [process]
            return sum(member.memory_info().rss for member in family)
        except psutil.Error:
            return 0


class ScriptWorker:
    """A script that answers each line of JSON with one. Any thread may ask; it starts anew after a failure."""

    def __init__(self, script: Path, *arguments: str) -> None:
        """Prepare the command. The script gets these arguments, and then the folders to import from."""
        self._command = ("-I", "-S", str(script), *arguments)
        self._lock = threading.Lock()
        self._child: Child | None = None

    def ask(self, request: object, max_memory: int) -> dict[str, Any] | None:
        """Return the answer, or None if the script has ended or passed a limit. Raises OSError if it cannot start."""
        question = json.dumps(request).encode() + b"\n"
        with self._lock:
            if not (self._child and self._child.running):
                self._child = Child(*self._command, *filter(None, sys.path))
            line = b""
            try:
                self._child.send(question)
                line = self._child.next_line(max_memory)
            finally:
                if not line:  # also after an interrupt, when its next line would be a stale one
                    self._child.close()
        return json.loads(line) if line else None


def _pass_on(output: IO[bytes], lines: "queue.SimpleQueue[bytes]") -> None:
    with output:
        while (line := output.readline()).endswith(b"\n"):
            lines.put(line)
    lines.put(b"")


def _end(process: "subprocess.Popen[bytes]") -> None:
    process.kill()
    process.wait()
    assert process.stdin
    with suppress(OSError):
        process.stdin.close()
