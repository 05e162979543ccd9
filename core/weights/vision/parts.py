"""Taking the parts that encoders are made of from a checkpoint, each with its sizes checked."""

from dataclasses import replace

import numpy as np

from llmchat.core.weights.checkpoint import MAX_HEAD_SIZE, MAX_HEADS, MAX_LAYERS, Checkpoint, Tensors
from llmchat.core.weights.convert import BLOCK
from llmchat.core.weights.files import damaged, unsupported
from llmchat.core.weights.rows import slice_rows, stacked
from llmchat.core.weights.spec import Attention, Bytes, FeedForward, Floats, Limits, Linear, Matrix, Norm, Rope
from llmchat.core.weights.tensors import row_bytes
from llmchat.core.weights.vision.spec import VisionLayer

MAX_WIDTH = 2**13
LARGEST = float(np.finfo(np.float32).max)


class Parts(Tensors):
    def __init__(self, checkpoint: Checkpoint) -> None:
        super().__init__(checkpoint)
        self.config = checkpoint.config
        self.width = self.config.count("hidden_size", high=MAX_WIDTH)
        self.require(self.width % BLOCK == 0)

    def require(self, sizes_fit: bool) -> None:
        if not sizes_fit:
            raise damaged(self.path, "the sizes of its encoder of pictures do not fit together")

    def rms_norm(self, name: str | None, size: int) -> Norm:
        """Take an RMSNorm. One without a name has no weights."""
        weight = self.norm_weight(f"{name}.weight", size) if name else np.ones(size, np.float32)
        return Norm(weight, self.config.number("layer_norm_eps"))

    def shaped(self, name: str, rows: int, columns: int) -> Matrix:
        """Take a tensor of this many numbers as a matrix, in however many dimensions the file has them."""
        stored = self.left.get(self.prefix + name)
        if stored is None or columns % stored.columns:
            return self.matrix(name, rows, columns)
        each = columns // stored.columns  # of its rows make one of ours
        whole = self.matrix(name, rows * each, stored.columns)

        def read(start: int, stop: int) -> Bytes:
            return whole.read(start * each, stop * each).reshape(stop - start, row_bytes(whole.kind, columns))

        return Matrix(whole.kind, rows, columns, read)

    def linear(self, name: str, rows: int, columns: int, *, biased: bool, matrix: Matrix | None = None) -> Linear:
        """Take a linear layer, padded with zeros to whole blocks of rows and columns."""
        matrix = _in_whole_blocks(matrix or self.shaped(f"{name}.weight", rows, columns))
        bias = np.pad(self.vector(f"{name}.bias", rows), (0, matrix.rows - rows)) if biased else None
        return Linear(matrix, bias, self._limits(f"{name}.input"), self._limits(f"{name}.output"))

    def heads(self) -> tuple[int, int]:
        """Return the number of heads and their size."""
        heads = self.config.count("num_attention_heads", high=MAX_HEADS)
        self.require(self.width % (8 * heads) == 0 and self.width // heads <= MAX_HEAD_SIZE)
        return heads, self.width // heads

    def rope(self, first_axis: int, second_axis: int) -> Rope:
        """Return a RoPE in which half of a head's pairs turn with each of the two axes."""
        pairs = self.heads()[1] // 4
        frequencies = self.config.number("rope_theta") ** -(np.arange(pairs) / pairs)
        return Rope(np.tile(frequencies, 2), neighbours=False, axes=(first_axis,) * pairs + (second_axis,) * pairs)

    def each_layer(self) -> list[str]:
        """Return the prefix of each layer's tensors."""
        if (activation := self.config.get("hidden_act")) not in (None, "gelu_pytorch_tanh"):
            raise unsupported(self.path, f"the activation {str(activation)[:80]!r} for pictures")
        return [f"v.blk.{index}." for index in range(self.config.count("num_hidden_layers", high=MAX_LAYERS))]

    def plain_layer(self, prefix: str, epsilon: float, rope: Rope | None = None) -> VisionLayer:
        """Take a plain vision transformer's layer: LayerNorm, biases everywhere, and no gate."""
        width, (heads, head_size) = self.width, self.heads()
        if f"{prefix}attn_qkv.weight" in self:
            fused = self.linear(f"{prefix}attn_qkv", 3 * width, width, biased=True)
            assert fused.bias is not None
            q, k, v = (
                Linear(slice_rows(fused.matrix, first, width), fused.bias[first : first + width])
                for first in range(0, 3 * width, width)
            )
        else:
            q, k, v = (self.linear(f"{prefix}attn_{part}", width, width, biased=True) for part in "qkv")
        up, down = f"{prefix}ffn_up", f"{prefix}ffn_down"
        inner = self._inner_width(up)
        if f"{up}.weight" in self and self.left[f"{up}.weight"].columns != width:
            up, down = down, up  # as llama.cpp's converter once named them
        out = self.linear(f"{prefix}attn_out", width, width, biased=True)
        return VisionLayer(
            attention_norm=self.layer_norm(f"{prefix}ln1", width, epsilon),
            attention=Attention(q, k, v, out, heads, heads, head_size, head_size**-0.5, rope, two_way=True),
            ffn_norm=self.layer_norm(f"{prefix}ln2", width, epsilon),
            ffn=FeedForward(
                None, self.linear(up, inner, width, biased=True), self.linear(down, width, inner, biased=True)
            ),
        )

    def gemma4_layer(self, prefix: str, rope: Rope) -> VisionLayer:
        """Take a Gemma 4 layer: RMSNorm before and after each part and on each head, no biases, and a gate."""
        width, (heads, head_size) = self.width, self.heads()
        inner = self._inner_width(f"{prefix}ffn_up")
        q, k, v, out = (self.linear(f"{prefix}attn_{part}", width, width, biased=False) for part in (*"qkv", "out"))
        q_norm, k_norm = (self.rms_norm(f"{prefix}attn_{part}_norm", head_size) for part in "qk")
        attention = Attention(
            query=replace(q, matrix=_rows_in_pairs(q.matrix, head_size)),
            key=replace(k, matrix=_rows_in_pairs(k.matrix, head_size)),
            value=v,
            output=out,
            heads=heads,
            kv_heads=heads,
            head_size=head_size,
            scale=1.0,
            rope=rope,
            query_norm=replace(q_norm, weight=_in_pairs(q_norm.weight)),
            key_norm=replace(k_norm, weight=_in_pairs(k_norm.weight)),
            value_norm=self.rms_norm(None, head_size),
            two_way=True,
        )
        gate, up = (self.linear(f"{prefix}ffn_{part}", inner, width, biased=False) for part in ("gate", "up"))
        return VisionLayer(
            attention_norm=self.rms_norm(f"{prefix}ln1", width),
            attention=attention,
            ffn_norm=self.rms_norm(f"{prefix}ln2", width),
            ffn=FeedForward(gate, up, self.linear(f"{prefix}ffn_down", width, inner, biased=False)),
            post_attention_norm=self.rms_norm(f"{prefix}attn_post_norm", width),
            post_ffn_norm=self.rms_norm(f"{prefix}ffn_post_norm", width),
        )

    def _inner_width(self, name: str) -> int:
        """Read the MLP's width from its tensor, since not all of ollama's files state it."""
        matrix = self.left.get(f"{name}.weight")
        return max(1, matrix.rows * matrix.columns // self.width) if matrix else self.width

    def _limits(self, name: str) -> Limits | None:
        """Take the limits to which Gemma 4's smaller models clip a product's input or output. They may be infinite."""
        if f"{name}_min" not in self:
            return None
        low, high = (float(self.matrix(f"{name}_{end}", 1, 1).floats(0, 1)[0, 0]) for end in ("min", "max"))
        if not low <= high:
            raise damaged(self.path, f"the limits of {name} are {low} and {high}")
        return max(low, -LARGEST), min(high, LARGEST)


# Gemma 4 turns each half of a head by itself, and the kernel turns the first half against the second. Exchanging the
# two middle quarters makes the same pairs. Queries and keys change alike, so the scores stay as they are.
_QUARTERS = (0, 2, 1, 3)


def _in_pairs(weight: Floats) -> Floats:
    return weight.reshape(4, -1)[list(_QUARTERS)].reshape(-1)


def _rows_in_pairs(matrix: Matrix, head_size: int) -> Matrix:
    run, heads = head_size // 4, range(0, matrix.rows, head_size)
    return stacked([slice_rows(matrix, head + quarter * run, run) for head in heads for quarter in _QUARTERS])


def _in_whole_blocks(matrix: Matrix) -> Matrix:
    """Pad a matrix with zeros to whole blocks. Only the float types can lack columns."""
    rows, columns = (count + -count % BLOCK for count in (matrix.rows, matrix.columns))
    if (rows, columns) == (matrix.rows, matrix.columns):
        return matrix

    def read(start: int, stop: int) -> Bytes:
        stored = matrix.read(min(start, matrix.rows), min(stop, matrix.rows))
        return np.pad(stored, ((0, stop - start - len(stored)), (0, row_bytes(matrix.kind, columns) - stored.shape[1])))

    return replace(matrix, rows=rows, columns=columns, read=read)
