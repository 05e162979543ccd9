"""Each family's encoder, put together from its parts. The kernels rely on the sizes that are checked here."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
from gguf import GGMLQuantizationType

from llmchat.core.weights.checkpoint import Checkpoint
from llmchat.core.weights.config import is_positive
from llmchat.core.weights.convert import BLOCK, FLOATS, converted
from llmchat.core.weights.rows import alternating, slice_rows, transposed
from llmchat.core.weights.spec import Bytes, Floats, Matrix
from llmchat.core.weights.vision.families import GEMMA3, GEMMA4, GEMMA4_UNIFIED, QWEN, SMOLVLM
from llmchat.core.weights.vision.parts import Parts
from llmchat.core.weights.vision.spec import COLOURS, Bounded, DeepStack, Filling, Square, Tiled, Vision

MAX_SIDE = 4096  # of a square tile, in pixels
MAX_PATCH = 32  # likewise
MAX_PATCHES = 128  # along a square tile's side
MAX_MERGED = 4  # patches along a token's side
MAX_TILES = 6  # along a picture's side: the vocabulary has markers for no more
GEMMA_TOKENS = 280  # they see each other, so they have to fit in one pass of the text model
QWEN_TOKENS = 1024  # its own limit is 16 times that, and the time for attention grows with the square
ROW, COLUMN = 1, 2  # as axes of RoPE
QWEN_EPSILON, TORCH_EPSILON = 1e-6, 1e-5  # of the LayerNorms for which a config has none


def assemble_vision(checkpoint: Checkpoint, family: str, text_width: int) -> Vision:
    parts = Parts(checkpoint)
    parts.require(text_width % BLOCK == 0)
    vision = _FAMILIES[family](parts, text_width, parts.config.count("patch_size", high=MAX_PATCH))
    parts.finish()
    return vision


def _siglip(parts: Parts, patch: int, side: int, merged: int) -> Vision:
    width, epsilon, along = parts.width, parts.config.number("layer_norm_eps"), side // patch
    parts.require(0 < along <= MAX_PATCHES and 0 < merged <= along and along % merged == 0)
    return Vision(
        Square(side),
        patch,
        *_stated_colours(parts),
        patches=parts.linear("v.patch_embd", width, COLOURS * patch**2, biased=True),
        position_grid=parts.floats("v.position_embd.weight", along**2, width).reshape(along, along, width),
        layers=tuple(parts.plain_layer(prefix, epsilon) for prefix in parts.each_layer()),
        output_norm=parts.layer_norm("v.post_ln", width, epsilon),
        merged=merged,
    )


def _smolvlm(parts: Parts, text_width: int, patch: int) -> Vision:
    config = parts.config
    side, merged = config.count("image_size", high=MAX_SIDE), config.count("scale_factor", high=MAX_PATCHES)
    longest_side = config.count("longest_edge", high=MAX_TILES * side) if config.get("longest_edge") else None
    return replace(
        _siglip(parts, patch, side, merged),
        sizing=Tiled(side, longest_side),
        projections=(parts.linear("mm.model.fc", text_width, parts.width * merged**2, biased=False),),
    )


def _gemma3(parts: Parts, text_width: int, patch: int) -> Vision:
    config, width = parts.config, parts.width
    side = config.count("image_size", high=MAX_SIDE)
    merged = config.count("scale_factor", side // patch // math.isqrt(config.count("mm_tokens_per_image")))
    siglip = _siglip(parts, patch, side, merged)
    parts.require((side // siglip.token_side) ** 2 <= GEMMA_TOKENS)
    stored = parts.matrix("mm.input_projection.weight", width, text_width)
    matrix = transposed(stored if stored.kind.name in FLOATS else converted(stored, GGMLQuantizationType.F32))
    return replace(
        siglip,
        averaged=True,
        token_norm=parts.rms_norm("mm.soft_emb_norm", width),
        projections=(parts.linear("mm.input_projection", text_width, width, biased=False, matrix=matrix),),
    )


def _gemma4(parts: Parts, text_width: int, patch: int) -> Vision:
    width, merged, sizing = parts.width, parts.config.count("scale_factor", high=MAX_MERGED), _gemma4_sizing(parts)
    rope, scale, shift = parts.rope(COLUMN, ROW), np.ones(width, np.float32), None
    if "v.std_scale" in parts:
        scale = parts.vector("v.std_scale", width)
        with np.errstate(all="ignore"):  # damage is reported from the result
            shift = -parts.vector("v.std_bias", width) * scale
    with np.errstate(all="ignore"):
        scale = scale * np.float32(math.sqrt(width))
    return Vision(
        sizing,
        patch,
        *_colours(0.5, 0.5),
        patches=parts.linear("v.patch_embd", width, COLOURS * patch**2, biased=False),
        colours_last=not parts.checkpoint.from_gguf,
        position_axes=_position_axes(parts, sizing.most_tokens * merged, alternate=False),
        layers=tuple(parts.gemma4_layer(prefix, rope) for prefix in parts.each_layer()),
        merged=merged,
        averaged=True,
        token_scale=scale,
        token_shift=shift,
        token_norm=parts.rms_norm(None, width),
        projections=(parts.linear("mm.input_projection", text_width, width, biased=False),),
    )


def _gemma4_unified(parts: Parts, text_width: int, patch: int) -> Vision:
    """Build the unified Gemma 4's encoder, which has no layers and takes all the pixels of a token as one patch."""
    width, sizing, from_gguf = parts.width, _gemma4_sizing(parts), parts.checkpoint.from_gguf
    patch *= parts.config.count("scale_factor", high=MAX_MERGED)
    columns = COLOURS * patch**2
    parts.require(columns % BLOCK == 0)
    return Vision(
        sizing,
        patch,
        *_colours(0.0, 1.0),
        pixel_norm=parts.layer_norm("v.patch_norm.1", columns, TORCH_EPSILON),
        patches=parts.linear("v.patch_embd", width, columns, biased=True),
        colours_last=not from_gguf,
        patch_norm=parts.layer_norm("v.patch_norm.2", width, TORCH_EPSILON),
        position_axes=_position_axes(parts, sizing.most_tokens, alternate=not from_gguf),
        position_norm=parts.layer_norm("v.patch_norm.3", width, TORCH_EPSILON),
        token_norm=parts.rms_norm(None, width),
        projections=(parts.linear("mm.input_projection", text_width, width, biased=False),),
    )


def _qwen(parts: Parts, text_width: int, patch: int) -> Vision:
    config, width, rope = parts.config, parts.width, parts.rope(ROW, COLUMN)
    merged = config.count("scale_factor", high=MAX_MERGED)
    token_pixels, token_width = (patch * merged) ** 2, width * merged**2
    most_pixels = max(token_pixels, min(config.count("longest_edge"), QWEN_TOKENS * token_pixels))
    table = parts.left.get("v.position_embd.weight")
    along = math.isqrt(table.rows) if table else 1
    return Vision(
        Bounded(min(config.count("shortest_edge"), most_pixels), most_pixels),
        patch,
        *_stated_colours(parts),
        patches=parts.linear("v.patch_embd", width, COLOURS * patch**2, biased=True, matrix=_one_frame(parts, patch)),
        position_grid=parts.floats("v.position_embd.weight", along**2, width).reshape(along, along, width),
        layers=tuple(parts.plain_layer(prefix, QWEN_EPSILON, rope) for prefix in parts.each_layer()),
        output_norm=parts.layer_norm("v.post_ln", width, QWEN_EPSILON),
        merged=merged,
        projections=(
            parts.linear("mm.0", token_width, token_width, biased=True),
            parts.linear("mm.2", text_width, token_width, biased=True),
        ),
        deepstack=tuple(_deepstack(parts, token_width, text_width)),
    )


def _deepstack(parts: Parts, token_width: int, text_width: int) -> Iterator[DeepStack]:
    """Take Qwen3-VL's inner mergers. An mmproj file numbers them by their layers, and other files in a list's order."""
    listed = parts.config.checked("deepstack_visual_indexes", [], "a list", lambda value: isinstance(value, list))
    for layer in range(len(parts.each_layer())):
        names = [f"v.deepstack.{layer}", *([f"v.deepstack_merger.{listed.index(layer)}"] if layer in listed else [])]
        if name := next((name for name in names if f"{name}.norm.weight" in parts), None):
            first = parts.linear(f"{name}.fc1", token_width, token_width, biased=True)
            second = parts.linear(f"{name}.fc2", text_width, token_width, biased=True)
            yield DeepStack(layer, parts.layer_norm(f"{name}.norm", token_width, QWEN_EPSILON), (first, second))


def _one_frame(parts: Parts, patch: int) -> Matrix:
    """Sum Qwen's patch filters for two video frames, since a picture is given as both."""
    name, rows, columns = "v.patch_embd.weight", parts.width, COLOURS * patch**2
    if f"{name}.1" in parts:
        frames = [parts.shaped(each, rows, columns) for each in (name, f"{name}.1")]
    else:
        frames = [parts.shaped(name, rows, 2 * columns)]

    def read(start: int, stop: int) -> Bytes:
        by_colour = [frame.floats(start, stop).reshape(stop - start, COLOURS, -1, patch**2) for frame in frames]
        with np.errstate(all="ignore"):  # damage is reported from the result
            both: Floats = np.concatenate(by_colour, axis=2).sum(axis=2)
        return both.reshape(stop - start, columns).view(np.uint8)

    return Matrix(GGMLQuantizationType.F32, rows, columns, read)


def _gemma4_sizing(parts: Parts) -> Filling:
    return Filling(min(parts.config.count("max_soft_tokens"), GEMMA_TOKENS))


def _position_axes(parts: Parts, count: int, *, alternate: bool) -> Floats:
    """Take the first `count` position rows of each axis. The axes' rows follow each other, or `alternate`."""
    name = "v.position_embd.weight"
    table = parts.matrix(name, None, parts.width)
    half = table.rows // 2
    parts.require(table.rows % 2 == 0 and count <= half)
    axes = alternating(table, 1) if alternate else (slice_rows(table, 0, half), slice_rows(table, half, half))
    with np.errstate(all="ignore"):
        return parts.finite(name, np.stack([axis.floats(0, count) for axis in axes]))


def _colours(mean: float, deviation: float) -> tuple[Floats, Floats]:
    return np.full(COLOURS, mean, np.float32), np.full(COLOURS, deviation, np.float32)


def _stated_colours(parts: Parts) -> tuple[Floats, Floats]:
    halves = [0.5] * COLOURS
    mean = parts.config.items("image_mean", COLOURS, lambda each: each == 0 or is_positive(each), halves)
    deviation = parts.config.items("image_std", COLOURS, is_positive, halves)
    return np.array(mean, np.float32), np.array(deviation, np.float32)


_FAMILIES: dict[str, Callable[[Parts, int, int], Vision]] = {
    SMOLVLM: _smolvlm,
    GEMMA3: _gemma3,
    GEMMA4: _gemma4,
    GEMMA4_UNIFIED: _gemma4_unified,
    QWEN: _qwen,
}
