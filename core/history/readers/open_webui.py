"""A chat of Open WebUI's export: a `history` of messages by id, alone or wrapped as `chat`."""

import html
import json
import re
from contextlib import suppress

from llmchat.core.errors import LlmchatError
from llmchat.core.history.conversation import Archive, Conversation
from llmchat.core.history.flat_text import with_thought
from llmchat.core.history.readers.fields import (
    Context,
    JsonObject,
    from_base64,
    get,
    get_list,
    get_object,
    get_role,
    get_time,
    tool_call,
)
from llmchat.core.history.readers.tree import ForeignMessage, to_archive
from llmchat.core.text import check_unicode
from llmchat.core.values.messages import File, Part, Reasoning, Role, Text, ToolResult

# It writes thoughts and calls into a reply's text, as HTML. Newer versions also list them as the reply's `output`.
_DETAILS = re.compile(
    r'<details type="(reasoning|tool_calls)"([^<>]*)>\s*(?:<summary>[^<]*</summary>)?(.*?)(?:</details>|\Z)', re.DOTALL
)
_ATTRIBUTE = re.compile(r' (\w+)="([^"]*)"')


def read(values: JsonObject, context: Context) -> Archive:
    chat = get_object(values, "chat") or values
    created = get_time(values, "created_at", get_time(chat, "timestamp"))
    messages, imported = get_object(chat, "history", "messages") or _chained(get_list(chat, "messages", dict)), []
    system = [get(get_object(chat, "params"), "system", "") or get(chat, "system", "")]
    for id in messages:
        message = get_object(messages, id)
        speaker = get_role(message) if message.get("role") else "assistant"
        role: Role = "user" if speaker == "user" else "assistant"
        if speaker == "system":
            system.append(get(message, "content", ""))
            parts = []
        else:
            parts = _user_parts(message, context) if role == "user" else _reply_parts(message, context)
        moment = get_time(message, "timestamp", created)
        parent, model = get(message, "parentId", "") or None, get(message, "model", "")
        imported.append(ForeignMessage(id, parent, role, parts, moment, model, _cited(message)))
    title = get(values, "title", "") or get(chat, "title", "")
    head = Conversation(0, title, created, get_time(values, "updated_at", created), bool(values.get("pinned")))
    id, shown = get(values, "id", ""), get(get_object(chat, "history"), "currentId", "")
    prompt = "\n\n".join(filter(None, system))
    return to_archive(head, imported, context, origin=f"open-webui:{id}" if id else None, system=prompt, shown=shown)


def _chained(branch: list[JsonObject]) -> JsonObject:
    """Link a plain list of messages into a history. A chat made through the API may have only that list."""
    return {str(number): message | {"parentId": str(number - 1)} for number, message in enumerate(branch)}


def _cited(message: JsonObject) -> list[str]:
    """Return the names of the sources that a reply cites. Older versions call them citations."""
    names = []
    for source in get_list(message, "sources", dict) or get_list(message, "citations", dict):
        for passage in get(source, "metadata", list[object]()) or [source.get("source")]:
            if isinstance(passage, dict) and isinstance(name := passage.get("source") or passage.get("name"), str):
                names.append(name)
    return names


def _user_parts(message: JsonObject, context: Context) -> list[Part]:
    parts: list[Part] = []
    for file in get_list(message, "files", dict):
        name = get(file, "name", "")
        if file.get("type") == "image" or get(file, "content_type", "").startswith("image/"):
            parts += context.picture(name, from_base64(get(file, "url", "")))
        elif text := get(get_object(file, "file", "data"), "content", "") or get(file, "content", ""):
            parts.append(File.of(name, text))
        else:
            context.left_out["attached files"] += 1
    return [*parts, Text(get(message, "content", ""))]


def _reply_parts(message: JsonObject, context: Context) -> list[Part]:
    context.left_out["pictures that a model made"] += len(get_list(message, "files", dict))
    if output := get_list(message, "output", dict):
        return [part for item in output for part in _output(item, context)]
    text, parts, at = get(message, "content", ""), list[Part](), 0
    for found in _DETAILS.finditer(text):
        parts += [Text(text[at : found.start()].strip()), *_details(found[1], found[2], found[3].strip())]
        at = found.end()
    return [*parts, Text(text[at:].strip())] if parts else list(with_thought(text).parts)


def _output(item: JsonObject, context: Context) -> list[Part]:
    match kind := get(item, "type", ""):
        case "message":
            return [Text(_texts(item, "content"))]
        case "reasoning":
            return [Reasoning(_texts(item, "content") or _texts(item, "summary"))]
        case "function_call":
            return [tool_call(get(item, "name", ""), item.get("arguments"), get(item, "call_id", ""))]
        case "function_call_output":
            return [ToolResult(get(item, "call_id", ""), "", _texts(item, "output"))]
    context.unknown(kind)
    return []


def _texts(item: JsonObject, name: str) -> str:
    if isinstance(item.get(name), str):
        return get(item, name, "")
    return "".join(get(piece, "text", "") for piece in get_list(item, name, dict))


def _details(kind: str, attributes: str, body: str) -> list[Part]:
    if kind == "reasoning":
        return [Reasoning(re.sub("(?m)^> ?", "", html.unescape(body)))]
    given = {name: _unquoted(value) for name, value in _ATTRIBUTE.findall(attributes)}
    call = tool_call(given.get("name", ""), given.get("arguments"), given.get("id", ""))
    return [call, ToolResult(call.id, call.name, given.get("result") or _unquoted(body))]


def _unquoted(value: str) -> str:
    """Undo the two escapings of an attribute: as HTML, and as JSON."""
    text = html.unescape(value)
    with suppress(ValueError, LlmchatError):
        if text.startswith('"'):
            return check_unicode(json.loads(text))
    return text
