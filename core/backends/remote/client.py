"""JSON and event streams over HTTP. It follows no redirect and uses no proxy, so the key reaches one host only."""

import asyncio
import json
import ssl
import threading
from collections.abc import AsyncIterator, Generator, Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any

import httpx2
import truststore

from llmchat.core.config.address import KEY_VARIABLE, api_key, parse_address
from llmchat.core.errors import LlmchatError, OptionName
from llmchat.core.system.threads import WAIT_STEP, Channel, run_in_thread
from llmchat.core.text import one_line

CONNECT_SECONDS = 10
ANSWER_SECONDS = 30
SILENCE_SECONDS = 1800  # a server may load a model, queue and read a long prompt before its first word
MAX_ANSWER = 16 * 2**20  # bytes of one answer or event
QUOTED = 400  # characters of a server's own words in an error


class Cancelled(Exception):
    """A request was broken off at the user's wish."""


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
        [answer] = _cancellable(self._request(path, body, SILENCE_SECONDS if slow else ANSWER_SECONDS), cancel)
        return self._parse(answer)

    def stream(self, path: str, body: object, cancel: threading.Event | None) -> Generator[Any, None, None]:
        """Yield each event's JSON, up to the end of the connection or to `[DONE]`, which comes as None."""
        with closing(_cancellable(self._request(path, body, SILENCE_SECONDS, events=True), cancel)) as events:
            for event in events:
                if event == b"[DONE]":
                    yield None
                    return
                yield self._parse(event)

    async def _request(self, path: str, body: object, silence: float, *, events: bool = False) -> AsyncIterator[bytes]:
        """Yield the whole answer, or with `events` the data of each server-sent event."""
        url = self.url.removesuffix("/v1") + path if path.startswith("/") else f"{self.url}/{path}"
        headers = {"Content-Type": "application/json", "User-Agent": "llmchat", "Accept-Encoding": "identity"}
        if self.key:
            headers["Authorization"] = f"Bearer {self.key}"
        method, content = ("GET", None) if body is None else ("POST", json.dumps(body))
        timeout = httpx2.Timeout(silence, connect=CONNECT_SECONDS)
        certificates = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # the system's own
        try:
            async with (
                httpx2.AsyncClient(verify=certificates, timeout=timeout, trust_env=False) as http,
                http.stream(method, url, content=content, headers=headers) as response,
            ):
                if response.status_code != 200:
                    raise self._refusal(response.status_code, await self._whole(response))
                if events:
                    async for event in httpx2.EventSource(response, MAX_ANSWER):
                        if data := event.data.strip():
                            yield data.encode()
                else:
                    yield await self._whole(response)
        except (httpx2.ConnectError, httpx2.ConnectTimeout) as error:
            cause = one_line(str(error), QUOTED) or "it does not answer"
            raise LlmchatError(f"Cannot reach {self.url}: {cause}. Check the URL, and that the server runs.") from None
        except httpx2.TimeoutException:
            raise LlmchatError(f"{self.url} sent nothing for {silence} seconds. Check the server.") from None
        except httpx2.SSEError:
            raise self.not_compatible() from None
        except (httpx2.HTTPError, OSError):
            raise self.hung_up() from None

    async def _whole(self, response: httpx2.Response) -> bytes:
        data = bytearray()
        async for chunk in response.aiter_raw():
            data += chunk
            if len(data) > MAX_ANSWER:
                raise self.not_compatible()
        return bytes(data)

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
        said = httpx2.codes.get_reason_phrase(status)
        with suppress(ValueError, RecursionError, AttributeError, IndexError):
            answer = json.loads(body)
            answer = answer[0] if isinstance(answer, list) else answer  # Google's API
            error = answer.get("error") or answer
            said = str(error if isinstance(error, str) else error.get("message") or error.get("detail") or said)
        said = said.replace(self.key, "[key]") if self.key else said
        return ServerError(f"{self.url} answered with error {status}: {one_line(said, QUOTED)}", status=status)


def _cancellable(source: AsyncIterator[bytes], cancel: threading.Event | None) -> Generator[bytes]:
    """Yield what a request yields, from an event loop on another thread. A cancel, or closing this, hangs up.

    Hanging up is how these servers are told to stop generating. A blocking read would not do, since on Windows neither
    Ctrl-C nor another thread can wake one.
    """
    channel, hang_up = Channel[bytes](), threading.Event()

    async def forward() -> None:
        async for data in source:
            channel.put(data)

    async def run() -> None:
        task = asyncio.create_task(forward())
        while not (task.done() or hang_up.is_set()):
            await asyncio.wait([task], timeout=WAIT_STEP)
        task.cancel()
        await task

    def check_cancel() -> None:
        if cancel and cancel.is_set():
            raise Cancelled

    future = run_in_thread(lambda: asyncio.run(run()), "llmchat-http")
    future.add_done_callback(lambda _: channel.close(future.exception()))
    try:
        for data in channel.read(check_cancel):
            check_cancel()
            yield data
    finally:
        hang_up.set()
