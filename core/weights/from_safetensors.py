"""A Hugging Face folder as a `Checkpoint`: config.json, and the tensors of all its shards under their GGUF names."""

import os
import re
from pathlib import Path

from llmchat.core.base.errors import LlmchatError
from llmchat.core.weights.architectures import COMMON, Architecture, architecture
from llmchat.core.weights.assemble import MAX_LAYERS, Checkpoint
from llmchat.core.weights.config import Config
from llmchat.core.weights.files import damaged, digest, read_object
from llmchat.core.weights.safetensors_file import read_entries, shards
from llmchat.core.weights.spec import Matrix
from llmchat.core.weights.tensors import TensorFile

NAMES = {
    "model.embed_tokens.weight": "token_embd.weight",
    "model.norm.weight": "output_norm.weight",
    "lm_head.weight": "output.weight",
}
LAYER_NAMES = {
    "input_layernorm": "attn_norm",
    "self_attn.q_proj": "attn_q",
    "self_attn.k_proj": "attn_k",
    "self_attn.v_proj": "attn_v",
    "self_attn.qkv_proj": "attn_qkv",
    "self_attn.q_norm": "attn_q_norm",
    "self_attn.k_norm": "attn_k_norm",
    "self_attn.o_proj": "attn_output",
    "post_attention_layernorm": "ffn_norm",
    "mlp.gate_proj": "ffn_gate",
    "mlp.up_proj": "ffn_up",
    "mlp.gate_up_proj": "ffn_up",
    "mlp.down_proj": "ffn_down",
}
POST_NORM_NAMES = {  # here "post attention" means what it says
    "post_attention_layernorm": "post_attention_norm",
    "pre_feedforward_layernorm": "ffn_norm",
    "post_feedforward_layernorm": "post_ffw_norm",
}
# An image encoder, and frequencies that older versions of transformers saved but never load.
IGNORED = re.compile(r"(model\.)?(vision_tower|multi_modal_projector)\.|.*\.rotary_emb\.inv_freq$")


def read_config(folder: Path) -> Config:
    """The text model's part of config.json, with `model_type` as the table of architectures spells it."""
    path = folder / "config.json"
    if not os.path.exists(path):
        raise LlmchatError(f"{folder} has no config.json. Give a .gguf file, or a Hugging Face model's folder.")
    whole = Config(read_object(path), path)
    name = whole.get("model_type")
    name = name.removesuffix("_text") if isinstance(name, str) else name
    return whole.updated({**whole.table("text_config"), "model_type": name})


def folder_architecture(config: Config, folder: Path | str) -> Architecture:
    options = architecture(config.get("model_type"), folder)
    if config.get("quantization_config") or config.get("quantization"):
        raise LlmchatError(
            f"{folder} is quantised for another engine (GPTQ, AWQ, MLX or the like). Get the original, or a GGUF of it."
        )
    return options


def read_safetensors(folder: Path) -> Checkpoint:
    stated = read_config(folder)
    options = folder_architecture(stated, folder)
    config = Config(COMMON | options.defaults, stated.path).updated(stated.values)

    names = NAMES | {
        f"model.layers.{index}.{theirs}.{part}": f"blk.{index}.{ours}.{part}"
        for index in range(config.count("num_hidden_layers", high=MAX_LAYERS))
        for theirs, ours in (LAYER_NAMES | (POST_NORM_NAMES if options.post_norms else {})).items()
        for part in ("weight", "bias")
    }
    spellings = {ours: theirs for theirs, ours in reversed(names.items())}
    tensors: dict[str, Matrix] = {}
    versions = []
    for path in shards(folder):
        if not os.path.exists(path):
            raise LlmchatError(f"{path} is missing. Download it into the same folder; only safetensors weights load.")
        file = TensorFile(path)
        for name, matrix in file.matrices(e for e in read_entries(path) if not IGNORED.match(e.name)).items():
            ours = names.get(name.replace("language_model.", ""), name)
            if ours in tensors:
                raise damaged(path, f"it repeats the tensor {name[:200]!r}")
            tensors[ours], spellings[ours] = matrix, name
        versions.append(file.version)
    return Checkpoint(
        folder, options, config, tensors, spellings, digest(versions), neighbours=False, norm_offset=options.norm_offset
    )
