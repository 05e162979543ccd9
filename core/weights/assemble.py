"""A checkpoint's numbers and tensors, checked against each other and put together as a `Network`."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from llmchat.core.weights.architectures import Architecture
from llmchat.core.weights.config import Config
from llmchat.core.weights.files import damaged, digest, unsupported
from llmchat.core.weights.rope import make_rope, rope_config, usable_context
from llmchat.core.weights.spec import Floats, Layer, Matrix, Network, Rope
from llmchat.core.weights.tensors import slice_rows

MAX_LAYERS = 1024
MAX_HEADS = 1024
MAX_HEAD_SIZE = 512
MAX_WIDTH = 2**18

ACTIVATIONS: dict[str, Literal["silu", "gelu"]] = {"silu": "silu", "gelu_pytorch_tanh": "gelu", "gelu_new": "gelu"}
LACKING = {  # a key that must be unset -> what it asks for
    "num_local_experts": "a mixture of experts",
    "final_logit_softcapping": "logit soft-capping",
    "attn_logit_softcapping": "logit soft-capping",
    "use_bidirectional_attention": "bidirectional attention",
}


@dataclass(frozen=True)
class Checkpoint:
    """What a GGUF file or a safetensors folder holds, in common terms."""

    path: Path
    architecture: Architecture
    config: Config
    tensors: dict[str, Matrix]  # under their GGUF names
    spellings: dict[str, str]  # what the files call a tensor, for messages
    version: str  # changes with the tensor files
    neighbours: bool
    norm_offset: float


def assemble(checkpoint: Checkpoint, context: int | None) -> Network:
    return _Assembler(checkpoint).network(context)


class _Assembler:
    def __init__(self, checkpoint: Checkpoint) -> None:
        self.checkpoint, self.path, self.options = checkpoint, checkpoint.path, checkpoint.architecture
        self.unused = dict(checkpoint.tensors)
        self.config = config = checkpoint.config
        for key, what in LACKING.items():
            if config.get(key):
                raise unsupported(self.path, what)
        self.width = config.count("hidden_size", high=MAX_WIDTH)
        self.hidden = config.count("intermediate_size", high=MAX_WIDTH)
        self.heads = config.count("num_attention_heads", high=MAX_HEADS)
        self.kv_heads = config.count("num_key_value_heads", self.heads)
        self.head_size = config.count("head_dim", self.width // self.heads, high=MAX_HEAD_SIZE)
        if self.heads % self.kv_heads:
            raise damaged(self.path, f"{self.heads} heads cannot share {self.kv_heads} key/value heads")

    def network(self, wanted_context: int | None) -> Network:
        config = self.config
        activation = config.text("hidden_activation", config.get("hidden_act"))
        if activation not in ACTIVATIONS:
            raise unsupported(self.path, f"the activation {activation[:80]!r}")
        context = usable_context(rope_config(config, sliding=False), wanted_context)
        layers = tuple(self.layer(f"blk.{index}.", *span) for index, span in enumerate(self.spans(context)))
        embedding = self.matrix("token_embd.weight", None, self.width)
        tied = config.get("tie_word_embeddings") and "output.weight" not in self.unused
        output = embedding if tied else self.matrix("output.weight", embedding.rows, self.width)
        output_norm = self.norm("output_norm.weight", self.width)
        for name in self.unused:  # ignoring it would give wrong replies
            raise unsupported(self.path, f"the tensor {self.spelled(name)}")
        return Network(
            embedding=embedding,
            layers=layers,
            output_norm=output_norm,
            output=output,
            heads=self.heads,
            kv_heads=self.kv_heads,
            head_size=self.head_size,
            norm_epsilon=config.number("rms_norm_eps"),
            query_scale=config.number("query_pre_attn_scalar", self.head_size) ** -0.5,
            context=context,
            identity=digest(self.checkpoint.version, config.values, context),
            embedding_scale=math.sqrt(self.width) if self.options.scaled_embedding else 1.0,
            activation=ACTIVATIONS[activation],
        )

    def spans(self, context: int) -> list[tuple[Rope | None, int]]:
        """The RoPE and the window of each layer."""
        config = self.config
        count = config.count("num_hidden_layers", high=MAX_LAYERS)

        def all_but_every(key: str) -> list[bool]:
            step = config.count(key, count + 1)
            return [(index + 1) % step != 0 for index in range(count)]

        # Despite its name, this list marks the layers that do rotate.
        rotating = config.items("no_rope_layers", count, (0, 1).__contains__, all_but_every("no_rope_layer_interval"))
        window = config.count("sliding_window", 0, low=0) if config.get("use_sliding_window") else 0
        first = config.count("max_window_layers", 0, low=0)
        kinds = ["full_attention", "sliding_attention"]
        usual = [kinds[on and index >= first] for index, on in enumerate(all_but_every("sliding_window_pattern"))]
        if config.get("no_rope_layer_interval"):  # SmolLM3 has windows only where it has no positions
            usual = [kinds[not on] for on in rotating]
        types = config.items("layer_types", count, kinds.__contains__, usual)
        sliding = [window > 0 and kind == "sliding_attention" for kind in types]
        neighbours = self.checkpoint.neighbours
        ropes = {
            slides: make_rope(
                rope_config(config, sliding=slides), self.head_size, context=context, neighbours=neighbours
            )
            for slides in set(sliding)
        }
        return [(ropes[slides] if on else None, window * slides) for on, slides in zip(rotating, sliding, strict=True)]

    def layer(self, prefix: str, rope: Rope | None, window: int) -> Layer:
        options, width = self.options, self.width
        query_rows, key_rows = self.heads * self.head_size, self.kv_heads * self.head_size
        attention = {"attn_q": query_rows, "attn_k": key_rows, "attn_v": key_rows}
        query, key, value = self.side_by_side(prefix, attention, "attn_qkv", prefix + "attn_qkv.weight" in self.unused)
        ffn = {"ffn_gate": self.hidden, "ffn_up": self.hidden}
        gate, up = self.side_by_side(prefix, ffn, "ffn_up", options.fused_ffn)
        biased = {"attn_qkv": sum(attention.values())} if prefix + "attn_qkv.bias" in self.unused else attention
        biases = [self.vector(f"{prefix}{name}.bias", rows) for name, rows in biased.items() if options.qkv_bias]
        return Layer(
            attention_norm=self.norm(prefix + "attn_norm.weight", width),
            query=query,
            key=key,
            value=value,
            attention_output=self.matrix(prefix + "attn_output.weight", width, query_rows),
            ffn_norm=self.norm(prefix + "ffn_norm.weight", width),
            gate=gate,
            up=up,
            down=self.matrix(prefix + "ffn_down.weight", width, self.hidden),
            rope=rope,
            window=window,
            qkv_bias=np.concatenate(biases) if biases else None,
            query_norm=self.norm(prefix + "attn_q_norm.weight", self.head_size) if options.head_norms else None,
            key_norm=self.norm(prefix + "attn_k_norm.weight", self.head_size) if options.head_norms else None,
            post_attention_norm=self.norm(prefix + "post_attention_norm.weight", width) if options.post_norms else None,
            post_ffn_norm=self.norm(prefix + "post_ffw_norm.weight", width) if options.post_norms else None,
        )

    def side_by_side(self, prefix: str, rows: dict[str, int], fused_name: str, fused: bool) -> list[Matrix]:
        """Matrices that take the same input, which some files store as one."""
        if not fused:
            return [self.matrix(f"{prefix}{name}.weight", count, self.width) for name, count in rows.items()]
        counts = list(rows.values())
        whole = self.matrix(f"{prefix}{fused_name}.weight", sum(counts), self.width)
        return [slice_rows(whole, sum(counts[:index]), count) for index, count in enumerate(counts)]

    def spelled(self, name: str) -> str:
        return repr(self.checkpoint.spellings.get(name, name)[:200])

    def matrix(self, name: str, rows: int | None, columns: int) -> Matrix:
        if name not in self.unused:
            raise damaged(self.path, f"the tensor {self.spelled(name)} is missing")
        found = self.unused.pop(name)
        if (found.rows, found.columns) != (rows or found.rows, columns):
            sizes = f"{found.rows} x {found.columns}, not {rows or found.rows} x {columns}"
            raise damaged(self.path, f"the tensor {self.spelled(name)} is {sizes}")
        return found

    def vector(self, name: str, size: int) -> Floats:
        with np.errstate(all="ignore"):
            values: Floats = self.matrix(name, 1, size).floats(0, 1)[0]
        if not np.isfinite(values).all():
            raise damaged(self.path, f"the tensor {self.spelled(name)} holds values that are not numbers")
        return values

    def norm(self, name: str, size: int) -> Floats:
        return self.vector(name, size) + np.float32(self.checkpoint.norm_offset)
