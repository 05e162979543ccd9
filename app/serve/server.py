"""Listening, and stopping in good order."""

import asyncio
import logging
import socket
import sys
import weakref
from types import FrameType
from typing import Any

import uvicorn

from llmchat.core.config.address import KEY_VARIABLE, api_key, is_loopback
from llmchat.core.errors import LlmchatError, OptionName, UsageError
from llmchat.core.text import one_line, reason
from llmchat.serve.routes import Service

GRACE = 5  # seconds that open connections get at the end
MAX_CONNECTIONS = 500  # on Windows, `select` fails with more than 512 sockets


class _Listener(socket.socket):
    """A listening socket that hangs up at once on a connection past the limit."""

    def __init__(self, descriptor: int) -> None:
        super().__init__(fileno=descriptor)
        self._accepted = weakref.WeakSet[socket.socket]()

    def accept(self) -> tuple[socket.socket, Any]:
        connection, address = super().accept()
        if sum(other.fileno() != -1 for other in self._accepted) >= MAX_CONNECTIONS:
            connection.close()
            raise ConnectionAbortedError  # which asyncio takes for a client that has left
        self._accepted.add(connection)
        return connection, address


def listen(host: str, port: int) -> socket.socket:
    """Open the port. This comes before the model loads, so that a port that is taken is reported at once."""
    if not is_loopback(host) and not api_key():
        problem = f"On {one_line(host, 80)!r}, other machines could reach the server."
        raise UsageError(f"{problem} Set a key in {KEY_VARIABLE}, or leave out ", OptionName("host"), ".")
    try:
        plain = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, TypeError, UnicodeError) as error:
        problem = f"Cannot listen on {one_line(host, 80)}:{port}: {reason(error).partition(' (')[0]}. Choose another "
        raise LlmchatError(problem, OptionName("port"), " or ", OptionName("host"), ".") from None
    return _Listener(plain.detach())


class Server(uvicorn.Server):
    def __init__(self, service: Service) -> None:
        config = uvicorn.Config(
            service,
            lifespan="off",
            ws="none",
            log_config=None,
            log_level=logging.CRITICAL,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_graceful_shutdown=GRACE,
        )
        super().__init__(config)
        self._service = service

    def serve_on(self, listener: socket.socket) -> None:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or a token would wait for the last one's ACK
        sys.setswitchinterval(0.0005)  # between two passes, the engine would wait 5 ms for another thread to yield
        self.run([listener])

    def run(self, sockets: list[socket.socket] | None = None) -> None:
        """Use the selector loop, since Windows' usual one stops listening if a client leaves as it is accepted."""
        with asyncio.Runner(loop_factory=asyncio.SelectorEventLoop) as runner:
            runner.run(self.serve(sockets))

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """Cancel the replies, since uvicorn would wait for each to end by itself."""
        self._service.stop()
        super().handle_exit(sig, frame)
