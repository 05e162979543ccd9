"""How each family of models differs from plain Llama. One entry serves GGUF and safetensors."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from llmchat.core.errors import LlmchatError
from llmchat.core.weights.files import ELSEWHERE


@dataclass(frozen=True)
class Architecture:
    # What transformers assumes where config.json is silent. Windows and RoPE are described by such keys alone.
    defaults: dict[str, Any] = field(default_factory=dict)
    permuted: bool = False  # GGUF converters reorder Q and K, so that RoPE pairs neighbours
    fused_ffn: bool = False  # gate and up are one tensor
    qkv_bias: bool = False
    other_biases: bool = False  # on attention's output, the router and the experts
    head_norms: bool = False  # on each head of Q and K
    value_norm: bool = False  # on each head of V, without weights
    attention_gate: bool = False  # Q's matrix also holds a gate for attention's output
    sinks: bool = False
    two_way: bool = False  # within a picture, in every layer; Gemma 4's config asks for it in the sliding ones
    recurrent: Literal["linear_attention", "conv"] | None = None  # the mixer of the layers without attention
    experts: Literal["alone", "with shared", "beside dense"] | None = None  # how, if the config counts any
    scoring: Literal["softmax", "sigmoid"] = "softmax"  # of the router
    clamped: bool = False  # gpt-oss's activation
    states_ffn_width: bool = True  # LFM2 has a formula for it, which some converters got wrong; its tensors tell
    post_norms: bool = False  # on the outputs of attention and the feed-forward block
    scaled_embedding: bool = False  # by the square root of the width
    norm_offset: float = 0.0  # added to norm weights from safetensors; GGUF converters have added it


COMMON = {"rope_theta": 10_000.0, "rms_norm_eps": 1e-6, "hidden_act": "silu", "max_position_embeddings": 2048}
_QWEN = {"max_position_embeddings": 32_768, "sliding_window": 4096, "max_window_layers": 28}

_QWEN3_VL = Architecture(
    {
        "max_position_embeddings": 128_000,
        "head_dim": 128,
        "rope_theta": 500_000.0,
        "mrope_section": [24, 20, 20],
        "n_deepstack_layers": 3,
    },
    head_norms=True,
)
_QWEN35 = Architecture(
    {
        "max_position_embeddings": 32_768,
        "head_dim": 256,
        "partial_rotary_factor": 0.25,
        "mrope_section": [11, 11, 10],
        "full_attention_interval": 4,
        "linear_conv_kernel_dim": 4,
        "linear_key_head_dim": 128,
        "linear_value_head_dim": 128,
        "linear_num_key_heads": 16,
        "linear_num_value_heads": 32,
    },
    head_norms=True,
    attention_gate=True,
    recurrent="linear_attention",
    norm_offset=1.0,
)
_GEMMA = {
    "num_attention_heads": 8,
    "num_key_value_heads": 4,
    "head_dim": 256,
    "max_position_embeddings": 131_072,
    "use_sliding_window": True,
    "sliding_window_pattern": 6,
    "hidden_activation": "gelu_pytorch_tanh",
    "tie_word_embeddings": True,
}
_GEMMA4 = Architecture(
    {
        **_GEMMA,
        "global_head_dim": 512,
        "attention_multiplier": 1.0,
        "sliding_window": 512,
        "hidden_size_per_layer_input": 256,
        "rope_parameters": {
            "sliding_attention": {"rope_theta": 10_000.0},
            "full_attention": {"rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": 1e6},
        },
    },
    head_norms=True,
    value_norm=True,
    experts="beside dense",
    post_norms=True,
    scaled_embedding=True,
)
_LFM2 = Architecture(
    {
        "max_position_embeddings": 128_000,
        "rope_theta": 1e6,
        "rms_norm_eps": 1e-5,
        "conv_L_cache": 3,
        "tie_word_embeddings": True,
    },
    head_norms=True,
    recurrent="conv",
    states_ffn_width=False,
)
_MISTRAL = {"max_position_embeddings": 131_072, "use_sliding_window": True}
_NEWER_MISTRAL = {**_MISTRAL, "rope_theta": 1e6, "rms_norm_eps": 1e-5}

# Keyed by `model_type` in config.json.
ARCHITECTURES = {
    "llama": Architecture(permuted=True, experts="alone"),
    "mistral": Architecture({**_MISTRAL, "sliding_window": 4096}, permuted=True),
    "mixtral": Architecture(_NEWER_MISTRAL, permuted=True, experts="alone"),
    "ministral3": Architecture(
        {
            **_NEWER_MISTRAL,
            "max_position_embeddings": 262_144,
            "head_dim": 128,
            "rope_parameters": {
                "rope_type": "yarn",
                "factor": 16.0,
                "original_max_position_embeddings": 16_384,
                "mscale": 1.0,
                "mscale_all_dim": 1.0,
                "llama_4_scaling_beta": 0.1,
            },
        },
        permuted=True,
    ),
    "qwen2": Architecture(_QWEN, qkv_bias=True),
    "qwen3": Architecture({**_QWEN, "head_dim": 128}, head_norms=True),
    "qwen3_moe": Architecture(
        {**_QWEN, "max_window_layers": 0, "norm_topk_prob": False}, head_norms=True, experts="alone"
    ),
    "qwen3_vl": _QWEN3_VL,
    "qwen3_vl_moe": replace(_QWEN3_VL, experts="alone"),
    "qwen3_5": _QWEN35,
    "qwen3_5_moe": replace(_QWEN35, experts="with shared"),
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
            **_GEMMA,
            "query_pre_attn_scalar": 256,
            "rope_theta": 1e6,
            "rope_local_base_freq": 10_000.0,
            "sliding_window": 4096,
        },
        head_norms=True,
        two_way=True,
        post_norms=True,
        scaled_embedding=True,
        norm_offset=1.0,
    ),
    "gemma4": _GEMMA4,
    "gemma4_unified": replace(
        _GEMMA4,
        defaults=_GEMMA4.defaults
        | {
            "max_position_embeddings": 262_144,
            "sliding_window": 1024,
            "hidden_size_per_layer_input": 0,
            "use_bidirectional_attention": "vision",
        },
    ),
    "gpt_oss": Architecture(
        {
            "max_position_embeddings": 131_072,
            "head_dim": 64,
            "rope_theta": 150_000.0,
            "rms_norm_eps": 1e-5,
            "use_sliding_window": True,
            "sliding_window": 128,
            "sliding_window_pattern": 2,
            "num_experts_per_tok": 4,
            "rope_parameters": {
                "rope_type": "yarn",
                "factor": 32.0,
                "original_max_position_embeddings": 4096,
                "truncate": False,
            },
        },
        qkv_bias=True,
        other_biases=True,
        sinks=True,
        experts="alone",
        clamped=True,
    ),
    "lfm2": _LFM2,
    "lfm2_moe": replace(_LFM2, experts="alone", scoring="sigmoid"),
    "granite": Architecture({"attention_multiplier": 1.0}, permuted=True),
    "granitemoehybrid": Architecture(  # Granite 4.0; only the sizes with neither Mamba layers nor experts run
        {"attention_multiplier": 1.0, "position_embedding_type": "nope"}, fused_ffn=True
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
GGUF_NAMES = {  # `general.architecture`, where it is not the `model_type`
    "mistral3": "ministral3",
    "qwen3moe": "qwen3_moe",
    "qwen3vl": "qwen3_vl",
    "qwen3vlmoe": "qwen3_vl_moe",
    "qwen35": "qwen3_5",
    "qwen35moe": "qwen3_5_moe",
    "gemma-embedding": "gemma3",
    "gpt-oss": "gpt_oss",
    "gptoss": "gpt_oss",
    "lfm2moe": "lfm2_moe",
}
# These only embed or rerank. encoder/bert.py reads them.
ROBERTAS = ("roberta", "xlm-roberta")
NOMIC = ("nomic_bert", "nomic-bert")  # in config.json and in GGUF
BERTS = ("bert", *ROBERTAS, *NOMIC)


def architecture(name: object, path: Path | str) -> Architecture:
    if not isinstance(name, str):
        raise LlmchatError(f"{path} names no architecture, so it is not a language model. Choose another model.")
    name = GGUF_NAMES.get(name, name)
    if name not in ARCHITECTURES:
        raise LlmchatError(
            f"{path} has the architecture {name[:80]!r}, and llmchat runs {', '.join(ARCHITECTURES)}. ",
            *ELSEWHERE,
        )
    return ARCHITECTURES[name]
