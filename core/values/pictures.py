"""Pictures as people have them: turned by a camera, transparent, or far too large."""

import io
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from llmchat.core.errors import LlmchatError
from llmchat.core.text import one_line
from llmchat.core.values.messages import Image

if TYPE_CHECKING:
    import PIL.Image

MAX_PIXELS = 80_000_000
MAX_PICTURE_BYTES = 64 * 2**20
GIF_MARK = b"GIF8"  # an imported conversation may hold a GIF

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
    """By the first bytes, since browsers save WebP under any name."""
    if data.startswith(b"\x89PNG\r\n\x1a\n"):
        return "image/png"
    if data.startswith(b"\xff\xd8\xff"):
        return "image/jpeg"
    if data.startswith(b"RIFF") and data[8:12] == b"WEBP":
        return "image/webp"
    return None


def checked_picture(name: str, data: bytes) -> Image:
    """Decodes all of it once, so that a damaged file is refused before it joins a conversation."""
    kind = _known_type(name, data)
    if len(data) > MAX_PICTURE_BYTES:
        raise LlmchatError(f"{_called(name)} is larger than the limit of {MAX_PICTURE_BYTES >> 20} MiB. Scale it down.")
    image = Image(name, kind, data)
    with _opened(image) as picture:
        picture.draft(None, (1, 1))  # a JPEG decodes faster at an eighth of its size
        picture.load()
    return image


def upright_rgb(image: Image, longest_side: int | None = None) -> "PIL.Image.Image":
    """As a viewer shows it: turned as its EXIF says, on white, and scaled down if a side is longer than asked for."""
    import PIL.Image

    with _opened(image) as opened:
        if longest_side:
            opened.draft(None, (longest_side, longest_side))
        turn = _TURNS.get(_orientation(opened))
        picture = opened.transpose(PIL.Image.Transpose[turn]) if turn else opened
        if picture.mode == "I;16":  # converting would clip 16-bit greys to white
            picture = picture.point(lambda grey: grey / 256)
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
    """The picture as it may leave llmchat: a new file of the pixels of `upright_rgb`, so without any metadata."""
    file, encoding = io.BytesIO(), _encoding(image)
    upright_rgb(image).save(file, **encoding)
    return Image(image.name, f"image/{encoding['format']}", file.getvalue())


def prepared_for_export(image: Image) -> Image:
    """A picture that cannot be decoded keeps only its name, since nobody can tell what its bytes hold."""
    try:
        return prepared(image)
    except LlmchatError:
        return Image(image.name, image.media_type, b"")


def _encoding(image: Image) -> dict[str, Any]:
    """Pillow's options for saving the picture as PNG or JPEG, which every server reads."""
    from PIL.JpegImagePlugin import JpegImageFile, get_sampling

    with _opened(image) as picture:
        if isinstance(picture, JpegImageFile):  # with its own tables, it keeps about its size and quality
            tables = list(picture.quantization.values()) or None
            return {"format": "jpeg", "qtables": tables, "subsampling": get_sampling(picture)}
        if picture.format == "WEBP":
            return {"format": "jpeg", "quality": 90, "subsampling": "4:4:4"}
        return {"format": "png"}


def upright_size(image: Image) -> tuple[int, int]:
    """The width and height that `upright_rgb` gives."""
    with _opened(image) as picture:
        width, height = picture.size
        return (height, width) if _orientation(picture) in _ON_ITS_SIDE else (width, height)


def _called(name: str) -> str:
    """One that a client sent has no name."""
    return one_line(name) or "A picture"


def _known_type(name: str, data: bytes) -> str:
    if not (kind := media_type(data)):
        raise LlmchatError(f"{_called(name)} is not a PNG, JPEG or WebP file. Save it as one of those.")
    return kind


def _orientation(picture: "PIL.Image.Image") -> int:
    """Viewers show a picture with damaged EXIF as it is stored."""
    if picture.format == "PNG":
        picture.load()  # its EXIF may come last; damage to the pixels must not pass for damage to that
    with suppress(SyntaxError, ValueError, TypeError, OverflowError, struct.error):
        return int(picture.getexif().get(_ORIENTATION, 1))
    return 1


@contextmanager
def _opened(image: Image) -> Iterator["PIL.Image.Image"]:
    import PIL.Image

    name = _called(image.name)
    if not image.data.startswith(GIF_MARK):
        _known_type(image.name, image.data)
    too_large = LlmchatError(f"{name} has more than the limit of {MAX_PIXELS // 10**6} million pixels. Scale it down.")
    try:
        with warnings.catch_warnings(action="ignore"):  # of sizes past our limit, and of odd EXIF
            picture = PIL.Image.open(io.BytesIO(image.data), formats=("PNG", "JPEG", "WEBP", "GIF"))
            if picture.width * picture.height > MAX_PIXELS:
                raise too_large
            yield picture
    except PIL.Image.DecompressionBombError:
        raise too_large from None
    except (OSError, SyntaxError, ValueError, EOFError):
        raise LlmchatError(f"{name} is damaged, or was cut short. Save the picture again.") from None
