"""Scaling a picture to the tiles that an encoder takes. Each family was trained on its own sizes and roundings."""

import math

import numpy as np
from numpy.typing import NDArray

from llmchat.core.values.messages import Image
from llmchat.core.values.pictures import upright_rgb
from llmchat.core.weights.vision.spec import Bounded, Filling, Square, Tiled, Vision

Size = tuple[int, int]  # across, then down


def tile_size(net: Vision, width: int, height: int) -> Size:
    """Return a tile's size in pixels, for a picture of this size."""
    if isinstance(net.sizing, Tiled | Square):
        return net.sizing.side, net.sizing.side
    if isinstance(net.sizing, Filling):
        across, down = _filling(net.sizing, net.token_side, width, height)
    else:
        across, down = _bounded(net.sizing, net.token_side, width, height)
    return across * net.token_side, down * net.token_side


def grid(net: Vision, width: int, height: int) -> Size:
    """Return how many tiles, across and down, come before the one of the whole picture. There may be none."""
    if not isinstance(net.sizing, Tiled) or not net.sizing.longest_side:
        return 0, 0
    side, (width, height) = net.sizing.side, _scaled(net.sizing.longest_side, width, height)
    ratio, along = width / height, math.ceil(max(width, height) / side)
    if width >= height:
        across, down = along, max(math.ceil(int(along * side / ratio) / side), 1)
    else:
        across, down = max(math.ceil(int(along * side * ratio) / side), 1), along
    return (across, down) if across * down > 1 else (0, 0)


def tiles(net: Vision, image: Image) -> list[NDArray[np.uint8]]:
    """Return the tiles row by row, and then the whole picture."""
    from PIL.Image import Resampling

    picture = upright_rgb(image)
    size, (across, down) = tile_size(net, *picture.size), grid(net, *picture.size)
    if not isinstance(net.sizing, Tiled):
        method = Resampling.BILINEAR if isinstance(net.sizing, Square) else Resampling.BICUBIC
        return [np.asarray(picture.resize(size, method))]
    side = net.sizing.side
    if net.sizing.longest_side:
        picture = picture.resize(_scaled(net.sizing.longest_side, *picture.size), Resampling.LANCZOS)
    if across:
        picture = picture.resize((across * side, down * side), Resampling.LANCZOS)
    pixels, whole = np.asarray(picture), np.asarray(picture.resize(size, Resampling.LANCZOS))
    corners = [(row * side, column * side) for row in range(down) for column in range(across)]
    return [*(pixels[top : top + side, left : left + side] for top, left in corners), whole]


def _scaled(longest_side: int, width: int, height: int) -> Size:
    """Scale a size to this longest side, and make the shorter side even."""
    ratio = width / height
    shorter = int(longest_side / ratio if width >= height else longest_side * ratio)
    shorter = max(shorter + shorter % 2, 1)
    return (longest_side, shorter) if width >= height else (shorter, longest_side)


def _filling(sizing: Filling, token_side: int, width: int, height: int) -> Size:
    """Return the size in tokens that uses as many of the allowed tokens as it can."""
    factor = math.sqrt(sizing.most_tokens * token_side**2 / (width * height))
    across, down = (math.floor(factor * side / token_side) for side in (width, height))
    return _within(sizing.most_tokens, across, down)


def _bounded(sizing: Bounded, token_side: int, width: int, height: int) -> Size:
    """Return the size in tokens nearest to the picture's own, within the limits on pixels."""
    across, down = round(width / token_side), round(height / token_side)
    if across * down * token_side**2 > sizing.most_pixels:
        divisor = math.sqrt(width * height / sizing.most_pixels)
        across, down = (math.floor(side / divisor / token_side) for side in (width, height))
    elif across * down * token_side**2 < sizing.least_pixels:
        factor = math.sqrt(sizing.least_pixels / (width * height))
        across, down = (math.ceil(side * factor / token_side) for side in (width, height))
    return _within(sizing.most_pixels // token_side**2, across, down)


def _within(most_tokens: int, across: int, down: int) -> Size:
    """Keep a very narrow picture at least one token high or wide, and shorten it to make up for that."""
    shorter = max(1, min(across, down))
    longer = max(1, min(max(across, down), most_tokens // shorter))
    return (longer, shorter) if across >= down else (shorter, longer)
