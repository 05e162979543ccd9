"""The HTTP side: which path is which API, how many requests may run, and streaming."""

import asyncio
import sys
import traceback
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import NoReturn, TypeVar

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request as HttpRequest
from starlette.responses import PlainTextResponse, StreamingResponse
from starlette.responses import Response as HttpResponse
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from llmchat.core.config.options import ReplyOptions
from llmchat.core.errors import BusyError, LlmchatError, PromptTooLongError
from llmchat.serve import embeddings, model_cards, tokens
from llmchat.serve.anthropic_messages import AnthropicMessages, count_tokens
from llmchat.serve.exchange import Exchange, Shared, compact_json
from llmchat.serve.fields import Fields, Json, Refusal
from llmchat.serve.guard import LOCAL_ORIGIN, check_sender
from llmchat.serve.llama_server import LlamaCompletion, LlamaInfill
from llmchat.serve.models import Models
from llmchat.serve.ollama import API_VERSION, OllamaChat, OllamaExchange, OllamaGenerate
from llmchat.serve.openai_chat import ChatCompletion
from llmchat.serve.openai_completions import TextCompletion
from llmchat.serve.openai_responses import Response
from llmchat.serve.reply_options import wire_name
from llmchat.serve.request_body import parse_body, receive_body
from llmchat.serve.turn_runner import TurnRunner

MAX_REPLIES = 64  # that run or wait
FILLER_SECONDS = 2.0  # of silence, after which a stream gets its filler

T = TypeVar("T")
PlainAnswer = Callable[[Fields, Models], Json]  # for a path that generates no reply

# A path that begins with /v1 also works without that.
EXCHANGES: dict[str, type[Exchange]] = {
    "/v1/chat/completions": ChatCompletion,
    "/v1/completions": TextCompletion,
    "/v1/responses": Response,
    "/v1/messages": AnthropicMessages,
    "/api/chat": OllamaChat,
    "/api/generate": OllamaGenerate,
    "/completion": LlamaCompletion,
    "/infill": LlamaInfill,
}
GETS: dict[str, PlainAnswer] = {
    "/v1/health": lambda *_: {"status": "ok"},
    "/v1/models": model_cards.list_models,
    "/v1/models/{model:path}": model_cards.one_model,
    "/props": model_cards.props,
    "/api/version": lambda *_: {"version": API_VERSION},
    "/api/tags": model_cards.tags,
    "/api/ps": model_cards.running,
}
POSTS: dict[str, PlainAnswer] = {
    "/detokenize": tokens.detokenize,
    "/v1/embeddings": embeddings.openai_embeddings,
    "/v1/rerank": embeddings.rerank,
    "/api/embed": embeddings.ollama_embed,
    "/api/embeddings": embeddings.ollama_embedding,
    "/api/show": model_cards.show,
}
# These make a chat's prompt, on which the server's own --think has a bearing.
COUNTS = {"/tokenize": tokens.tokenize, "/v1/messages/count_tokens": count_tokens}
# ollama's paths that change the models on the disk, each with what to do instead.
REFUSED = {
    "/api/pull": "Run `llmchat models pull NAME`",
    "/api/delete": "Run `llmchat models remove NAME`",
    **dict.fromkeys(
        ("/api/create", "/api/copy", "/api/push", "/api/blobs/{digest}"),
        "Use ollama for that, or get a model with `llmchat models pull NAME`",
    ),
}


class Service:
    """The ASGI app. It logs nothing of what it serves."""

    def __init__(
        self, models: Models, defaults: ReplyOptions, *, key: str = "", loopback: bool = True, hosts: Iterable[str] = ()
    ) -> None:
        self.jobs: dict[TurnRunner, asyncio.Task[None]] = {}  # each with the task that watches its client
        self._models, self._shared = models, Shared(defaults)
        self._check_sender = partial(check_sender, key=key, loopback=loopback, hosts=tuple(hosts))
        self._arriving = 0  # requests that are being received, or get a plain answer
        posts = POSTS | {path: partial(answer, shared=self._shared) for path, answer in COUNTS.items()}
        handlers: list[tuple[str, Callable[..., Awaitable[HttpResponse]], list[str]]] = [
            *((path, partial(self._get, answer), ["GET"]) for path, answer in GETS.items()),
            *((path, partial(self._post, answer), ["POST"]) for path, answer in posts.items()),
            *((path, partial(self._generate, kind), ["POST"]) for path, kind in EXCHANGES.items()),
            *((path, partial(_refuse, fix), ["POST", "DELETE", "HEAD"]) for path, fix in REFUSED.items()),
        ]
        routes = [
            Route(spelling, handler, methods=methods)
            for path, handler, methods in handlers
            for spelling in {path, path.removeprefix("/v1")}
        ]
        routes.append(Route("/", PlainTextResponse("Ollama is running"), methods=["GET"]))  # its clients look for this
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
            job.exchange.cancel.set()

    async def _get(self, answer: PlainAnswer, http: HttpRequest) -> HttpResponse:
        return _json(
            await _off_the_loop(lambda: answer(Fields({**http.query_params, **http.path_params}), self._models))
        )

    async def _post(self, answer: PlainAnswer, http: HttpRequest) -> HttpResponse:
        return await self._with_body(http, lambda body: _json(answer(body, self._models)))

    async def _generate(self, kind: type[Exchange], http: HttpRequest) -> HttpResponse:
        exchange = await self._with_body(http, lambda body: kind(body, self._shared))
        self._admit(len(exchange.requests))
        job = TurnRunner(exchange, self._models)
        self.jobs[job] = asyncio.create_task(_cancel_on_leaving(http, exchange))
        job.done.add_done_callback(lambda _: self.jobs.pop(job).cancel())
        if not exchange.stream:
            await asyncio.shield(job.done)
            job.deliver()
            _check(job)
            return _json(exchange.whole())
        # The status waits for the first sign of life, so that a refusal can still have its own.
        while not (job.begun or job.done.done()):
            if not await job.wait(FILLER_SECONDS) and job.prepared:
                break
        if job.done.done() and not job.begun:
            _check(job)
        return StreamingResponse(_stream(job), media_type=exchange.content_type, headers={"Cache-Control": "no-cache"})

    async def _with_body(self, http: HttpRequest, work: Callable[[Fields], T]) -> T:
        self._admit(1)
        self._arriving += 1
        try:
            body = await receive_body(http)
            return await _off_the_loop(lambda: work(parse_body(body)))
        finally:
            self._arriving -= 1

    def _admit(self, replies: int) -> None:
        if self._arriving + sum(len(job.exchange.requests) or 1 for job in self.jobs) + replies > MAX_REPLIES:
            raise Refusal(f"{MAX_REPLIES} replies are running or waiting already. Try again shortly.", status=429)


async def _off_the_loop(work: Callable[[], T]) -> T:
    """Run work on a thread, where it holds up no stream."""
    try:
        return await run_in_threadpool(work)
    except Exception as error:
        raise _as_refusal(error) from None


async def _refuse(fix: str, http: HttpRequest) -> NoReturn:
    raise Refusal(f"This is llmchat, where a request never downloads or changes a model. {fix}.", status=403)


async def _cancel_on_leaving(http: HttpRequest, exchange: Exchange) -> None:
    while (await http.receive())["type"] != "http.disconnect":
        pass
    exchange.cancel.set()


def _check(job: TurnRunner) -> None:
    """Raise unless a job that is done has finished all its replies."""
    if job.failure:
        raise _as_refusal(job.failure) from None
    if not all(record.finished for record in job.exchange.records):  # if the client is still there to hear it
        raise Refusal("The server is stopping.", status=503)


async def _stream(job: TurnRunner) -> AsyncIterator[str]:
    exchange = job.exchange

    def framed(events: Iterable[Json | str]) -> str:
        return "".join(map(exchange.framed, events))

    try:
        yield framed([*exchange.opening(), *job.deliver()])
        while not job.done.done():
            yield framed(job.deliver()) if await job.wait(FILLER_SECONDS) else exchange.filler
        yield framed(job.deliver())
        _check(job)
        yield framed(exchange.closing())
    except Refusal as refusal:
        yield framed([exchange.error_event(refusal)])
    finally:
        exchange.cancel.set()


def _as_refusal(error: BaseException) -> Refusal:
    if isinstance(error, Refusal):
        return error
    if isinstance(error, HTTPException):
        return Refusal(f"{error.detail}. This server has /v1/models, {', '.join(EXCHANGES)}.", status=error.status_code)
    if isinstance(error, BusyError | MemoryError):
        return Refusal(str(error) or "The server is out of memory. Try again shortly.", status=429)
    if isinstance(error, PromptTooLongError):  # clients know this error by OpenAI's first sentence
        known = f"This model's maximum context length is {error.context} tokens."
        return Refusal(f"{known} {error.spelled(wire_name)}", code="context_length_exceeded")
    if isinstance(error, LlmchatError):
        return Refusal(error.spelled(wire_name))
    with suppress(OSError):  # only where it happened: its message could quote the request
        print(f"Internal error, please report it: {type(error).__name__}", file=sys.stderr)
        traceback.print_tb(error.__traceback__)
    return Refusal("Internal error. The server's output says where.", status=500)


def _failed(http: HttpRequest, error: Exception) -> HttpResponse:
    refusal, path = _as_refusal(error), http.scope["path"].removeprefix("/v1")
    if path.startswith("/api/"):
        answer = OllamaExchange.error(refusal)
    elif path.startswith("/messages") or "anthropic-version" in http.headers:
        answer = AnthropicMessages.error(refusal)
    else:
        answer = Exchange.error(refusal)
    response = _json(answer, refusal.status)
    if refusal.status == 429:
        response.headers["Retry-After"] = "1"
    return response


def _json(value: Json, status: int = 200) -> HttpResponse:
    return HttpResponse(compact_json(value), status, media_type="application/json")
