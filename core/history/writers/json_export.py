"""The JSON export of one conversation, and the backup of all. docs/data.md describes them."""

import base64
import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from llmchat.core.history.conversation import Archive, Node, active_branch
from llmchat.core.history.parts import is_plain, part_to_json, shallow
from llmchat.core.text import CONTROL
from llmchat.core.values.messages import Image, Message, ToolCall
from llmchat.core.values.pictures import prepared_for_export

VERSION = 2

_HEAD = {"format": "llmchat", "version": VERSION}


def render(archive: Archive) -> str:
    nodes = list(map(_with_prepared_pictures, archive.nodes))
    return dumps(_HEAD | _conversation(replace(archive, nodes=nodes)))


def _with_prepared_pictures(node: Node) -> Node:
    if not node.message.all(Image):
        return node
    parts = (prepared_for_export(part) if isinstance(part, Image) else part for part in node.message.parts)
    return node._replace(message=replace(node.message, parts=tuple(parts)))


def backup(archives: Iterable[Archive], unsent: list[Message], system_prompts: dict[str, str]) -> Iterator[str]:
    """Yield the backup piece by piece, with a conversation on each line.

    Unlike an export, which is meant for sharing, it holds the drafts, and each picture's original file.
    """
    head = _HEAD | {"system_prompts": system_prompts, "drafts": list(map(_content, unsent))}
    yield _line(head).removesuffix("}") + ', "conversations": ['
    separator = "\n"
    for archive in archives:
        private = {
            "origin": archive.origin,
            "pinned": archive.conversation.pinned,
            "drafts": list(map(_content, archive.unsent)),
        }
        yield separator + _line(_HEAD | _conversation(archive) | private)
        separator = ",\n"
    yield "\n]}\n"


def _conversation(archive: Archive) -> dict[str, Any]:
    head, setup = archive.conversation, archive.imported or archive.setup
    numbers: dict[int | None, int] = {node.id: number for number, node in enumerate(archive.nodes, 1)}

    def entry(node: Node) -> dict[str, Any]:
        said = {"role": node.role, "content": _content(node.message)}
        place = {"id": numbers[node.id], "parent": numbers.get(node.parent), "active": bool(node.active)}
        record = {"reply": reply.as_dict()} if (reply := node.reply) else {}
        return {**said, **place, "created": iso_time(node.created), **record}

    branch = active_branch(archive.nodes)
    shown = {node.id for node in branch}
    system = [{"role": "system", "content": setup["system"]}] if setup["system"] else []
    return {
        "title": head.title,
        "created": iso_time(head.created),
        "updated": iso_time(head.updated),
        "model": setup["model"],
        "options": setup["options"],
        "messages": system + [entry(node) for node in branch],
        "other_branches": [entry(node) for node in archive.nodes if node.id not in shown],
    }


def _content(message: Message) -> str | list[dict[str, Any]]:
    if is_plain(message):
        return message.text
    parts = (shallow(part) if isinstance(part, ToolCall) else part for part in message.parts)
    return [part_to_json(part, lambda data: base64.b64encode(data).decode()) for part in parts]


def iso_time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat()


def dumps(value: object) -> str:
    """Return indented JSON, with each list of token ids on one line."""
    text = _strict(value, indent=2)
    return _escaped(re.sub(r"\[\n([ \d,\n]+)\]", lambda ids: f"[{' '.join(ids[1].split())}]", text)) + "\n"


def _line(value: object) -> str:
    return _escaped(_strict(value))


def _strict(value: object, indent: int | None = None) -> str:
    """Return valid JSON. A NaN that a model wrote in a call's arguments becomes text, or no import could read it."""
    try:
        return json.dumps(value, ensure_ascii=False, indent=indent, allow_nan=False)
    except ValueError:
        return _strict(json.loads(json.dumps(value), parse_constant=str), indent)


def _escaped(text: str) -> str:
    """Escape control characters, so that the JSON is safe to print on a terminal."""
    return CONTROL.sub(lambda found: f"\\u{ord(found[0]):04x}", text)
