"""SmolVLM's encoder of pictures, a SigLIP transformer: from a safetensors folder, or the mmproj file beside a GGUF."""

import os
import re
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from gguf import GGMLQuantizationType

from llmchat.core.weights.architectures import architecture
from llmchat.core.weights.checkpoint import MAX_HEAD_SIZE, MAX_HEADS, MAX_LAYERS, MAX_WIDTH, Checkpoint, Tensors
from llmchat.core.weights.config import Config, is_positive
from llmchat.core.weights.convert import FLOATS, KERNEL_TYPES, converted
from llmchat.core.weights.files import damaged, digest, read_object, unsupported
from llmchat.core.weights.gguf_file import read_header
from llmchat.core.weights.safetensors_file import read_entries, shards
from llmchat.core.weights.spec import Attention, Bytes, Floats, Matrix
from llmchat.core.weights.tensors import TensorFile, row_bytes

FAMILIES = ("idefics3", "smolvlm")
COLOURS = 3
BLOCK = 32  # the kernels take columns in blocks of this many
MAX_SIDE = 4096  # pixels
MAX_TILES = 6  # along a picture's side: the vocabulary has markers for no more
MAX_PATCHES = 128  # along a tile's side

_HALVES = [0.5] * COLOURS
_DEFAULTS = {  # transformers' own, which config.json leaves out
    "hidden_size": 1152,
    "intermediate_size": 3072,
    "num_hidden_layers": 12,
    "num_attention_heads": 16,
    "image_size": 224,
    "patch_size": 32,
    "layer_norm_eps": 1e-6,
}
_GGUF_KEYS = {
    "hidden_size": "embedding_length",
    "num_hidden_layers": "block_count",
    "num_attention_heads": "attention.head_count",
    "layer_norm_eps": "attention.layer_norm_epsilon",
    "scale_factor": "projector.scale_factor",
    "longest_edge": "preproc_image_size",
    **{key: key for key in ("image_size", "patch_size", "image_mean", "image_std")},
}
_GGUF_NAMES = {
    "model.vision_model.embeddings.patch_embedding": "v.patch_embd",
    "model.vision_model.embeddings.position_embedding": "v.position_embd",
    "model.vision_model.post_layernorm": "v.post_ln",
    "model.vision_model.encoder.layers": "v.blk",
    "model.connector.modality_projection.proj": "mm.model.fc",
    **{f"self_attn.{part}_proj": f"attn_{part}" for part in ("q", "k", "v", "out")},
    "layer_norm": "ln",
    "mlp.fc1": "ffn_up",
    "mlp.fc2": "ffn_down",
}
_THEIR_NAME = re.compile("|".join(map(re.escape, _GGUF_NAMES)))


@dataclass(frozen=True, eq=False)
class LayerNorm:
    weight: Floats
    bias: Floats


@dataclass(frozen=True, eq=False)
class Linear:
    matrix: Matrix
    bias: Floats


@dataclass(frozen=True, eq=False)
class VisionLayer:
    attention_norm: LayerNorm
    attention: Attention
    ffn_norm: LayerNorm
    up: Linear
    down: Linear


@dataclass(frozen=True, eq=False)
class Vision:
    """A picture is cut into square tiles, and a tile into patches. A square of patches makes one token."""

    longest_side: int | None  # a picture is scaled to this before it is cut; with None, it is one tile
    tile: int  # pixels along a side, as is the next
    patch: int
    merged: int  # patches along a token's side
    mean: Floats  # of each colour, from 0 to 1
    deviation: Floats
    patches: Linear  # its columns go by colour, then row, then column
    positions: Floats  # a row for each patch
    layers: tuple[VisionLayer, ...]
    output_norm: LayerNorm
    projection: Matrix
    norm_epsilon: float
    identity: str

    @property
    def tokens(self) -> int:
        """Of one tile."""
        return (self.tile // self.patch // self.merged) ** 2


def find_vision(model: Path) -> Path | None:
    """Where the encoder is, if the model has one that we can run."""
    if os.path.isdir(model):
        return model if read_object(model / "config.json").get("model_type") in FAMILIES else None
    # A folder may hold many models, so their names have to agree, unless the encoder's says nothing.
    found = sorted(model.parent.glob("*mmproj*.gguf"), key=lambda path: "q8" not in path.name.lower())  # the faster
    named = [path for path in found if _bare_name(path) == _bare_name(model)]
    unnamed = [path for path in found if _bare_name(path) in ("", "model")]
    return next(iter(named + unnamed), None)


def _bare_name(path: Path) -> str:
    words = re.split(r"[-.]", path.stem.lower())
    return "-".join(word for word in words if not re.fullmatch(r"mmproj|ud|b?f(16|32)|i?q\d\w*", word))


def load_vision(path: Path, width: int, *, quantised: bool) -> Vision:
    """`width` is that of the text model's embeddings. Only safetensors are `quantised`, and then to Q8_0."""
    checkpoint = _read_folder(path) if os.path.isdir(path) else _read_gguf(path)
    config, tensors = checkpoint.config, Tensors(checkpoint)
    size, heads = config.count("hidden_size", high=MAX_WIDTH), config.count("num_attention_heads", high=MAX_HEADS)
    tile, patch = config.count("image_size", high=MAX_SIDE), config.count("patch_size", high=MAX_SIDE)
    merged, side, head_size = config.count("scale_factor", 2), tile // patch, size // heads
    if size % BLOCK or size % (8 * heads) or head_size > MAX_HEAD_SIZE or not 0 < side <= MAX_PATCHES or side % merged:
        raise damaged(path, "the sizes of its encoder of pictures do not fit together")
    quantised = quantised and not checkpoint.from_gguf

    def runnable(matrix: Matrix) -> Matrix:
        is_converted = matrix.kind.name not in KERNEL_TYPES or (quantised and matrix.kind.name in FLOATS)
        return converted(matrix, GGMLQuantizationType.Q8_0) if is_converted else matrix

    def norm(name: str) -> LayerNorm:
        return LayerNorm(tensors.vector(f"{name}.weight", size), tensors.vector(f"{name}.bias", size))

    def linear(name: str, rows: int, columns: int) -> Linear:
        matrix = _in_whole_blocks(tensors.matrix(f"{name}.weight", rows, columns))
        return Linear(runnable(matrix), np.pad(tensors.vector(f"{name}.bias", rows), (0, matrix.rows - rows)))

    layers = []
    for index in range(config.count("num_hidden_layers", high=MAX_LAYERS)):
        tensors.prefix = f"v.blk.{index}."
        q, k, v, out = (linear(f"attn_{part}", size, size) for part in ("q", "k", "v", "out"))
        attention = Attention(
            q.matrix, k.matrix, v.matrix, out.matrix, heads, heads, head_size, head_size**-0.5, rope=None,
            qkv_bias=np.concatenate([q.bias, k.bias, v.bias]), output_bias=out.bias,
        )  # fmt: skip
        up, down = "ffn_up", "ffn_down"
        if (first := tensors.left.get(f"{tensors.prefix}{up}.weight")) and first.columns != size:
            up, down = down, up  # as llama.cpp's converter once named them
        inner = first.rows * first.columns // size if first else size
        layers.append(
            VisionLayer(norm("ln1"), attention, norm("ln2"), linear(up, inner, size), linear(down, size, inner))
        )
    tensors.prefix = ""

    filters = tensors.floats("v.patch_embd.weight", size * COLOURS * patch, patch).reshape(size, -1)
    patches = Matrix(GGMLQuantizationType.F32, *filters.shape, lambda start, stop: filters[start:stop].view(np.uint8))
    mean = config.items("image_mean", COLOURS, lambda each: each == 0 or is_positive(each), _HALVES)
    deviation = config.items("image_std", COLOURS, is_positive, _HALVES)
    vision = Vision(
        config.count("longest_edge", high=MAX_TILES * tile) if config.get("longest_edge") else None,
        tile,
        patch,
        merged,
        np.array(mean, np.float32),
        np.array(deviation, np.float32),
        Linear(_in_whole_blocks(patches), tensors.vector("v.patch_embd.bias", size)),
        tensors.floats("v.position_embd.weight", side**2, size),
        tuple(layers),
        norm("v.post_ln"),
        runnable(tensors.matrix("mm.model.fc.weight", width, size * merged**2)),
        config.number("layer_norm_eps"),
        digest(checkpoint.version, sorted(config.values.items()), quantised),
    )
    tensors.finish()
    return vision


def _in_whole_blocks(matrix: Matrix) -> Matrix:
    """With zeros added below and to the right. Only the float types can have columns to add."""
    rows, columns = (count + -count % BLOCK for count in (matrix.rows, matrix.columns))

    def read(start: int, stop: int) -> Bytes:
        stored = matrix.read(min(start, matrix.rows), min(stop, matrix.rows))
        return np.pad(stored, ((0, stop - start - len(stored)), (0, row_bytes(matrix.kind, columns) - stored.shape[1])))

    is_whole = (rows, columns) == (matrix.rows, matrix.columns)
    return matrix if is_whole else replace(matrix, rows=rows, columns=columns, read=read)


def _read_folder(folder: Path) -> Checkpoint:
    whole = Config(read_object(folder / "config.json"), folder / "config.json")
    steps = Config(read_object(folder / "preprocessor_config.json"), folder / "preprocessor_config.json")
    values = _DEFAULTS | whole.table("vision_config") | {key: steps.get(key) for key in ("image_mean", "image_std")}
    values["scale_factor"] = whole.get("scale_factor")
    values["longest_edge"] = (
        None if steps.get("do_image_splitting") is False else steps.table("size").get("longest_edge")
    )
    if (activation := values.get("hidden_act")) not in (None, "gelu_pytorch_tanh"):
        raise unsupported(folder, f"the activation {str(activation)[:80]!r} for pictures")
    tensors, spellings, versions = {}, {}, []
    for path in shards(folder):
        file = TensorFile(path)
        entries = (
            entry for entry in read_entries(path) if entry.name.startswith(("model.vision_model.", "model.connector."))
        )
        for name, matrix in file.matrices(entries).items():
            ours = _THEIR_NAME.sub(lambda found: _GGUF_NAMES[found[0]], name)
            tensors[ours], spellings[ours] = matrix, name
        versions.append(file.version)
    config = Config(values, whole.path)
    return Checkpoint(
        folder, architecture("llama", folder), config, tensors, spellings, digest(versions), from_gguf=False
    )


def _read_gguf(path: Path) -> Checkpoint:
    header, file = read_header(path), TensorFile(path)
    if (kind := header.metadata.get("clip.projector_type")) not in FAMILIES:
        raise unsupported(path, f"an encoder of pictures of the type {str(kind)[:80]!r}")
    spellings = {ours: f"clip.vision.{theirs}" for ours, theirs in _GGUF_KEYS.items()}
    config = Config({ours: header.metadata.get(theirs) for ours, theirs in spellings.items()}, path, spellings)
    tensors = file.matrices(header.entries)
    return Checkpoint(path, architecture("llama", path), config, tensors, {}, digest(file.version), from_gguf=True)
