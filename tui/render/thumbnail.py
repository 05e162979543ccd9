"""A picture in half blocks, two pixels to a cell, which every terminal with colours can draw."""

from functools import lru_cache

from rich.color import Color
from rich.segment import Segment
from rich.style import Style

from llmchat.core.errors import LlmchatError
from llmchat.core.values.messages import Image
from llmchat.tui.render.wrap import Line

COLUMNS, ROWS = 32, 8
DECODED_SIDE = 4 * COLUMNS  # pixels


def thumbnail(image: Image, width: int) -> list[Line]:
    """Return the picture's lines, or none if it cannot be decoded; sending it then says why."""
    return _drawn(image, min(COLUMNS, width))


@lru_cache(maxsize=16)  # a photo takes long to decode, and a resize must not do that again
def _drawn(image: Image, most_columns: int) -> list[Line]:
    from llmchat.core.values.pictures import upright_rgb

    try:
        picture = upright_rgb(image, longest_side=DECODED_SIDE)
    except LlmchatError:
        return []
    scale = min(most_columns / picture.width, 2 * ROWS / picture.height)
    columns, rows = max(round(picture.width * scale), 1), max(round(picture.height * scale / 2), 1)
    data = picture.resize((columns, 2 * rows)).tobytes()  # red, green and blue of each pixel

    def pixel(x: int, y: int) -> Color:
        at = 3 * (y * columns + x)
        return Color.from_rgb(*data[at : at + 3])

    return [
        [Segment("▀", Style(color=pixel(x, 2 * row), bgcolor=pixel(x, 2 * row + 1))) for x in range(columns)]
        for row in range(rows)
    ]
