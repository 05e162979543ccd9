"""A GGUF model as a `Checkpoint`: its metadata under transformers' names, and the tensors of all its parts."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from llmchat.core.errors import LlmchatError
from llmchat.core.weights.architectures import BERTS, COMMON, GGUF_NAMES, Architecture, architecture
from llmchat.core.weights.checkpoint import MAX_HEAD_SIZE, MAX_LAYERS, Checkpoint
from llmchat.core.weights.config import Config
from llmchat.core.weights.files import ROTATED, damaged, digest, only_embeds, unsupported
from llmchat.core.weights.from_safetensors import MTP_PREFIX, mtp_name
from llmchat.core.weights.gguf_file import parts, read_header
from llmchat.core.weights.gguf_fixups import FIXUPS
from llmchat.core.weights.layer_kinds import FULL, SLIDING
from llmchat.core.weights.rows import plus
from llmchat.core.weights.spec import Matrix
from llmchat.core.weights.tensors import TensorFile

KEYS = {  # after the architecture's name in GGUF -> in config.json; of two spellings, the later wins
    "block_count": "num_hidden_layers",
    "context_length": "max_position_embeddings",
    "embedding_length": "hidden_size",
    "feed_forward_length": "intermediate_size",
    "expert_count": "num_local_experts",
    "expert_used_count": "num_experts_per_tok",
    "expert_feed_forward_length": "moe_intermediate_size",
    "expert_shared_feed_forward_length": "shared_expert_intermediate_size",
    "expert_weights_scale": "routed_scaling_factor",
    "embedding_length_per_layer_input": "hidden_size_per_layer_input",
    "embedding_scale": "embedding_multiplier",
    "residual_scale": "residual_multiplier",
    "logit_scale": "logits_scaling",
    "full_attention_interval": "full_attention_interval",
    "n_deepstack_layers": "n_deepstack_layers",
    "nextn_predict_layers": "mtp_num_hidden_layers",
    "shortconv.l_cache": "conv_L_cache",
    "ssm.conv_kernel": "linear_conv_kernel_dim",
    "ssm.group_count": "linear_num_key_heads",
    "ssm.state_size": "linear_key_head_dim",
    "ssm.time_step_rank": "linear_num_value_heads",
    "ssm.inner_size": "linear_value_width",
    "final_logit_softcapping": "final_logit_softcapping",
    "attention.head_count": "num_attention_heads",
    "attention.head_count_kv": "num_key_value_heads",
    "attention.key_length": "head_dim",
    "attention.key_length_swa": "sliding_head_dim",
    "attention.scale": "attention_multiplier",
    "attention.shared_kv_layers": "num_kv_shared_layers",
    "attention.recurrent_layers": "recurrent_layers",
    "attention.layer_norm_rms_epsilon": "rms_norm_eps",
    "attention.rope_pattern": "no_rope_layers",
    "attention.sliding_window": "sliding_window",
    "attention.sliding_window_pattern": "sliding_window_pattern",
    "rope.dimension_count": "rotary_dim",
    "rope.dimension_count_swa": "sliding_rotary_dim",
    "rope.mrope_section": "mrope_section",
    "rope.dimension_sections": "mrope_section",
    "rope.scaling.finetuned": "rope_finetuned",
    "rope.global.freq_base": "rope_theta",
    "rope.freq_base": "rope_theta",
    "rope.local.freq_base": "rope_local_base_freq",
    "rope.freq_base_swa": "rope_local_base_freq",
    "rope.scaling.original_context_length": "original_max_position_embeddings",
}
SCALING_KEYS = {  # the same for the keys of `rope_scaling`
    "rope.scaling.type": "rope_type",
    "rope.scale_linear": "factor",
    "rope.scaling.factor": "factor",
    "rope.scaling.attn_factor": "attention_gain",
    "rope.scaling.beta_fast": "beta_fast",
    "rope.scaling.yarn_beta_fast": "beta_fast",
    "rope.scaling.beta_slow": "beta_slow",
    "rope.scaling.mscale_all_dim": "mscale_all_dim",
    "rope.scaling_beta": "llama_4_scaling_beta",
    "attention.temperature_scale": "llama_4_scaling_beta",
    "rope.scaling.yarn_beta_slow": "beta_slow",
    "rope.scaling.yarn_log_multiplier": "mscale_all_dim",
    "rope.scaling.yarn_truncate": "truncate",
}
SCALING_TENSORS = {
    "rope_freqs.weight": "rope_divisors",
    "rope_factors_short.weight": "short_factor",
    "rope_factors_long.weight": "long_factor",
}
# ollama keeps encoders of images and sound in the same file.
IGNORED = ("v.", "a.", "mm.", "model.vision_tower.")
ENDINGS = {  # of tensors' names in some files, mostly ollama's -> the usual one
    "attn_out.weight": "attn_output.weight",
    "attn_out.bias": "attn_output.bias",
    "attn_sinks": "attn_sinks.weight",
    "ssm_dt": "ssm_dt.bias",
    "ffn_gate_inp.per_expert_scale": "ffn_down_exps.scale",
    "token_embd_norm.weight": "output_norm.weight",
}


def gguf_embeds(metadata: Mapping[str, Any]) -> bool:
    """Return whether the metadata is that of an embedding model or a reranker."""
    name = metadata.get("general.architecture")
    return name in BERTS or bool(metadata.get(f"{name}.pooling_type"))


def checked_architecture(metadata: Mapping[str, Any], path: Path, *, embedding: bool) -> Architecture:
    if (kind := metadata.get("general.type", "model")) != "model":  # a LoRA adapter, an image encoder, statistics
        raise LlmchatError(f"{path} is a file of the type {str(kind)[:80]!r}. Give the model that it goes with.")
    name = metadata.get("general.architecture")
    if not embedding and (gguf_embeds(metadata) or metadata.get(f"{name}.attention.causal") is False):
        raise only_embeds(path)
    if "prism.hadamard.version" in metadata:
        raise unsupported(path, ROTATED)
    return architecture(name, path)


def _stored_tensors(files: list[Path]) -> tuple[dict[str, Matrix], str]:
    """Return the tensors of all the parts under their own names, and the version of the files."""
    tensors: dict[str, Matrix] = {}
    versions = []
    for part in files:
        file = TensorFile(part)
        found = file.matrices(entry for entry in read_header(part).entries if not entry.name.startswith(IGNORED))
        if found.keys() & tensors.keys():
            raise damaged(part, "it repeats tensors of another part")
        tensors |= found
        versions.append(file.version)
    return tensors, digest(versions)


def read_gguf(path: Path, *, embedding: bool = False) -> Checkpoint:
    files = parts(path)
    metadata = read_header(files[0]).metadata
    family, name = checked_architecture(metadata, path, embedding=embedding), metadata["general.architecture"]
    tensors, version = _stored_tensors(files)
    early_block = _take_early_mtp_block(tensors, family)

    def renamed(keys: dict[str, str]) -> dict[str, Any]:
        return {ours: metadata[f"{name}.{key}"] for key, ours in keys.items() if f"{name}.{key}" in metadata}

    values = {
        **COMMON,
        **family.defaults,
        "tie_word_embeddings": "output.weight" not in tensors,
        "use_sliding_window": f"{name}.attention.sliding_window" in metadata,
        "max_window_layers": 0,
        "norm_topk_prob": True,
        "hidden_size_per_layer_input": 0,
        **renamed(KEYS),
    }
    spellings = {ours: f"{name}.{key}" for key, ours in (KEYS | SCALING_KEYS).items()}
    spellings |= {ours: tensor for tensor, ours in SCALING_TENSORS.items()}
    config = Config(values, path, spellings).updated({"rope_scaling": _scaling(renamed(SCALING_KEYS), tensors, path)})
    spellings = {_usual_name(own, family): own for own in tensors}
    if len(spellings) < len(tensors):
        raise damaged(path, "it has a tensor under two names")
    tensors = {usual: tensors[own] for usual, own in spellings.items()}
    config, mtp = _take_mtp_block(config, tensors)
    config = _with_layer_types(config, family)
    if fix_up := FIXUPS.get(GGUF_NAMES.get(name, name)):
        config = fix_up(config, tensors.keys())
    return Checkpoint(files[0], family, config, tensors, spellings, version, from_gguf=True, mtp=mtp or early_block)


def _usual_name(name: str, family: Architecture) -> str:
    layer = re.match(r"blk\.\d+\.", name)
    prefix = layer[0] if layer else ""
    ending = name.removeprefix(prefix)
    if ending == "post_attention_norm.weight" and not family.post_norms:
        return prefix + "ffn_norm.weight"
    return prefix + ENDINGS.get(ending, ending)


def _take_mtp_block(config: Config, tensors: dict[str, Matrix]) -> tuple[Config, dict[str, Matrix]]:
    """Remove the MTP blocks, which are counted as the last layers, from `tensors`, and return the first."""
    total = config.count("num_hidden_layers", high=MAX_LAYERS)
    layers = total - config.count("mtp_num_hidden_layers", 0, low=0, high=total - 1)
    prefixes = tuple(f"blk.{index}." for index in range(layers, total))
    taken = {name: tensors.pop(name) for name in list(tensors) if name.startswith(prefixes)}
    first = {name.replace(prefixes[0], "blk.0."): one for name, one in taken.items() if name.startswith(prefixes[0])}
    lists = {key: value[:layers] for key, value in config.values.items() if type(value) is list and len(value) == total}
    return config.updated({**lists, "num_hidden_layers": layers}), first


def _take_early_mtp_block(tensors: dict[str, Matrix], family: Architecture) -> dict[str, Matrix]:
    """Take an MTP block as ollama's first converter wrote it: apart, half renamed, and without the norms' offset."""
    block = {}
    for own in [name for name in tensors if name.startswith(MTP_PREFIX)]:
        name = mtp_name(own.removeprefix(MTP_PREFIX)).replace("layers.", "blk.")
        matrix = tensors.pop(own)
        block[_usual_name(name, family)] = plus(matrix, family.norm_offset) if name.endswith("norm.weight") else matrix
    return block


def _with_layer_types(config: Config, family: Architecture) -> Config:
    """Set `layer_types` from whichever of its three ways GGUF lists them in."""
    if isinstance(sliding := config.get("sliding_window_pattern"), list):
        types = [SLIDING if on else FULL for on in sliding]
        return config.updated({"layer_types": types, "sliding_window_pattern": None})
    if family.recurrent and isinstance(recurrent := config.get("recurrent_layers"), list):
        return config.updated({"layer_types": [family.recurrent if on else FULL for on in recurrent]})
    if family.recurrent and isinstance(kv_heads := config.get("num_key_value_heads"), list):
        return config.updated({"layer_types": [FULL if heads else family.recurrent for heads in kv_heads]})
    return config


def _scaling(settings: dict[str, Any], tensors: dict[str, Matrix], path: Path) -> dict[str, Any]:
    """Move the RoPE factors that GGUF stores as tensors into the settings, and name the kind of scaling."""
    for name, key in SCALING_TENSORS.items():
        if factors := tensors.pop(name, None):
            if factors.rows > 1 or factors.columns > MAX_HEAD_SIZE:
                raise damaged(path, f"the tensor {name!r} is too large")
            with np.errstate(all="ignore"):
                settings[key] = factors.floats(0, 1)[0].tolist()
    kind = settings.get("rope_type") or "linear"
    if "long_factor" in settings:
        kind, settings["attention_factor"] = "longrope", 1.0  # the file has it worked out, as the gain
    elif kind == "none" or (kind == "linear" and not settings.get("factor")):
        kind = "default"
    return {**settings, "rope_type": kind, "mscale": 1.0}  # as llama.cpp assumes
