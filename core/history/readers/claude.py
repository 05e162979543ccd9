"""A conversation of Claude's export: `chat_messages`, each a list of blocks. Older exports have no links to parents."""

from llmchat.core.history.conversation import Archive, Conversation
from llmchat.core.history.readers.fields import (
    Context,
    JsonObject,
    get,
    get_list,
    get_object,
    get_role,
    get_time,
    tool_call,
)
from llmchat.core.history.readers.tree import ForeignMessage, to_archive
from llmchat.core.values.messages import File, Part, Reasoning, Role, Text, ToolResult


def read(values: JsonObject, context: Context) -> Archive:
    created, model = get_time(values, "created_at"), get(values, "model", "") or "Claude"
    messages: list[ForeignMessage] = []
    for number, message in enumerate(get_list(values, "chat_messages", dict)):
        role: Role = "user" if get_role(message, "sender") == "user" else "assistant"
        parent = get(message, "parent_message_uuid", "") or (messages[-1].id if messages else None)
        moment = get_time(message, "created_at", created)
        id = get(message, "uuid", "") or str(number)
        messages.append(
            ForeignMessage(id, parent, role, _parts(message, role, context), moment, model, _cited(message))
        )
    updated, pinned = get_time(values, "updated_at", created), bool(values.get("is_starred"))
    head = Conversation(0, get(values, "name", ""), created, updated, pinned)
    id, shown = get(values, "uuid", ""), get(values, "current_leaf_message_uuid", "")
    return to_archive(head, messages, context, origin=f"claude:{id}" if id else None, shown=shown)


def _cited(message: JsonObject) -> list[str]:
    citations = [one for block in get_list(message, "content", dict) for one in get_list(block, "citations", dict)]
    return [get(get_object(one, "details") or one, "url", "") for one in citations]


def _parts(message: JsonObject, role: Role, context: Context) -> list[Part]:
    """Return a message's parts. The export has an attachment's text, but only the name of a picture or a scan."""
    attached = get_list(message, "attachments", dict) if role == "user" else []
    files = [File.of(get(one, "file_name", "") or "pasted text", get(one, "extracted_content", "")) for one in attached]
    kept = {get(one, "file_name", "") for one in attached}
    named = [get(one, "file_name", "") for one in get_list(message, "files", dict)]
    context.left_out["pictures and files of which the export has only the name"] += sum(n not in kept for n in named)
    blocks = get_list(message, "content", dict) or [{"text": get(message, "text", "")}]
    return [*files, *(part for block in blocks for part in read_block(block, role, context))]


def read_block(block: JsonObject, role: Role, context: Context) -> list[Part]:
    """Return the parts of one content block, of Claude's export or of Anthropic's API."""
    match get(block, "type", "text"), role:
        case "text" | "voice_note", _:
            return [Text(get(block, "text", ""))]
        case "thinking", "assistant":
            return [Reasoning(get(block, "thinking", ""))]
        case "tool_use", "assistant":
            return [tool_call(get(block, "name", ""), block.get("input"), get(block, "id", ""))]
        case "tool_result", _:
            text = _result(block, context)
            return [
                ToolResult(get(block, "tool_use_id", ""), get(block, "name", ""), text, bool(block.get("is_error")))
            ]
        case "token_budget", _:  # a note from Claude to itself, without content
            pass
        case kind, _:
            context.unknown(kind)
    return []


def _result(block: JsonObject, context: Context) -> str:
    if isinstance(block.get("content"), str):
        return get(block, "content", "")
    texts = []
    for item in get_list(block, "content", dict):
        if text := "\n".join(filter(None, (get(item, name, "") for name in ("title", "url", "file_path", "text")))):
            texts.append(text)
        elif (kind := get(item, "type", "text")) != "text":
            context.unknown(kind)
    return "\n\n".join(texts)
