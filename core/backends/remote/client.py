"""JSON and event streams over HTTP. It follows no redirect and uses no proxy, so the key reaches one host only.

It uses `http.client`, since httpx2 and the event loop that a cancel would need take longer to import than all the rest.
"""

import http.client
import json
import ssl
import threading
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any

from llmchat.core.backends.remote.connection import CancellableSocket, Cancelled
from llmchat.core.config.address import KEY_VARIABLE, api_key, parse_address
from llmchat.core.errors import LlmchatError, OptionName
from llmchat.core.text import one_line, reason

CONNECT_SECONDS = 10
ANSWER_SECONDS = 30
SILENCE_SECONDS = 1800  # a server may load a model, queue and read a long prompt before its first word
MAX_ANSWER = 16 * 2**20  # bytes of one answer or event
QUOTED = 400  # characters of a server's own words in an error


class ServerError(LlmchatError):
    """The server answered, with an error."""

    def __init__(self, *words: str, status: int) -> None:
        super().__init__(*words)
        self.status = status


class Client:
    def __init__(self, url: str) -> None:
        self.address = parse_address(url)
        self.url = self.address.geturl()
        self.key = api_key()
        if not (self.key.isascii() and self.key.isprintable()):
            raise LlmchatError(f"{KEY_VARIABLE} holds a character that no key has. Copy the key again.")

    def ask(self, path: str, body: object = None, *, slow: bool = False, cancel: threading.Event | None = None) -> Any:
        """GET the path's JSON, or POST the body to it. A path with a leading slash lies beside /v1, not in it."""
        with self._request(path, body, SILENCE_SECONDS if slow else ANSWER_SECONDS, cancel) as response:
            return self._parse(response.read(MAX_ANSWER))

    def stream(self, path: str, body: object, cancel: threading.Event | None) -> Generator[Any, None, None]:
        """Yield each event's JSON, up to the end of the connection or to `[DONE]`, which comes as None."""
        with self._request(path, body, SILENCE_SECONDS, cancel) as response:
            data = bytearray()
            while line := response.readline(MAX_ANSWER):
                if cancel and cancel.is_set():  # also with lines still in the buffer
                    raise Cancelled
                field, _, value = line.partition(b":")
                if field == b"data":
                    data += value
                elif field == b"error":  # older llama-servers send this, and then [DONE] as if all were well
                    raise self._refusal(500, value)
                elif line.lstrip().startswith((b"{", b"<")) or len(data) > MAX_ANSWER:
                    raise self.not_compatible()
                if not line.strip() and (event := bytes(data).strip()):
                    if event == b"[DONE]":
                        yield None
                        return
                    data.clear()
                    yield self._parse(event)

    @contextmanager
    def _request(
        self, path: str, body: object, silence: float, cancel: threading.Event | None
    ) -> Iterator[http.client.HTTPResponse]:
        base = self.address.path
        path = base.removesuffix("/v1") + path if path.startswith("/") else f"{base}/{path}"
        headers = {"Content-Type": "application/json", "User-Agent": "llmchat"}
        if self.key:
            headers["Authorization"] = f"Bearer {self.key}"
        connection = self._connect()
        with closing(connection.sock):  # hanging up is also how these servers are told to stop generating
            connection.sock = CancellableSocket(connection.sock, silence, cancel)
            try:
                data = None if body is None else json.dumps(body).encode()
                connection.request("GET" if data is None else "POST", path, data, headers)
                with connection.getresponse() as response:
                    if response.status != 200:
                        raise self._refusal(response.status, response.read(MAX_ANSWER))
                    yield response
            except TimeoutError:
                raise LlmchatError(f"{self.url} sent nothing for {silence} seconds. Check the server.") from None
            except (OSError, http.client.HTTPException):
                raise self.hung_up() from None

    def _connect(self) -> http.client.HTTPConnection:
        if self.address.scheme == "https":
            import truststore

            context = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            connection: http.client.HTTPConnection = http.client.HTTPSConnection(
                self.address.netloc, timeout=CONNECT_SECONDS, context=context
            )
        else:
            connection = http.client.HTTPConnection(self.address.netloc, timeout=CONNECT_SECONDS)
        try:
            connection.connect()
        except OSError as error:
            connection.close()
            cause = one_line(reason(error), QUOTED)
            raise LlmchatError(f"Cannot reach {self.url}: {cause}. Check the URL, and that the server runs.") from None
        return connection

    def hung_up(self) -> LlmchatError:
        return LlmchatError(f"{self.url} closed the connection before it had finished. Check that the server runs.")

    def not_compatible(self) -> LlmchatError:
        return LlmchatError(f"{self.url} does not answer as an OpenAI-compatible server. Check the URL.")

    @contextmanager
    def expecting_shape(self) -> Iterator[None]:
        """Turn the errors of code that meets JSON of an unexpected shape into one line for the user."""
        try:
            yield
        except (LookupError, TypeError, ValueError, AttributeError, OverflowError):
            raise self.not_compatible() from None

    def _parse(self, data: bytes) -> Any:
        try:
            value = json.loads(data)
        except (ValueError, RecursionError):
            raise self.not_compatible() from None
        if not isinstance(value, dict):
            raise self.not_compatible()
        if value.get("error") or value.get("object") == "error":
            raise self._refusal(500, data)
        return value

    def _refusal(self, status: int, body: bytes) -> ServerError:
        if status in (401, 403):  # its own words are left out: some servers quote a part of the key
            fix = f"refused the key in {KEY_VARIABLE}" if self.key else f"wants a key. Set {KEY_VARIABLE}"
            return ServerError(f"{self.url} {fix}.", status=status)
        if 300 <= status < 400:
            return ServerError(
                f"{self.url} redirects elsewhere. Give the final URL to ", OptionName("server"), ".", status=status
            )
        said = http.client.responses.get(status, "")
        with suppress(ValueError, RecursionError, AttributeError, IndexError):
            answer = json.loads(body)
            answer = answer[0] if isinstance(answer, list) else answer  # Google's API
            error = answer.get("error") or answer
            said = str(error if isinstance(error, str) else error.get("message") or error.get("detail") or said)
        said = said.replace(self.key, "[key]") if self.key else said
        return ServerError(f"{self.url} answered with error {status}: {one_line(said, QUOTED)}", status=status)
