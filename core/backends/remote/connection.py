"""A socket that never waits long without looking whether the request is still wanted.

On Windows nothing else would do: there, neither Ctrl-C nor another thread's hanging up wakes a blocked read.
"""

import io
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from llmchat.core.system.threads import WAIT_STEP

CHUNK = 2**16  # bytes that are sent at once


class Cancelled(Exception):
    """A request was broken off at the user's wish."""


class CancellableSocket:
    """As much of a socket as `http.client` uses. It raises `TimeoutError` after `silence` seconds without a byte."""

    def __init__(self, connected: socket.socket, silence: float, cancel: threading.Event | None) -> None:
        connected.settimeout(WAIT_STEP)
        self._socket, self._silence, self._cancel = connected, silence, cancel

    def sendall(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            sent = self._retrying(self._socket.send, rest[:CHUNK])
            rest = rest[sent:]

    def recv_into(self, buffer: Any) -> int:
        return self._retrying(self._socket.recv_into, buffer)

    def makefile(self, mode: str) -> io.BufferedReader:
        return io.BufferedReader(_Reader(self))

    def close(self) -> None:
        """Do nothing, since `http.client` may call this before the answer is read. The socket's owner closes it."""

    def _retrying(self, transfer: Callable[[Any], int], buffer: Any) -> int:
        deadline = time.monotonic() + self._silence
        while time.monotonic() < deadline:
            if self._cancel and self._cancel.is_set():
                raise Cancelled
            with suppress(TimeoutError):
                return transfer(buffer)
        raise TimeoutError


class _Reader(io.RawIOBase):
    def __init__(self, source: CancellableSocket) -> None:
        self._source = source

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        return self._source.recv_into(buffer)
