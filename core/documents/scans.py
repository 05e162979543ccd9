"""Pictures of pages as text that is marked as recognised. This runs in the process that `converter.py` starts."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from typing import TYPE_CHECKING, TypeVar

from llmchat.core.documents.converter import ConversionJob, WaitNotice
from llmchat.core.documents.layout.page import page_text
from llmchat.core.documents.ranges import counted, listed
from llmchat.core.documents.reading import Converted
from llmchat.core.errors import LlmchatError
from llmchat.core.values.events import Notice, Progress
from llmchat.core.values.messages import Page
from llmchat.core.values.pictures import checked_picture, frame_count, upright_rgb

if TYPE_CHECKING:
    import PIL.Image

LONGEST_SIDE = 2200  # pixels: about 190 to the inch on A4. A square of them takes 1.3 GB to recognise
MARK = "[text recognised in a scan; it may have mistakes]"
UNREAD = "[left out: text that could not be recognised]"

_FAINTEST = 16  # the contrast of a page that is not blank, from 0 to 255
_WORTH_AN_ESTIMATE = 15  # seconds
_NEEDS = "Reading scans needs ONNX Runtime, which has no wheel for Python 3.15. Install llmchat with Python 3.14."

T = TypeVar("T")


@dataclass(frozen=True)
class Recognised:
    words: str = ""
    has_unread: bool = False  # it has lines that could not be read
    is_blank: bool = False

    @property
    def text(self) -> str:
        """The words, between the marks that tell a model how far to trust them."""
        return "\n".join([MARK, self.words] * bool(self.words) + [UNREAD] * self.has_unread)


def are_read(job: ConversionJob) -> bool:
    return job.reads_scans and find_spec("onnxruntime") is not None


def skipped_notice(name: str) -> Notice:
    return Notice(f"Left out of {name}: its scans. {_NEEDS}")


def recognise(picture: "PIL.Image.Image") -> Recognised:
    levels = [level for level, count in enumerate(picture.convert("L").histogram()) if count]
    if levels[-1] - levels[0] < _FAINTEST:
        return Recognised(is_blank=True)
    from llmchat.core.documents import ocr

    try:
        cells, has_unread = ocr.read_lines(picture)
    except ocr.RecognitionError:  # the other pages are still worth having
        return Recognised(has_unread=True)
    return Recognised(page_text(cells, is_in_order=False)[0], has_unread)


def recognise_file(name: str, data: bytes) -> Recognised:
    """Recognise a picture that a document holds. One that cannot be decoded counts as unread."""
    try:
        return recognise(upright_rgb(checked_picture(name, data), LONGEST_SIDE))
    except LlmchatError:
        return Recognised(has_unread=True)


def with_progress(name: str, pages: Sequence[T]) -> Iterator[T | Progress | Notice]:
    """Yield each page after its progress. Once the pace is known, a notice tells a long wait."""
    started, is_told = time.monotonic(), False
    for done, page in enumerate(pages):
        left = len(pages) - done
        if done and not is_told and (seconds := (time.monotonic() - started) / done * left) >= _WORTH_AN_ESTIMATE:
            wait = counted(round(seconds / 60), "minute") if seconds > 90 else f"{round(seconds, -1):.0f} seconds"
            yield WaitNotice(f"{name} has {counted(left, 'more scanned page')}. Reading them takes about {wait}.")
            is_told = True
        yield Progress("document", done, len(pages))
        yield page


def page_list(numbers: Sequence[int]) -> str:
    return f"page{'s' * (len(numbers) > 1)} {listed([str(number) for number in numbers])}"


def recognised_notice(name: str, numbers: Sequence[int] = ()) -> Notice:
    where = f"{page_list(numbers)} of {name}" if numbers else name
    return Notice(f"Text in {where} was recognised from a picture, so it may have mistakes.")


def nothing_recognised(name: str) -> LlmchatError:
    return LlmchatError(
        f"No text could be recognised in the pictures of {name}. That needs sharp print in Latin, Chinese or"
        " Japanese script. Scan it again, or run another OCR program on it."
    )


def read_picture(job: ConversionJob) -> Converted:
    """Yield the text in a photo of a page, or in each page of a TIFF file."""
    if not are_read(job):
        raise LlmchatError(f"Cannot read the text in {job.name}. {_NEEDS}")
    picture = checked_picture(job.name, job.data)
    count = frame_count(picture) if picture.media_type == "image/tiff" else 1
    found: dict[int, Recognised] = {}
    for step in with_progress(job.name, range(1, count + 1)):
        if isinstance(step, int):
            found[step] = recognise(upright_rgb(picture, LONGEST_SIDE, frame=step - 1))
        else:
            yield step
    if not any(page.words for page in found.values()):
        raise nothing_recognised(job.name)
    yield recognised_notice(job.name)
    unread = [number for number, page in found.items() if page.has_unread or not (page.words or page.is_blank)]
    if unread:
        yield Notice(f"Left out of {job.name}: text that could not be recognised on {page_list(unread)}.")
    for number, page in found.items():
        yield Page(page.text or UNREAD * (number in unread), f"page {number}" if count > 1 else "")
