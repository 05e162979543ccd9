"""Listening, and stopping in good order."""

import logging
import socket
import sys
from types import FrameType

import uvicorn

from llmchat.core.base.address import KEY_VARIABLE, api_key, is_loopback
from llmchat.core.base.errors import LlmchatError, OptionName, UsageError
from llmchat.core.base.text import one_line, reason
from llmchat.serve.routes import Service

GRACE = 5  # seconds that open connections get at the end


def listen(host: str, port: int) -> socket.socket:
    """Before the model loads, so that a port that is taken is told at once."""
    if not is_loopback(host) and not api_key():
        problem = f"On {one_line(host, 80)!r}, other machines could reach the server."
        raise UsageError(f"{problem} Set a key in {KEY_VARIABLE}, or leave out ", OptionName("host"), ".")
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, TypeError, UnicodeError) as error:
        problem = f"Cannot listen on {one_line(host, 80)}:{port}: {reason(error).partition(' (')[0]}. Choose another "
        raise LlmchatError(problem, OptionName("port"), " or ", OptionName("host"), ".") from None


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

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """uvicorn would wait for every reply to end by itself."""
        self._service.stop()
        super().handle_exit(sig, frame)
