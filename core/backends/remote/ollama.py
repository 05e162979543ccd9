"""What ollama does silently behind OpenAI's API, and only its own API tells or prevents.

It cuts a prompt that is too long, and sets the temperature and top-p to 1 where a request leaves them out.
"""

import base64
import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from llmchat.core.backends.remote.client import Client, ServerError
from llmchat.core.backends.remote.dialects import Body
from llmchat.core.config.options import ReplyOptions
from llmchat.core.errors import LlmchatError
from llmchat.core.values.messages import Image, Message, ToolCall, ToolResult
from llmchat.core.values.pictures import prepared

USUAL_SAMPLING = {"temperature": "0.8", "top_p": "0.9"}  # of `ollama run`, for a model that names none


def is_ollama(client: Client) -> bool:
    with suppress(LlmchatError):  # another server may answer anything here
        return "version" in client.ask("/api/version")
    return False


def context_size(client: Client, model: str) -> int | None:
    """Return the size of the context. ollama chooses it when the model loads, so this loads the model."""
    with suppress(ServerError):  # a gateway may pass on only /v1
        client.ask("/api/generate", {"model": model}, slow=True)
        for loaded in client.ask("/api/ps").get("models") or ():
            if loaded["name"].lower() in (model.lower(), f"{model.lower()}:latest"):
                return int(loaded.get("context_length") or 0) or None
    return None


def details(client: Client, model: str) -> dict[str, Any]:
    with suppress(ServerError):
        return dict(client.ask("/api/show", {"model": model}))
    return {}


def sampling(details: dict[str, Any]) -> ReplyOptions:
    """Return the model's own temperature and top-p. `parameters` has a name and a value on each line."""
    values = dict(USUAL_SAMPLING)
    for line in details.get("parameters", "").splitlines():
        name, _, value = line.partition(" ")
        if name in values:
            values[name] = value
    return ReplyOptions(temp=float(values["temperature"]), top_p=float(values["top_p"]))


def fits(client: Client, chat: Body, messages: Sequence[Message], cancel: threading.Event) -> bool:
    """Return whether the prompt fits. ollama cannot count, so this asks for one token after the uncut prompt."""
    request = chat | {"messages": _entries(messages), "truncate": False, "stream": False, "options": {"num_predict": 1}}
    try:
        client.ask("/api/chat", request, slow=True, cancel=cancel)
    except ServerError as error:  # any other is left for the request itself to meet
        return not (error.status == 400 and "context" in str(error))
    return True


def _entries(messages: Sequence[Message]) -> list[Body]:
    entries: list[Body] = []
    for message in messages:
        if message.role == "tool":
            entries += [{"role": "tool", "content": r.text, "tool_name": r.name} for r in message.all(ToolResult)]
        else:
            images = [base64.b64encode(prepared(image).data).decode() for image in message.all(Image)]
            calls = [{"function": {"name": call.name, "arguments": call.arguments}} for call in message.all(ToolCall)]
            entries.append(
                {"role": message.role, "content": message.text_with_files, "images": images, "tool_calls": calls}
            )
    return entries
