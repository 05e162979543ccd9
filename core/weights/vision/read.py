"""An encoder as a `Checkpoint`: its numbers under transformers' names, and its tensors under an mmproj file's."""

import os
import re
from pathlib import Path
from typing import Any

from llmchat.core.weights.architectures import architecture
from llmchat.core.weights.checkpoint import Checkpoint
from llmchat.core.weights.config import Config
from llmchat.core.weights.files import damaged, digest, read_object, read_optional
from llmchat.core.weights.gguf_file import read_header
from llmchat.core.weights.safetensors_file import read_entries, shards
from llmchat.core.weights.tensors import TensorFile
from llmchat.core.weights.vision.families import FAMILIES
from llmchat.core.weights.vision.find import EncoderSource

SYNONYMS = {  # in config.json -> the name that is used here
    "depth": "num_hidden_layers",
    "num_heads": "num_attention_heads",
    "mm_embed_dim": "hidden_size",
    "rms_norm_eps": "layer_norm_eps",
    "hidden_activation": "hidden_act",
    "spatial_merge_size": "scale_factor",
    "pooling_kernel_size": "scale_factor",
}
GGUF_KEYS = {  # after "clip.vision.", or in ollama's files after the architecture's name and ".vision."
    "embedding_length": "hidden_size",
    "block_count": "num_hidden_layers",
    "attention.head_count": "num_attention_heads",
    "attention.layer_norm_epsilon": "layer_norm_eps",
    "projector.scale_factor": "scale_factor",
    "spatial_merge_size": "scale_factor",
    "preproc_image_size": "longest_edge",
    "deepstack_visual_indexes": "deepstack_visual_indexes",
    "image_min_pixels": "shortest_edge",
    "image_max_pixels": "longest_edge",
    **{key: key for key in ("image_size", "patch_size", "image_mean", "image_std", "shortest_edge", "longest_edge")},
}
STARTS = {  # of the names in safetensors; the first that matches counts
    r"embed_vision\.(multimodal_embedder\.)?embedding_projection\.": "mm.input_projection.",
    r"connector\.modality_projection\.proj\.": "mm.model.fc.",
    r"multi_modal_projector\.": "mm.",
    r"(vision_tower\.vision_model|vision_tower|vision_model|visual|vision_embedder|embed_vision)\.": "v.",
}
PIECES = {  # in an mmproj file -> what safetensors and ollama's files have between two dots
    "v.patch_embd": (
        *("v.embeddings.patch_embedding", "v.patch_embedding", "v.patch_embedder.input_proj"),
        *("v.patch_dense", "v.patch_embed.proj", "v.patch_embed"),
    ),
    "v.position_embd": ("v.embeddings.position_embedding", "v.position_embedding", "v.pos_embed"),
    "v.position_embd.weight": ("v.patch_embedder.position_embedding_table", "v.pos_embedding"),
    "v.patch_norm.1": ("v.patch_ln1",),
    "v.patch_norm.2": ("v.patch_ln2",),
    "v.patch_norm.3": ("v.pos_norm",),
    "v.blk": ("v.encoder.layers", "v.blocks"),
    "v.post_ln": ("v.post_layernorm", "v.merger.norm"),
    "mm.0": ("v.merger.linear_fc1",),
    "mm.2": ("v.merger.linear_fc2",),
    "v.deepstack_merger": ("v.deepstack_merger_list",),
    "fc1": ("linear_fc1",),
    "fc2": ("linear_fc2",),
    "mm.input_projection": ("mm.mm_input_projection",),
    "mm.input_projection.weight": ("mm.mm_input_projection_weight",),
    "mm.soft_emb_norm": ("mm.mm_soft_emb_norm",),
    "ln1": ("layer_norm1", "norm1", "input_layernorm"),
    "ln2": ("layer_norm2", "norm2", "pre_feedforward_layernorm"),
    "attn_q": ("self_attn.q_proj",),
    "attn_k": ("self_attn.k_proj",),
    "attn_v": ("self_attn.v_proj",),
    "attn_qkv": ("attn.qkv",),
    "attn_q_norm": ("self_attn.q_norm",),
    "attn_k_norm": ("self_attn.k_norm",),
    "attn_out": ("self_attn.out_proj", "self_attn.o_proj", "attn.proj", "attn_output"),
    "attn_post_norm": ("post_attention_layernorm",),
    "ffn_gate": ("mlp.gate_proj",),
    "ffn_up": ("mlp.fc1", "mlp.linear_fc1", "mlp.up_proj"),
    "ffn_down": ("mlp.fc2", "mlp.linear_fc2", "mlp.down_proj"),
    "ffn_post_norm": ("post_feedforward_layernorm",),
    "weight": ("linear.weight",),
}
_OUR_PIECE = {theirs: ours for ours, spellings in PIECES.items() for theirs in spellings}
_THEIR_PIECE = re.compile(rf"(?<![^.])({'|'.join(map(re.escape, _OUR_PIECE))})(?![^.])")
_NOT_THE_ENCODERS = re.compile(rf"(?!(model\.)?({'|'.join(STARTS)}))")
# The encoder of sound, SigLIP's head for classifying, and ollama's second copy of Gemma 4's limits.
_UNUSED = ("mm.a.", "v.head.", "v.clamp_data")


def read_encoder(source: EncoderSource) -> Checkpoint:
    path, family, is_folder = source.path, FAMILIES[source.family], os.path.isdir(source.path)
    stated = _folder_config(path) if is_folder else _gguf_config(path)
    given = {key: value for key, value in stated.values.items() if value is not None}
    config = Config(family.defaults | given, stated.path, stated.spellings)

    tensors, spellings, versions = {}, {}, []
    for part in shards(path) if is_folder else [path]:
        entries = read_entries(part, _NOT_THE_ENCODERS) if is_folder else list(read_header(part).entries)
        names = {entry.name: _usual_name(entry.name) for entry in entries}
        wanted = {
            own for own, usual in names.items() if usual.startswith(("v.", "mm.")) and not usual.startswith(_UNUSED)
        }
        file = TensorFile(part)
        for own, matrix in file.matrices(entry for entry in entries if entry.name in wanted).items():
            if names[own] in tensors:
                raise damaged(part, f"it repeats the tensor {own[:200]!r}")
            tensors[names[own]], spellings[names[own]] = matrix, own
        versions.append(file.version)
    text_family = architecture(family.architectures[0], path)
    return Checkpoint(path, text_family, config, tensors, spellings, digest(versions), from_gguf=not is_folder)


def _usual_name(name: str) -> str:
    for theirs, ours in STARTS.items():
        if start := re.match(rf"(model\.)?{theirs}", name):
            name = ours + name[start.end() :]
            break
    return _THEIR_PIECE.sub(lambda found: _OUR_PIECE[found[0]], name)


def _folder_config(folder: Path) -> Config:
    whole = Config(read_object(folder / "config.json"), folder / "config.json")
    encoder, steps = Config(whole.table("vision_config"), whole.path), _preprocessing(folder)
    values: dict[str, Any] = {key: whole.get(key) for key in ("scale_factor", "mm_tokens_per_image")}
    values |= {SYNONYMS.get(key, key): value for key, value in encoder.values.items()}
    values["rope_theta"] = encoder.table("rope_parameters").get("rope_theta")
    values |= {key: steps.get(key) for key in ("image_mean", "image_std", "max_soft_tokens")}
    if steps.get("do_image_splitting") is not False:
        size = steps.table("size")
        values["shortest_edge"] = steps.get("min_pixels") or size.get("shortest_edge")
        values["longest_edge"] = steps.get("max_pixels") or size.get("longest_edge")
    return Config(values, whole.path, {ours: theirs for theirs, ours in SYNONYMS.items() if theirs in encoder.values})


def _preprocessing(folder: Path) -> Config:
    """Read the image processor's settings, which newer versions of transformers keep in the processor's file."""
    newer, older = folder / "processor_config.json", folder / "preprocessor_config.json"
    if values := Config(read_optional(newer), newer).table("image_processor"):
        return Config(values, newer)
    return Config(read_optional(older), older)


def _gguf_config(path: Path) -> Config:
    metadata = read_header(path).metadata
    prefix = f"{metadata.get('general.architecture')}.vision."
    spellings = {ours: prefix + theirs for theirs, ours in GGUF_KEYS.items()}
    spellings |= {ours: prefix + theirs for theirs, ours in GGUF_KEYS.items() if prefix + theirs in metadata}
    values = {ours: metadata.get(theirs) for ours, theirs in spellings.items()}
    values["mm_tokens_per_image"] = metadata.get("gemma3.mm.tokens_per_image") or None
    return Config(values, path, spellings)
