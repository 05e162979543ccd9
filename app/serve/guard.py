"""Who may ask. Any web page that the user visits can aim a request at this machine, so Host and Origin both count."""

import re
import secrets
from contextlib import suppress
from urllib.parse import urlsplit

from starlette.datastructures import Headers

from llmchat.core.config.address import KEY_VARIABLE, is_loopback
from llmchat.serve.fields import Refusal

# Pages of this machine, and editors that are built on a browser. No website can have such an origin.
LOCAL_ORIGIN = r"https?://(localhost|127\.0\.0\.1|\[::1\]|tauri\.localhost)(:\d+)?|(vscode-webview|vscode-file|app|tauri)://[\w.-]*"


def check_sender(headers: Headers, *, key: str, loopback: bool, preflight: bool = False) -> None:
    """On another address the machine has names that we cannot know, and the key guards it."""
    if loopback and not _is_local(headers.get("host", "")):
        raise Refusal("This server answers only to localhost.", status=403)
    if "origin" in headers and not re.fullmatch(LOCAL_ORIGIN, headers["origin"]):
        raise Refusal("This server does not answer web pages of other hosts.", status=403)
    scheme, _, token = headers.get("authorization", "").partition(" ")
    offered = [headers.get("x-api-key", ""), token.strip() if scheme.lower() == "bearer" else ""]
    if key and not preflight and not any(secrets.compare_digest(one.encode(), key.encode()) for one in offered):
        raise Refusal(f"Send the key that the server has in {KEY_VARIABLE}.", status=401, code="invalid_api_key")


def _is_local(host: str) -> bool:
    with suppress(ValueError):
        return "@" not in host and is_loopback(urlsplit(f"//{host}").hostname or "")
    return False
