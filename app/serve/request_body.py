"""Receiving a request's body within the limits, and parsing it."""

import asyncio
import json
import re

from starlette.requests import ClientDisconnect, Request

from llmchat.serve.fields import Fields, Refusal

MAX_BODY = 32 * 2**20  # bytes
# Each object or array costs far more time than its bytes. Those in text count too, since counting must be quick.
MAX_BRACKETS = 500_000
BODY_SECONDS = 60

_HALF_CHARACTER = re.compile("[\ud800-\udfff]")


async def receive_body(http: Request) -> bytes:
    too_large = Refusal(f"The request is larger than the limit of {MAX_BODY >> 20} MiB.", status=413)
    if int(http.headers.get("content-length", 0)) > MAX_BODY:
        raise too_large
    body = bytearray()
    try:
        async with asyncio.timeout(BODY_SECONDS):
            async for chunk in http.stream():
                body += chunk
                if len(body) > MAX_BODY:
                    raise too_large
    except (TimeoutError, ClientDisconnect):
        raise Refusal("The request did not arrive whole.", status=408) from None
    return bytes(body)


def parse_body(body: bytes) -> Fields:
    """Return the body's fields. Half an emoji, which JavaScript leaves when it cuts a string, becomes U+FFFD."""
    if body.count(b"{") + body.count(b"[") > MAX_BRACKETS:
        raise Refusal(f"The request has more than the limit of {MAX_BRACKETS:,} brackets. Send less.", status=413)
    try:
        value = json.loads(body)
        mended, halves = _HALF_CHARACTER.subn("\ufffd", json.dumps(value, ensure_ascii=False, allow_nan=False))
        fields = Fields(json.loads(mended) if halves else value, size=len(body))
    except (ValueError, RecursionError):
        raise Refusal("The body is not valid JSON, or is nested too deeply.") from None
    fields.rest().update(fields.inner("options").rest())  # ollama's, which its users also send to the other APIs
    return fields
