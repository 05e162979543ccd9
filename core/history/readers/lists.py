"""A plain list of messages: in the shape of OpenAI's, Anthropic's or ollama's API, or ShareGPT's `from` and `value`."""

import json
import time
from contextlib import suppress

from llmchat.core.errors import LlmchatError
from llmchat.core.history.conversation import Archive, Conversation
from llmchat.core.history.flat_text import recover
from llmchat.core.history.parts import is_plain
from llmchat.core.history.readers.claude import read_block
from llmchat.core.history.readers.fields import (
    Context,
    JsonObject,
    check_count,
    from_base64,
    get,
    get_list,
    get_object,
    get_role,
    in_message,
    tool_call,
)
from llmchat.core.history.readers.tree import ForeignMessage, to_archive
from llmchat.core.text import check_unicode
from llmchat.core.values.messages import Message, Part, Reasoning, Role, ToolCall
from llmchat.core.values.openai_shape import read_message

NAMES = ("messages", "conversations", "conversation", "items")  # the keys under which such a list is found

_TEXT_TYPES = ("text", "input_text", "output_text", "refusal")


def read(values: JsonObject, context: Context) -> Archive:
    entries: list[object] = get(values, next(name for name in NAMES if isinstance(values.get(name), list)), [])
    check_count(len(entries))
    created, messages = time.time(), list[ForeignMessage]()
    system = [_message({"role": "system", "content": values.get("system") or ""}, context).text]
    for number, entry in enumerate(entries, 1):
        with in_message(number):
            message = _message(entry, context)
            if message.role != "system":
                messages.append(ForeignMessage(str(number), str(number - 1), message.role, message.parts, created))
            elif messages:
                raise LlmchatError("a system message must come before the others. Move it to the start.")
            else:
                system.append(message.text)
    for name in ("rejected", "chosen"):  # two last replies, of which the later is shown
        if isinstance(entry := values.get(name), dict):
            message = _message(entry, context)
            messages.append(ForeignMessage(name, str(len(entries)), message.role, message.parts, created))
    context.left_out["recordings"] += bool(values.get("audios") or values.get("videos"))
    context.left_out["lists of the tools on offer"] += bool(values.get("tools"))
    context.left_out["pictures that are only named"] += bool(values.get("image") or values.get("images"))
    head = Conversation(0, get(values, "title", ""), created, created)
    return to_archive(head, messages, context, system="\n\n".join(filter(None, system)))


def _message(entry: object, context: Context) -> Message:
    if not isinstance(entry, dict) or not entry.keys() & {"role", "from"}:
        raise LlmchatError('it is not an object with "role" and "content".')
    role = get_role(entry, "role" if "role" in entry else "from")
    content = entry.get("content", entry.get("value"))
    calls = [*get_list(entry, "tool_calls", dict), *filter(None, [get_object(entry, "function_call")])]
    if content is None and not calls:
        raise LlmchatError('it has no "content". Remove it, or give it as text.')
    if "function_call" in (entry.get("from"), entry.get("role")) and (written := _written_calls(content)):
        content, calls = "", written

    pictures = list(get_list(entry, "images", str))
    others: list[Part] = []
    if isinstance(content, list):
        content, others = _pieces(get_list({"content": content}, "content", dict), role, pictures, context)
    plain = {"role": role, "content": content or "", "tool_calls": None}
    ollamas_names = {"reasoning": entry.get("thinking"), "name": entry.get("tool_name")}
    message = read_message(ollamas_names | entry | plain)
    if is_plain(message):
        message = recover(role, message.text)
    before: list[Part] = [part for part in others if not isinstance(part, ToolCall)]
    if role == "user":
        before += [image for data in pictures for image in context.picture("", from_base64(data))]
    else:
        context.left_out["pictures that a model made"] += len(pictures)
    after = [part for part in others if isinstance(part, ToolCall)]
    return Message(role, (*before, *message.parts, *after, *map(_call, calls if role == "assistant" else [])))


def _pieces(pieces: list[JsonObject], role: Role, pictures: list[str], context: Context) -> tuple[str, list[Part]]:
    """Return the joined text, and the thoughts, calls and results. The pictures are added to `pictures`."""
    texts, others = [], list[Part]()
    for piece in pieces:
        kind = get(piece, "type", "text")
        if kind in _TEXT_TYPES:
            texts.append(_text(piece))
        elif kind in ("image_url", "input_image"):
            place = piece.get("image_url")
            pictures.append(get(place, "url", "") if isinstance(place, dict) else get(piece, "image_url", ""))
        elif kind == "image":
            pictures.append(get(get_object(piece, "source"), "data", ""))
        elif kind == "reasoning" and role == "assistant":
            others.append(Reasoning(_text(piece)))
        elif kind == "tool_call" and role == "assistant" and (calls := _written_calls(_text(piece))):
            others += map(_call, calls)
        elif role == "system":
            context.unknown(kind)
        else:
            others += read_block(piece, role, context)
    return "\n".join(texts), others


def _text(piece: JsonObject) -> str:
    return get(piece, "text", "") or get(piece, "value", "") or get(piece, "refusal", "")


def _call(values: JsonObject) -> Part:
    function = get_object(values, "function") or values
    return tool_call(get(function, "name", ""), function.get("arguments"), get(values, "id", ""))


def _written_calls(content: object) -> list[JsonObject]:
    """Return the calls that training data writes as JSON in a text, or none if the text is something else."""
    with suppress(ValueError, RecursionError, LlmchatError):
        found = json.loads(str(content))
        check_unicode(json.dumps(found, ensure_ascii=False))
        return get_list({"calls": found if isinstance(found, list) else [found]}, "calls", dict)
    return []
