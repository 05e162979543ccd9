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

WAKE = 0.05  # seconds
CHUNK = 2**16  # bytes that are sent at once


class Cancelled(Exception):
    """A request was broken off at the user's wish."""


class CancellableSocket:
    """As much of a socket as `http.client` uses. It raises `TimeoutError` after `patience` seconds of silence."""

    def __init__(self, connected: socket.socket, patience: float, cancel: threading.Event | None) -> None:
        connected.settimeout(WAKE)
        self._socket, self._patience, self._cancel = connected, patience, cancel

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
        """`http.client` may call this before the answer is read, so the socket's owner closes it."""

    def _retrying(self, transfer: Callable[[Any], int], buffer: Any) -> int:
        deadline = time.monotonic() + self._patience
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
