"""A message's parts as JSON, for the store and the JSON export. The two keep a picture's bytes in different places."""

import io
import json
from collections.abc import Callable
from dataclasses import replace
from typing import Any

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
    """Arguments that are nested too deeply for an import to read become one text."""
    level: list[Any] = [call.arguments]
    for _ in range(MAX_ARGUMENT_DEPTH):
        if not (level := [item for value in level for item in _inside(value)]):
            return call
    return replace(call, arguments={"input": json.dumps(call.arguments, ensure_ascii=False)})


def _inside(value: object) -> list[Any]:
    if isinstance(value, dict):
        return list(value.values())
    return value if isinstance(value, list) else []


def is_plain(message: Message) -> bool:
    """Whether its text is all of it."""
    match message.parts:
        case (Text(text),):
            return bool(text)
    return not message.parts


def to_columns(message: Message) -> dict[str, Any]:
    """Most messages are only text, and need no JSON. A picture's `data` is its length in `pictures`."""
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
