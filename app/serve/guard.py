"""Who may ask. Any web page that the user visits can aim a request at this machine, so Host and Origin both count."""

import re
import secrets
from collections.abc import Iterable
from contextlib import suppress
from urllib.parse import urlsplit

from starlette.datastructures import Headers

from llmchat.core.config.address import KEY_VARIABLE, is_loopback
from llmchat.core.text import one_line
from llmchat.serve.fields import Refusal

# Pages of this machine, and editors that are built on a browser. No website can have such an origin.
LOCAL_ORIGIN = r"https?://(localhost|127\.0\.0\.1|\[::1\]|tauri\.localhost)(:\d+)?|(vscode-webview|vscode-file|app|tauri)://[\w.-]*"


def check_sender(headers: Headers, *, key: str, loopback: bool, hosts: Iterable[str], preflight: bool) -> None:
    """Raise unless the sender may ask. Off loopback, the key guards the server, since any Host may be its name."""
    host = _host_name(headers.get("host", ""))
    if loopback and not is_loopback(host) and not (host and host in map(_host_name, hosts)):
        fix = f"If {one_line(host, 100) or 'that'} is a name of this machine, start it with --allow-host and that name"
        raise Refusal(f"This server answers only to localhost. {fix}.", status=403)
    if "origin" in headers and not re.fullmatch(LOCAL_ORIGIN, headers["origin"]):
        raise Refusal("This server does not answer web pages of other hosts.", status=403)
    scheme, _, token = headers.get("authorization", "").partition(" ")
    offered = [headers.get("x-api-key", ""), token.strip() if scheme.lower() == "bearer" else ""]
    if key and not preflight and not any(secrets.compare_digest(one.encode(), key.encode()) for one in offered):
        raise Refusal(f"Send the key that the server has in {KEY_VARIABLE}.", status=401, code="invalid_api_key")


def _host_name(host: str) -> str:
    """Return the name without its port and in lower case, or nothing if it is malformed."""
    with suppress(ValueError):
        return "" if "@" in host else urlsplit(f"//{host}").hostname or ""
    return ""
