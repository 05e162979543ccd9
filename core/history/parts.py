"""A message's parts as JSON, for the store and the JSON export. The two keep a picture's bytes in different places."""

import io
import json
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from llmchat.core.nesting import is_deeper_than
from llmchat.core.values.messages import File, Image, Message, Page, Part, Reasoning, Role, Text, ToolCall, ToolResult

MAX_ARGUMENT_DEPTH = 50

PART_TYPES: dict[str, type[Part]] = {
    "text": Text,
    "reasoning": Reasoning,
    "file": File,
    "image": Image,
    "tool_call": ToolCall,
    "tool_result": ToolResult,
}
_NAMES = {kind: name for name, kind in PART_TYPES.items()}


def part_to_json(part: Part, write_picture: Callable[[bytes], object]) -> dict[str, Any]:
    values = {"type": _NAMES[type(part)], **vars(part)}
    if isinstance(part, File):
        values["pages"] = [vars(page) for page in part.pages]
    if isinstance(part, Image):
        values["data"] = write_picture(part.data)
    return values


def part_from_json(values: dict[str, Any], read_picture: Callable[[Any], bytes]) -> Part:
    fields = dict(values)
    kind = PART_TYPES[fields.pop("type")]
    if kind is File:
        fields["pages"] = tuple(Page(**page) for page in fields["pages"])
    if kind is Image:
        fields["data"] = read_picture(fields["data"])
    return kind(**fields)


def shallow(call: ToolCall) -> ToolCall:
    """Return the call, with its arguments as one JSON text if they are nested too deeply for an import to read."""
    if not is_deeper_than(call.arguments, MAX_ARGUMENT_DEPTH):
        return call
    return replace(call, arguments={"input": json.dumps(call.arguments, ensure_ascii=False)})


def is_plain(message: Message) -> bool:
    """Return whether a message holds nothing but its text."""
    match message.parts:
        case (Text(text),):
            return bool(text)
    return not message.parts


def to_columns(message: Message) -> dict[str, Any]:
    """Return a message's columns. Plain text needs no JSON; a picture's `data` is its length in `pictures`."""
    if is_plain(message):
        return {"content": message.text, "parts": None, "pictures": None}
    pictures = io.BytesIO()
    parts = json.dumps([part_to_json(part, pictures.write) for part in message.parts], ensure_ascii=False)
    return {"content": message.text, "parts": parts, "pictures": pictures.getvalue() or None}


def from_columns(role: Role, content: str, parts: str | None, pictures: bytes | None) -> Message:
    if parts is None:
        return Message(role, (Text(content),) if content else ())
    read_picture = io.BytesIO(pictures or b"").read
    return Message(role, tuple([part_from_json(values, read_picture) for values in json.loads(parts)]))
