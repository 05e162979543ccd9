"""Finding and reading the lines of text in a picture, with RapidOCR and the PP-OCR models in its wheel."""

import os
import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import PIL.Image

from llmchat.core.documents.layout.cells import Cell

_SURE = 0.8  # the lowest score of a line that is kept, from 0 to 1
_MOSTLY = 0.7  # of the lines' length. With less of it sure, a page is upside down, or in a script that the model lacks
_GREEK = re.compile("[\u0370-\u03ff]")
# Of Cyrillic and Greek, the model reads only the letters that look like Latin ones: Москва in capitals gives MOCKBA.
_LOOKALIKES = frozenset("ABCEHIKMNOPTXYZaceopxy")
_LONG_LINE = 15  # its width over its height
_SHORTEST_SIDE = 64  # pixels


class RecognitionError(Exception):
    """The library failed on this picture."""


@dataclass(frozen=True)
class _Line:
    text: str
    score: float
    corners: Any  # an array of x and y, clockwise from the top left

    @property
    def width(self) -> float:
        return float(np.hypot(*(self.corners[1] - self.corners[0])))

    @property
    def height(self) -> float:
        return float(np.hypot(*(self.corners[3] - self.corners[0])))

    @property
    def length(self) -> float:
        return max(self.width, self.height)

    @property
    def thickness(self) -> float:
        return min(self.width, self.height)

    @property
    def has_only_lookalikes(self) -> bool:
        letters = set(filter(str.isalpha, self.text))
        return bool(letters) and letters <= _LOOKALIKES

    @property
    def is_sure(self) -> bool:
        """Whether to trust the text. Of a script that the model lacks, it may be sure of the digits and signs alone."""
        if self.score < _SURE or len(_GREEK.findall(self.text)) > len(self.text) / 3:  # it has only some Greek letters
            return False
        characters = self.text.replace(" ", "")
        return sum(map(str.isalpha, characters)) > 3 or self.length < (len(characters) + 2) * self.thickness


def read_lines(picture: PIL.Image.Image) -> tuple[list[Cell], bool]:
    """Return the lines of a page that may lie any way up, and whether it has others that could not be read."""
    lines = _lines(picture)
    is_sideways = sum(line.height for line in lines) > sum(line.width for line in lines)
    if is_sideways:
        # RapidOCR has read each upright line from its top.
        lines = _lines(picture.rotate(90 if _share_sure(lines) >= _MOSTLY else 270, expand=True))
    elif lines and _share_sure(lines) < _MOSTLY:
        lines = max(lines, _lines(picture.rotate(180)), key=_share_sure)
    # The detector also takes smudges and parts of a photo for text, but those have no line's shape.
    thickest = max(picture.size) / 10
    unread = sum(line.length for line in lines if not line.is_sure and line.thickness < min(line.length / 2, thickest))
    if _share_sure(lines) < _MOSTLY / 2:  # what seems sure among so much else is chance
        return [], unread > 0
    sure = [line for line in lines if line.is_sure]
    unmistakable = [line for line in sure if not line.has_only_lookalikes]
    if unread > sum(line.length for line in unmistakable if any(map(str.isalpha, line.text))):
        sure = unmistakable  # the page is mostly in another script
    return _straightened(sure) if sure else [], unread > 0


def _share_sure(lines: list[_Line]) -> float:
    return sum(line.length for line in lines if line.is_sure) / max(sum(line.length for line in lines), 1)


def _lines(picture: PIL.Image.Image) -> list[_Line]:
    padded = PIL.Image.new("RGB", (max(picture.width, _SHORTEST_SIDE), max(picture.height, _SHORTEST_SIDE)), "white")
    padded.paste(picture)
    # Calling the engine itself would silently drop each line in which it reads nothing. It takes blue first.
    engine = _engine()
    try:
        detected, _, recognised, _ = engine.run_ocr_steps(np.ascontiguousarray(np.asarray(padded)[..., ::-1]), {})
    except Exception as error:  # ONNX Runtime, OpenCV and Shapely each have errors of their own
        raise RecognitionError from error
    return list(map(_Line, recognised.txts, recognised.scores, detected.boxes)) if recognised.txts else []


def _straightened(lines: list[_Line]) -> list[Cell]:
    """Return the lines as cells, at the places that they would have if the page were not tilted."""
    tilt = _tilt(lines)
    turn = np.array([[np.cos(tilt), -np.sin(tilt)], [np.sin(tilt), np.cos(tilt)]])
    cells = []
    for line in lines:
        x, y = (line.corners.mean(axis=0) @ turn).tolist()
        # A box has a margin around its text.
        half, size = max(line.width - 0.4 * line.height, 1) / 2, 0.8 * line.height
        cells.append(Cell(line.text.strip(), x - half, x + half, y, size, is_askew=line.height > 3 * line.width))
    return cells


def _tilt(lines: list[_Line]) -> float:
    """Return the angle of the page's rows, in radians."""

    def angle(some: list[_Line]) -> float:
        return float(np.median([np.arctan2(*(line.corners[1] - line.corners[0])[::-1]) for line in some]))

    if len(long := [line for line in lines if line.width > _LONG_LINE * line.height]) >= 3:
        return angle(long)
    # The boxes of short cells tell the angle only roughly. Near it, take the one at which most cells line up.
    x, y = np.array([line.corners.mean(axis=0) for line in lines]).T
    changes = np.radians(sorted(np.arange(-3, 3.01, 0.1), key=abs))
    angles = (angle(lines) + changes)[:, None]
    steps = np.diff(np.sort(y * np.cos(angles) - x * np.sin(angles))) / np.median([line.height for line in lines])
    return float(angles[np.maximum(1 - 3 * steps, 0).sum(axis=1).argmax(), 0])


@cache
def _engine() -> Any:
    # ONNX Runtime reports to its makers unless it is told not to, and it reads this variable as it is imported.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime
    import rapidocr

    onnxruntime.disable_telemetry_events()
    # Given no paths, RapidOCR would download a model that is missing or has changed.
    models = Path(rapidocr.__file__).with_name("models")
    return rapidocr.RapidOCR(
        params={
            "Det.model_path": str(models / "PP-OCRv6_det_small.onnx"),
            "Rec.model_path": str(models / "PP-OCRv6_rec_small.onnx"),
            "Det.limit_side_len": _SHORTEST_SIDE,  # it would enlarge a narrow strip until memory runs out
            "Det.use_dilation": False,  # that joins lines which are set close together
            "Rec.rec_batch_num": 1,  # a batch is padded to its longest line
            "Global.use_cls": False,  # that model turns single lines upside down by mistake
            "Global.use_vertical_padding": False,
            "Global.log_level": "critical",
        }
    )
