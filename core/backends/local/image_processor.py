"""The image processor: the markers around a prompt's pictures, their tokens, and encoding each once."""

import hashlib
import threading
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from queue import SimpleQueue
from typing import TYPE_CHECKING

from llmchat.core.backends.local import tiling
from llmchat.core.engine.embedded import Embedded
from llmchat.core.tokenizers.tokenizer import Tokenizer
from llmchat.core.values.events import Notice, Progress
from llmchat.core.values.messages import Image, Message
from llmchat.core.values.pictures import upright_size
from llmchat.core.weights.spec import Attention, Floats, Network
from llmchat.core.weights.vision.families import GEMMA3, GEMMA4, GEMMA4_UNIFIED, QWEN, SMOLVLM
from llmchat.core.weights.vision.find import EncoderSource
from llmchat.core.weights.vision.load import StoredVision
from llmchat.core.weights.vision.spec import Vision

if TYPE_CHECKING:  # they bring in numba
    from llmchat.core.engine.cpu.encoder import Encoder
    from llmchat.core.engine.cpu.thread_pool import ThreadPool

KEPT_BYTES = 128 << 20  # of embeddings: they serve when the cache cannot, such as after an earlier message is edited
KEPT_SIZES = 1024


@dataclass(frozen=True)
class ImageMarkers:
    in_template: str  # what the model's chat template writes for a picture; it becomes the rest
    opening: str
    place: str  # one for each of the picture's tokens
    closing: str
    padding: str = ""  # on both sides


_GEMMA4 = ImageMarkers("<|image|>", "<|image>", "<|image|>", "<image|>")
MARKERS = {
    SMOLVLM: ImageMarkers("<image>", "<fake_token_around_image>", "<image>", "<fake_token_around_image>"),
    GEMMA3: ImageMarkers("<start_of_image>", "<start_of_image>", "<image_soft_token>", "<end_of_image>", "\n\n"),
    GEMMA4: _GEMMA4,
    GEMMA4_UNIFIED: _GEMMA4,
    QWEN: ImageMarkers(
        "<|vision_start|><|image_pad|><|vision_end|>", "<|vision_start|>", "<|image_pad|>", "<|vision_end|>"
    ),
}
SPARE_PLACE = "<pad>"  # GGUF files of Gemma 3 lack its own. Any marker will do, since the engine never reads it.


def open_image_processor(
    source: EncoderSource, network: Network, tokenizer: Tokenizer, pool: "ThreadPool", *, quantised: bool
) -> "ImageProcessor | None":
    """None if the vocabulary has no markers for such an encoder."""
    markers = MARKERS[source.family]
    known = {name for name, token in tokenizer.markers.items() if token < network.output.rows}
    place = markers.place if markers.place in known else SPARE_PLACE
    if not {markers.opening, markers.closing, place} <= known:
        return None
    return ImageProcessor(source, network, place, tokenizer.markers[place], pool, quantised=quantised)


class EncoderConversion:
    """Getting an encoder's matrices into their running types. It has a thread, since the first time takes seconds."""

    def __init__(self, stored: StoredVision, *, quantised: bool) -> None:
        self.net: Vision | None = None  # once it is done
        self._news: SimpleQueue[Progress | Notice | Vision | Exception] = SimpleQueue()

        def convert() -> None:
            try:
                self._news.put(stored.runnable(quantised=quantised, report=self._news.put))
            except Exception as error:
                self._news.put(error)

        threading.Thread(target=convert, name="llmchat-convert", daemon=True).start()

    def wait(self) -> Progress | Notice | Exception | None:
        """For what it has to tell next. None once it is done."""
        news = self.net or self._news.get()
        if isinstance(news, Vision):
            self.net = news
            return None
        return news


class ImageEncoding:
    """The work on one picture, which all the prompts that have it share. It goes on where a cancel has left it."""

    def __init__(self, work: Generator[None, None, list[Floats]], stages: int) -> None:
        self._work: Generator[None, None, list[Floats]] | None = work
        self.done, self.stages = 0, stages
        self.tiles: list[Floats] = []  # for each, (tokens, the text model's width); empty until all are done
        self._error: Exception | None = None

    @property
    def failed(self) -> bool:
        return self._error is not None

    def advance(self) -> None:
        if self._error:
            raise self._error
        assert self._work
        try:
            next(self._work)
            self.done += 1
        except StopIteration as end:
            self.tiles, self.done, self._work = end.value, self.stages, None
        except Exception as error:
            self._error = error
            raise


@dataclass(eq=False)
class PromptImage:
    """A picture in one prompt."""

    picture: Image
    key: str
    end: int = 0  # the index after its last token
    encoding: ImageEncoding | None = None  # from when a pass is about to need it

    def vector(self, tile: int, row: int) -> Floats:
        assert self.encoding
        vector: Floats = self.encoding.tiles[tile][row]
        return vector


class ImageProcessor:
    """The encoder's sizes are read with the first picture, and its weights with the first that has to be encoded."""

    def __init__(
        self, source: EncoderSource, network: Network, place: str, place_id: int, pool: "ThreadPool", *, quantised: bool
    ) -> None:
        self._source, self._pool, self._quantised = source, pool, quantised
        self._markers, self._place, self._place_id = MARKERS[source.family], place, place_id
        self.marker = self._markers.in_template
        self._width, self._embedding_scale = network.embedding.columns, network.embedding_scale
        attentions = [layer.mixer for layer in network.layers if isinstance(layer.mixer, Attention)]
        self._two_way = any(layer.two_way for layer in attentions)
        self._on_axes = any(layer.rope and layer.rope.axes for layer in attentions)
        self._sizes: dict[str, tiling.Size] = {}  # a prompt is made often, and finding a PNG's EXIF decodes all of it
        # These belong to the thread that has the engine.
        self._encodings: dict[str, ImageEncoding] = {}  # the last used comes last
        self._conversion: EncoderConversion | None = None

    def markup(self, picture: Image) -> str:
        """What stands for it in a prompt."""
        markers, size = self._markers, self._size(picture, _key(picture))
        (columns, rows), (across, down) = self._tokens_of_tile(size), tiling.grid(self._stored.net, *size)
        places, opening = self._place * (rows * columns), markers.opening
        if self._source.family == SMOLVLM:
            lines = (
                "".join(f"{opening}<row_{row + 1}_col_{column + 1}>{places}" for column in range(across)) + "\n"
                for row in range(down)
            )
            opening = "".join(lines) + ("\n" if down else "") + f"{opening}<global-img>"
        return f"{markers.padding}{opening}{places}{markers.closing}{markers.padding}"

    def inputs(self, ids: Sequence[int], messages: Sequence[Message]) -> tuple[list[int], list[PromptImage]]:
        """A prompt as the engine reads it, and its pictures."""
        inputs, places = list(ids), (index for index, token in enumerate(ids) if token == self._place_id)
        pictures = [PromptImage(picture, _key(picture)) for message in messages for picture in message.all(Image)]
        for shown in pictures:
            for token, index in zip(self._tokens(shown), places, strict=False):
                inputs[index], shown.end = token, index + 1
        return inputs, pictures

    def encode(self, pictures: Sequence[PromptImage], start: int) -> Progress | Notice | None:
        """Do one stage of encoding the pictures that are still to be read from `start` on. None if all are ready."""
        needed = [shown for shown in pictures if shown.end > start]
        for shown in needed:
            shown.encoding = shown.encoding or self._encoding(shown)
        encodings = list(dict.fromkeys(shown.encoding for shown in needed if shown.encoding))
        if not (unfinished := [encoding for encoding in encodings if not encoding.tiles]):
            return None
        self._conversion = self._conversion or EncoderConversion(self._stored, quantised=self._quantised)
        news = self._conversion.wait()
        if isinstance(news, Exception):
            self._conversion = None  # the next picture tries again
            raise news
        if news:
            return news
        unfinished[0].advance()
        self._make_room(encodings)
        return Progress("picture", sum(each.done for each in encodings), sum(each.stages for each in encodings))

    def _tokens(self, shown: PromptImage) -> Iterator[Embedded]:
        size = self._size(shown.picture, shown.key)
        columns, rows = self._tokens_of_tile(size)
        count, identity = rows * columns, f"{self._stored.version} {self._quantised} {shown.key}"
        # On several axes, all its tokens start from one position, and the text goes on after its longer side.
        positions = max(rows, columns) if self._on_axes else count
        for tile in range(self._tile_count(size)):
            for index in range(count):
                taken, (row, column) = min(index, positions), divmod(index, columns)
                yield Embedded(
                    f"{identity} {tile} {index}",
                    partial(shown.vector, tile, index),
                    ahead=count - 1 - index if self._two_way else 0,
                    shift=(-taken, row - taken, column - taken) if self._on_axes else None,
                    counted=index < positions,
                )

    def _size(self, picture: Image, key: str) -> tiling.Size:
        if not (size := self._sizes.get(key)):
            if len(self._sizes) >= KEPT_SIZES:
                self._sizes.clear()
            size = self._sizes[key] = upright_size(picture)
        return size

    def _tokens_of_tile(self, size: tiling.Size) -> tiling.Size:
        net = self._stored.net
        width, height = tiling.tile_size(net, *size)
        return width // net.token_side, height // net.token_side

    def _tile_count(self, size: tiling.Size) -> int:
        across, down = tiling.grid(self._stored.net, *size)
        return across * down + 1

    def _encoding(self, shown: PromptImage) -> ImageEncoding:
        from llmchat.core.engine.cpu.encoder import stages

        encoding = self._encodings.pop(shown.key, None)
        if encoding is None or encoding.failed:
            tile_count = self._tile_count(self._size(shown.picture, shown.key))
            encoding = ImageEncoding(self._work(shown.picture), 1 + tile_count * stages(self._stored.net))
        self._encodings[shown.key] = encoding
        return encoding

    def _work(self, picture: Image) -> Generator[None, None, list[Floats]]:
        yield  # so that progress shows before the weights load
        embeddings: list[Floats] = []
        for tile in tiling.tiles(self._stored.net, picture):
            if embeddings:
                yield
            encoded = yield from self._encoder.encode(tile)
            embeddings.append(encoded / self._embedding_scale)  # the pass scales all, but only text is meant
        return embeddings

    def _make_room(self, in_use: Sequence[ImageEncoding]) -> None:
        """An unfinished encoding holds far more than a finished one, so only those of the last prompt stay."""
        size = 0
        for key, encoding in reversed(list(self._encodings.items())):
            size += sum(tile.nbytes for tile in encoding.tiles)
            if size > KEPT_BYTES or (not encoding.tiles and encoding not in in_use):
                del self._encodings[key]

    @cached_property
    def _stored(self) -> StoredVision:
        return StoredVision(self._source, self._width)

    @cached_property
    def _encoder(self) -> "Encoder":
        from llmchat.core.engine.cpu.encoder import Encoder

        assert self._conversion and self._conversion.net
        return Encoder(self._conversion.net, self._pool)


def _key(picture: Image) -> str:
    return hashlib.sha256(picture.data).hexdigest()
