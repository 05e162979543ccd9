"""ollama silently cuts a prompt that is too long, and only its own API tells how long that is."""

import threading
from contextlib import suppress

from llmchat.core.backends.remote.client import Client, ServerError
from llmchat.core.backends.remote.dialects import Body
from llmchat.core.base.errors import LlmchatError


def context_size(client: Client, model: str) -> int | None:
    """It is chosen when the model loads, so the model is loaded first."""
    with suppress(ServerError):  # a gateway may pass on only /v1
        client.ask("/api/generate", {"model": model}, slow=True)
        for loaded in client.ask("/api/ps").get("models") or ():
            if loaded["name"].lower() in (model.lower(), f"{model.lower()}:latest"):
                return int(loaded.get("context_length") or 0) or None
    return None


def sees(client: Client, model: str) -> bool:
    with suppress(ServerError):
        return "vision" in client.ask("/api/show", {"model": model}).get("capabilities", ["vision"])
    return True


def check_fit(client: Client, chat: Body, context: int, cancel: threading.Event) -> None:
    """It cannot count tokens, but it can be asked for one token of a reply to the uncut prompt."""
    request = chat | {"truncate": False, "stream": False, "options": {"num_predict": 1}}
    try:
        client.ask("/api/chat", request, slow=True, cancel=cancel)
    except ServerError as error:
        if error.status == 400:
            raise LlmchatError(
                f"The message does not fit ollama's context of {context:,} tokens. "
                "Shorten it, or start ollama with a larger OLLAMA_CONTEXT_LENGTH."
            ) from None
