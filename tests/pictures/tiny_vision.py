"""A tiny SmolVLM with random weights, and its encoder in plain NumPy."""

import json

import gguf
import numpy as np

from tests.tiny_models import UNTIED, Vocabulary, tiny_vocabulary, weights, write_folder

# 256 patches are more than a batch and a page. Neither 3 x 4 x 4 nor 72 columns are whole blocks.
VISION = {
    "hidden_size": 96,
    "intermediate_size": 72,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "image_size": 64,
    "patch_size": 4,
}
MERGED, LONGEST_SIDE, MEAN, DEVIATION = 4, 128, [0.4, 0.5, 0.6], [0.2, 0.3, 0.4]
MARKERS = ["<image>", "<fake_token_around_image>", "<global-img>", *(f"<row_{r}_col_{c}>" for r in "12" for c in "12")]
TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{% if m.content is string %}{{ m.content }}{% else %}"
    "{% for part in m.content %}{{ '<image>' if part.type == 'image' else part.text }}{% endfor %}{% endif %}"
    "<|im_end|>{% endfor %}<|im_start|>assistant\n"
)
TEXT = UNTIED | {"vocab_size": 320, "max_position_embeddings": 1024}
WIDTH = TEXT["hidden_size"]
PREFIX = "model.vision_model."


def vision_weights():
    random, size, inner = np.random.RandomState(1), VISION["hidden_size"], VISION["intermediate_size"]
    shapes = {"embeddings.patch_embedding": (size, 3, 4, 4), "post_layernorm": (size,)}
    for layer in range(VISION["num_hidden_layers"]):
        parts = {f"self_attn.{name}_proj": (size, size) for name in ("q", "k", "v", "out")}
        parts |= {"layer_norm1": (size,), "layer_norm2": (size,), "mlp.fc1": (inner, size), "mlp.fc2": (size, inner)}
        shapes |= {f"encoder.layers.{layer}.{name}": shape for name, shape in parts.items()}
    found = {f"{PREFIX}embeddings.position_embedding.weight": random.randn(256, size)}
    for name, shape in shapes.items():
        found[f"{PREFIX}{name}.weight"] = random.randn(*shape) / np.sqrt(np.prod(shape[1:]))
        found[f"{PREFIX}{name}.bias"] = random.randn(shape[0]) / 4
    found["model.connector.modality_projection.proj.weight"] = random.randn(WIDTH, size * MERGED**2) / 40
    return {name: values.astype(np.float32) for name, values in found.items()}


def write_seeing_folder(folder, tensors=None, **changes):
    files = dict(tiny_vocabulary().files)
    tokenizer, settings = json.loads(files["tokenizer.json"]), json.loads(files["tokenizer_config.json"])
    last = tokenizer["added_tokens"][-1]
    tokenizer["added_tokens"] += [last | {"id": last["id"] + n, "content": text} for n, text in enumerate(MARKERS, 1)]
    steps = {"size": {"longest_edge": LONGEST_SIDE}, "image_mean": MEAN, "image_std": DEVIATION}
    texts = {
        "tokenizer": tokenizer,
        "tokenizer_config": settings | {"chat_template": TEMPLATE},
        "preprocessor_config": steps,
    }
    vocabulary = Vocabulary({}, {f"{name}.json": json.dumps(text).encode() for name, text in texts.items()})
    config = {"model_type": "idefics3", "scale_factor": MERGED, "text_config": TEXT, "vision_config": VISION | changes}
    text = {name.replace("model.", "model.text_model."): values for name, values in weights(TEXT).items()}
    return write_folder(
        folder, config, vocabulary=vocabulary, tensors=text | (tensors or vision_weights()), dtype="F32"
    )


def write_mmproj(path, kind="idefics3", swapped=False, name="encoder"):
    """Under the names that llama.cpp's own table gives."""
    writer, names = gguf.GGUFWriter(path, "clip"), gguf.get_tensor_name_map(gguf.MODEL_ARCH.MMPROJ, 2)
    writer.add_name(name)
    writer.add_clip_projector_type(kind)
    writer.add_vision_embedding_length(VISION["hidden_size"])
    writer.add_vision_projection_dim(WIDTH)
    writer.add_vision_block_count(VISION["num_hidden_layers"])
    writer.add_vision_head_count(VISION["num_attention_heads"])
    writer.add_vision_image_size(VISION["image_size"])
    writer.add_vision_patch_size(VISION["patch_size"])
    writer.add_vision_attention_layernorm_eps(1e-6)
    writer.add_vision_projector_scale_factor(MERGED)
    writer.add_vision_preproc_image_size(LONGEST_SIDE)
    writer.add_vision_image_mean(MEAN)
    writer.add_vision_image_std(DEVIATION)
    for name, values in vision_weights().items():
        ours = names.get_name(name, try_suffixes=(".weight", ".bias"))
        if swapped:
            ours = ours.replace("ffn_up", "ffn_down") if "ffn_up" in ours else ours.replace("ffn_down", "ffn_up")
        writer.add_tensor(ours, values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def reference(tile):
    w = {name.removeprefix(PREFIX): values.astype(np.float64) for name, values in vision_weights().items()}

    def linear(x, name):
        return x @ w[f"{name}.weight"].T + w[f"{name}.bias"]

    def norm(x, name):
        plain = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-6)
        return plain * w[f"{name}.weight"] + w[f"{name}.bias"]

    pixels, filters = (tile / 255 - MEAN) / DEVIATION, w["embeddings.patch_embedding.weight"]
    corners = [(top, left) for top in range(0, 64, 4) for left in range(0, 64, 4)]
    x = np.array([np.einsum("ocyx,yxc->o", filters, pixels[top : top + 4, left : left + 4]) for top, left in corners])
    x += w["embeddings.patch_embedding.bias"] + w["embeddings.position_embedding.weight"]
    for layer in ("encoder.layers.0", "encoder.layers.1"):
        h = norm(x, f"{layer}.layer_norm1")
        q, k, v = (linear(h, f"{layer}.self_attn.{name}_proj").reshape(256, 4, 24) for name in "qkv")
        scores = np.exp(np.einsum("ihd,jhd->hij", q, k) / np.sqrt(24))
        mixed = np.einsum("hij,jhd->ihd", scores / scores.sum(2, keepdims=True), v)
        x += linear(mixed.reshape(256, -1), f"{layer}.self_attn.out_proj")
        h = linear(norm(x, f"{layer}.layer_norm2"), f"{layer}.mlp.fc1")
        x += linear(h / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (h + 0.044715 * h**3))), f"{layer}.mlp.fc2")
    x = norm(x, "post_layernorm").reshape(16, 16, -1)
    squares = [x[top : top + 4, left : left + 4].ravel() for top in range(0, 16, 4) for left in range(0, 16, 4)]
    return np.array(squares) @ w["model.connector.modality_projection.proj.weight"].T
