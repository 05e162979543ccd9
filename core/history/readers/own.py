"""A conversation of our own JSON export or backup, of any version.

The file may come from anyone. A server, a download or a file that it names is kept as a record, and not used.
"""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any, get_args

from llmchat.core.config.options import ModelOptions, ReplyOptions
from llmchat.core.errors import LlmchatError
from llmchat.core.history.conversation import (
    Archive,
    Conversation,
    Node,
    Options,
    ReplyRecord,
    Setup,
    known_options,
    setup_to_json,
)
from llmchat.core.history.flat_text import recover
from llmchat.core.history.readers.fields import (
    Context,
    JsonObject,
    from_base64,
    get,
    get_list,
    get_object,
    get_role,
    get_time,
    in_message,
    tool_call,
)
from llmchat.core.history.readers.tree import titled, with_one_active
from llmchat.core.history.writers.json_export import VERSION
from llmchat.core.values.events import StopReason
from llmchat.core.values.messages import File, Image, Message, Page, Part, Passage, Reasoning, Role, Text, ToolResult


def read(values: JsonObject, context: Context) -> Archive:
    system, nodes = _messages(values, version(values), context)
    times = get_time(values, "created"), get_time(values, "updated")
    head = titled(Conversation(0, get(values, "title", ""), *times, get(values, "pinned", False)), nodes)
    model = _options(ModelOptions, get_object(values, "model"), context)
    given = Setup(model, system, _options(ReplyOptions, get_object(values, "options"), context))
    origin = get(values, "origin", "") or None
    return Archive(head, setup_to_json(_harmless(given, context)), nodes, unsent(values), setup_to_json(given), origin)


def version(values: JsonObject) -> int:
    if (found := get(values, "version", 1)) > VERSION:
        raise LlmchatError("it was exported by a newer llmchat. Update llmchat.")
    return found


def unsent(values: JsonObject) -> list[Message]:
    contents: list[object] = get(values, "drafts", [])
    return [_content("user", {"content": content}) for content in contents if content]


def _harmless(setup: Setup, context: Context) -> Setup:
    """Strip an imported setup of any server, tool or download, and of any file to read other than a model."""
    model, options = _without_files(setup.model), _without_files(setup.options)
    if (setup.options.json_schema or "").lstrip().startswith("{"):
        options = replace(options, json_schema=setup.options.json_schema)
    name = setup.model.model
    if setup.model.server or not name:
        return Setup(ModelOptions(), setup.system, options)
    if name not in context.models:
        context.models[name] = _is_here(name)
    if not context.models[name]:
        return Setup(ModelOptions(), setup.system, options)

    from llmchat.core.formats.format_file import built_in

    format = setup.model.format if setup.model.format in built_in() else None
    return Setup(replace(model, model=name, format=format), setup.system, options)


def _without_files(options: Options) -> Options:
    return options.without(options.table().keys() - options.having("imported")).without(options.having("file"))


def _is_here(model: str) -> bool:
    path = Path(model)
    if path.is_absolute() and len(path.drive) <= len("C:"):  # not \\host\share, which Windows would log in to
        marker = path if path.suffix.lower() == ".gguf" else path / "config.json"
        if os.path.isfile(marker):
            return True
    from llmchat.core.catalog.hub_cache import cached
    from llmchat.core.catalog.names import parse_repository
    from llmchat.core.catalog.stores import find_models

    if (repository := parse_repository(model)) and cached(repository):
        return True
    return any(model in (found.name, str(found.path)) for found in find_models())


def _options(kind: type[Options], values: JsonObject, context: Context) -> Options:
    options = known_options(kind, values)
    given = sum(value is not None for value in values.values())
    context.left_out["options that this version does not take"] += given - len(options.given())
    return options


def _messages(values: JsonObject, version: int, context: Context) -> tuple[str | None, list[Node]]:
    """Return the system prompt and the nodes. "messages" is read as the active branch, so an editor may cut some."""
    shown, others = get_list(values, "messages", dict), get_list(values, "other_branches", dict)
    system: list[str] = []
    nodes: list[Node] = []
    for number, entry in enumerate(shown + others, 1):
        with in_message(number):
            role = get_role(entry)
            message = _content(role, entry)
            if role == "system":
                if nodes:
                    raise LlmchatError("a system message must come before the others. Move it to the start.")
                system.append(message.text)
                continue
            node = _node(recover(role, message.text) if version == 1 else message, entry, context)
            if number <= len(shown):
                node = node._replace(parent=nodes[-1].id if nodes else None)
            nodes.append(node)
    return "\n\n".join(system) or None, with_one_active(_parents_first(nodes), nodes[: len(shown) - len(system)])


def _node(message: Message, entry: JsonObject, context: Context) -> Node:
    if not (id := get(entry, "id", 0)):
        raise LlmchatError('it has no "id". Give it a number that no other message has.')
    record = None if entry.get("reply") is None else _reply(get_object(entry, "reply"), context).to_json()
    parent, active = get(entry, "parent", 0) or None, get(entry, "active", False)
    return Node(id, parent, message, get_time(entry, "created"), active, record)


def _parents_first(nodes: list[Node]) -> list[Node]:
    ordered = sorted(nodes, key=lambda node: node.id)
    seen: set[int | None] = {None}
    for node in ordered:
        if node.id in seen:
            raise LlmchatError(f"two messages have the id {node.id}.")
        if node.parent not in seen:
            raise LlmchatError(f"the message with id {node.id} follows {node.parent}, which is not an earlier id.")
        seen.add(node.id)
    return ordered


def _content(role: Role, entry: JsonObject) -> Message:
    if isinstance(entry.get("content"), list):
        return Message(role, tuple(_part(role, values) for values in get_list(entry, "content", dict)))
    if entry.get("content") is None or (role == "tool" and entry["content"]):
        raise LlmchatError('its "content" must be text or a list of parts; a tool\'s, a list of results.')
    return Message.of(role, get(entry, "content", ""))


def _part(role: Role, values: JsonObject) -> Part:
    name, text = get(values, "name", ""), get(values, "text", "")
    match role, get(values, "type", "text"):
        case "system" | "user" | "assistant", "text":
            return Text(text)
        case "user", "file":
            pages = get_list(values, "pages", dict)
            return File(name, tuple(Page(get(page, "text", ""), get(page, "label", "")) for page in pages))
        case "user", "image":
            if (data := from_base64(get(values, "data", ""))) is None:
                raise LlmchatError('the "data" of a picture must be base64.')
            return Image(name, get(values, "media_type", ""), data)
        case "assistant", "reasoning":
            return Reasoning(text)
        case "assistant", "tool_call":
            return tool_call(name, get_object(values, "arguments"), get(values, "id", ""))
        case "tool", "tool_result":
            return ToolResult(get(values, "call_id", ""), name, text, get(values, "failed", False))
    raise LlmchatError(f"a {role} message cannot hold a part of the type {get(values, 'type', 'text')[:40]!r}.")


def _reply(values: JsonObject, context: Context) -> ReplyRecord:
    reply: dict[str, Any] = {
        name: get(values, name, default) for name, default in vars(ReplyRecord()).items() if default is not None
    }
    reply["options"] = _options(ReplyOptions, reply["options"], context).given()
    reply["sources"] = get_list(values, "sources", str)
    passages = get_list(values, "passages", dict)
    reply["passages"] = [Passage(*(get(one, key, "") for key in ("file", "label", "text"))) for one in passages]
    reply["seed"] = None if values.get("seed") is None else get(values, "seed", 0)
    reply["stop_reason"] = get(values, "stop_reason", "") or None
    if reply["stop_reason"] not in (None, *get_args(StopReason)):
        raise LlmchatError(f'"stop_reason" must be one of {", ".join(get_args(StopReason))}.')
    if not all(type(token) is int and 0 <= token < 2**31 for token in reply["ids"]):
        raise LlmchatError('"ids" must be a list of token ids.')
    return ReplyRecord(**reply)
