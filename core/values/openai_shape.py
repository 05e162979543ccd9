"""Messages and tools in the shape of OpenAI's chat API, which Python callers, servers and chat templates all use."""

import base64
import binascii
import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from llmchat.core.errors import LlmchatError
from llmchat.core.text import check_unicode, one_line
from llmchat.core.values.messages import (
    Image,
    Message,
    Part,
    Reasoning,
    Role,
    Text,
    ToolCall,
    ToolResult,
    join_runs,
    join_texts,
)
from llmchat.core.values.pictures import prepared
from llmchat.core.values.request import Tool

ROLES: dict[str, Role] = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "assistant": "assistant",
    "tool": "tool",
}

_DATA_URL = re.compile(r"data:(image/[\w.+-]+);base64,")
_TOOL_NAME = re.compile(r"[A-Za-z0-9_.-]{1,128}")


def read_messages(entries: Iterable[object]) -> tuple[Message, ...]:
    """Check and convert a caller's messages. The results of one reply become one message, with their tools' names.

    Prompts have a place for pictures only in a user's message, so those of results go into one that follows them.
    """
    pictures: list[Image] = []
    messages: list[Message] = []
    names: dict[str, str] = {}
    for entry in entries:
        message = entry if isinstance(entry, Message) else read_message(entry)
        names |= {call.id: call.name for call in message.all(ToolCall)}
        if message.role == "tool":
            results = [replace(one, name=one.name or names.get(one.call_id, "")) for one in message.all(ToolResult)]
            pictures += message.all(Image)
            message = Message("tool", tuple(results))
        elif pictures:
            if message.role == "user":
                message = Message("user", (*pictures, *message.parts))
            else:
                messages.append(Message("user", tuple(pictures)))
            pictures = []
        messages.append(message)
    if pictures:
        messages.append(Message("user", tuple(pictures)))
    return tuple(join_runs(messages, "tool"))


def read_message(entry: object) -> Message:
    fields = entry if isinstance(entry, Mapping) else {}
    given, content, calls = fields.get("role"), fields.get("content"), fields.get("tool_calls") or []
    role = ROLES.get(given) if isinstance(given, str) else None
    if role is None or (content is None and role != "assistant"):
        raise LlmchatError("Each message needs a role (system, user, assistant or tool) and text as its content.")
    parts = _content(content)
    if role not in ("user", "tool") and any(isinstance(part, Image) for part in parts):
        raise LlmchatError("Only a user's message or a tool's result can hold a picture.")
    if role == "tool":
        return result_message(_text(fields, "tool_call_id"), _text(fields, "name"), parts)
    if role != "assistant":
        return Message(role, tuple(parts))
    if not isinstance(calls, list | tuple):
        raise LlmchatError('"tool_calls" must be a list.')
    thought = _text(fields, "reasoning_content") or _text(fields, "reasoning")
    before = [Reasoning(thought)] if thought else []
    return Message(role, (*before, *parts, *map(read_past_call, calls)))


def result_message(call_id: str, name: str, content: Iterable[Part]) -> Message:
    """Return a tool's result with its pictures, which `read_messages` then moves to a user's message."""
    given = Message("tool", tuple(content))
    return Message("tool", (ToolResult(call_id, name, given.text), *given.all(Image)))


def read_past_call(entry: object) -> ToolCall:
    """Convert a call of an earlier turn. Arguments that are no JSON object become its "input", so a chat goes on."""
    try:
        return read_call(entry)
    except LlmchatError:
        match entry:
            case {"function": {"name": name, "arguments": given}, **others}:
                return read_call({"id": others.get("id"), "name": name, "arguments": {"input": given}})
        raise


def read_call(entry: object) -> ToolCall:
    if isinstance(entry, ToolCall):
        return entry
    function = entry.get("function", entry) if isinstance(entry, Mapping) else None
    if not isinstance(entry, Mapping) or not isinstance(function, Mapping) or not _text(function, "name"):
        raise LlmchatError('Each tool call needs a "function" with a "name".')
    given = function.get("arguments") or {}
    try:
        arguments = json.loads(given) if isinstance(given, str) else given
        check_unicode(json.dumps(arguments, ensure_ascii=False, allow_nan=False), "A tool call")
    except (TypeError, ValueError, RecursionError):
        arguments = None
    if not isinstance(arguments, dict):
        raise LlmchatError('The "arguments" of a tool call must be a JSON object.')
    call = ToolCall(function["name"], arguments)
    return replace(call, id=_text(entry, "id") or call.id)


def read_image(url: str) -> Image:
    """Decode a data: URL. Any other is refused, so that a message never makes us open a file or an address."""
    head = _DATA_URL.match(url)
    if not head:
        raise LlmchatError("A picture must be given as a data: URL in base64. llmchat fetches nothing.")
    try:
        return Image("", head[1], base64.b64decode(url[head.end() :], validate=True))
    except (binascii.Error, ValueError):
        raise LlmchatError("A picture's data is not valid base64.") from None


def read_tool(entry: object) -> Tool:
    """Convert a tool, given with or without the wrapper `{"type": "function", "function": ...}`."""
    function = entry.get("function", entry) if isinstance(entry, Mapping) else None
    if not isinstance(entry, Mapping) or not isinstance(function, Mapping):
        raise LlmchatError('Each tool must be an object with a "name", a "description" and "parameters".')
    if entry.get("type", "function") != "function":
        kind = one_line(str(entry["type"]), 40)
        raise LlmchatError(f"A tool of the type {kind} cannot be offered, only a function. Turn it off in the client.")
    name, parameters = _text(function, "name"), function.get("parameters")
    if not _TOOL_NAME.fullmatch(name):
        raise LlmchatError("A tool's name must have 1 to 128 letters, digits, dots, dashes or underscores.")
    if not isinstance(parameters, dict | None):
        raise LlmchatError(f'The "parameters" of {name} must be a JSON Schema of an object.')
    return Tool(name, _text(function, "description"), parameters or {"type": "object", "properties": {}})


def _content(content: object) -> list[Part]:
    if not isinstance(content, list | tuple):
        text = _text({"content": content}, "content")
        return [Text(text)] if text else []
    parts: list[Part] = []
    for entry in content:
        kind = entry.get("type", "text") if isinstance(entry, Mapping) else None
        if kind in ("text", "refusal"):
            parts.append(Text(_text(entry, kind)))
        elif kind == "image_url":
            place = entry.get("image_url")
            parts.append(read_image(_text(place, "url") if isinstance(place, Mapping) else _text(entry, "image_url")))
        else:
            raise LlmchatError('Each part of a message must have the type "text" or "image_url".')
    return join_texts(parts)


def _text(fields: Mapping[str, object], name: str) -> str:
    value = fields.get(name)
    if not isinstance(value, str | None):
        raise LlmchatError(f'"{name}" must be text.')
    return check_unicode(value or "", "A message")


def write_messages(messages: Iterable[Message]) -> list[dict[str, Any]]:
    """Convert messages to OpenAI's shape, in which each tool result is a message of its own."""
    entries: list[dict[str, Any]] = []
    for message in messages:
        if message.role == "tool":
            entries += [
                {"role": "tool", "tool_call_id": result.call_id, "content": result.text}
                for result in message.all(ToolResult)
            ]
        else:
            entries.append(write_message(message))
    return entries


def write_message(message: Message) -> dict[str, Any]:
    text = message.text_with_files
    entry: dict[str, Any] = {"role": message.role, "content": text}
    if images := message.all(Image):
        pictures = [{"type": "image_url", "image_url": {"url": data_url(prepared(image))}} for image in images]
        entry["content"] = [*pictures, {"type": "text", "text": text}]
    if message.reasoning:
        entry["reasoning_content"] = message.reasoning
    if calls := message.all(ToolCall):
        entry["tool_calls"] = list(map(write_call, calls))
    return entry


def write_call(call: ToolCall) -> dict[str, Any]:
    function = {"name": call.name, "arguments": json.dumps(call.arguments, ensure_ascii=False)}
    return {"id": call.id, "type": "function", "function": function}


def write_tool(tool: Tool) -> dict[str, Any]:
    function = {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
    return {"type": "function", "function": function}


def data_url(image: Image) -> str:
    return f"data:{image.media_type};base64,{base64.b64encode(image.data).decode()}"
