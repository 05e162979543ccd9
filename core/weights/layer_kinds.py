"""Which kind of mixer each layer has, and the numbers that differ from layer to layer."""

from typing import Any

from llmchat.core.weights.architectures import Architecture
from llmchat.core.weights.checkpoint import MAX_LAYERS
from llmchat.core.weights.config import Config
from llmchat.core.weights.files import damaged, unsupported

FULL, SLIDING, DELTA_NET, CONVOLUTION = "full_attention", "sliding_attention", "linear_attention", "conv"
LISTED = ("intermediate_size", "moe_intermediate_size", "num_key_value_heads")  # GGUF may give a value for each layer


def layer_configs(config: Config, family: Architecture) -> list[Config]:
    """Return each layer's view of `config`, with its `layer_type`, `window`, `rotates` and `cache_layer`."""
    count = config.count("num_hidden_layers", high=MAX_LAYERS)
    # Despite its name, this list marks the layers that do rotate.
    usually_rotating = _all_but_every(config, "no_rope_layer_interval", count)
    rotating = config.items("no_rope_layers", count, lambda on: on in (0, 1), usually_rotating)
    types = _types(config, family, rotating)
    window = config.count("sliding_window", 0, low=0) if config.get("use_sliding_window") else 0
    lists = {key: config.items(key, count, lambda _: True) for key in LISTED if isinstance(config.get(key), list)}
    own_caches = count - config.count("num_kv_shared_layers", 0, low=0, high=count - 1)

    # Newer versions of transformers list the numbers that differ, under each layer's padded number.
    numbered = config.updated({key.lstrip("0") or "0": own for key, own in config.table("per_layer_config").items()})

    configs = []
    for index, kind in enumerate(types):
        values = _global_heads(config) if kind == FULL and config.get("per_layer_config") is None else {}
        values |= numbered.table(str(index)) | {key: items[index] for key, items in lists.items()}
        values |= {"layer_type": kind, "window": window if kind == SLIDING else 0, "cache_layer": None}
        values["rotates"] = rotating[index] and config.get("position_embedding_type") != "nope"
        if index >= own_caches:  # it reads the last cache of its kind
            if kind not in types[:own_caches]:
                raise damaged(config.path, f"layer {index} shares keys and values, but no earlier layer is of its kind")
            values["cache_layer"] = max(earlier for earlier in range(own_caches) if types[earlier] == kind)
            if config.get("use_double_wide_mlp"):
                values["intermediate_size"] = 2 * config.count("intermediate_size")
        configs.append(config.updated(values))
    return configs


def _all_but_every(config: Config, key: str, count: int) -> list[bool]:
    """Return a flag for each layer that is false for every n-th, where `key` holds n."""
    step = config.count(key, count + 1)
    return [(index + 1) % step != 0 for index in range(count)]


def _types(config: Config, family: Architecture, rotating: list[bool]) -> list[str]:
    count = len(rotating)
    if family.recurrent == DELTA_NET:
        usual = [DELTA_NET if on else FULL for on in _all_but_every(config, "full_attention_interval", count)]
    elif family.recurrent == CONVOLUTION:
        full = config.checked("full_attn_idxs", list(range(count)), "a list", lambda value: isinstance(value, list))
        usual = [FULL if index in full else CONVOLUTION for index in range(count)]
    elif config.get("no_rope_layer_interval"):  # SmolLM3 has windows only where it has no positions
        usual = [FULL if on else SLIDING for on in rotating]
    else:
        first = config.count("max_window_layers", 0, low=0)
        pattern = _all_but_every(config, "sliding_window_pattern", count)
        usual = [SLIDING if on and index >= first else FULL for index, on in enumerate(pattern)]
    types = config.items("layer_types", count, lambda kind: isinstance(kind, str), usual)
    types = [FULL if kind == "attention" else kind for kind in types]  # Granite's word
    if unknown := set(types) - {FULL, SLIDING, family.recurrent}:
        raise unsupported(config.path, f"layers of the kind {min(unknown)[:80]!r}")
    return types


def _global_heads(config: Config) -> dict[str, Any]:
    """Return the head size and count of Gemma 4's global layers, which differ from the sliding ones."""
    if not config.get("global_head_dim"):
        return {}
    values = {"head_dim": config.get("global_head_dim")}
    if config.get("attention_k_eq_v") and config.get("num_global_key_value_heads"):
        values["num_key_value_heads"] = config.get("num_global_key_value_heads")
    return values
