"""Reading a conversation from JSON: our own export, or an OpenAI-style list of messages.

The file may come from anyone. A server, a download or a file that it names is kept as a record, and not used.
"""

import json
import os
import time
from collections.abc import Callable
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, TypeVar, get_args

from llmchat.core.base.errors import LlmchatError, UsageError
from llmchat.core.base.events import StopReason
from llmchat.core.base.messages import Role
from llmchat.core.base.options import ModelOptions, ReplyOptions
from llmchat.core.base.text import check_unicode, one_line, read_text
from llmchat.core.history.conversation import Archive, Conversation, Node, Reply, Setup, setup_to_json, title_from
from llmchat.core.history.json_export import VERSION

MAX_MESSAGES = 100_000

T = TypeVar("T")

_ROLES: dict[str, Role] = {"system": "system", "developer": "system", "user": "user", "assistant": "assistant"}
_KINDS: dict[type, str] = {str: "text", list: "a list", dict: "an object", bool: "true or false"}


def read_archive(path: str | Path) -> Archive:
    return parse(read_text(path), str(path))


def parse(text: str, name: str) -> Archive:
    try:
        return _archive(text)
    except LlmchatError as error:
        raise LlmchatError(f"Cannot import {one_line(name)}: {one_line(str(error), 300)}") from None


def _archive(text: str) -> Archive:
    document = _load(text)
    ours = document.get("format") == "llmchat"
    if ours and _get(document, "version", 0) > VERSION:
        raise LlmchatError("it was exported by a newer llmchat. Update llmchat.")
    system, nodes = _messages(document, ours)
    titles = (title_from(node.content) for node in nodes if node.role == "user")
    title = one_line(_get(document, "title", "")) or next(filter(None, titles), "")
    if not ours:
        return Archive(Conversation(0, title, time.time(), time.time()), setup_to_json(Setup(system=system)), nodes)
    head = Conversation(0, title, _time(document, "created"), _time(document, "updated"))
    model = _options(ModelOptions.parse, _get(document, "model", {}))
    given = Setup(model, system, _options(ReplyOptions.parse, _get(document, "options", {})))
    return Archive(head, setup_to_json(_harmless(given)), nodes, imported=setup_to_json(given))


def _harmless(setup: Setup) -> Setup:
    """The file's author chooses no server, no download, and no file to read other than a model."""
    from llmchat.core.formats.format_file import built_in

    model, schema = setup.model, setup.options.json_schema or ""
    options = replace(setup.options, grammar=None, json_schema=schema if schema.lstrip().startswith("{") else None)
    if model.server or not model.model or not _is_here(model.model):
        return Setup(ModelOptions(), setup.system, options)
    format = model.format if model.format in built_in() else None
    return Setup(replace(model, draft_model=None, tokenizer=None, format=format, threads=None), setup.system, options)


def _is_here(model: str) -> bool:
    path = Path(model)
    if path.is_absolute() and len(path.drive) <= 2:  # not \\host\share, which Windows would log in to
        marker = path if path.suffix.lower() == ".gguf" else path / "config.json"
        if os.path.isfile(marker):
            return True
    from llmchat.core.backends.catalog.hub_cache import cached
    from llmchat.core.backends.catalog.names import parse_repository
    from llmchat.core.backends.catalog.stores import find_models

    if (repository := parse_repository(model)) and cached(repository):
        return True
    return any(model in (found.name, str(found.path)) for found in find_models())


def _load(text: str) -> dict[str, Any]:
    try:
        document = json.loads(text)
    except json.JSONDecodeError as error:
        place = f"line {error.lineno}, column {error.colno}"
        raise LlmchatError(f"it is not valid JSON ({place}): {_mistake(error)}.") from None
    except (RecursionError, ValueError):
        raise LlmchatError("it is nested too deeply, or holds a number with thousands of digits.") from None
    if isinstance(document, list):
        return {"messages": document}
    if not isinstance(document, dict) or "messages" not in document:
        raise LlmchatError('it is neither an llmchat export nor a list of {"role", "content"} objects.')
    return document


def _mistake(error: json.JSONDecodeError) -> str:
    before, after = error.doc[: error.pos].rstrip(), error.doc[error.pos : error.pos + 12]
    if not after:
        return "it ends too early" if before else "it is empty"
    if error.msg == "Extra data":
        return "more follows its end. Give one conversation in each file"
    if before.endswith(",") and after[0] in "]}":
        return f"remove the comma before the {after[0]}"
    return f"{error.msg.removesuffix(' at')} at {after!r}"


def _messages(document: dict[str, Any], ours: bool) -> tuple[str | None, list[Node]]:
    shown: list[Any] = _get(document, "messages", [])
    entries = shown + (_get(document, "other_branches", []) if ours else [])
    if not entries and not ours:
        raise LlmchatError("it holds no messages.")
    if len(entries) > MAX_MESSAGES:
        raise LlmchatError(f"it holds {len(entries):,} messages, and the limit is {MAX_MESSAGES:,}.")
    system: list[str] = []
    nodes: list[Node] = []
    for number, entry in enumerate(entries, 1):
        try:
            role, content = _message(entry)
            if role == "system":
                if nodes:
                    raise LlmchatError("a system message must come before the others. Move it to the start.")
                system.append(content)
                continue
            # The list's order is the active branch, so messages can be cut from it in an editor.
            node = Node(number, nodes[-1].id if nodes else None, role, content, time.time(), True, None)
            nodes.append(_restored(node, entry, on_branch=number <= len(shown)) if ours else node)
        except LlmchatError as error:
            raise LlmchatError(f"message {number}: {error}") from None
    return "\n\n".join(system) or None, _tree(nodes, len(shown) - len(system))


def _message(entry: object) -> tuple[Role, str]:
    if not isinstance(entry, dict) or "role" not in entry:
        raise LlmchatError('it is not an object with "role" and "content".')
    role = _get(entry, "role", "")
    if (known := _ROLES.get(role.strip().lower())) is None:
        raise LlmchatError(f"its role is {role[:40]!r}; only system, user and assistant can be imported.")
    content = entry.get("content")
    if content is None or entry.get("tool_calls"):
        raise LlmchatError('it has no "content", or calls a tool. Remove it, or give it as text.')
    if not isinstance(content, list):
        return known, _get(entry, "content", "")
    if not all(isinstance(part, dict) and "text" in part for part in content):
        raise LlmchatError("a part of it is not text. Remove images and sound.")
    return known, "\n".join(_get(part, "text", "") for part in content)


def _restored(node: Node, entry: dict[str, Any], *, on_branch: bool) -> Node:
    record = _record(_get(entry, "reply", {})) if entry.get("reply") is not None else None
    node = node._replace(id=_get(entry, "id", 0), created=_time(entry, "created"), record=record)
    if not node.id:
        raise LlmchatError('it has no "id". Give it a number that no other message has.')
    if on_branch:
        return node
    return node._replace(parent=_get(entry, "parent", 0) or None, active=_get(entry, "active", False))


def _tree(nodes: list[Node], shown: int) -> list[Node]:
    """Parents first, and exactly one active child of each. The first `shown` nodes are the active branch."""
    active = {node.parent: node.id for node in nodes}
    active |= {node.parent: node.id for node in nodes if node.active}
    active |= {node.parent: node.id for node in nodes[:shown]}
    ordered = sorted(nodes, key=lambda node: node.id)
    seen: set[int | None] = {None}
    for node in ordered:
        if node.id in seen:
            raise LlmchatError(f"two messages have the id {node.id}.")
        if node.parent not in seen:
            raise LlmchatError(f"the message with id {node.id} follows {node.parent}, which is not an earlier id.")
        seen.add(node.id)
    return [node._replace(active=active[node.parent] == node.id) for node in ordered]


def _record(values: dict[str, Any]) -> str:
    special = {"seed": None, "stop_reason": None}
    reply = {name: _get(values, name, usual) for name, usual in vars(Reply()).items() if name not in special}
    reply["options"] = _options(ReplyOptions.parse, reply["options"]).given()
    reply["seed"] = None if values.get("seed") is None else _get(values, "seed", 0)
    reply["stop_reason"] = _get(values, "stop_reason", "") or None
    if reply["stop_reason"] not in (None, *get_args(StopReason)):
        raise LlmchatError(f'"stop_reason" must be one of {", ".join(get_args(StopReason))}.')
    if not all(type(token) is int and 0 <= token < 2**31 for token in reply["ids"]):
        raise LlmchatError('"ids" must be a list of token ids.')
    return json.dumps(vars(Reply(**reply)), separators=(",", ":"))


def _options(parse_set: Callable[[dict[str, Any]], T], values: dict[str, Any]) -> T:
    for name, value in values.items():
        for item in value if isinstance(value, list) else [value]:
            if isinstance(item, list | dict) or len(name) > 100:
                raise LlmchatError(f"the option {name[:40]!r} is not one that llmchat writes.")
            check_unicode(str(item), f"the option {name!r}")
    try:
        return parse_set(values)
    except UsageError as error:
        raise LlmchatError(str(error).removeprefix("--")) from None


def _time(values: dict[str, Any], name: str) -> float:
    """Never in the future, or the conversation would stay the newest for good."""
    if not (text := _get(values, name, "")):
        return time.time()
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise LlmchatError(f'"{name}" must be a time such as 2025-01-31T12:00:00Z.') from None
    return min(max(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp(), 86400.0), time.time())


def _get(values: dict[str, Any], name: str, usual: T) -> T:
    """The value, which must be of the same kind as `usual`; that stands in for a missing one."""
    value: Any = values.get(name)
    if value is None:
        return usual
    kind = type(usual)
    if kind in _KINDS:
        if type(value) is not kind:
            raise LlmchatError(f'"{name}" must be {_KINDS[kind]}.')
    elif type(value) not in (int, kind) or not 0 <= value < 2**53:
        raise LlmchatError(f'"{name}" must be a {"whole " * (kind is int)}number, 0 or more.')
    if isinstance(value, str):
        check_unicode(value, f'"{name}"')
    return value  # type: ignore[no-any-return]
