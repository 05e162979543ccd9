"""The models of families.py as GGUF files: as llama.cpp's converter writes them, and as ollama's library has them.

tests/long/convert_pictures.py uses the real converter.
"""

import gguf
import numpy as np

from tests.pictures.families import (
    CASES,
    HEADS,
    LAYERS,
    WIDTH,
    EncoderWeights,
    family,
    template,
    text_config,
    vocabulary,
)
from tests.tiny_models import Type, gguf_architecture, write_gguf

PROJECTORS = {"gemma3": "gemma3", "gemma4": "gemma4v", "gemma4_unified": "gemma4uv"}
BEFORE_LOOKING_UP = {  # what the converter changes in a name
    "_projection_weight": "_projection.weight",
    "model.vision_tower.encoder.": "vision_model.model.",
    ".linear.weight": ".weight",
    "embedding_table": "embedding_table.weight",
    "model.visual.": "visual.",
}
NOT_IN_THE_TABLE = {
    "visual.merger.norm": "v.post_ln",
    "visual.merger.linear_fc1": "mm.0",
    "visual.merger.linear_fc2": "mm.2",
    "model.vision_embedder.patch_ln": "v.patch_norm.",
    "model.vision_embedder.pos_norm": "v.patch_norm.3",
    "model.vision_embedder.patch_dense": "v.patch_embd",
    "model.vision_embedder.pos_embedding": "v.position_embd.weight",
}
OLLAMA = {  # its llama/compat lists these, the other way round
    "gemma3": {
        "v.patch_embd": "v.patch_embedding",
        "v.position_embd": "v.position_embedding",
        "v.post_ln": "v.post_layernorm",
        ".ln": ".layer_norm",
        ".attn_out": ".attn_output",
        ".ffn_up": ".mlp.fc1",
        ".ffn_down": ".mlp.fc2",
        "mm.": "mm.mm_",
    },
    "gemma4": {},
    "qwen3.5": {
        "v.position_embd": "v.pos_embed",
        "v.patch_embd": "v.patch_embed",
        "v.post_ln": "v.merger.norm",
        "mm.0": "v.merger.linear_fc1",
        "mm.2": "v.merger.linear_fc2",
        ".ffn_up": ".mlp.linear_fc1",
        ".ffn_down": ".mlp.linear_fc2",
        ".ln": ".norm",
    },
}


def _renamed(name, changes):
    for old, new in changes.items():
        name = name.replace(old, new)
    return name


def _colours_first(values, patch):
    return np.moveaxis(values.reshape(*values.shape[:-1], patch, patch, 3), -1, -3)


def mmproj_tensors(name):
    table, found = gguf.get_tensor_name_map(gguf.MODEL_ARCH.MMPROJ, 4), {}
    suffixes = (".weight", ".bias", ".input_max", ".input_min", ".output_max", ".output_min")
    for own, values in EncoderWeights(name).found.items():
        for index, layer in enumerate(CASES[name][1].get("deepstack_visual_indexes", [])):
            merger = f"model.visual.deepstack_merger_list.{index}."
            own = _renamed(own, {f"{merger}linear_": merger, merger: f"v.deepstack.{layer}."})
        own = _renamed(own, BEFORE_LOOKING_UP | NOT_IN_THE_TABLE)
        found[own if own.startswith(("v.", "mm.")) else table.get_name(own, try_suffixes=suffixes)] = np.atleast_1d(
            values
        )
    filters = found["v.patch_embd.weight"]
    if name == "gemma3":
        found["mm.soft_emb_norm.weight"] += 1
    elif name == "gemma4-unified":
        for each in ("v.patch_embd.weight", "v.patch_norm.1.weight", "v.patch_norm.1.bias"):
            found[each] = _colours_first(found[each], 24).reshape(found[each].shape)
        found["v.position_embd.weight"] = found["v.position_embd.weight"].swapaxes(0, 1)
    elif family(name) == "gemma4":
        found["v.patch_embd.weight"] = _colours_first(filters, 4)
    else:
        found["v.patch_embd.weight"], found["v.patch_embd.weight.1"] = filters[:, :, 0], filters[:, :, 1]
    return {each: np.ascontiguousarray(values) for each, values in found.items()}


def numbers(name):
    encoder = CASES[name][1]
    found = {
        "embedding_length": WIDTH,
        "patch_size": encoder["patch_size"],
        "image_size": encoder.get("image_size", 224),
    }
    has_layers = name != "gemma4-unified"
    return found | {
        "block_count": encoder.get("depth", LAYERS) * has_layers,
        "attention.head_count": HEADS * has_layers,
    }


def write_mmproj(path, name, kind=Type.F32):
    writer = gguf.GGUFWriter(path, "clip")
    key = "clip.vision.projector_type" if family(name) == "gemma4" else "clip.projector_type"
    writer.add_string(key, PROJECTORS.get(CASES[name][0], "qwen3vl_merger"))
    for key, value in (numbers(name) | {"projection_dim": text_config(name)["hidden_size"]}).items():
        writer.add_uint32(f"clip.vision.{key}", value)
    sound = {"a.blk.0.attn_q.weight": np.ones((2, 32), "f"), "mm.a.input_projection.weight": np.ones((2, 32), "f")}
    for each, values in (mmproj_tensors(name) | (sound if family(name) == "gemma4" else {})).items():
        own = kind if values.ndim == 2 and values.shape[1] % 32 == 0 and each.startswith("v.blk") else Type.F32
        writer.add_tensor(each, gguf.quants.quantize(values, own), raw_dtype=own)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def write_text_model(path, name, words=None, **more):
    return write_gguf(path, text_config(name), vocabulary=words or vocabulary(template(name)), kind=Type.F32, **more)


def write_with_mmproj(folder, name):
    path = write_text_model(folder / "model.gguf", name)
    write_mmproj(folder / "mmproj-F32.gguf", name)
    return path


def write_as_ollama(folder, name):
    """One file, with the encoder inside."""
    tensors = mmproj_tensors(name)
    if family(name) == "qwen3.5":
        frames = [tensors.pop(f"v.patch_embd.weight{ending}") for ending in ("", ".1")]
        tensors["v.patch_embd.weight"] = np.stack(frames, axis=2).reshape(-1, 2, 16, 16)
        for each in [each for each in tensors if "attn_qkv" in each]:
            parts = zip("qkv", np.split(tensors.pop(each), 3), strict=True)
            tensors |= {each.replace("qkv", part): values for part, values in parts}
    listed = CASES[name][1].get("deepstack_visual_indexes", [])
    changes = {f"deepstack.{layer}.": f"deepstack_merger.{index}." for index, layer in enumerate(listed)}
    changes |= {".fc": ".linear_fc"} if listed else {}
    tensors = {_renamed(each, changes | OLLAMA[family(name)]): values for each, values in tensors.items()}
    stated = numbers(name) | ({"deepstack_visual_indexes": listed} if listed else {})
    metadata = {f"{gguf_architecture(text_config(name))}.vision.{key}": value for key, value in stated.items()}
    return write_text_model(folder / "model.gguf", name, tensors=tensors, metadata=metadata)
