"""Small models of Gemma 3, Gemma 4, Qwen3-VL and Qwen3.5 that see, with random weights, as Hugging Face folders.

Names and shapes are those of the published checkpoints. files.py writes them as GGUF files.
"""

import io
import json
import math

import numpy as np
import PIL.Image

from tests.tiny_models import MODELS, Vocabulary, tiny_vocabulary, weights, write_folder
from tests.weights.families import BASE, EXPERTS, FULL, SLIDING, random_values

WIDTH, INNER, HEADS, LAYERS = 96, 72, 4, 2  # neither the inner width nor a head's is a whole block
VOCABULARY = 320
SIGLIP = {"hidden_size": WIDTH, "intermediate_size": INNER, "num_hidden_layers": LAYERS, "num_attention_heads": HEADS}
GEMMA3 = SIGLIP | {"model_type": "siglip_vision_model", "image_size": 128, "patch_size": 4, "vision_use_head": False}
GEMMA4 = SIGLIP | {"num_key_value_heads": HEADS, "head_dim": 24, "patch_size": 4, "position_embedding_size": 900}
UNIFIED = {"patch_size": 8, "pooling_kernel_size": 3, "mm_embed_dim": WIDTH, "output_proj_dims": WIDTH}
QWEN = {
    "hidden_size": WIDTH,
    "intermediate_size": INNER,
    "depth": LAYERS,
    "num_heads": HEADS,
    "patch_size": 16,
    "spatial_merge_size": 2,
    "out_hidden_size": 128,
    "num_position_embeddings": 100,
}
DEEPSTACK = QWEN | {"depth": 4, "deepstack_visual_indexes": [0, 2, 3]}
QWEN3_VL = BASE | {
    "model_type": "qwen3_vl_text",
    "vocab_size": VOCABULARY,
    "num_hidden_layers": 4,
    "head_dim": 32,
    "rope_parameters": {"rope_type": "default", "rope_theta": 1e5, "mrope_section": [6, 5, 5]},
}
# Only a global layer that is not the last shows whether it reads a picture both ways.
GLOBAL_INSIDE = {"num_hidden_layers": 4, "layer_types": [SLIDING, FULL, SLIDING, FULL]}
TWO_WAY = GLOBAL_INSIDE | {"use_bidirectional_attention": "vision"}
# name -> `model_type`, the encoder, and changes to the text model of that name
CASES = {
    "gemma3": ("gemma3", GEMMA3, {}),
    "gemma4-e2b": ("gemma4", GEMMA4 | {"use_clipped_linears": True}, {"vocab_size_per_layer_input": VOCABULARY}),
    "gemma4": ("gemma4", GEMMA4 | {"standardize": True}, TWO_WAY),
    "gemma4-moe": ("gemma4", GEMMA4 | {"standardize": True}, TWO_WAY | {"sliding_window": 400}),
    "gemma4-unified": ("gemma4_unified", UNIFIED | {"mm_posemb_size": 300}, GLOBAL_INSIDE),
    "qwen3.5": ("qwen3_5", QWEN, {}),
    "qwen3.5-moe": ("qwen3_5_moe", QWEN, {}),
    "qwen3vl": ("qwen3_vl", DEEPSTACK, QWEN3_VL),
    "qwen3vl-moe": (
        "qwen3_vl_moe",
        DEEPSTACK,
        QWEN3_VL | EXPERTS | {"model_type": "qwen3_vl_moe_text", "moe_intermediate_size": 32},
    ),
}
MARKERS = [
    *("<pad>", "<start_of_image>", "<end_of_image>", "<image_soft_token>", "<|image>", "<|image|>", "<image|>"),
    *("<|vision_start|>", "<|image_pad|>", "<|vision_end|>", "<|video_pad|>", "<|video|>"),
    *("<|audio>", "<|audio|>", "<audio|>"),
]
IDS = {marker: token for token, marker in enumerate(MARKERS, 288)}
HALVES = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}
AS_IT_IS = {"image_mean": [0.0] * 3, "image_std": [1.0] * 3}
CHAT = [("user", 0, "What is it?"), ("assistant", None, "Waves."), ("user", 1, "And how does this one differ from it?")]


def picture(index):
    """Waves and noise, as a PNG file. Qwen scales the first up, and leaves the second nearly as it is."""
    width, height = [(300, 170), (420, 500)][index]
    random, (y, x) = np.random.RandomState(index), np.indices((height, width))
    waves = np.stack([np.sin(x * a + y * b) for a, b in random.uniform(-0.06, 0.06, (3, 2))], axis=2)
    PIL.Image.fromarray(np.uint8(120 + 90 * waves + random.randint(0, 40, waves.shape))).save(
        file := io.BytesIO(), "PNG"
    )
    return file.getvalue()


def family(name):
    """Qwen3-VL has Qwen3.5's processor and markers."""
    return name.partition("-")[0].replace("qwen3vl", "qwen3.5")


def text_config(name):
    return MODELS.get(name, {}) | {"vocab_size": VOCABULARY, "pad_token_id": 0} | CASES[name][2]


def config(name):
    kind, encoder, _ = CASES[name]
    ids = {
        "gemma3": {"image_token_index": IDS["<image_soft_token>"]},
        "gemma4": {"image_token_id": IDS["<|image|>"]},
        "qwen3.5": {"image_token_id": IDS["<|image_pad|>"]},
    }
    text = text_config(name)
    tied = {"tie_word_embeddings": text["tie_word_embeddings"]}
    return {"model_type": kind, "text_config": text, "vision_config": encoder, **tied, **ids[family(name)]}


def preprocessing(name):
    patch = CASES[name][1]["patch_size"]
    return {
        "gemma3": HALVES | {"size": {"height": 128, "width": 128}},
        "gemma4": AS_IT_IS | {"patch_size": patch},
        "qwen3.5": HALVES | {"patch_size": patch, "size": {"shortest_edge": 2**16, "longest_edge": 2**24}},
    }[family(name)]


def template(name):
    """ChatML, with what the family's own template writes for a picture."""
    written = {"gemma3": "<start_of_image>", "gemma4": "<|image|>"}
    marker = written.get(family(name), "<|vision_start|><|image_pad|><|vision_end|>")
    return (
        "{% for m in messages %}<|im_start|>{{ m.role + '\\n' }}{% if m.content is string %}{{ m.content }}{% else %}"
        f"{{% for part in m.content %}}{{{{ '{marker}' if part.type == 'image' else part.text }}}}{{% endfor %}}"
        "{% endif %}<|im_end|>{{ '\\n' }}{% endfor %}<|im_start|>assistant{{ '\\n' }}"
    )


def vocabulary(chat_template, markers=MARKERS):
    """The tiny one and the markers. As in Gemma's, two or three line breaks are one token."""
    tiny = tiny_vocabulary()
    breaks, merges = {"ou": "ĊĊ", "io": "ĊĊĊ"}, {"o u": "Ċ Ċ", "i o": "ĊĊ Ċ"}
    tokens = [breaks.get(token, token) for token in tiny.metadata["ggml.tokens"]] + markers
    metadata = tiny.metadata | {
        "ggml.tokens": tokens,
        "ggml.token_type": tiny.metadata["ggml.token_type"] + [3] * len(markers),
        "ggml.merges": [merges.get(merge, merge) for merge in tiny.metadata["ggml.merges"]],
        "chat_template": chat_template,
    }
    tokenizer, settings = (json.loads(tiny.files[f"tokenizer{ending}.json"]) for ending in ("", "_config"))
    last = tokenizer["added_tokens"][-1]
    tokenizer["added_tokens"] += [last | {"id": tokens.index(marker), "content": marker} for marker in markers]
    tokenizer["model"] |= {"vocab": {token: id for id, token in enumerate(tokens)}, "merges": metadata["ggml.merges"]}
    files = {"tokenizer.json": tokenizer, "tokenizer_config.json": settings | {"chat_template": chat_template}}
    return Vocabulary(metadata, {file: json.dumps(values).encode() for file, values in files.items()})


class EncoderWeights:
    def __init__(self, name):
        self.found, self._random, self._encoder = {}, np.random.RandomState(2), CASES[name][1]
        write = {"gemma3": self._gemma3, "gemma4": self._gemma4, "gemma4_unified": self._unified}
        write.get(CASES[name][0], self._qwen)(text_config(name)["hidden_size"])

    def add(self, name, shape, spread, middle=0):
        self.found[name] = random_values(self._random, shape, spread, middle)

    def linear(self, name, rows, *columns, biased=True, gain=1):
        self.add(f"{name}.weight", (rows, *columns), gain / math.sqrt(math.prod(columns)))
        if biased:
            self.add(f"{name}.bias", rows, 0.25)

    def norm(self, name, size, biased=True, middle=1):
        self.add(f"{name}.weight", size, 0.28, middle)
        if biased:
            self.add(f"{name}.bias", size, 0.25)

    def _gemma3(self, text_width):
        tower = "vision_tower.vision_model"
        self.linear(f"{tower}.embeddings.patch_embedding", WIDTH, 3, 4, 4, gain=2)
        self.add(f"{tower}.embeddings.position_embedding.weight", (32**2, WIDTH), 0.5)
        for layer in (f"{tower}.encoder.layers.{index}" for index in range(LAYERS)):
            for part in ("q", "k", "v", "out"):
                self.linear(f"{layer}.self_attn.{part}_proj", WIDTH, WIDTH, gain=1.5)
            self.linear(f"{layer}.mlp.fc1", INNER, WIDTH)
            self.linear(f"{layer}.mlp.fc2", WIDTH, INNER)
            self.norm(f"{layer}.layer_norm1", WIDTH)
            self.norm(f"{layer}.layer_norm2", WIDTH)
        self.norm(f"{tower}.post_layernorm", WIDTH)
        self.norm("multi_modal_projector.mm_soft_emb_norm", WIDTH, biased=False, middle=0)
        self.add("multi_modal_projector.mm_input_projection_weight", (WIDTH, text_width), 0.1)

    def _gemma4(self, text_width):
        tower = "model.vision_tower"
        self.linear(f"{tower}.patch_embedder.input_proj", WIDTH, 3 * 4 * 4, biased=False, gain=2)
        self.add(f"{tower}.patch_embedder.position_embedding_table", (2, 900, WIDTH), 0.5)
        products = {f"self_attn.{part}_proj": (WIDTH, WIDTH) for part in "qkvo"}
        products |= {"mlp.gate_proj": (INNER, WIDTH), "mlp.up_proj": (INNER, WIDTH), "mlp.down_proj": (WIDTH, INNER)}
        for layer in (f"{tower}.encoder.layers.{index}" for index in range(LAYERS)):
            for part, shape in products.items():
                self.linear(f"{layer}.{part}.linear", *shape, biased=False)
                for limit in ("input_min", "input_max", "output_min", "output_max"):
                    if self._encoder.get("use_clipped_linears"):
                        value = self._random.randint(4, 14) / (-8 if "min" in limit else 8)
                        self.found[f"{layer}.{part}.{limit}"] = np.array(value, np.float32)
            for part in ("input", "post_attention", "pre_feedforward", "post_feedforward"):
                self.norm(f"{layer}.{part}_layernorm", WIDTH, biased=False)
            for part in "qk":
                self.norm(f"{layer}.self_attn.{part}_norm", 24, biased=False, middle=0.75)
        if self._encoder.get("standardize"):
            self.add(f"{tower}.std_bias", WIDTH, 8)
            self.add(f"{tower}.std_scale", WIDTH, 0.28, 1)
        self.linear("model.embed_vision.embedding_projection", text_width, WIDTH, biased=False)

    def _unified(self, text_width):
        embedder, pixels = "model.vision_embedder", 3 * 24 * 24
        self.norm(f"{embedder}.patch_ln1", pixels)
        self.linear(f"{embedder}.patch_dense", WIDTH, pixels)
        self.norm(f"{embedder}.patch_ln2", WIDTH)
        self.add(f"{embedder}.pos_embedding", (300, 2, WIDTH), 0.5)
        self.norm(f"{embedder}.pos_norm", WIDTH)
        self.linear("model.embed_vision.embedding_projection", text_width, WIDTH, biased=False)

    def _qwen(self, text_width):
        tower = "model.visual"
        self.linear(f"{tower}.patch_embed.proj", WIDTH, 3, 2, 16, 16, gain=2)
        self.add(f"{tower}.pos_embed.weight", (100, WIDTH), 0.5)
        for layer in (f"{tower}.blocks.{index}" for index in range(self._encoder["depth"])):
            self.linear(f"{layer}.attn.qkv", 3 * WIDTH, WIDTH, gain=1.5)
            self.linear(f"{layer}.attn.proj", WIDTH, WIDTH)
            self.linear(f"{layer}.mlp.linear_fc1", INNER, WIDTH)
            self.linear(f"{layer}.mlp.linear_fc2", WIDTH, INNER)
            self.norm(f"{layer}.norm1", WIDTH)
            self.norm(f"{layer}.norm2", WIDTH)
        self.norm(f"{tower}.merger.norm", WIDTH)
        self.linear(f"{tower}.merger.linear_fc1", 4 * WIDTH, 4 * WIDTH)
        self.linear(f"{tower}.merger.linear_fc2", text_width, 4 * WIDTH)
        for index in range(len(self._encoder.get("deepstack_visual_indexes", []))):
            self.norm(f"{tower}.deepstack_merger_list.{index}.norm", 4 * WIDTH)
            self.linear(f"{tower}.deepstack_merger_list.{index}.linear_fc1", 4 * WIDTH, 4 * WIDTH)
            self.linear(f"{tower}.deepstack_merger_list.{index}.linear_fc2", text_width, 4 * WIDTH)


def write_family_folder(folder, name, *, chat_template=None, tensors=None, **changes):
    """`tensors` and `changes` replace some of the encoder's tensors and numbers."""
    prefix = "language_model.model." if name == "gemma3" else "model.language_model."
    text = {own.replace("model.", prefix, 1): values for own, values in weights(text_config(name)).items()}
    if name == "qwen3vl-moe":  # its experts are published transposed
        text = {own: values.swapaxes(1, 2).copy() if values.ndim == 3 else values for own, values in text.items()}
    whole = config(name)
    whole["vision_config"] = whole["vision_config"] | changes
    words = vocabulary(chat_template or template(name))
    write_folder(
        folder, whole, vocabulary=words, tensors=text | EncoderWeights(name).found | (tensors or {}), dtype="F32"
    )
    if family(name) == "gemma4":
        (folder / "processor_config.json").write_text(json.dumps({"image_processor": preprocessing(name)}))
    else:
        (folder / "preprocessor_config.json").write_text(json.dumps(preprocessing(name)))
    return folder


def sample(rows):
    """Of the logits after the last three tokens, or of a picture's embeddings: 16 numbers from each of three rows."""
    return rows[np.linspace(0, len(rows) - 1, 3).astype(int)][:, np.linspace(0, rows.shape[1] - 1, 16).astype(int)]
