"""The HTTP side: which path is which API, the limits, and streaming."""

import asyncio
import json
import sys
import traceback
from collections.abc import AsyncIterator, Iterable
from contextlib import suppress
from functools import partial

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import ClientDisconnect
from starlette.requests import Request as HttpRequest
from starlette.responses import Response as HttpResponse
from starlette.responses import StreamingResponse
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from llmchat.core.config.options import ReplyOptions
from llmchat.core.errors import BusyError, LlmchatError, PromptTooLongError
from llmchat.core.text import check_unicode
from llmchat.core.values.events import Finished
from llmchat.serve.anthropic_messages import AnthropicMessages
from llmchat.serve.counting import CountMessages, CountTokens
from llmchat.serve.exchange import Exchange, Json
from llmchat.serve.fields import Fields, Refusal
from llmchat.serve.guard import LOCAL_ORIGIN, check_sender
from llmchat.serve.models import Models
from llmchat.serve.openai_chat import ChatCompletion
from llmchat.serve.openai_common import openai_error
from llmchat.serve.openai_completions import TextCompletion
from llmchat.serve.openai_responses import Response
from llmchat.serve.reply_options import wire_name
from llmchat.serve.turn_runner import TurnRunner

MAX_BODY = 32 * 2**20  # bytes
MAX_REPLIES = 64  # that run or wait
BODY_SECONDS = 60
KEEP_ALIVE = 2.0  # seconds of silence after which a stream gets a comment, so that the client does not give up

EXCHANGES: dict[str, type[Exchange]] = {
    "/v1/chat/completions": ChatCompletion,
    "/v1/completions": TextCompletion,
    "/v1/responses": Response,
    "/v1/messages": AnthropicMessages,
    "/v1/messages/count_tokens": CountMessages,
    "/tokenize": CountTokens,
}


class Service:
    """An ASGI app. It stores and logs nothing of what it serves."""

    def __init__(self, models: Models, defaults: ReplyOptions, *, key: str = "", loopback: bool = True) -> None:
        self.jobs: dict[TurnRunner, asyncio.Task[None]] = {}  # each with the task that watches its client
        self._models, self._defaults = models, defaults
        self._check_sender = partial(check_sender, key=key, loopback=loopback)
        self._arriving = 0  # requests whose bodies are on their way
        routes = [
            Route("/health", self._health),
            Route("/v1/models", self._list_models),
            Route("/v1/models/{name:path}", self._one_model),
            *(Route(path, partial(self._answer, kind), methods=["POST"]) for path, kind in EXCHANGES.items()),
        ]
        app = Starlette(routes=routes, exception_handlers={HTTPException: _failed, LlmchatError: _failed})
        self._app = CORSMiddleware(app, allow_origin_regex=LOCAL_ORIGIN, allow_methods=["*"], allow_headers=["*"])

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            self._check_sender(Headers(scope=scope), preflight=scope["method"] == "OPTIONS")
        except Refusal as refusal:
            await _failed(HttpRequest(scope), refusal)(scope, receive, send)
        else:
            await self._app(scope, receive, send)

    def stop(self) -> None:
        for job in list(self.jobs):
            job.cancel.set()

    async def _health(self, http: HttpRequest) -> HttpResponse:
        return _json({"status": "ok"})

    async def _list_models(self, http: HttpRequest) -> HttpResponse:
        cards = list(map(_card, await run_in_threadpool(self._models.names)))
        pages = {"has_more": False, "first_id": cards[0]["id"], "last_id": cards[-1]["id"]}  # Anthropic's
        return _json({"object": "list", "data": cards, **pages})

    async def _one_model(self, http: HttpRequest) -> HttpResponse:
        await run_in_threadpool(self._models.find, http.path_params["name"])
        return _json(_card(http.path_params["name"]))

    async def _answer(self, kind: type[Exchange], http: HttpRequest) -> HttpResponse:
        self._admit(1)
        self._arriving += 1
        try:
            body = await _body(http)
            # Reading a large one would hold up every stream.
            exchange = await run_in_threadpool(lambda: kind(Fields(_parse(body)), self._defaults))
        finally:
            self._arriving -= 1
        self._admit(len(exchange.requests))
        job = TurnRunner(exchange, self._models)
        self.jobs[job] = asyncio.create_task(_cancel_on_leaving(http, job))
        job.done.add_done_callback(lambda _: self.jobs.pop(job).cancel())
        if not exchange.stream:
            await asyncio.shield(job.done)
            _check(job)
            _events(job)  # from which the exchange learns what to answer
            return _json(exchange.whole())
        # The status waits for the first sign of life, so that a refusal can still have its own.
        while not (job.begun or job.done.done()):
            if not await job.wait(KEEP_ALIVE) and job.prepared:
                break
        if job.done.done() and not job.begun:
            _check(job)
        return StreamingResponse(_stream(job), media_type="text/event-stream", headers={"Cache-Control": "no-cache"})

    def _admit(self, replies: int) -> None:
        if self._arriving + sum(len(job.exchange.requests) for job in self.jobs) + replies > MAX_REPLIES:
            raise Refusal(f"{MAX_REPLIES} replies are running or waiting already. Try again shortly.", status=429)


async def _body(http: HttpRequest) -> bytes:
    too_large = Refusal(f"The request is larger than the limit of {MAX_BODY >> 20} MiB.", status=413)
    if int(http.headers.get("content-length", 0)) > MAX_BODY:
        raise too_large
    body = bytearray()
    try:
        async with asyncio.timeout(BODY_SECONDS):
            async for chunk in http.stream():
                body += chunk
                if len(body) > MAX_BODY:
                    raise too_large
    except (TimeoutError, ClientDisconnect):
        raise Refusal("The request did not arrive whole.", status=408) from None
    return bytes(body)


def _parse(body: bytes) -> object:
    try:
        value = json.loads(body)
        check_unicode(json.dumps(value, ensure_ascii=False, allow_nan=False), "The request")
    except (ValueError, RecursionError):
        raise Refusal("The body is not valid JSON, or is nested too deeply.") from None
    return value


async def _cancel_on_leaving(http: HttpRequest, job: TurnRunner) -> None:
    while (await http.receive())["type"] != "http.disconnect":
        pass
    job.cancel.set()


def _check(job: TurnRunner) -> None:
    if job.failure:
        raise _as_refusal(job.failure) from None
    if job.cancel.is_set():  # if the client is still there to hear it
        raise Refusal("The server is stopping.", status=503)


def _events(job: TurnRunner) -> list[Json]:
    exchange, events = job.exchange, list[Json]()
    for number, update in job.take():
        if isinstance(update, Finished):
            if update.stop_reason == "cancelled":  # which must not look like a reply's proper end
                continue
            exchange.finished[number] = update
        events += exchange.chunks(number, update)
    return events


async def _stream(job: TurnRunner) -> AsyncIterator[str]:
    exchange = job.exchange

    def framed(events: Iterable[Json | str]) -> str:
        return "".join(map(exchange.framed, events))

    try:
        yield framed([*exchange.opening(), *_events(job)])
        while not job.done.done():
            yield framed(_events(job)) if await job.wait(KEEP_ALIVE) else ": still working\n\n"
        yield framed(_events(job))
        _check(job)
        yield framed(exchange.closing())
    except Refusal as refusal:
        yield framed([exchange.error_event(refusal)])
    finally:
        job.cancel.set()


def _as_refusal(error: BaseException) -> Refusal:
    if isinstance(error, Refusal):
        return error
    if isinstance(error, HTTPException):
        return Refusal(f"{error.detail}. This server has /v1/models, {', '.join(EXCHANGES)}.", status=error.status_code)
    if isinstance(error, BusyError | MemoryError):
        return Refusal(str(error) or "The server is out of memory. Try again shortly.", status=429)
    if isinstance(error, LlmchatError):
        code = "context_length_exceeded" if isinstance(error, PromptTooLongError) else None
        return Refusal(error.spelled(wire_name), code=code)
    with suppress(OSError):  # only where it happened: its message could quote the request
        print(f"Internal error, please report it: {type(error).__name__}", file=sys.stderr)
        traceback.print_tb(error.__traceback__)
    return Refusal("Internal error. The server's output says where.", status=500)


def _failed(http: HttpRequest, error: Exception) -> HttpResponse:
    refusal = _as_refusal(error)
    anthropic = http.scope["path"].startswith("/v1/messages") or "anthropic-version" in http.headers
    response = _json(AnthropicMessages.error(refusal) if anthropic else openai_error(refusal), refusal.status)
    if refusal.status == 429:
        response.headers["Retry-After"] = "1"
    return response


def _json(value: Json, status: int = 200) -> HttpResponse:
    return HttpResponse(json.dumps(value, separators=(",", ":")), status, media_type="application/json")


def _card(name: str) -> Json:
    """With the fields of both vendors."""
    anthropic = {"type": "model", "display_name": name, "lifecycle": "active", "created_at": "1970-01-01T00:00:00Z"}
    return {"id": name, "object": "model", "created": 0, "owned_by": "llmchat", **anthropic}
