"""Pictures in a prompt, for a model that runs here: their tiles, the markers around them, and their embeddings."""

import hashlib
import math
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from llmchat.core.base.errors import LlmchatError, OptionName
from llmchat.core.base.messages import Image, Message
from llmchat.core.base.pictures import upright_rgb, upright_size
from llmchat.core.engine.embedded import Embedded
from llmchat.core.formats.prompt_format import Prompt, encode_markup
from llmchat.core.formats.tokenizers.tokenizer import Tokenizer
from llmchat.core.weights.spec import Floats
from llmchat.core.weights.vision import Vision, find_vision, load_vision

if TYPE_CHECKING:  # they bring in numba
    from llmchat.core.engine.team import Team
    from llmchat.core.engine.vision import Encoder

PLACE, EDGE, WHOLE = "<image>", "<fake_token_around_image>", "<global-img>"
PICTURE_SLICE = 64  # tokens in a pass: about one tile, between two reports and two looks at a cancel
KEPT_TILES = 256  # their embeddings serve when the cache cannot, such as after an earlier message is edited


def open_eyes(model: Path, width: int, tokenizer: Tokenizer, team: "Team", *, quantised: bool) -> "Eyes | None":
    path = find_vision(model) if EDGE in tokenizer.markers and PLACE in tokenizer.markers else None
    return Eyes(path, width, tokenizer, team, quantised=quantised) if path else None


class Eyes:
    """The encoder's weights are read with the first picture that has to be encoded."""

    def __init__(self, path: Path, width: int, tokenizer: Tokenizer, team: "Team", *, quantised: bool) -> None:
        self._load = partial(load_vision, path, width, quantised=quantised)
        self._tokenizer, self._team, self._place = tokenizer, team, tokenizer.markers[PLACE]
        # These belong to the thread that has the engine.
        self._embeddings: OrderedDict[tuple[str, int], Floats] = OrderedDict()
        self._last_cut: tuple[str, list[NDArray[np.uint8]]] = "", []

    @cached_property
    def net(self) -> Vision:
        return self._load()

    def expand(self, prompt: Prompt, messages: Sequence[Message]) -> Prompt:
        """The format writes one marker for a picture. It becomes one for each of its tokens, among others."""
        pictures = _pictures(messages)
        if not pictures:
            return prompt
        if prompt.ids.count(self._place) != len(pictures):
            raise LlmchatError("This prompt format has no place for pictures. Leave out ", OptionName("format"), ".")
        ids, coming = [], iter(pictures)
        for token in prompt.ids:
            ids += self._markers(next(coming)) if token == self._place else [token]
        return replace(prompt, ids=ids)

    def inputs(self, ids: Sequence[int], messages: Sequence[Message]) -> list[int]:
        """An expanded prompt as the engine reads it."""
        tokens = (token for picture in _pictures(messages) for token in self._tokens(picture))
        return [next(tokens, token) if token == self._place else token for token in ids]

    def _markers(self, picture: Image) -> list[int]:
        rows, columns = grid(self.net, *upright_size(picture))
        places, text = PLACE * self.net.tokens, ""
        if rows:
            lines = (
                "".join(f"{EDGE}<row_{row + 1}_col_{column + 1}>{places}" for column in range(columns))
                for row in range(rows)
            )
            text = "\n".join(lines) + "\n\n"
        return encode_markup(f"{text}{EDGE}{WHOLE}{places}{EDGE}", self._tokenizer)

    def _tokens(self, picture: Image) -> Iterator[Embedded]:
        rows, columns = grid(self.net, *upright_size(picture))
        key = hashlib.sha256(picture.data).hexdigest()
        for tile in range(rows * columns + 1):
            for row in range(self.net.tokens):
                identity = f"{self.net.identity} {key} {tile} {row}"
                yield Embedded(identity, partial(self._vector, picture, key, tile, row))

    def _vector(self, picture: Image, key: str, tile: int, row: int) -> Floats:
        if (key, tile) not in self._embeddings:
            if self._last_cut[0] != key:
                self._last_cut = key, tiles(self.net, picture)
            self._embeddings[key, tile] = self._encoder.encode(self._last_cut[1][tile])
            if len(self._embeddings) > KEPT_TILES:
                self._embeddings.popitem(last=False)
        vector: Floats = self._embeddings[key, tile][row]
        return vector

    @cached_property
    def _encoder(self) -> "Encoder":
        from llmchat.core.engine.vision import Encoder

        return Encoder(self.net, self._team)


def _pictures(messages: Sequence[Message]) -> list[Image]:
    return [picture for message in messages for picture in message.all(Image)]


# The model was trained on exactly these steps, with their two resizings and their roundings.


def _scaled(longest_side: int, width: int, height: int) -> tuple[int, int]:
    ratio = width / height
    shorter = int(longest_side / ratio if width >= height else longest_side * ratio)
    shorter = max(shorter + shorter % 2, 1)
    return (longest_side, shorter) if width >= height else (shorter, longest_side)


def _covering(net: Vision, longest_side: int, width: int, height: int) -> tuple[int, int]:
    """The tiles across and down."""
    width, height = _scaled(longest_side, width, height)
    ratio, along = width / height, math.ceil(max(width, height) / net.tile)
    if width >= height:
        return along, max(math.ceil(int(along * net.tile / ratio) / net.tile), 1)
    return max(math.ceil(int(along * net.tile * ratio) / net.tile), 1), along


def grid(net: Vision, width: int, height: int) -> tuple[int, int]:
    """The rows and columns of tiles that come before the one of the whole picture. There may be none."""
    columns, rows = _covering(net, net.longest_side, width, height) if net.longest_side else (1, 1)
    return (rows, columns) if rows * columns > 1 else (0, 0)


def tiles(net: Vision, image: Image) -> list[NDArray[np.uint8]]:
    from PIL.Image import Resampling

    picture, size = upright_rgb(image), net.tile
    rows, columns = grid(net, *picture.size)
    if net.longest_side:
        picture = picture.resize(_scaled(net.longest_side, *picture.size), Resampling.LANCZOS)
    if rows:
        picture = picture.resize((columns * size, rows * size), Resampling.LANCZOS)
    pixels = np.asarray(picture)
    corners = [(row * size, column * size) for row in range(rows) for column in range(columns)]
    whole = np.asarray(picture.resize((size, size), Resampling.LANCZOS))
    return [*(pixels[top : top + size, left : left + size] for top, left in corners), whole]
