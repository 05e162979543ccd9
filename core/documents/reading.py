"""What the readers of all kinds of documents share."""

import io
import zipfile
from collections.abc import Iterator, Sequence

from llmchat.core.documents.converter import ConversionJob
from llmchat.core.documents.ranges import counted
from llmchat.core.documents.signatures import COMPOUND_FILE
from llmchat.core.errors import LlmchatError
from llmchat.core.values.events import Notice, Progress
from llmchat.core.values.messages import Page

MAX_UNPACKED = 512 * 2**20
HIDDEN_TEXT = "hidden text"

Converted = Iterator[Page | Progress | Notice]

_OPENDOCUMENT_MANIFEST = "META-INF/manifest.xml"


def locked(job: ConversionJob) -> LlmchatError:
    return LlmchatError(f"{job.name} is locked with a password. Save a copy without one.")


def check_container(job: ConversionJob) -> None:
    """Raise if the file is locked, or is a ZIP archive with a damaged index or one that unpacks to too much."""
    if job.data.startswith(COMPOUND_FILE):
        if "EncryptedPackage".encode("utf-16-le") in job.data:
            raise locked(job)
        return
    archive = zipfile.ZipFile(io.BytesIO(job.data))
    if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED:  # if they lie, the limit on memory holds
        raise LlmchatError(f"{job.name} unpacks to more than the limit of {MAX_UNPACKED >> 20} MiB. Use a part of it.")
    if _OPENDOCUMENT_MANIFEST in archive.namelist() and b"encryption-data" in archive.read(_OPENDOCUMENT_MANIFEST):
        raise locked(job)
    # Opening compares a member's two copies of its name. A damaged one would pass for a missing part, such as styles.
    for member in archive.infolist():
        archive.open(member).close()


def counts(by_unit: dict[str, int]) -> list[str]:
    """Return phrases such as "2 pictures", for the units of which there are any."""
    return [counted(count, unit) for unit, count in by_unit.items() if count]


def naming_left_out(where: str, page: Page, left_out: Sequence[str], *, gap: str = "\n\n") -> Converted:
    """Yield the page. If anything was left out, a notice names it to the user, and a last line to the model."""
    if left_out:
        names = "; ".join(left_out)
        yield Notice(f"Left out of {where}: {names}.")
        page = Page(f"{page.text}{gap}[left out: {names}]".lstrip("\n"), page.label)
    yield page
