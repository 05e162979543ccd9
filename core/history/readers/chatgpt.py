"""A conversation of ChatGPT's export: a `mapping` of nodes, each with one message and its parent."""

import re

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
from llmchat.core.values.messages import File, Image, Part, Reasoning, Role, Text, ToolResult

# A citation or a widget, between private characters; or one such character around a cited sentence.
_MARK = re.compile("\ue200[^\ue200\ue201]*\ue201|[\ue203\ue204\ue206]")
_OLD_CITATION = re.compile("【[0-9:]+†[^【】]*】")
_TEXT_KINDS = (
    "text",
    "multimodal_text",
    "code",
    "execution_output",
    "tether_browsing_display",
)  # their text may be empty
_SHOWN_NAME = re.compile('\ue200entity\ue202\\["[^"]*", ?"([^"]*)"')
_BOOKKEEPING = ("reasoning_recap", "model_editable_context")  # "Thought for 5 seconds", and a copy of the memory


def read(values: JsonObject, context: Context) -> Archive:
    created = get_time(values, "create_time")
    mapping, messages = get_object(values, "mapping"), []
    instructions: dict[str, None] = {}
    for id in mapping:
        node = get_object(mapping, id)
        message = get_object(node, "message")
        speaker = get_role(get_object(message, "author")) if message else "system"  # the root has no message
        role: Role = "user" if speaker == "user" else "assistant"
        if (given := _instructions(message, speaker)) is None:
            parts = _parts(message, speaker, context)
        else:
            parts, instructions[given] = [], None
        model = get(get_object(message, "metadata"), "model_slug", "") or get(values, "default_model_slug", "")
        moment = get_time(message, "create_time", created)
        messages.append(ForeignMessage(id, get(node, "parent", "") or None, role, parts, moment, model))
    pinned = bool(values.get("pinned_time") or values.get("is_starred"))
    head = Conversation(0, get(values, "title", ""), created, get_time(values, "update_time", created), pinned)
    id = get(values, "conversation_id", "") or get(values, "id", "")
    system, shown = "\n\n".join(filter(None, instructions)), get(values, "current_node", "")
    return to_archive(head, messages, context, origin=f"chatgpt:{id}" if id else None, system=system, shown=shown)


def _instructions(message: JsonObject, role: Role) -> str | None:
    """Return the custom instructions that a message holds, in either shape, or None for an ordinary message."""
    content = get_object(message, "content")
    if content.get("content_type") == "user_editable_context":
        texts = [get(content, name, "") for name in ("user_profile", "user_instructions")]
    elif role == "system":
        about = get_object(message, "metadata", "user_context_message_data")
        texts = [text for text in about.values() if isinstance(text, str)] or [_text(content)]
    else:
        return None
    return "\n\n".join(filter(None, texts))


def _parts(message: JsonObject, role: Role, context: Context) -> list[Part]:
    author, content, details = (get_object(message, name) for name in ("author", "content", "metadata"))
    kind, text = get(content, "content_type", "text"), _text(content)
    if kind in _BOOKKEEPING:
        return []
    if kind == "thoughts":
        thoughts = get_list(content, "thoughts", dict)
        return [Reasoning(get(one, "content", "") or get(one, "summary", "")) for one in thoughts]
    if role == "assistant" and (recipient := get(message, "recipient", "all")) != "all":
        return [tool_call(recipient, text)]
    attachments = _attachments(content, details, role == "user", context)
    if not text and kind not in _TEXT_KINDS:
        context.unknown(kind)
    if role == "tool":
        return [ToolResult("", get(author, "name", ""), text, failed=kind == "system_error")] if text else []
    if details.get("is_visually_hidden_from_conversation"):
        context.left_out["messages that ChatGPT hid"] += bool(text)
        return []
    return [*attachments, Text(_with_links(_with_old_links(text, details), details, context))]


def _text(content: JsonObject) -> str:
    """Return a message's text, which each content type keeps under another name. Speech comes as its transcription."""
    pieces: list[object] = get(content, "parts", [])
    texts = [get(piece, "text", "") if isinstance(piece, dict) else piece for piece in pieces]
    joined = "\n".join(text for text in texts if text and isinstance(text, str))
    return joined or get(content, "text", "") or get(content, "result", "") or get(content, "output_str", "")


def _attachments(content: JsonObject, details: JsonObject, from_user: bool, context: Context) -> list[File | Image]:
    names = {get(file, "id", ""): get(file, "name", "") for file in get_list(details, "attachments", dict)}
    pieces: list[object] = get(content, "parts", [])
    found: list[File | Image] = []
    for piece in pieces:
        if not isinstance(piece, dict) or "text" in piece:
            continue
        id = get(piece, "asset_pointer", "").rpartition("/")[2]
        name = names.pop(id, "")
        if piece.get("content_type") != "image_asset_pointer":
            context.left_out["recordings"] += 1
        elif from_user:
            found += context.uploaded_picture(name, id)
        else:
            context.left_out["pictures that a model made"] += 1
    if not from_user:
        context.left_out["attached files"] += len(names)
        return []
    return found + [part for id, name in names.items() for part in context.uploaded_file(name, id)]


def _with_old_links(text: str, details: JsonObject) -> str:
    """Turn the visible citation marks used until 2025 into links. A mark without an address stays."""
    if "†" not in text:
        return text
    citations = get_list(details, "citations", dict)
    urls = {get(one, "start_ix", 0): get(get_object(one, "metadata"), "url", "") for one in citations}
    return _OLD_CITATION.sub(lambda mark: f" (<{url}>)" if (url := urls.get(mark.start())) else mark[0], text)


def _with_links(text: str, details: JsonObject, context: Context) -> str:
    """Replace each citation mark with the Markdown that the export has for it."""
    if not _MARK.search(text):
        return text
    references = get_list(details, "content_references", dict)
    links = {get(one, "matched_text", ""): get(one, "alt", "") for one in references}

    def replacement(mark: re.Match[str]) -> str:
        if link := links.get(mark[0]):
            return link
        if name := _SHOWN_NAME.match(mark[0]):
            return name[1]
        context.left_out["citations without an address"] += len(mark[0]) > 1
        return ""

    return _MARK.sub(replacement, text)
