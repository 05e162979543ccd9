"""Getting one file from the Hub. `hf_hub_download` starts again from nothing after an interruption; this resumes."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path

import huggingface_hub as hub
from huggingface_hub import constants
from huggingface_hub.utils import build_hf_headers, hf_raise_for_status, httpx

from llmchat.core.errors import LlmchatError
from llmchat.core.system.files import sync
from llmchat.core.weights.lock import size_now

TIMEOUT = max(30, constants.HF_HUB_DOWNLOAD_TIMEOUT)  # seconds of silence
ATTEMPTS = 3  # in a row that bring no new bytes
REPORT_BYTES = 2**18
SHA256_DIGITS = 64


@dataclass(frozen=True)
class RemoteFile:
    name: str
    url: str
    size: int
    etag: str  # for a large file, its SHA-256


def look_up(repository_id: str, commit: str, name: str) -> RemoteFile:
    url = hub.hf_hub_url(repository_id, name, revision=commit)
    metadata = hub.get_hf_file_metadata(url, timeout=TIMEOUT)
    if metadata.size is None:
        raise LlmchatError(f"{constants.ENDPOINT} gives no size for {name}. Check HF_ENDPOINT and your proxy.")
    return RemoteFile(name, url, metadata.size, metadata.etag or "")


@contextmanager
def _get(file: RemoteFile, span: str | None) -> Iterator[httpx.Response]:
    """Stream a file, or a range of it. The client drops the token when it is redirected to another host."""
    headers = build_hf_headers() | {"Accept-Encoding": "identity"} | ({"Range": f"bytes={span}"} if span else {})
    with hub.get_session().stream("GET", file.url, headers=headers, timeout=TIMEOUT, follow_redirects=True) as response:
        hf_raise_for_status(response)
        yield response


def first_bytes(file: RemoteFile, count: int) -> bytes:
    with _get(file, f"0-{count - 1}") as response:
        return next(response.iter_bytes(count), b"")


def fetch(file: RemoteFile, part: Path, show: Callable[[int], None]) -> None:
    """Complete `part`, which may hold the start of the file already."""
    part.parent.mkdir(parents=True, exist_ok=True)
    part.touch()
    furthest, failures = size_now(part), 0
    while size_now(part) < file.size:
        try:
            _receive(file, part, show)
        except httpx.TransportError:
            failures = 0 if size_now(part) > furthest else failures + 1
            furthest = max(furthest, size_now(part))
            if failures == ATTEMPTS:
                raise
    with part.open("rb+") as data:
        sync(data)
        matches = len(file.etag) != SHA256_DIGITS or hashlib.file_digest(data, "sha256").hexdigest() == file.etag
    if not matches or size_now(part) != file.size:
        part.unlink()
        raise LlmchatError(f"{file.name} arrived damaged, and was discarded. Try again.")
    show(file.size)


def _receive(file: RemoteFile, part: Path, show: Callable[[int], None]) -> None:
    """Request the rest of a file once. A server may ignore the range, and send the whole file again."""
    shown = size_now(part)
    show(shown)
    with (
        _get(file, f"{shown}-" if shown else None) as response,
        part.open("ab" if response.status_code == HTTPStatus.PARTIAL_CONTENT else "wb") as output,
    ):
        for chunk in response.iter_bytes():
            output.write(chunk)
            if output.tell() > file.size:
                return
            if abs(output.tell() - shown) >= REPORT_BYTES:
                shown = output.tell()
                show(shown)
    if size_now(part) < file.size:
        raise httpx.ReadError("the file ended early")
