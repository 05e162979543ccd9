"""A server's URL, as users type it."""

from urllib.parse import SplitResult, urlsplit

from llmchat.core.errors import UsageError

KEY_VARIABLE = "LLMCHAT_API_KEY"


def parse_address(url: str) -> SplitResult:
    """The base of the API, such as http://host:8080/v1. No error repeats the URL, which may hold a secret."""
    url = url.strip()
    if any(mark in url for mark in "@?#"):
        raise UsageError(f"--server takes no password or query, since it is saved. Put the key in {KEY_VARIABLE}.")
    try:
        parts = urlsplit(url if "://" in url else f"http://{url}")
        plain = url.isascii() and url.isprintable() and " " not in url
        usable = (
            plain and parts.scheme in ("http", "https") and parts.port != 0 and (parts.hostname or "").encode("idna")
        )
    except ValueError:
        usable = False
    if not usable:
        raise UsageError("--server takes a URL such as http://localhost:8080 or https://example.com/v1.")
    return parts._replace(path=parts.path.rstrip("/").removesuffix("/chat/completions") or "/v1")
