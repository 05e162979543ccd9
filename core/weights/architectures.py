"""How each family of models differs from plain Llama. One entry serves GGUF and safetensors."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from llmchat.core.base.errors import LlmchatError
from llmchat.core.weights.files import ELSEWHERE


@dataclass(frozen=True)
class Architecture:
    # What transformers assumes where config.json is silent. Windows and RoPE are described by such keys alone.
    defaults: dict[str, Any] = field(default_factory=dict)
    permuted: bool = False  # GGUF converters reorder Q and K, so that RoPE pairs neighbours
    fused_ffn: bool = False  # gate and up are one tensor
    qkv_bias: bool = False
    head_norms: bool = False  # on each head of Q and K
    post_norms: bool = False  # on the outputs of attention and the feed-forward block
    scaled_embedding: bool = False  # by the square root of the width
    norm_offset: float = 0.0  # added to norm weights from safetensors; GGUF converters have added it


COMMON = {"rope_theta": 10_000.0, "rms_norm_eps": 1e-6, "hidden_act": "silu", "max_position_embeddings": 2048}
_QWEN = {"max_position_embeddings": 32_768, "sliding_window": 4096, "max_window_layers": 28}

# Keyed by `model_type` in config.json and `general.architecture` in GGUF.
ARCHITECTURES = {
    "llama": Architecture(permuted=True),
    "mistral": Architecture(
        {"max_position_embeddings": 131_072, "use_sliding_window": True, "sliding_window": 4096}, permuted=True
    ),
    "qwen2": Architecture(_QWEN, qkv_bias=True),
    "qwen3": Architecture({**_QWEN, "head_dim": 128}, head_norms=True),
    "smollm3": Architecture(
        {
            "max_position_embeddings": 32_768,
            "rope_theta": 2e6,
            "no_rope_layer_interval": 4,
            "tie_word_embeddings": True,
        },
        permuted=True,
    ),
    "gemma3": Architecture(
        {
            "num_attention_heads": 8,
            "num_key_value_heads": 4,
            "head_dim": 256,
            "query_pre_attn_scalar": 256,
            "max_position_embeddings": 131_072,
            "rope_theta": 1e6,
            "rope_local_base_freq": 10_000.0,
            "use_sliding_window": True,
            "sliding_window": 4096,
            "sliding_window_pattern": 6,
            "hidden_activation": "gelu_pytorch_tanh",
            "tie_word_embeddings": True,
        },
        head_norms=True,
        post_norms=True,
        scaled_embedding=True,
        norm_offset=1.0,
    ),
    "phi3": Architecture(
        {
            "max_position_embeddings": 4096,
            "original_max_position_embeddings": 4096,
            "rms_norm_eps": 1e-5,
            "use_sliding_window": True,
        },
        fused_ffn=True,
    ),
}


def architecture(name: object, path: Path | str) -> Architecture:
    if not isinstance(name, str):
        raise LlmchatError(f"{path} names no architecture, so it is not a language model. Choose another model.")
    if name not in ARCHITECTURES:
        raise LlmchatError(
            f"{path} has the architecture {name[:80]!r}, and llmchat runs {', '.join(ARCHITECTURES)}. ",
            *ELSEWHERE,
        )
    return ARCHITECTURES[name]
