"""The image processor: the markers around a prompt's pictures, their tokens, and encoding each once."""

import hashlib
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING

from llmchat.core.backends.local import tiling
from llmchat.core.engine.embedded import Embedded
from llmchat.core.errors import LlmchatError
from llmchat.core.system.threads import Channel, run_in_thread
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
    placeholder: str  # one for each of the picture's tokens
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
SPARE_PLACEHOLDER = "<pad>"  # GGUF files of Gemma 3 lack its own. Any marker will do, since the engine never reads it.


def open_image_processor(
    source: EncoderSource, network: Network, tokenizer: Tokenizer, pool: "ThreadPool", *, quantised: bool
) -> "ImageProcessor | None":
    """Return the processor, or None if the vocabulary has no markers for such an encoder."""
    markers = MARKERS[source.family]
    known = {name for name, token in tokenizer.markers.items() if token < network.output.rows}
    placeholder = markers.placeholder if markers.placeholder in known else SPARE_PLACEHOLDER
    if not {markers.opening, markers.closing, placeholder} <= known:
        return None
    return ImageProcessor(source, network, placeholder, tokenizer.markers[placeholder], pool, quantised=quantised)


def _convert(stored: StoredVision, *, quantised: bool) -> Iterator[Progress | Notice | Vision]:
    """Convert an encoder's matrices on a thread, since the first time takes seconds. The last event is the encoder."""
    events = Channel[Progress | Notice | Vision]()
    work = run_in_thread(lambda: events.put(stored.runnable(quantised=quantised, report=events.put)), "llmchat-convert")
    work.add_done_callback(lambda done: events.close(done.exception()))
    return events.read()


class ImageEncoding:
    """The encoding of one picture, shared by all prompts that hold it. After a cancel it resumes where it stopped."""

    def __init__(self, work: Generator[None, None, list[Floats]], stages: int) -> None:
        self._work: Generator[None, None, list[Floats]] | None = work
        self.done, self.stages = 0, stages
        self.tiles: list[Floats] = []  # for each, a row for each token; empty until all are done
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
    """Turns pictures into tokens. The encoder's sizes are read at the first picture, and its weights when needed."""

    def __init__(
        self,
        source: EncoderSource,
        network: Network,
        placeholder: str,
        placeholder_id: int,
        pool: "ThreadPool",
        *,
        quantised: bool,
    ) -> None:
        self._source, self._pool, self._quantised = source, pool, quantised
        self._markers, self._placeholder, self._placeholder_id = MARKERS[source.family], placeholder, placeholder_id
        self.marker = self._markers.in_template
        self._width, self._embedding_scale = network.embedding.columns, network.embedding_scale
        self._deepstack_layers = network.deepstack_layers
        attentions = [layer.mixer for layer in network.layers if isinstance(layer.mixer, Attention)]
        self._two_way = any(layer.two_way for layer in attentions)
        self._on_axes = any(layer.rope and layer.rope.axes for layer in attentions)
        self._sizes: dict[str, tiling.Size] = {}  # a prompt is made often, and finding a PNG's EXIF decodes all of it
        # These belong to the thread that has the engine.
        self._encodings: dict[str, ImageEncoding] = {}  # the last used comes last
        self._conversion: Iterator[Progress | Notice | Vision] | None = None
        self._net: Vision | None = None  # once it is converted

    def markup(self, picture: Image) -> str:
        """Return the text that stands for a picture in a prompt."""
        markers, size = self._markers, self._size(picture, _key(picture))
        (columns, rows), (across, down) = self._tokens_of_tile(size), tiling.grid(self._stored.net, *size)
        placeholders, opening = self._placeholder * (rows * columns), markers.opening
        if self._source.family == SMOLVLM:
            lines = (
                "".join(f"{opening}<row_{row + 1}_col_{column + 1}>{placeholders}" for column in range(across)) + "\n"
                for row in range(down)
            )
            opening = "".join(lines) + ("\n" if down else "") + f"{opening}<global-img>"
        return f"{markers.padding}{opening}{placeholders}{markers.closing}{markers.padding}"

    def inputs(self, ids: Sequence[int], messages: Sequence[Message]) -> tuple[list[int], list[PromptImage]]:
        """Return the prompt with `Embedded` tokens in place of its placeholders, and its pictures."""
        inputs, placeholders = list(ids), (index for index, token in enumerate(ids) if token == self._placeholder_id)
        pictures = [PromptImage(picture, _key(picture)) for message in messages for picture in message.all(Image)]
        for image in pictures:
            for token, index in zip(self._tokens(image), placeholders, strict=False):
                inputs[index], image.end = token, index + 1
        return inputs, pictures

    def encode(self, pictures: Sequence[PromptImage], start: int) -> Progress | Notice | None:
        """Do one stage of encoding the pictures that end after `start`. Return None if all are ready."""
        needed = [image for image in pictures if image.end > start]
        for image in needed:
            image.encoding = image.encoding or self._encoding(image)
        encodings = list(dict.fromkeys(image.encoding for image in needed if image.encoding))
        if not (unfinished := [encoding for encoding in encodings if not encoding.tiles]):
            return None
        if not self._net:
            # It is put back only if it has not raised, so that the next picture tries again.
            conversion, self._conversion = self._conversion or _convert(self._stored, quantised=self._quantised), None
            if not isinstance(event := next(conversion), Vision):
                self._conversion = conversion
                return event
            self._net = event
        unfinished[0].advance()
        self._evict(encodings)
        return Progress("picture", sum(each.done for each in encodings), sum(each.stages for each in encodings))

    def _tokens(self, image: PromptImage) -> Iterator[Embedded]:
        size = self._size(image.picture, image.key)
        columns, rows = self._tokens_of_tile(size)
        count, identity = rows * columns, f"{self._stored.version} {self._quantised} {image.key}"
        # On several axes, all its tokens start from one position, and the text goes on after its longer side.
        positions = max(rows, columns) if self._on_axes else count
        for tile in range(self._tile_count(size)):
            for index in range(count):
                taken, (row, column) = min(index, positions), divmod(index, columns)
                yield Embedded(
                    f"{identity} {tile} {index}",
                    partial(image.vector, tile, index),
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

    def _encoding(self, image: PromptImage) -> ImageEncoding:
        from llmchat.core.engine.cpu.encoder import stages

        encoding = self._encodings.pop(image.key, None)
        if encoding is None or encoding.failed:
            tile_count = self._tile_count(self._size(image.picture, image.key))
            encoding = ImageEncoding(self._work(image.picture), 1 + tile_count * stages(self._stored.net))
        self._encodings[image.key] = encoding
        return encoding

    def _work(self, picture: Image) -> Generator[None, None, list[Floats]]:
        yield  # so that progress shows before the weights load
        embeddings: list[Floats] = []
        for tile in tiling.tiles(self._stored.net, picture):
            if embeddings:
                yield
            encoded = yield from self._encoder.encode(tile)
            embeddings.append(encoded / self._embedding_scale)  # undoes the forward pass's scale, which is for text
        return embeddings

    def _evict(self, in_use: Sequence[ImageEncoding]) -> None:
        """Drop old encodings. An unfinished one holds much memory, so it stays only while a prompt uses it."""
        size = 0
        for key, encoding in reversed(list(self._encodings.items())):
            size += sum(tile.nbytes for tile in encoding.tiles)
            if size > KEPT_BYTES or (not encoding.tiles and encoding not in in_use):
                del self._encodings[key]

    @cached_property
    def _stored(self) -> StoredVision:
        stored = StoredVision(self._source, self._width)
        if len(stored.net.deepstack) != self._deepstack_layers:
            raise LlmchatError(f"{self._source.path} is the vision encoder of another model. Get this model's own.")
        return stored

    @cached_property
    def _encoder(self) -> "Encoder":
        from llmchat.core.engine.cpu.encoder import Encoder

        assert self._net
        return Encoder(self._net, self._pool)


def _key(picture: Image) -> str:
    return hashlib.sha256(picture.data).hexdigest()
