"""The models of families.py as llama.cpp's converter writes them. The long checks use the real one."""

import re

import gguf
import numpy as np

from tests.weights.families import CONV, FULL, LINEAR, SLIDING

ARCHITECTURES = {
    "qwen3_moe": "qwen3moe",
    "qwen3_vl_text": "qwen3vl",
    "qwen3_vl_moe_text": "qwen3vlmoe",
    "mixtral": "llama",
    "qwen3_5_text": "qwen35",
    "qwen3_5_moe_text": "qwen35moe",
    "gemma4_text": "gemma4",
    "gemma4_unified_text": "gemma4",
    "gpt_oss": "gpt-oss",
    "lfm2_moe": "lfm2moe",
    "granitemoehybrid": "granite",
    "ministral3": "mistral3",
}
KEYS = {  # in GGUF -> in config.json, or in its `rope_parameters`
    "block_count": "num_hidden_layers",
    "context_length": "max_position_embeddings",
    "embedding_length": "hidden_size",
    "feed_forward_length": "intermediate_size",
    "attention.head_count": "num_attention_heads",
    "attention.head_count_kv": "num_key_value_heads",
    "attention.key_length": "head_dim",
    "attention.value_length": "head_dim",
    "attention.layer_norm_rms_epsilon": "rms_norm_eps norm_eps",
    "attention.sliding_window": "sliding_window",
    "attention.shared_kv_layers": "num_kv_shared_layers",
    "attention.scale": "attention_multiplier",
    "attention.temperature_scale": "llama_4_scaling_beta",
    "embedding_scale": "embedding_multiplier",
    "residual_scale": "residual_multiplier",
    "logit_scale": "logits_scaling",
    "final_logit_softcapping": "final_logit_softcapping",
    "embedding_length_per_layer_input": "hidden_size_per_layer_input",
    "expert_count": "num_experts num_local_experts",
    "expert_used_count": "num_experts_per_tok top_k_experts",
    "expert_feed_forward_length": "moe_intermediate_size",
    "expert_shared_feed_forward_length": "shared_expert_intermediate_size",
    "leading_dense_block_count": "num_dense_layers",
    "shortconv.l_cache": "conv_L_cache",
    "ssm.conv_kernel": "linear_conv_kernel_dim",
    "ssm.state_size": "linear_key_head_dim",
    "ssm.group_count": "linear_num_key_heads",
    "ssm.time_step_rank": "linear_num_value_heads",
    "rope.freq_base": "rope_theta",
    "rope.scaling.factor": "factor",
    "rope.scaling.original_context_length": "original_max_position_embeddings",
    "rope.scaling.yarn_log_multiplier": "mscale_all_dim",
}
SPELLINGS = {  # what the converter changes before it looks a name up
    "A_log": "A_log.weight",
    "dt_bias": "dt_proj.bias",
    "expert_bias": "expert_bias.bias",
    "sinks": "sinks.weight",
    "layer_scalar": "layer_scalar.weight",
    "down_proj": "down_proj.weight",
    "down_proj_bias": "down_proj.bias",
    "gate_up_proj": "gate_up_proj.weight",
}


def numbers(config):
    stated, types = config | config["rope_parameters"], config.get("layer_types", [])
    found = {key: stated[name] for key, names in KEYS.items() for name in names.split() if name in stated}
    if stated.get("rope_type") == "yarn":
        found["rope.scaling.type"] = "yarn"
    if config["model_type"] == "gpt_oss":
        found["expert_feed_forward_length"] = config["intermediate_size"]
    if CONV in types:
        found["attention.head_count_kv"] = [0 if kind == CONV else config["num_key_value_heads"] for kind in types]
    if LINEAR in types:
        found["attention.recurrent_layers"] = [kind == LINEAR for kind in types]
        found["ssm.inner_size"] = config["linear_num_value_heads"] * config["linear_value_head_dim"]
        found["rope.dimension_count"] = config["head_dim"] // 4
        found["rope.dimension_sections"] = [*stated["mrope_section"], 0]
    if config["model_type"].startswith("qwen3_vl"):
        found["rope.dimension_sections"] = [*stated["mrope_section"], 0]
    if "global_head_dim" in config:
        own, hidden = len(types) - config["num_kv_shared_layers"], config["intermediate_size"]
        for key in ("attention.key_length", "attention.value_length", "rope.dimension_count"):
            found[key], found[f"{key}_swa"] = config["global_head_dim"], config["head_dim"]
        found["rope.freq_base"], found["rope.freq_base_swa"] = (stated[kind]["rope_theta"] for kind in (FULL, SLIDING))
        found["attention.sliding_window_pattern"] = [kind == SLIDING for kind in types]
        if config.get("use_double_wide_mlp"):
            found["feed_forward_length"] = [hidden if index < own else 2 * hidden for index in range(len(types))]
        if heads := config["num_global_key_value_heads"]:
            found["attention.head_count_kv"] = [
                heads if kind == FULL else config["num_key_value_heads"] for kind in types
            ]
    return found


def _tiled(config, name, values):
    """Qwen3.5's value heads, from groups that share a key head to rounds of all the key heads."""
    keys, heads = config["linear_num_key_heads"], config["linear_num_value_heads"]
    size = 1 if name.endswith(("A_log", "dt_bias", "_a.weight", "_b.weight")) else config["linear_value_head_dim"]
    order = np.arange(heads * size).reshape(keys, -1, size).swapaxes(0, 1).reshape(-1)
    if "out_proj" in name:
        return values[:, order]
    return np.concatenate([values[: -len(order)], values[-len(order) :][order]])


def _rearranged(config, family, name, values):
    """What becomes of one tensor, still under transformers' names."""
    if family.startswith("qwen35") and not name.endswith("linear_attn.norm.weight"):
        values = _tiled(config, name, values) if "linear_attn" in name else values
        values = -np.exp(values) if name.endswith("A_log") else values + 1 if name.endswith("norm.weight") else values
    if family in ("llama", "granite", "mistral3") and name.endswith(("q_proj.weight", "k_proj.weight")):
        size = config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"]
        values = values.reshape(-1, 2, size // 2, values.shape[1]).swapaxes(1, 2).reshape(values.shape)
    if name.endswith(("conv1d.weight", "conv.conv.weight")):
        values = values.squeeze(1)
    if family == "gpt-oss" and name.endswith("_proj"):
        values = values.swapaxes(1, 2)
    if "gate_up_proj" in name and family != "gemma4":
        halves = (values[:, 0::2], values[:, 1::2]) if family == "gpt-oss" else np.split(values, 2, axis=1)
        ending = "bias" if name.endswith("bias") else "weight"
        stem = name.rpartition(".")[0]
        return {f"{stem}.{half}_proj.{ending}": part for half, part in zip(("gate", "up"), halves, strict=True)}
    if "input_linear" in name:
        names = (name.replace("shared_mlp.input_linear", f"mlp.{half}_proj") for half in ("gate", "up"))
        return dict(zip(names, np.split(values, 2), strict=True))
    stem, _, last = name.replace("shared_mlp.output_linear", "mlp.down_proj").rpartition(".")
    return {f"{stem}.{SPELLINGS.get(last, last)}": values}


def tensors(config, weights):
    family = ARCHITECTURES.get(config["model_type"], config["model_type"])
    known = next(arch for arch, name in gguf.MODEL_ARCH_NAMES.items() if name == family)
    names, found = gguf.get_tensor_name_map(known, config["num_hidden_layers"]), {}
    for source, original in weights.items():
        for name, values in _rearranged(config, family, source, original).items():
            if expert := re.fullmatch(r"model\.layers\.(\d+)\.\w+\.experts\.\d+\.(\w+)\.weight", name):
                matrix = {"w1": "gate", "w2": "down", "w3": "up"}.get(expert[2], expert[2].removesuffix("_proj"))
                found.setdefault(f"blk.{expert[1]}.ffn_{matrix}_exps.weight", []).append(values)
            elif scale := re.fullmatch(r"model\.layers\.(\d+)\.router\.(per_expert_)?scale", name):
                found[f"blk.{scale[1]}.{'ffn_down_exps' if scale[2] else 'ffn_gate_inp'}.scale"] = values
            else:
                found[names.get_name(name, try_suffixes=(".weight", ".bias")).replace("ssm_a.weight", "ssm_a")] = values
    if family == "gemma4":
        found["rope_freqs.weight"] = np.float32([1, 1e30, 1e30, 1e30]).repeat(config["global_head_dim"] // 8)
    return {name: np.ascontiguousarray(values) for name, values in found.items()}
