"""Pictures as people have them: turned by a camera, transparent, or far too large."""

import io
import re
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from typing import TYPE_CHECKING, Any, cast

from llmchat.core.errors import LlmchatError
from llmchat.core.text import one_line
from llmchat.core.values.messages import Image

if TYPE_CHECKING:
    import PIL.Image

MAX_PIXELS = 80_000_000
MAX_PICTURE_BYTES = 64 * 2**20

_SIGNATURES = {
    "image/png": re.compile(rb"\x89PNG\r\n\x1a\n"),
    "image/jpeg": re.compile(rb"\xff\xd8\xff"),
    "image/webp": re.compile(rb"RIFF....WEBP", re.DOTALL),
    "image/gif": re.compile(rb"GIF8[79]a"),
    "image/tiff": re.compile(rb"II[*+]\0|MM\0[*+]"),
    "image/bmp": re.compile(rb"BM.{12}[\x0c\x28\x34\x38\x40\x6c\x7c]\0\0\0", re.DOTALL),  # by its header's size
    "image/heif": re.compile(rb"....ftyp(hei[cxms]|hev[cxms]|m[is]f1(?!.{0,20}avi[fs]))", re.DOTALL),
}
_ORIENTATION = 0x0112  # in EXIF
# What sets a picture upright, by its orientation. Pillow's own function also rewrites the EXIF, and fails on odd ones.
_TURNS = {
    2: "FLIP_LEFT_RIGHT",
    3: "ROTATE_180",
    4: "FLIP_TOP_BOTTOM",
    5: "TRANSPOSE",
    6: "ROTATE_270",
    7: "TRANSVERSE",
    8: "ROTATE_90",
}
_ON_ITS_SIDE = (5, 6, 7, 8)


def media_type(data: bytes) -> str | None:
    """Return the picture's type by its first bytes, since browsers save WebP under any name, or None if it is none."""
    return next((kind for kind, signature in _SIGNATURES.items() if signature.match(data)), None)


def checked_picture(name: str, data: bytes) -> Image:
    """Return the file as a part of a message. It is decoded once, so that damage shows before it is stored."""
    kind = _known_type(name, data)
    if len(data) > MAX_PICTURE_BYTES:
        raise LlmchatError(f"{_called(name)} is larger than the limit of {MAX_PICTURE_BYTES >> 20} MiB. Scale it down.")
    image = Image(name, kind, data)
    with _opened(image) as picture:
        picture.draft(None, (1, 1))  # a JPEG decodes faster at an eighth of its size
        picture.load()
    return image


def frame_count(image: Image) -> int:
    """Return how many pages or frames the file has. A JPEG's further pictures are only previews and depth maps."""
    with _opened(image) as picture:
        return 1 if image.media_type == "image/jpeg" else int(getattr(picture, "n_frames", 1))


def one_frame(image: Image, index: int) -> Image:
    """Return a page or a frame, counted from 0, as a PNG file."""
    file = io.BytesIO()
    upright_rgb(image, frame=index).save(file, "png")
    return Image(image.name, "image/png", file.getvalue())


def upright_rgb(image: Image, longest_side: int | None = None, frame: int = 0) -> "PIL.Image.Image":
    """Return the pixels as a viewer shows them: turned as the EXIF says, on white, and within `longest_side`."""
    import PIL.Image

    with _opened(image, frame) as opened:
        if longest_side:
            opened.draft(None, (longest_side, longest_side))
        turn = _TURNS.get(_orientation(opened))
        picture = opened.transpose(PIL.Image.Transpose[turn]) if turn else opened
        if picture.mode.startswith("I;16"):  # converting would clip 16-bit greys to white
            picture = picture.convert("I").point(lambda grey: grey / 256)
        elif picture.mode in ("I", "F"):  # a measurement, whose values have no fixed range
            darkest, lightest = cast(tuple[float, float], picture.getextrema())
            picture = picture.point(lambda grey: (grey - darkest) * (255 / (lightest - darkest or 1)))
        if picture.has_transparency_data:
            white = PIL.Image.new("RGBA", picture.size, "white")
            picture = PIL.Image.alpha_composite(white, picture.convert("RGBA"))
        picture = picture.convert("RGB")
    picture.info.clear()  # Pillow would save the comment and the colour profile again
    if longest_side:
        picture.thumbnail((longest_side, longest_side))
    return picture


@lru_cache(maxsize=32)  # a server is sent every picture again with each message
def prepared(image: Image) -> Image:
    """Return the picture as it may leave llmchat: a new file of the pixels of `upright_rgb`, without metadata."""
    file, encoding = io.BytesIO(), _encoding(image)
    upright_rgb(image).save(file, **encoding)
    return Image(image.name, f"image/{encoding['format']}", file.getvalue())


def prepared_for_export(image: Image) -> Image:
    """Return the prepared picture. One that cannot be decoded keeps only its name, as its bytes may hold anything."""
    try:
        return prepared(image)
    except LlmchatError:
        return Image(image.name, image.media_type, b"")


def _encoding(image: Image) -> dict[str, Any]:
    """Return Pillow's options for saving the picture as PNG or JPEG, which every server reads."""
    from PIL.JpegImagePlugin import JpegImageFile, get_sampling

    with _opened(image) as picture:
        if isinstance(picture, JpegImageFile):  # with its own tables, it keeps about its size and quality
            tables = list(picture.quantization.values()) or None
            return {"format": "jpeg", "qtables": tables, "subsampling": get_sampling(picture)}
        if picture.format in ("WEBP", "HEIF"):  # mostly photos, which PNG would make many times larger
            return {"format": "jpeg", "quality": 90, "subsampling": "4:4:4"}
        return {"format": "png"}


def upright_size(image: Image) -> tuple[int, int]:
    """Return the width and height that `upright_rgb` gives."""
    with _opened(image) as picture:
        width, height = picture.size
        return (height, width) if _orientation(picture) in _ON_ITS_SIDE else (width, height)


def _called(name: str) -> str:
    """Return what an error calls the picture. One that a client sent has no name."""
    return one_line(name) or "A picture"


def _known_type(name: str, data: bytes) -> str:
    if not (kind := media_type(data)):
        raise LlmchatError(f"{_called(name)} is not a PNG, JPEG, WebP, GIF, TIFF, BMP or HEIC file. Save it as PNG.")
    return kind


def _orientation(picture: "PIL.Image.Image") -> int:
    """Return the orientation from the EXIF. If that is damaged, return 1, since viewers then do not turn it."""
    if picture.format == "TIFF":  # Pillow turns it as it decodes it
        return 1
    if picture.format == "PNG":
        picture.load()  # its EXIF may come last; damage to the pixels must not pass for damage to that
    with suppress(SyntaxError, ValueError, TypeError, OverflowError, struct.error):
        return int(picture.getexif().get(_ORIENTATION, 1))
    return 1


@contextmanager
def _opened(image: Image, frame: int = 0) -> Iterator["PIL.Image.Image"]:
    """Open the picture without decoding it. Damage that shows within the block is raised as `LlmchatError` too."""
    import PIL.Image

    name = _called(image.name)
    decoder = _known_type(image.name, image.data).removeprefix("image/").upper()
    if decoder == "HEIF":
        try:
            import pi_heif  # the decoder alone, under the LGPL; pillow-heif's wheels are under the GPL
        except ImportError:
            raise LlmchatError(f"{name} needs pi-heif, which has no wheel for Python 3.15. Save it as JPEG.") from None
        pi_heif.register_heif_opener(thumbnails=False)
    too_large = LlmchatError(f"{name} has more than the limit of {MAX_PIXELS // 10**6} million pixels. Scale it down.")
    try:
        with warnings.catch_warnings(action="ignore"):  # of sizes past our limit, and of odd EXIF
            picture = PIL.Image.open(io.BytesIO(image.data), formats=[decoder])
            if frame:
                picture.seek(frame)
            if picture.width * picture.height > MAX_PIXELS:
                raise too_large
            yield picture
    except PIL.Image.DecompressionBombError:
        raise too_large from None
    except (OSError, SyntaxError, ValueError, EOFError, TypeError, IndexError, RuntimeError, struct.error):
        raise LlmchatError(f"{name} is damaged, or was cut short. Save the picture again.") from None
