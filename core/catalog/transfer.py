"""Getting one file from the Hub. `hf_hub_download` starts again from nothing after an interruption; this resumes."""

import hashlib
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from http import HTTPStatus
from pathlib import Path
from typing import TypeVar

import huggingface_hub as hub
from huggingface_hub import constants, errors
from huggingface_hub.utils import build_hf_headers, hf_raise_for_status, httpx, parse_ratelimit_headers

from llmchat.core.errors import LlmchatError
from llmchat.core.system.files import sync
from llmchat.core.system.threads import WAIT_STEP
from llmchat.core.weights.lock import size_now

TIMEOUT = max(30, constants.HF_HUB_DOWNLOAD_TIMEOUT)  # seconds of silence
WAITS: tuple[float, ...] = (1, 2, 4, 8, 15)  # seconds before each further try, while no new bytes come
LONGEST_WAIT = 300  # seconds that a server may ask for; the Hub's rate limits last five minutes
FIRST_HEADER_BYTES = 2**21
REPORT_BYTES = 2**18
SHA256_DIGITS = 64

T = TypeVar("T")
Waiting = Callable[[], None]  # called again and again during a wait; it may raise to give up


@dataclass(frozen=True)
class RemoteFile:
    name: str
    url: str
    size: int
    etag: str  # for a large file, its SHA-256


def list_files(repository_id: str, waiting: Waiting) -> tuple[str, set[str]]:
    """Return a repository's current commit and the names of its files. Without a connection, it fails at once."""
    request = partial(hub.HfApi(constants.ENDPOINT).model_info, repository_id, timeout=TIMEOUT)
    try:
        info = patiently(request, waiting, failures=errors.HfHubHTTPError)
        commit = bytes.fromhex(info.sha or "?").hex()  # it becomes a folder's name
        return commit, {str(sibling.rfilename) for sibling in info.siblings or ()}
    except errors.HFValidationError:
        raise
    except (ValueError, TypeError, LookupError, AttributeError):  # such as a hotel network's sign-in page
        raise httpx.DecodingError("the answer is not the Hub's") from None


def look_up(repository_id: str, commit: str, name: str, waiting: Waiting) -> RemoteFile:
    url = hub.hf_hub_url(repository_id, name, revision=commit)
    metadata = patiently(partial(hub.get_hf_file_metadata, url, timeout=TIMEOUT), waiting)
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


def first_bytes(file: RemoteFile, count: int, waiting: Waiting) -> bytes:
    def request() -> bytes:
        with _get(file, f"0-{count - 1}") as response:
            return next(response.iter_bytes(count), b"")

    return patiently(request, waiting)


class RemoteStart:
    """The start of a remote file, sliced like bytes, and fetched as far as it is read."""

    def __init__(self, file: RemoteFile, waiting: Waiting) -> None:
        self._file, self._waiting, self._data = file, waiting, b""

    def __len__(self) -> int:
        return self._file.size

    def __getitem__(self, span: slice) -> bytes:
        if len(self._data) < (stop := span.indices(len(self))[1]):
            count = min(len(self), max(stop, FIRST_HEADER_BYTES, 8 * len(self._data)))
            self._data = first_bytes(self._file, count, self._waiting)
        return self._data[span]


def is_passing(error: Exception) -> bool:
    """Return whether a failure may be gone in a moment: a lost connection, a rate limit or a server's error."""
    if isinstance(error, errors.HfHubHTTPError):
        status = error.response.status_code
        return status == HTTPStatus.TOO_MANY_REQUESTS or status >= HTTPStatus.INTERNAL_SERVER_ERROR
    return isinstance(error, httpx.TransportError)


def patiently(request: Callable[[], T], waiting: Waiting, failures: type[httpx.HTTPError] = httpx.HTTPError) -> T:
    """Make a request, and after one of these `failures` that may pass, wait and make it again."""
    for wait in WAITS:
        try:
            return request()
        except failures as error:
            if not is_passing(error):
                raise
            deadline = time.monotonic() + min(_asked_wait(error) or wait, LONGEST_WAIT)
        while time.monotonic() < deadline:
            waiting()
            time.sleep(WAIT_STEP)
    return request()


def _asked_wait(error: Exception) -> int:
    """Return the seconds that the server asks us to wait, or 0. The Hub states them in its RateLimit header."""
    if not isinstance(error, errors.HfHubHTTPError):
        return 0
    headers = error.response.headers
    if (limit := parse_ratelimit_headers(headers)) and not limit.remaining:
        return int(limit.reset_in_seconds) + 1  # in case they were rounded down
    asked = headers.get("Retry-After", "")
    return int(asked) if asked.isdecimal() else 0


def fetch(file: RemoteFile, part: Path, show: Callable[[int], None]) -> None:
    """Complete `part`, which may hold the start of the file already."""

    def advance() -> None:
        """Receive more of the file. A connection that drops after new bytes is no failure."""
        try:
            _receive(file, part, show)
        except httpx.TransportError:
            if size_now(part) <= reached:
                raise

    part.parent.mkdir(parents=True, exist_ok=True)
    part.touch()
    while (reached := size_now(part)) < file.size:
        patiently(advance, lambda: show(size_now(part)))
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
