"""The tools of an MCP server, through the official SDK. That is asynchronous, so each server gets a thread."""

import json
import logging
import os
import re
import tempfile
import threading
from collections.abc import AsyncIterator, Mapping
from concurrent.futures import wait
from contextlib import ExitStack, asynccontextmanager, suppress
from functools import partial
from typing import Any, TextIO

import anyio
import httpx2
import mcp
from anyio.from_thread import start_blocking_portal
from mcp import types
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client

from llmchat.core.config.settings import McpServer
from llmchat.core.errors import LlmchatError
from llmchat.core.text import one_line, reason
from llmchat.core.tools.toolbox import MAX_SECONDS, POLL, Function
from llmchat.core.values.request import Tool

START_SECONDS = 60  # npx and uvx first download the server
MAX_TOOLS = 200
LOG_TAIL = 2000  # bytes in which to look for a server's last words

logging.getLogger("mcp").addHandler(logging.NullHandler())  # or its tracebacks would land in the app's screen


class McpConnection:
    def __init__(self, name: str, server: McpServer) -> None:
        self._name, self._server, self._stack = name, server, ExitStack()
        self.broken = False  # the server went away, and a new connection may mend that
        log = self._stack.enter_context(tempfile.TemporaryFile("w+"))  # noqa: SIM115
        try:
            self._portal = self._stack.enter_context(start_blocking_portal())
            self._client, tools = self._stack.enter_context(self._portal.wrap_async_context_manager(self._open(log)))
        except Exception as error:
            cause = _last_words(log) or _cause(error)
            self.close()
            raise LlmchatError(
                f"The MCP server {name} did not start: {cause}. Check it in the settings file."
            ) from None
        self.functions = [
            Function(
                # Its own word that a tool only reads counts for nothing, as the protocol advises.
                Tool(re.sub(r"[^\w.-]", "_", tool.name, flags=re.ASCII), tool.description or "", tool.input_schema),
                partial(self._call, tool.name),
                trusted=server.trusted,
            )
            for tool in tools
        ]

    def close(self) -> None:
        with suppress(Exception):  # a server that has died already
            self._stack.close()

    @asynccontextmanager
    async def _open(self, log: TextIO) -> AsyncIterator[tuple[mcp.Client, list[types.Tool]]]:
        with anyio.fail_after(START_SECONDS) as starting:
            async with self._transport(log) as transport, mcp.Client(transport) as client:
                page = await client.list_tools()
                tools = list(page.tools)
                while page.next_cursor and len(tools) <= MAX_TOOLS:
                    page = await client.list_tools(cursor=page.next_cursor)
                    tools += page.tools
                if len(tools) > MAX_TOOLS:
                    raise LlmchatError(f"it has more than {MAX_TOOLS} tools")
                starting.deadline = float("inf")
                yield client, tools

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

    def _call(self, tool: str, arguments: dict[str, Any], unwanted: threading.Event) -> str:
        call = self._portal.start_task_soon(self._client.call_tool, tool, arguments)
        while not wait([call], POLL).done:
            if unwanted.is_set():
                call.cancel()  # which the SDK tells the server
                return ""
        try:
            result = call.result()
        except Exception as error:
            self.broken = not isinstance(error, mcp.MCPError) or error.code == types.CONNECTION_CLOSED
            raise LlmchatError(f"The MCP server {self._name} failed: {_cause(error)}.") from None
        text = "\n".join(map(_text, result.content))
        if not text and result.structured_content is not None:
            text = json.dumps(result.structured_content, ensure_ascii=False)
        if result.is_error:
            raise LlmchatError(text)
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
    """With `$NAME` taken from the environment, so that a secret need not stand in the file."""
    return {name: os.path.expandvars(value) for name, value in values.items()}


def _cause(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, TimeoutError):
        return f"no answer in {START_SECONDS} seconds"
    return one_line(reason(error) or type(error).__name__, 200).rstrip(".")


def _last_words(log: TextIO) -> str:
    log.buffer.seek(max(0, os.fstat(log.fileno()).st_size - LOG_TAIL))
    lines = log.buffer.read().decode(errors="replace").strip().splitlines()
    return one_line(lines[-1], 200).rstrip(".") if lines else ""
