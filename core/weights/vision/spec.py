"""An encoder of pictures as the engine sees it. Every family is read into these values.

A picture is scaled to one or more tiles, and a tile is cut into patches. A square of patches makes one token.
"""

from dataclasses import dataclass

from llmchat.core.weights.spec import Attention, FeedForward, Floats, Linear, Norm

COLOURS = 3


@dataclass(frozen=True)
class Tiled:
    """The picture is cut into square tiles, and one more shows all of it."""

    side: int  # of a tile, in pixels
    longest_side: int | None  # the picture is scaled to this before it is cut; with None, there is only the last tile


@dataclass(frozen=True)
class Square:
    side: int  # the picture is stretched to this many pixels


@dataclass(frozen=True)
class Filling:
    """The picture keeps its shape, and is scaled up or down to as many tokens as it may have."""

    most_tokens: int


@dataclass(frozen=True)
class Bounded:
    """The picture keeps its shape, and its size too unless that is outside these limits."""

    least_pixels: int
    most_pixels: int


Sizing = Tiled | Square | Filling | Bounded


@dataclass(frozen=True, eq=False)
class VisionLayer:
    attention_norm: Norm
    attention: Attention
    ffn_norm: Norm
    ffn: FeedForward
    post_attention_norm: Norm | None = None  # before the residual add
    post_ffn_norm: Norm | None = None


@dataclass(frozen=True, eq=False)
class DeepStack:
    """Qwen3-VL also projects the patches after some inner layers, into vectors for the text model's first layers."""

    after_layer: int
    token_norm: Norm
    projections: tuple[Linear, ...]


@dataclass(frozen=True, eq=False)
class Vision:
    """A vision encoder. The fields are in the order of their use."""

    sizing: Sizing
    patch: int  # pixels along a patch's side
    mean: Floats  # of each colour, from 0 to 1
    deviation: Floats
    patches: Linear  # its columns go by colour, then row, then column
    colours_last: bool = False  # or by row, then column, then colour
    pixel_norm: Norm | None = None  # before `patches`
    patch_norm: Norm | None = None  # and after
    position_grid: Floats | None = None  # (side, side, width), stretched over the tile
    position_axes: Floats | None = None  # or (2, count, width): a row for the patch's column, plus one for its row
    position_norm: Norm | None = None
    layers: tuple[VisionLayer, ...] = ()
    output_norm: Norm | None = None
    merged: int = 1  # patches along a token's side
    averaged: bool = False  # a token is their mean; otherwise they stand end to end
    token_scale: Floats | None = None  # the token becomes token * scale + shift
    token_shift: Floats | None = None
    token_norm: Norm | None = None
    projections: tuple[Linear, ...] = ()  # to the text model's width, with the exact GELU between them
    deepstack: tuple[DeepStack, ...] = ()  # their vectors follow a token's embedding, end to end

    @property
    def token_side(self) -> int:
        """In pixels."""
        return self.patch * self.merged
