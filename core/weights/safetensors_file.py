"""The header of a safetensors file, and which such files make up a model folder."""

import math
import os
import re
from pathlib import Path
from typing import Any

from gguf import GGML_QUANT_SIZES, GGMLQuantizationType

from llmchat.core.errors import LlmchatError
from llmchat.core.weights.files import (
    MAX_JSON_BYTES,
    MAX_TENSORS,
    cut_short,
    damaged,
    opened,
    parse_object,
    read_object,
)
from llmchat.core.weights.gguf_file import TensorEntry

SINGLE, INDEX = "model.safetensors", "model.safetensors.index.json"
FLOATS = {"F32": GGMLQuantizationType.F32, "F16": GGMLQuantizationType.F16, "BF16": GGMLQuantizationType.BF16}
RAW = GGMLQuantizationType.I8  # stands for bytes that only make sense together with another tensor
MXFP4_PARTS = ("_proj_blocks", "_proj_scales")  # of gpt-oss's experts
MAX_RANK = 8
LENGTH_BYTES = 8


def read_entries(path: Path, ignored: re.Pattern[str] | None = None, *, fp8: bool = False) -> list[TensorEntry]:
    """Read the header: a 64-bit length, and that much JSON. Tensors that are `ignored` may be of any type."""
    with opened(path) as data:
        start = LENGTH_BYTES + int.from_bytes(data[:LENGTH_BYTES], "little")
        if data[LENGTH_BYTES : LENGTH_BYTES + 1] not in (b"{", b""):
            raise damaged(path, "it is not a safetensors file")
        if start > len(data):
            raise cut_short(path)
        if start > MAX_JSON_BYTES:
            raise damaged(path, f"its header is larger than {MAX_JSON_BYTES >> 20} MiB")
        table = parse_object(data[LENGTH_BYTES:start], path)
    table.pop("__metadata__", None)
    if len(table) > MAX_TENSORS:
        raise damaged(path, f"it declares {len(table):,} tensors, and the limit is {MAX_TENSORS:,}")
    types = FLOATS | {"F8_E4M3": RAW} if fp8 else FLOATS
    return [
        _entry(name, claim, {"U8": RAW} if name.endswith(MXFP4_PARTS) else types, start, path)
        for name, claim in table.items()
        if not (ignored and ignored.match(name))
    ]


def _entry(name: str, claim: Any, types: dict[str, GGMLQuantizationType], start: int, path: Path) -> TensorEntry:
    match claim:
        case {"dtype": str(kind)} if kind not in types:
            raise LlmchatError(
                f"{path} holds tensors of the type {kind[:20]!r}. Get the F32, F16 or BF16 model, or a GGUF of it."
            )
        case {"dtype": str(kind), "shape": [*shape], "data_offsets": [begin, end]} if len(shape) <= MAX_RANK:
            _, size = GGML_QUANT_SIZES[types[kind]]
            sound = all(type(value) is int and 0 <= value < 2**63 for value in (*shape, begin, end))
            if sound and end - begin == math.prod(shape) * size:
                return TensorEntry(name, tuple(shape), types[kind], start + begin, raw=types[kind] == RAW)
    raise damaged(path, f"the shape and the offsets of the tensor {name[:200]!r} do not agree")


def shards(folder: Path) -> list[Path]:
    """Return the files that a complete model has in this folder. Some may be missing."""
    if os.path.exists(folder / SINGLE) or not os.path.exists(folder / INDEX):
        return [folder / SINGLE]
    files = read_object(folder / INDEX).get("weight_map")
    if not isinstance(files, dict) or not files or not all(map(_is_file_name, files.values())):
        raise damaged(folder / INDEX, "weight_map does not name safetensors files in the same folder")
    return [folder / name for name in sorted(set(files.values()))]


def _is_file_name(name: object) -> bool:
    return isinstance(name, str) and re.fullmatch(r"[\w. +-]{1,100}\.safetensors", name) is not None
