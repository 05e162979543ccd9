"""A server's URL, as users type it, and its key."""

import ipaddress
import os
from contextlib import suppress
from urllib.parse import SplitResult, urlsplit

from llmchat.core.errors import OptionName, UsageError

KEY_VARIABLE = "LLMCHAT_API_KEY"


def api_key() -> str:
    return os.environ.get(KEY_VARIABLE, "").strip()


def parse_address(url: str) -> SplitResult:
    """Return the base of the API, such as http://host:8080/v1. No error repeats the URL, which may hold a secret."""
    url = url.strip()
    if any(mark in url for mark in "@?#"):
        raise UsageError(
            OptionName("server"), f" takes no password or query, since it is saved. Put the key in {KEY_VARIABLE}."
        )
    try:
        parts = urlsplit(url if "://" in url else f"http://{url}")
        host, port = (parts.hostname or "").encode("idna"), parts.port  # each raises if it is malformed
    except ValueError:
        host, port = b"", None
    plain = url.isascii() and url.isprintable() and " " not in url
    if not (plain and host and port != 0 and parts.scheme in ("http", "https")):
        raise UsageError(OptionName("server"), " takes a URL such as http://localhost:8080 or https://example.com/v1.")
    if "://" not in url and api_key() and not is_loopback(parts.hostname or ""):
        fix = f" with https://, or with http:// if {KEY_VARIABLE} may travel unencrypted."
        raise UsageError("Begin ", OptionName("server"), fix)
    return parts._replace(path=parts.path.rstrip("/").removesuffix("/chat/completions") or "/v1")


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"
