"""What a GGUF file or a safetensors folder holds, in common terms, and taking its tensors with their shapes checked."""

from dataclasses import dataclass, field
from itertools import accumulate
from pathlib import Path

import numpy as np

from llmchat.core.weights.architectures import Architecture
from llmchat.core.weights.config import Config
from llmchat.core.weights.files import damaged, unsupported
from llmchat.core.weights.rows import slice_rows
from llmchat.core.weights.spec import Floats, Matrix, Norm

MAX_LAYERS = 1024
MAX_HEADS = 1024
MAX_HEAD_SIZE = 512
MAX_WIDTH = 2**18
MAX_EXPERTS = 1024
MAX_CHOSEN = 32  # experts for one token
MAX_TAPS = 16  # tokens that a convolution reaches over


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    architecture: Architecture
    config: Config
    tensors: dict[str, Matrix]  # under their GGUF names
    spellings: dict[str, str]  # what the files call a tensor, for messages
    version: str  # changes with the tensor files
    from_gguf: bool  # its converters reorder some rows, and add the norms' offset
    mtp: dict[str, Matrix] = field(default_factory=dict)  # a multi-token prediction block's, as layer 0


class Tensors:
    """The tensors of a checkpoint that have not been taken yet. Names are given without the layer's `prefix`."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self.checkpoint, self.path, self.family = checkpoint, checkpoint.path, checkpoint.architecture
        self.prefix = ""
        self.left = dict(checkpoint.tensors)

    def __contains__(self, name: str) -> bool:
        return self.prefix + name in self.left

    def matrix(self, name: str, rows: int | None, columns: int) -> Matrix:
        """Take a matrix, and raise unless it has this shape. With `rows` None, any number will do."""
        if name not in self:
            raise damaged(self.path, f"the tensor {self._spelled(name)} is missing")
        found = self.left.pop(self.prefix + name)
        if (found.rows, found.columns) != (rows or found.rows, columns):
            sizes = f"{found.rows} x {found.columns}, not {rows or found.rows} x {columns}"
            raise damaged(self.path, f"the tensor {self._spelled(name)} is {sizes}")
        return found

    def side_by_side(self, rows: dict[str, int], columns: int, *, fused: str | None) -> list[Matrix]:
        """Take matrices that have the same input. Some files store them as one, under the name `fused`."""
        if fused is None or fused not in self:
            return [self.matrix(name, count, columns) for name, count in rows.items()]
        *firsts, total = accumulate(rows.values(), initial=0)
        whole = self.matrix(fused, total, columns)
        return [slice_rows(whole, first, count) for first, count in zip(firsts, rows.values(), strict=True)]

    def floats(self, name: str, rows: int, columns: int) -> Floats:
        with np.errstate(all="ignore"):
            return self.finite(name, self.matrix(name, rows, columns).floats(0, rows))

    def finite(self, name: str, values: Floats) -> Floats:
        if not np.isfinite(values).all():
            raise damaged(self.path, f"the tensor {self._spelled(name)} holds values that are not numbers")
        return values

    def vector(self, name: str, size: int) -> Floats:
        return self.floats(name, 1, size).reshape(size)

    def norm(self, name: str, size: int) -> Norm:
        return self.norm_of(self.norm_weight(name, size))

    def norm_of(self, weight: Floats) -> Norm:
        """Make an RMSNorm with the model's epsilon."""
        return Norm(weight, self.checkpoint.config.number("rms_norm_eps"))

    def norm_weight(self, name: str, size: int) -> Floats:
        offset = 0 if self.checkpoint.from_gguf else self.family.norm_offset
        return self.vector(name, size) + np.float32(offset)

    def layer_norm(self, name: str, size: int, epsilon: float) -> Norm:
        return Norm(self.vector(f"{name}.weight", size), epsilon, self.vector(f"{name}.bias", size))

    def discard(self, *names: str) -> None:
        for name in names:
            self.left.pop(self.prefix + name, None)

    def finish(self) -> None:
        """Raise if a tensor is left over, since ignoring one that we do not know would give wrong replies."""
        if self.left:
            raise unsupported(self.path, f"the tensor {self._spelled(next(iter(self.left)))}")

    def _spelled(self, name: str) -> str:
        whole = self.prefix + name
        return repr(self.checkpoint.spellings.get(whole, whole)[:200])
