"""The installed `llmchat` in a real pseudo-terminal, with an emulator for its screen."""

import os
import shutil
import sysconfig
import termios
import time

import pexpect
import pyte

PROGRAM = shutil.which("llmchat", path=sysconfig.get_path("scripts"))
PATIENCE = float(os.environ.get("LLMCHAT_PATIENCE", 300))  # the first start converts the model and compiles the kernels


class Terminal:
    def __init__(self, *arguments, size=(80, 24), cwd=None, program=PROGRAM, **variables):
        env = os.environ | {"TERM": "xterm-256color", "HF_HUB_OFFLINE": "1"} | variables
        for name in ("TMUX", "COLUMNS", "LINES"):
            env.pop(name, None)
        self.child = pexpect.spawn("env", [program, *map(str, arguments)], env=env, cwd=cwd, dimensions=size[::-1])
        self.child.delaybeforesend = None
        self.output = b""
        self._screen = pyte.Screen(*size)
        self._stream = pyte.ByteStream(self._screen)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.child.close(force=True)

    @property
    def screen(self):
        rows, columns = self._screen.buffer, range(self._screen.columns)
        return "\n".join("".join(rows[y][x].data for x in columns).rstrip() for y in range(self._screen.lines))

    def read(self, seconds=0.1):
        """False once the program has closed the terminal."""
        try:
            data = self.child.read_nonblocking(2**16, seconds)
        except pexpect.TIMEOUT:
            return True
        except pexpect.EOF:
            return False
        self.output += data
        self._stream.feed(data)
        return True

    def until(self, condition):
        deadline = time.monotonic() + PATIENCE
        while not condition():
            assert self.read() and time.monotonic() < deadline, self.screen

    def sees(self, text):
        self.until(lambda: text in self.screen)

    def send(self, keys):
        self.child.send(keys)

    def paste(self, text):
        self.send(f"\x1b[200~{text}\x1b[201~")

    def wait(self):
        """The exit status."""
        deadline = time.monotonic() + PATIENCE
        while self.read():
            assert time.monotonic() < deadline, self.screen
        return self.child.wait()

    def assert_restored(self):
        for mode in (1049, 1000, 1003, 1004, 1006, 2004):  # the second screen, the mouse, focus, paste
            assert self.output.rfind(b"\x1b[?%dl" % mode) > self.output.rfind(b"\x1b[?%dh" % mode) >= 0, mode
        for mode in (7, 25):  # wrapping, the cursor
            assert self.output.rfind(b"\x1b[?%dh" % mode) > self.output.rfind(b"\x1b[?%dl" % mode), mode
        flags = termios.tcgetattr(self.child.child_fd)[3]
        assert flags & termios.ECHO and flags & termios.ICANON and flags & termios.ISIG
