"""The tools of an MCP server, through the official SDK. That is asynchronous, so each server gets a thread."""

import json
import logging
import os
import tempfile
import threading
from collections.abc import AsyncIterator, Callable, Mapping
from concurrent.futures import Future
from contextlib import ExitStack, asynccontextmanager, suppress
from functools import partial
from typing import Any, TextIO, TypeVar

import anyio
import httpx2
import mcp
from anyio.from_thread import start_blocking_portal
from mcp import types
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client

from llmchat.core.config.settings import McpServer
from llmchat.core.errors import LlmchatError
from llmchat.core.system.threads import wait_for
from llmchat.core.text import one_line, reason
from llmchat.core.tools.toolbox import MAX_SECONDS, Function, tool_name
from llmchat.core.values.request import Tool

START_SECONDS = 60  # npx and uvx first download the server
MAX_TOOLS = 200
LOG_TAIL = 2000  # bytes in which to look for a server's last message

T = TypeVar("T")

logging.getLogger("mcp").addHandler(logging.NullHandler())  # or its tracebacks would land in the app's screen


class McpConnection:
    """A server's tools, over a session that is opened anew when the server has gone away or forgotten it."""

    def __init__(self, name: str, server: McpServer) -> None:
        self._name, self._server, self._lock = name, server, threading.Lock()
        self._session = _Session(name, server)

    def functions(self) -> list[Function]:
        """Return the server's tools, which are listed again if it has said that they changed."""
        return [
            Function(
                Tool(tool_name(tool.name), tool.description or "", tool.input_schema),
                partial(self._call, tool.name),
                trusted=self._server.trusted,  # the server's own claim that a tool only reads counts for nothing
            )
            for tool in self._in_session(_Session.tools)
        ]

    def close(self) -> None:
        self._session.close()

    def _call(self, tool: str, arguments: dict[str, Any], unwanted: threading.Event) -> str:
        result = self._in_session(lambda session: session.call(tool, arguments, unwanted))
        if result.is_error:
            raise LlmchatError(_result_text(result))
        return _result_text(result)

    def _in_session(self, request: Callable[["_Session"], T], *, is_retry: bool = False) -> T:
        with self._lock:
            if self._session.is_lost:
                self._session.close()
                self._session = _Session(self._name, self._server)
            session = self._session
        try:
            return request(session)
        except LlmchatError:
            raise
        except Exception as error:
            # Only a server that has forgotten the session has surely not run the request, so only then is it repeated.
            is_forgotten = isinstance(error, mcp.SessionNotFoundError)
            if is_forgotten or not isinstance(error, mcp.MCPError) or error.code == types.CONNECTION_CLOSED:
                session.is_lost = True
            if is_forgotten and not is_retry:
                return self._in_session(request, is_retry=True)
            raise LlmchatError(f"The MCP server {self._name} failed: {_cause(error)}.") from None


class _Session:
    def __init__(self, name: str, server: McpServer) -> None:
        self.is_lost = False
        self._server, self._stack = server, ExitStack()
        self._tools: list[types.Tool] = []
        self._tools_changed = False
        log = self._stack.enter_context(tempfile.TemporaryFile("w+"))  # noqa: SIM115
        try:
            self._portal = self._stack.enter_context(start_blocking_portal())
            self._client = self._stack.enter_context(self._portal.wrap_async_context_manager(self._open(log)))
        except Exception as error:
            cause = _last_message(log) or _cause(error)
            self.close()
            raise LlmchatError(
                f"The MCP server {name} did not start: {cause}. Check it in the settings file."
            ) from None

    def tools(self) -> list[types.Tool]:
        if self._tools_changed:
            self._portal.call(self._list_tools, self._client)
        return self._tools

    def call(self, tool: str, arguments: dict[str, Any], unwanted: threading.Event) -> types.CallToolResult:
        call: Future[types.CallToolResult] = self._portal.start_task_soon(self._client.call_tool, tool, arguments)

        def check_still_wanted() -> None:
            if unwanted.is_set():
                call.cancel()  # which the SDK tells the server
                raise LlmchatError("The call was stopped.")

        return wait_for(call, check_still_wanted)

    def close(self) -> None:
        with suppress(Exception):  # a server that has died already
            self._stack.close()

    @asynccontextmanager
    async def _open(self, log: TextIO) -> AsyncIterator[mcp.Client]:
        with anyio.fail_after(START_SECONDS) as starting:
            async with (
                self._transport(log) as transport,
                mcp.Client(transport, message_handler=self._on_message) as client,
                anyio.create_task_group() as tasks,
            ):
                tasks.start_soon(self._listen, client)
                await self._list_tools(client)
                starting.deadline = float("inf")
                yield client
                tasks.cancel_scope.cancel()

    async def _list_tools(self, client: mcp.Client) -> None:
        self._tools_changed = False
        with anyio.fail_after(START_SECONDS):
            page = await client.list_tools(cache_mode="refresh")
            tools = list(page.tools)
            while page.next_cursor and len(tools) <= MAX_TOOLS:
                page = await client.list_tools(cursor=page.next_cursor)
                tools += page.tools
        if len(tools) > MAX_TOOLS:
            raise ValueError(f"it has more than {MAX_TOOLS} tools")
        self._tools = tools

    async def _on_message(self, message: object) -> None:
        self._tools_changed |= isinstance(message, types.ToolListChangedNotification)

    async def _listen(self, client: mcp.Client) -> None:
        """Subscribe to changes of the list. Since the protocol of 2026-07-28, a server sends them only if asked."""
        with suppress(Exception):  # an older server does not know the request
            async with client.listen(tools_list_changed=True) as changes:
                async for _ in changes:
                    self._tools_changed = True

    @asynccontextmanager
    async def _transport(self, log: TextIO) -> AsyncIterator[Any]:
        server = self._server
        if server.url:
            headers = _expanded(server.headers)
            async with httpx2.AsyncClient(headers=headers, timeout=MAX_SECONDS, trust_env=False) as http:
                yield streamable_http_client(server.url, http_client=http)
        else:  # the SDK passes on only a few harmless variables of ours, such as PATH
            command, args = os.path.expanduser(server.command or ""), list(map(os.path.expanduser, server.args))
            yield stdio_client(mcp.StdioServerParameters(command=command, args=args, env=_expanded(server.env)), log)


def _result_text(result: types.CallToolResult) -> str:
    """Return the result's texts, and its structured content unless that only repeats them."""
    texts, structured = list(map(_text, result.content)), result.structured_content
    values = list(map(_as_json, texts))
    # The SDKs wrap a function's plain return value as {"result": value}, and send each item of a list as one text.
    repetitions = [*values, *({"result": value} for value in (*texts, *values, texts, values))]
    if structured is not None and (not texts or structured not in repetitions):
        texts.append(json.dumps(structured, ensure_ascii=False))
    return "\n".join(texts)


def _as_json(text: str) -> object:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def _text(block: types.ContentBlock) -> str:
    if isinstance(block, types.TextContent):
        return block.text
    if isinstance(block, types.EmbeddedResource) and isinstance(block.resource, types.TextResourceContents):
        return block.resource.text
    if isinstance(block, types.ResourceLink):
        return f"[{block.name}: {block.uri}]"
    return f"[{block.type}, which cannot be shown]"


def _expanded(values: Mapping[str, str]) -> dict[str, str]:
    """Return the values with `$NAME` taken from the environment, so that no secret need stand in the file."""
    return {name: os.path.expandvars(value) for name, value in values.items()}


def _cause(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, TimeoutError):
        return f"no answer in {START_SECONDS} seconds"
    return one_line(reason(error) or type(error).__name__, 200).rstrip(".")


def _last_message(log: TextIO) -> str:
    log.buffer.seek(max(0, os.fstat(log.fileno()).st_size - LOG_TAIL))
    lines = log.buffer.read().decode(errors="replace").strip().splitlines()
    return one_line(lines[-1], 200).rstrip(".") if lines else ""
