"""A Hugging Face folder as a `Checkpoint`: config.json, and the tensors of all its shards under their GGUF names."""

import os
import re
from functools import cache
from pathlib import Path

from llmchat.core.errors import LlmchatError
from llmchat.core.weights.architectures import BERTS, COMMON, Architecture, architecture
from llmchat.core.weights.checkpoint import MAX_LAYERS, Checkpoint
from llmchat.core.weights.config import Config
from llmchat.core.weights.files import ROTATED, damaged, digest, only_embeds, read_object, unsupported
from llmchat.core.weights.fp8 import widened
from llmchat.core.weights.gpt_oss import rearranged
from llmchat.core.weights.safetensors_file import read_entries, shards
from llmchat.core.weights.spec import Matrix
from llmchat.core.weights.tensors import TensorFile

NAMES = {
    "embed_tokens.weight": "token_embd.weight",
    "norm.weight": "output_norm.weight",
    "embedding_norm.weight": "output_norm.weight",
    "lm_head.weight": "output.weight",
    "embed_tokens_per_layer.weight": "per_layer_token_embd.weight",
    "per_layer_model_projection.weight": "per_layer_model_proj.weight",
    "per_layer_projection_norm.weight": "per_layer_proj_norm.weight",
}
MTP_PREFIX = "mtp."  # the prefix of Qwen's multi-token prediction block, which has one layer and these
MTP_NAMES = {
    "fc.weight": "blk.0.nextn.eh_proj.weight",
    "pre_fc_norm_embedding.weight": "blk.0.nextn.enorm.weight",
    "pre_fc_norm_hidden.weight": "blk.0.nextn.hnorm.weight",
    "norm.weight": "blk.0.nextn.shared_head_norm.weight",
}
MODULES = {  # in GGUF -> what families call it, within a layer and before .weight or .bias
    "attn_norm": ("input_layernorm", "operator_norm"),
    "attn_q": ("self_attn.q_proj",),
    "attn_k": ("self_attn.k_proj",),
    "attn_v": ("self_attn.v_proj",),
    "attn_qkv": ("self_attn.qkv_proj", "linear_attn.in_proj_qkv"),
    "attn_q_norm": ("self_attn.q_norm", "self_attn.q_layernorm"),
    "attn_k_norm": ("self_attn.k_norm", "self_attn.k_layernorm"),
    "attn_output": ("self_attn.o_proj", "self_attn.out_proj"),
    "attn_gate": ("linear_attn.in_proj_z",),
    "ssm_beta": ("linear_attn.in_proj_b",),
    "ssm_alpha": ("linear_attn.in_proj_a",),
    "ssm_conv1d": ("linear_attn.conv1d",),
    "ssm_norm": ("linear_attn.norm",),
    "ssm_out": ("linear_attn.out_proj",),
    "shortconv.in_proj": ("conv.in_proj",),
    "shortconv.conv": ("conv.conv",),
    "shortconv.out_proj": ("conv.out_proj",),
    "ffn_norm": ("post_attention_layernorm", "ffn_norm"),
    "ffn_gate": ("mlp.gate_proj", "feed_forward.w1"),
    "ffn_up": ("mlp.up_proj", "mlp.gate_up_proj", "feed_forward.w3", "shared_mlp.input_linear"),
    "ffn_down": ("mlp.down_proj", "feed_forward.w2", "shared_mlp.output_linear"),
    "ffn_gate_inp": ("mlp.gate", "mlp.router", "block_sparse_moe.gate", "feed_forward.gate", "router.proj"),
    "ffn_gate_shexp": ("mlp.shared_expert.gate_proj",),
    "ffn_up_shexp": ("mlp.shared_expert.up_proj",),
    "ffn_down_shexp": ("mlp.shared_expert.down_proj",),
    "ffn_gate_inp_shexp": ("mlp.shared_expert_gate",),
}
POST_NORM_MODULES = {  # Gemma's, where "post attention" means what it says
    "post_attention_norm": ("post_attention_layernorm",),
    "ffn_norm": ("pre_feedforward_layernorm",),
    "post_ffw_norm": ("post_feedforward_layernorm",),
    "pre_ffw_norm_2": ("pre_feedforward_layernorm_2",),
    "post_ffw_norm_1": ("post_feedforward_layernorm_1",),
    "post_ffw_norm_2": ("post_feedforward_layernorm_2",),
    "inp_gate": ("per_layer_input_gate",),
    "proj": ("per_layer_projection",),
    "post_norm": ("post_per_layer_input_norm",),
}
PARAMETERS = {  # a layer's other tensors
    "self_attn.sinks": "attn_sinks.weight",
    "linear_attn.A_log": "ssm_a",
    "linear_attn.dt_bias": "ssm_dt.bias",
    "feed_forward.expert_bias": "exp_probs_b.bias",
    "router.scale": "ffn_gate_inp.scale",
    "router.per_expert_scale": "ffn_down_exps.scale",
    "layer_scalar": "layer_output_scale.weight",
}
EXPERT_MATRICES = {"gate_proj": "gate", "w1": "gate", "up_proj": "up", "w3": "up", "down_proj": "down", "w2": "down"}
ONE_EXPERT = re.compile(r"(?:\w+\.)?experts\.(\d+)\.(\w+)\.weight")
ALL_EXPERTS = re.compile(r"(?:\w+\.)?experts\.(gate_up|down)_proj(?:[._](weight|bias|blocks|scales))?")
LAYER = re.compile(r"layers\.(\d+)\.(.+)")
TEXT_MODEL = re.compile(r"^(model\.|language_model\.|text_model\.)+")
# Encoders of images and sound, and frequencies that transformers never loads.
IGNORED = re.compile(
    r"(model\.)?(vision_\w+|visual|audio_tower|embed_(vision|audio)|multi_modal_projector|connector)\."
    r"|.*\.rotary_emb\.inv_freq$"
)
ROTATION_FILE = "hadamard_packing.json"
MODULES_FILE = "modules.json"  # of sentence-transformers
WRAPPERS = ("idefics3", "smolvlm", "mistral3", "lfm2_vl")  # multimodal models whose text part names its own family
SYNONYMS = {
    "num_experts": "num_local_experts",
    "top_k_experts": "num_experts_per_tok",
    "expert_intermediate_size": "moe_intermediate_size",
    "shared_intermediate_size": "intermediate_size",
    "norm_eps": "rms_norm_eps",
    "tie_embedding": "tie_word_embeddings",
}


def read_config(folder: Path) -> Config:
    """Read the text model's part of config.json, with `model_type` as the table of architectures spells it."""
    path = folder / "config.json"
    if not os.path.exists(path):
        raise LlmchatError(f"{folder} has no config.json. Give a .gguf file, or a Hugging Face model's folder.")
    whole = Config(read_object(path), path)
    name = whole.get("model_type")
    if name in WRAPPERS:
        name = whole.table("text_config").get("model_type", name)
    name = name.removesuffix("_text") if isinstance(name, str) else name
    taps = whole.table("vision_config").get("deepstack_visual_indexes")
    deepstack = {"n_deepstack_layers": len(taps)} if isinstance(taps, list) else {}
    return whole.updated({**whole.table("text_config"), **deepstack, "model_type": name})


def folder_embeds(config: Config) -> bool:
    """Return whether the folder of this config.json holds an embedding model or a reranker."""
    return config.get("model_type") in BERTS or os.path.exists(config.path.with_name(MODULES_FILE))


def _quant_method(config: Config) -> object:
    return config.table("quantization_config").get("quant_method")


def folder_architecture(config: Config, folder: Path | str) -> Architecture:
    family = architecture(config.get("model_type"), folder)
    readable = "mxfp4" if config.get("model_type") == "gpt_oss" else "fp8"
    if (config.get("quantization_config") and _quant_method(config) != readable) or config.get("quantization"):
        raise LlmchatError(
            f"{folder} is quantised for another engine (GPTQ, AWQ, MLX or the like). Get the original, or a GGUF of it."
        )
    return family


@cache
def _layer_names(*, post_norms: bool) -> dict[str, str]:
    modules = MODULES | (POST_NORM_MODULES if post_norms else {})
    return PARAMETERS | {
        f"{theirs}.{part}": f"{ours}.{part}"
        for ours, spellings in modules.items()
        for theirs in spellings
        for part in ("weight", "bias")
    }


def gguf_name(name: str, *, post_norms: bool) -> str:
    """Return a tensor's GGUF name. One that we do not know keeps its name, and is later refused by it."""
    inner = TEXT_MODEL.sub("", name)
    if not (layer := LAYER.fullmatch(inner)):
        return NAMES.get(inner, name)
    index, rest = layer.groups()
    if (one := ONE_EXPERT.fullmatch(rest)) and one[2] in EXPERT_MATRICES:
        return f"blk.{index}.ffn_{EXPERT_MATRICES[one[2]]}.{one[1]}.weight"
    if together := ALL_EXPERTS.fullmatch(rest):
        return f"blk.{index}.ffn_{together[1]}_exps.{together[2] or 'weight'}"
    layer_names = _layer_names(post_norms=post_norms)
    return f"blk.{index}.{layer_names[rest]}" if rest in layer_names else name


def mtp_name(name: str) -> str:
    """Return the GGUF name of a tensor of the MTP block, given without the block's prefix."""
    return MTP_NAMES.get(name) or gguf_name(name, post_norms=False)


def _usual_spellings(layers: int, layer_names: dict[str, str]) -> dict[str, str]:
    """Map GGUF names to the usual safetensors ones, for the message about a missing tensor."""
    usual = {ours: theirs for theirs, ours in reversed(layer_names.items())}
    spellings = {ours: f"model.{theirs}" for theirs, ours in reversed(NAMES.items())}
    spellings["output.weight"] = "lm_head.weight"
    for index in range(layers):
        spellings |= {f"blk.{index}.{ours}": f"model.layers.{index}.{theirs}" for ours, theirs in usual.items()}
    return spellings


def _stored_tensors(folder: Path, config: Config) -> tuple[dict[str, Matrix], str]:
    """Return the tensors of all the shards under their own names, and the version of the files."""
    stored: dict[str, Matrix] = {}
    versions, is_fp8 = [], _quant_method(config) == "fp8"
    for path in shards(folder):
        if not os.path.exists(path):
            raise LlmchatError(f"{path} is missing. Download it into the same folder; only safetensors weights load.")
        file = TensorFile(path)
        found = file.matrices(read_entries(path, IGNORED, fp8=is_fp8))
        if repeated := found.keys() & stored.keys():
            raise damaged(path, f"it repeats the tensor {min(repeated)[:200]!r}")
        stored |= found
        versions.append(file.version)
    return widened(stored, config) if is_fp8 else stored, digest(versions)


def read_safetensors(folder: Path, *, embedding: bool = False) -> Checkpoint:
    stated = read_config(folder)
    if not embedding and folder_embeds(stated):
        raise only_embeds(folder)
    family = folder_architecture(stated, folder)
    if os.path.exists(folder / ROTATION_FILE):
        raise unsupported(folder, ROTATED)
    synonyms = {ours: theirs for theirs, ours in SYNONYMS.items() if stated.get(theirs) is not None}
    config = Config(COMMON | family.defaults, stated.path, synonyms).updated(stated.values)
    config = config.updated({ours: stated.get(theirs) for ours, theirs in synonyms.items()})
    if config.get("enable_moe_block") is False:
        config = config.updated({"num_local_experts": 0})

    layer_names = _layer_names(post_norms=family.post_norms)
    spellings = _usual_spellings(config.count("num_hidden_layers", high=MAX_LAYERS), layer_names)
    tensors: dict[str, Matrix] = {}
    mtp: dict[str, Matrix] = {}
    stored, version = _stored_tensors(folder, stated)
    for name, matrix in stored.items():
        if (inner := TEXT_MODEL.sub("", name)).startswith(MTP_PREFIX):
            mtp[mtp_name(inner.removeprefix(MTP_PREFIX))] = matrix
        elif (ours := gguf_name(name, post_norms=family.post_norms)) in tensors:
            raise damaged(folder, f"it has the tensor {name[:200]!r} under two names")
        else:
            tensors[ours], spellings[ours] = matrix, name
    checkpoint = Checkpoint(folder, family, config, tensors, spellings, version, from_gguf=False, mtp=mtp)
    return rearranged(checkpoint) if stated.get("model_type") == "gpt_oss" else checkpoint
