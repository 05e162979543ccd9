"""What the GGUF files of some families leave out, or say in their own way."""

from collections.abc import Callable, Collection

from llmchat.core.weights.checkpoint import MAX_LAYERS
from llmchat.core.weights.config import Config
from llmchat.core.weights.layer_kinds import FULL, SLIDING

# No other model has these numbers: from v0.2 on, the base of RoPE is 1,000,000 and there is no window. The models
# tuned or merged from it keep them, but not always its count of layers or its context.
MISTRAL_V01 = {
    "hidden_size": 4096,
    "intermediate_size": 14_336,
    "num_key_value_heads": 8,
    "rope_theta": 10_000,
    "num_local_experts": None,
    "sliding_window": None,
}
MISTRAL_V01_CONTEXT, MISTRAL_V01_WINDOW = 32_768, 4096
GEMMA3_SIZES = {26: "1B", 34: "4B", 48: "12B", 62: "27B"}  # by the number of layers


def _llama(config: Config, tensors: Collection[str]) -> Config:
    """Restore the window of Mistral 7B v0.1, which the converter drops, unless its context was stretched."""
    if all(config.get(key) == value for key, value in MISTRAL_V01.items()):
        unscaled = config.table("rope_scaling")["rope_type"] == "default"
        if unscaled and config.count("max_position_embeddings") <= MISTRAL_V01_CONTEXT:
            return config.updated({"use_sliding_window": True, "sliding_window": MISTRAL_V01_WINDOW})
    return config


def _gemma3(config: Config, tensors: Collection[str]) -> Config:
    """Fill in the numbers that GGUF leaves out. As in llama.cpp and ollama, the number of layers tells the size."""
    size = GEMMA3_SIZES.get(config.count("num_hidden_layers", high=MAX_LAYERS))
    share = config.count("hidden_size") // config.count("num_attention_heads")
    config = config.updated({"query_pre_attn_scalar": share if size == "27B" else config.get("head_dim")})
    scaling = config.table("rope_scaling")
    if size in ("4B", "12B", "27B") and scaling.get("factor") in (None, 1):  # ollama's lack their scaling
        return config.updated({"rope_scaling": {**scaling, "rope_type": "linear", "factor": 8.0}})
    if size == "1B":  # ollama's declares a cap that the model does not have
        return config.updated({"final_logit_softcapping": None})
    return config


def _gemma4(config: Config, tensors: Collection[str]) -> Config:
    """Set apart the global layers, which the plain keys describe. Only tensors tell whether keys serve as values."""
    ropes = {
        FULL: config.table("rope_scaling"),
        SLIDING: {
            "rope_theta": config.number("rope_local_base_freq", 1e4),
            "rotary_dim": config.get("sliding_rotary_dim"),
        },
    }
    keys_alone = any(name.replace("attn_k.", "attn_v.") not in tensors for name in tensors)
    sizes = {"global_head_dim": config.get("head_dim"), "head_dim": config.count("sliding_head_dim")}
    # No key tells that E2B and E4B, the sizes with inputs for each layer, read a picture one way only.
    pictures = {"use_bidirectional_attention": None if config.get("hidden_size_per_layer_input") else "vision"}
    return config.updated({**sizes, **pictures, "rope_scaling": ropes, "attention_k_eq_v": keys_alone})


def _qwen35(config: Config, tensors: Collection[str]) -> Config:
    size = config.count("linear_value_width") / config.count("linear_num_value_heads")
    return config.updated({"linear_value_head_dim": size})


def _gpt_oss(config: Config, tensors: Collection[str]) -> Config:
    """Set YaRN without rounding of its ramp's ends, which older files do not say; ollama's do not even name YaRN."""
    scaling = {"truncate": False, **config.table("rope_scaling")}
    if scaling["rope_type"] == "linear":
        scaling["rope_type"] = "yarn"
    return config.updated({"rope_scaling": scaling, "rope_local_base_freq": None})


def _granite(config: Config, tensors: Collection[str]) -> Config:
    return config.updated({"position_embedding_type": "nope" if config.get("rope_finetuned") is False else "rope"})


# By `model_type`. Each also gets the names of the file's tensors.
FIXUPS: dict[str, Callable[[Config, Collection[str]], Config]] = {
    "llama": _llama,
    "gemma3": _gemma3,
    "gemma4": _gemma4,
    "qwen3_5": _qwen35,
    "qwen3_5_moe": _qwen35,
    "gpt_oss": _gpt_oss,
    "granite": _granite,
}
