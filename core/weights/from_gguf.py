"""A GGUF model as a `Checkpoint`: its metadata under transformers' names, and the tensors of all its parts."""

from pathlib import Path
from typing import Any

import numpy as np

from llmchat.core.base.errors import LlmchatError
from llmchat.core.weights.architectures import COMMON, architecture
from llmchat.core.weights.assemble import MAX_HEAD_SIZE, MAX_LAYERS, Checkpoint
from llmchat.core.weights.config import Config
from llmchat.core.weights.files import damaged, digest
from llmchat.core.weights.gguf_file import parts, read_header
from llmchat.core.weights.spec import Matrix
from llmchat.core.weights.tensors import TensorFile

KEYS = {  # after the architecture's name in GGUF -> in config.json; of two spellings, the later wins
    "block_count": "num_hidden_layers",
    "context_length": "max_position_embeddings",
    "embedding_length": "hidden_size",
    "feed_forward_length": "intermediate_size",
    "expert_count": "num_local_experts",
    "final_logit_softcapping": "final_logit_softcapping",
    "attention.head_count": "num_attention_heads",
    "attention.head_count_kv": "num_key_value_heads",
    "attention.key_length": "head_dim",
    "attention.layer_norm_rms_epsilon": "rms_norm_eps",
    "attention.rope_pattern": "no_rope_layers",
    "attention.sliding_window": "sliding_window",
    "attention.sliding_window_pattern": "sliding_window_pattern",
    "rope.dimension_count": "rotary_dim",
    "rope.global.freq_base": "rope_theta",
    "rope.freq_base": "rope_theta",
    "rope.local.freq_base": "rope_local_base_freq",
    "rope.freq_base_swa": "rope_local_base_freq",
    "rope.scaling.original_context_length": "original_max_position_embeddings",
}
SCALING_KEYS = {  # likewise, in `rope_scaling`
    "rope.scaling.type": "rope_type",
    "rope.scale_linear": "factor",
    "rope.scaling.factor": "factor",
    "rope.scaling.attn_factor": "attention_gain",
    "rope.scaling.beta_fast": "beta_fast",
    "rope.scaling.yarn_beta_fast": "beta_fast",
    "rope.scaling.yarn_beta_slow": "beta_slow",
    "rope.scaling.yarn_log_multiplier": "mscale_all_dim",
    "rope.scaling.yarn_truncate": "truncate",
}
SCALING_TENSORS = {
    "rope_freqs.weight": "rope_divisors",
    "rope_factors_short.weight": "short_factor",
    "rope_factors_long.weight": "long_factor",
}
VISION = ("v.", "mm.")  # ollama keeps an image encoder in the same file


def read_gguf(path: Path) -> Checkpoint:
    first, *others = parts(path)
    metadata = read_header(first).metadata
    name = metadata.get("general.architecture")
    if (kind := metadata.get("general.type", "model")) != "model":  # a LoRA adapter, an image encoder, statistics
        raise LlmchatError(f"{path} is a file of the type {str(kind)[:80]!r}. Give the model that it goes with.")
    options = architecture(name, path)
    if metadata.get(f"{name}.attention.causal") is False or metadata.get(f"{name}.pooling_type"):
        raise LlmchatError(f"{path} is an embedding model, which cannot write text. Choose another model.")

    tensors: dict[str, Matrix] = {}
    versions = []
    for part in (first, *others):
        file = TensorFile(part)
        found = file.matrices(entry for entry in read_header(part).entries if not entry.name.startswith(VISION))
        if found.keys() & tensors.keys():
            raise damaged(part, "it repeats tensors of another part")
        tensors |= found
        versions.append(file.version)

    def renamed(keys: dict[str, str]) -> dict[str, Any]:
        return {ours: metadata[f"{name}.{key}"] for key, ours in keys.items() if f"{name}.{key}" in metadata}

    values = {
        **COMMON,
        **options.defaults,
        "tie_word_embeddings": "output.weight" not in tensors,
        "use_sliding_window": f"{name}.attention.sliding_window" in metadata,
        "max_window_layers": 0,
        **renamed(KEYS),
    }
    if isinstance(pattern := values.get("sliding_window_pattern"), list):
        values["layer_types"] = ["sliding_attention" if on else "full_attention" for on in pattern]
        del values["sliding_window_pattern"]
    spellings = {ours: f"{name}.{key}" for key, ours in (KEYS | SCALING_KEYS).items()}
    spellings |= {ours: tensor for tensor, ours in SCALING_TENSORS.items()}
    config = Config(values, path, spellings).updated({"rope_scaling": _scaling(renamed(SCALING_KEYS), tensors, path)})
    if name == "gemma3":
        config = _complete_gemma(config)
    return Checkpoint(first, options, config, tensors, {}, digest(versions), options.permuted, norm_offset=0.0)


def _scaling(settings: dict[str, Any], tensors: dict[str, Matrix], path: Path) -> dict[str, Any]:
    """Moves the RoPE factors that GGUF stores as tensors into the settings, and names the kind of scaling."""
    for name, key in SCALING_TENSORS.items():
        if factors := tensors.pop(name, None):
            if factors.rows > 1 or factors.columns > MAX_HEAD_SIZE:
                raise damaged(path, f"the tensor {name!r} is too large")
            with np.errstate(all="ignore"):
                settings[key] = factors.floats(0, 1)[0].tolist()
    kind = settings.get("rope_type", "linear")
    if "long_factor" in settings:
        kind, settings["attention_factor"] = "longrope", 1.0  # the file has it worked out, as the gain
    elif kind == "none" or (kind == "linear" and not settings.get("factor")):
        kind = "default"
    return {**settings, "rope_type": kind}


def _complete_gemma(config: Config) -> Config:
    """GGUF leaves out some of Gemma 3's numbers. As llama.cpp and ollama do, tell them from the number of layers."""
    layers = config.count("num_hidden_layers", high=MAX_LAYERS)
    share = config.count("hidden_size") // config.count("num_attention_heads")
    config = config.updated({"query_pre_attn_scalar": share if layers == 62 else config.get("head_dim")})  # 27B
    scaling = config.table("rope_scaling")
    if layers in (34, 48, 62) and scaling.get("factor") in (None, 1):  # ollama's 4B, 12B and 27B
        return config.updated({"rope_scaling": {**scaling, "rope_type": "linear", "factor": 8.0}})
    if layers == 26:  # ollama's 1B declares a cap that the model does not have
        return config.updated({"final_logit_softcapping": None})
    return config
