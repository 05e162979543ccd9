"""Fetching a model into the Hugging Face cache.

`hf_hub_download` starts again from nothing after an interruption, so the files are streamed here.
"""

import hashlib
import os
import re
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import huggingface_hub as hub
from huggingface_hub import constants, errors
from huggingface_hub.utils import build_hf_headers, hf_raise_for_status, httpx

from llmchat.core.catalog.hub_cache import repository_folder
from llmchat.core.catalog.names import Repository, wanted_files
from llmchat.core.errors import LlmchatError
from llmchat.core.events import Notice, Progress, Report
from llmchat.core.text import one_line, reason
from llmchat.core.weights.files import size_text
from llmchat.core.weights.lock import locked, size_now

TIMEOUT = 30  # seconds of silence
ATTEMPTS = 3  # in a row that bring no new bytes
REPORT_BYTES = 2**18


@dataclass(frozen=True)
class _File:
    name: str
    url: str
    size: int
    etag: str  # for a large file, its SHA-256


def download(repository: Repository, report: Report) -> Path:
    """Fetch what is missing of the current version, and return the model's file or folder."""
    try:
        return _download(repository, report)
    except (httpx.HTTPError, OSError, errors.HFValidationError) as error:
        raise LlmchatError(_explain(error, repository.id)) from None


def _download(repository: Repository, report: Report) -> Path:
    info = hub.HfApi(constants.ENDPOINT).model_info(repository.id, timeout=TIMEOUT)
    commit = info.sha or ""
    names = wanted_files(repository, [sibling.rfilename for sibling in info.siblings or ()])
    if not commit.isalnum() or any(re.search(r"(^|/)\.*(/|$)|[\\:\0]", name) for name in names):
        raise LlmchatError(f"{repository.id} names files outside its own folder, so it was not downloaded.")
    folder = repository_folder(repository.id)
    snapshot, work = folder / "snapshots" / commit, folder / "llmchat" / commit
    files = [_describe(repository.id, commit, name) for name in names if not (snapshot / name).exists()]
    total = sum(file.size for file in files)

    def here() -> int:
        return sum(size_now(snapshot / file.name) or size_now(work / f"{file.name}.part") for file in files)

    def show(before: int, received: int) -> None:
        report(Progress("download", min(before + received, total), total))

    if files:
        report(Notice(f"Downloading {repository} ({size_text(total)})."))
    with locked(folder / "llmchat" / "lock", lambda: show(here(), 0)):
        if (needed := total - here()) > (free := shutil.disk_usage(folder).free):
            raise LlmchatError(
                f"{repository} needs {size_text(needed)}, and {folder.parent} has {size_text(free)} free. "
                "Make room, or set HF_HOME to a folder on another disk."
            )
        for index, file in enumerate(files):
            if not (target := snapshot / file.name).exists():
                part = work / f"{file.name}.part"
                _fetch(file, part, partial(show, sum(earlier.size for earlier in files[:index])))
                part.with_suffix(".ours").touch()
                target.parent.mkdir(parents=True, exist_ok=True)
                part.replace(target)
        (folder / "refs").mkdir(exist_ok=True)
        (folder / "refs" / "main").write_text(commit, encoding="utf-8")
    return snapshot if "config.json" in names else snapshot / names[0]


def _describe(repository_id: str, commit: str, name: str) -> _File:
    url = hub.hf_hub_url(repository_id, name, revision=commit, endpoint=constants.ENDPOINT)
    metadata = hub.get_hf_file_metadata(url, timeout=TIMEOUT)
    if metadata.size is None:
        raise LlmchatError(f"{constants.ENDPOINT} gives no size for {name}. Check HF_ENDPOINT and your proxy.")
    return _File(name, url, metadata.size, metadata.etag or "")


def _fetch(file: _File, part: Path, show: Callable[[int], None]) -> None:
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
        os.fsync(data.fileno())
        matches = len(file.etag) != 64 or hashlib.file_digest(data, "sha256").hexdigest() == file.etag
    if not matches or size_now(part) != file.size:
        part.unlink()
        raise LlmchatError(f"{file.name} arrived damaged, and was discarded. Try again.")
    show(file.size)


def _receive(file: _File, part: Path, show: Callable[[int], None]) -> None:
    shown = size_now(part)
    show(shown)
    headers = build_hf_headers() | {"Accept-Encoding": "identity"} | ({"Range": f"bytes={shown}-"} if shown else {})
    with hub.get_session().stream("GET", file.url, headers=headers, timeout=TIMEOUT, follow_redirects=True) as response:
        hf_raise_for_status(response)
        with part.open("ab" if response.status_code == 206 else "wb") as output:  # a server may ignore the range
            for chunk in response.iter_bytes():
                output.write(chunk)
                if output.tell() > file.size:
                    return
                if abs(output.tell() - shown) >= REPORT_BYTES:
                    show(shown := output.tell())
    if size_now(part) < file.size:
        raise httpx.ReadError("the file ended early")


def _explain(error: Exception, name: str) -> str:
    site = constants.ENDPOINT
    match error:
        case errors.GatedRepoError():
            return f"{name} is gated. Accept its terms at {site}/{name}, then run `hf auth login` or set HF_TOKEN."
        case errors.RepositoryNotFoundError() | errors.HFValidationError():
            return (
                f"There is no file {name}, and no such repository at {site}. Check the name; if private, set HF_TOKEN."
            )
        case errors.OfflineModeIsEnabled():
            return f"{name} is not on this machine, and HF_HUB_OFFLINE forbids downloading it. Unset that."
        case errors.HfHubHTTPError():
            status = error.response.status_code
            fix = "Try again later" if status == 429 or status >= 500 else "Check the name and your access (HF_TOKEN)"
            return f"{site} refused {name} with status {status}. {fix}."
        case httpx.HTTPError() | errors.FileMetadataError():
            cause = one_line(str(error), 100) or type(error).__name__
            return f"Cannot download {name} from {site} ({cause}). Check the connection and try again; it resumes."
    return f"Cannot store {name} in {constants.HF_HUB_CACHE}: {reason(error)}. Make room, or set HF_HOME; it resumes."
