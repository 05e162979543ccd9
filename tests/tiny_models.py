"""Small models with random weights, as GGUF files and as Hugging Face folders.

    write_gguf(tmp_path / "tiny.gguf")                    a ChatML model that loads and chats in milliseconds
    write_gguf(path, MODELS["gemma3"], kind=Type.Q8_0)
    write_folder(tmp_path / "tiny", MODELS["qwen3"], shards=2)

A model is a config.json. The weights follow from it, and every float type holds them exactly.
"""

import base64
import json
import math
import re
from dataclasses import dataclass
from importlib import resources

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type
from gguf.vocab import bytes_to_unicode

from tests.support import public
from tests.weights import family_files
from tests.weights.families import FAMILIES, MODEL_TYPES, family_weights, random_values

CHATML = (
    "{% for message in messages %}<|im_start|>{{ message['role'] }}\n{{ message['content'] }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
LLAMA3 = (
    "{{ bos_token }}{% for message in messages %}<|start_header_id|>{{ message['role'] }}<|end_header_id|>\n\n"
    "{{ message['content'] | trim }}<|eot_id|>{% endfor %}"
    "{% if add_generation_prompt %}<|start_header_id|>assistant<|end_header_id|>\n\n{% endif %}"
)
LLAMA2 = (
    "{% for message in messages %}{% if message['role'] == 'system' %}<<SYS>>\n{{ message['content'] }}\n<</SYS>>\n\n"
    "{% elif message['role'] == 'user' %}{{ bos_token }}[INST] {{ message['content'] }} [/INST]"
    "{% else %} {{ message['content'] }} {{ eos_token }}{% endif %}{% endfor %}"
)
RAW_TYPES = {"uint8": "U8", "int8": "F8_E4M3"}  # what an array of bytes stands for in safetensors
KEPT_EXACT = r"ffn_gate_inp|ssm_conv1d|shortconv\.conv"  # matrices that converters never quantise

TINY = {
    "model_type": "llama",
    "vocab_size": 288,
    "hidden_size": 128,
    "intermediate_size": 192,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 2048,
    "rms_norm_eps": 1e-5,
    "rope_theta": 10000.0,
    "tie_word_embeddings": True,
    "pad_token_id": None,
}
UNTIED = TINY | {"tie_word_embeddings": False}
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "factor": 32.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 8192,
}
PHI4 = TINY | {
    "model_type": "phi3",
    "partial_rotary_factor": 0.75,
    "max_position_embeddings": 2048,
    "original_max_position_embeddings": 256,
    "rope_scaling": {
        "type": "longrope",
        "short_factor": [1 + i / 16 for i in range(12)],
        "long_factor": [1.0 + 2 * i for i in range(12)],
    },
}
MODELS = {
    "llama2": UNTIED | {"vocab_size": 32000, "hidden_size": 64, "num_attention_heads": 2},
    "llama3": UNTIED | {"vocab_size": 128256, "hidden_size": 64, "num_key_value_heads": 1, "rope_theta": 5e5},
    "llama3.2": TINY
    | {
        "vocab_size": 128256,
        "hidden_size": 64,
        "num_attention_heads": 2,
        "num_key_value_heads": 1,
        "max_position_embeddings": 131072,
        "rope_theta": 5e5,
        "rope_scaling": LLAMA3_ROPE,
    },
    "mistral": UNTIED | {"model_type": "mistral", "head_dim": 64, "sliding_window": 24},
    "qwen2": TINY | {"model_type": "qwen2", "rope_theta": 1e6, "sliding_window": 24, "use_sliding_window": False},
    "qwen3": UNTIED | {"model_type": "qwen3", "head_dim": 128, "rope_theta": 1e6},
    "qwen3-yarn": TINY
    | {
        "model_type": "qwen3",
        "head_dim": 32,
        "rope_scaling": {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 512},
    },
    "smollm3": TINY | {"model_type": "smollm3", "num_hidden_layers": 5},
    "gemma3": TINY
    | {
        "model_type": "gemma3_text",
        "num_hidden_layers": 7,
        "num_key_value_heads": 1,
        "head_dim": 64,
        "query_pre_attn_scalar": 64,
        "sliding_window": 24,
        "rope_theta": 1e6,
        "rope_local_base_freq": 1e4,
        "rope_scaling": {"rope_type": "linear", "factor": 8.0},
    },
    "phi3": UNTIED | {"model_type": "phi3", "hidden_size": 192, "num_attention_heads": 2, "sliding_window": 24},
    "phi4-mini": PHI4,
    **FAMILIES,
}


def head_size(config):
    return config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"]


def weights(config):
    """Float32 arrays under transformers' names."""
    if config["model_type"] in MODEL_TYPES:
        return family_weights(config)
    random = np.random.RandomState(0)  # NumPy promises that this stream never changes
    family, width, hidden = config["model_type"], config["hidden_size"], config["intermediate_size"]
    gemma = family == "gemma3_text"
    queries, keys = (config[f"num_{kind}_heads"] * head_size(config) for kind in ("attention", "key_value"))
    found = {}

    def add(name, shape, spread, middle=0):
        found[name] = random_values(random, shape, spread, middle)

    def matrix(name, rows, columns, gain=1):
        add(f"{name}.weight", (rows, columns), gain / math.sqrt(columns))

    def norm(name, size):
        add(f"{name}.weight", size, 0.28, middle=0 if gemma else 1)

    matrix("model.embed_tokens", config["vocab_size"], width, 1 if gemma else 2)
    if not config["tie_word_embeddings"]:
        matrix("lm_head", config["vocab_size"], width, 2)
    norm("model.norm", width)
    for index in range(config["num_hidden_layers"]):
        layer = f"model.layers.{index}."
        norm(layer + "input_layernorm", width)
        norm(layer + "post_attention_layernorm", width)
        # The gain makes attention sharp enough for positions to matter.
        if family == "phi3":
            matrix(layer + "self_attn.qkv_proj", queries + 2 * keys, width, 1.5)
            matrix(layer + "mlp.gate_up_proj", 2 * hidden, width)
        else:
            for name, rows in (("q", queries), ("k", keys), ("v", keys)):
                matrix(layer + f"self_attn.{name}_proj", rows, width, 1.5)
                if family == "qwen2":
                    add(layer + f"self_attn.{name}_proj.bias", rows, 0.5)
            matrix(layer + "mlp.gate_proj", hidden, width)
            matrix(layer + "mlp.up_proj", hidden, width)
        matrix(layer + "self_attn.o_proj", width, queries, 0.5)
        matrix(layer + "mlp.down_proj", width, hidden, 0.5)
        if gemma or family == "qwen3":
            norm(layer + "self_attn.q_norm", head_size(config))
            norm(layer + "self_attn.k_norm", head_size(config))
        if gemma:
            norm(layer + "pre_feedforward_layernorm", width)
            norm(layer + "post_feedforward_layernorm", width)
    return found


@dataclass
class Vocabulary:
    metadata: dict  # after "tokenizer." in GGUF
    files: dict  # name -> bytes, in a folder


def _spell(piece, letters=bytes_to_unicode()):  # noqa: B008
    return "".join(letters[byte] for byte in piece)


def _byte_pairs(pieces, controls, pre, template, bos, eos):
    ranks = {piece: rank for rank, piece in enumerate(pieces)}
    halves = [(piece[:i], piece[i:]) for piece in pieces for i in range(1, len(piece))]
    return {
        "ggml.model": "gpt2",
        "ggml.pre": pre,
        "ggml.tokens": [*map(_spell, pieces), *controls],
        "ggml.token_type": [1] * len(pieces) + [3] * len(controls),
        "ggml.merges": [f"{_spell(a)} {_spell(b)}" for a, b in halves if a in ranks and b in ranks],
        "ggml.bos_token_id": len(pieces) + controls.index(bos),
        "ggml.eos_token_id": len(pieces) + controls.index(eos),
        "chat_template": template,
    }


def _tokenizer_config(metadata):
    tokens = metadata["ggml.tokens"]
    ends = {f"{end}_token": tokens[metadata[f"ggml.{end}_token_id"]] for end in ("bos", "eos")}
    return {"tokenizer_config.json": json.dumps({**ends, "chat_template": metadata["chat_template"]}).encode()}


def tiny_vocabulary():
    """Every byte (its id is its value), 29 pairs of letters, and ChatML's markers: 288 tokens."""
    pairs = "th he in er an re on at en nd ti es or te of ed is it al ar st to nt ng se ha as ou io"
    pieces = [bytes([byte]) for byte in range(256)] + pairs.encode().split()
    controls = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
    metadata = _byte_pairs(pieces, controls, "gpt-2", CHATML, "<|endoftext|>", "<|im_end|>")
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}
    flags = {"special": True, "single_word": False, "lstrip": False, "rstrip": False, "normalized": False}
    tokenizer = {
        "version": "1.0",
        "added_tokens": [{"id": len(pieces) + i, "content": text, **flags} for i, text in enumerate(controls)],
        "normalizer": None,
        "pre_tokenizer": byte_level,
        "post_processor": None,
        "decoder": byte_level,
        "model": {
            "type": "BPE",
            "vocab": {token: i for i, token in enumerate(metadata["ggml.tokens"])},
            "merges": metadata["ggml.merges"],
        },
    }
    files = {"tokenizer.json": json.dumps(tokenizer).encode(), **_tokenizer_config(metadata)}
    return Vocabulary(metadata | {"ggml.add_bos_token": False}, files)


def llama3_vocabulary():
    """Meta's, from its `llama-models` package."""
    data = (resources.files("llama_models") / "llama3" / "tokenizer.model").read_bytes()
    pieces = [base64.b64decode(line.split()[0]) for line in data.splitlines()]
    named = {0: "begin_of_text", 1: "end_of_text", 6: "start_header_id", 7: "end_header_id", 8: "eom_id", 9: "eot_id"}
    controls = [f"<|{named.get(i, f'reserved_special_token_{i}')}|>" for i in range(256)]
    metadata = _byte_pairs(pieces, controls, "llama-bpe", LLAMA3, "<|begin_of_text|>", "<|eot_id|>")
    return Vocabulary(metadata, {"tokenizer.model": data, **_tokenizer_config(metadata)})


def llama2_vocabulary():
    """Meta's. The test is skipped without it."""
    from sentencepiece import SentencePieceProcessor

    data = public("vocab/llama2-tokenizer.model").read_bytes()
    model = SentencePieceProcessor(model_proto=data)
    ids = range(model.vocab_size())
    metadata = {
        "ggml.model": "llama",
        "ggml.tokens": [model.id_to_piece(i) for i in ids],
        "ggml.scores": [model.get_score(i) for i in ids],
        "ggml.token_type": [
            2 if model.is_unknown(i) else 3 if model.is_control(i) else 6 if model.is_byte(i) else 1 for i in ids
        ],
        "ggml.bos_token_id": 1,
        "ggml.eos_token_id": 2,
        "chat_template": LLAMA2,
    }
    return Vocabulary(metadata, {"tokenizer.model": data, **_tokenizer_config(metadata)})


def write_folder(folder, config=TINY, *, vocabulary=None, tensors=None, dtype="BF16", shards=1):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    for name, data in (vocabulary or tiny_vocabulary()).files.items():
        (folder / name).write_bytes(data)
    tensors = list((tensors or weights(config)).items())
    places = {}
    for shard in range(shards):
        file = f"model-{shard + 1:05}-of-{shards:05}.safetensors" if shards > 1 else "model.safetensors"
        table, body = {"__metadata__": {"format": "pt"}}, bytearray()
        for name, values in tensors[shard::shards]:
            raw = RAW_TYPES.get(values.dtype.name)
            data = (values if raw else gguf.quants.quantize(np.atleast_1d(values), Type[dtype])).tobytes()
            table[name] = {
                "dtype": raw or dtype,
                "shape": values.shape,
                "data_offsets": [len(body), len(body) + len(data)],
            }
            body += data
            places[name] = file
        header = json.dumps(table).encode()
        (folder / file).write_bytes(len(header).to_bytes(8, "little") + header + body)
    if shards > 1:
        (folder / "model.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": places}))
    return folder


def gguf_architecture(config):
    names = {"mistral": "llama", "gemma3_text": "gemma3", **family_files.ARCHITECTURES}
    return names.get(config["model_type"], config["model_type"])


def gguf_numbers(config):
    numbers = family_files.numbers(config) if config["model_type"] in MODEL_TYPES else _numbers(config)
    return {f"{gguf_architecture(config)}.{key}": value for key, value in numbers.items()}


def _numbers(config):
    size, scaling = head_size(config), config.get("rope_scaling", {})
    original = config.get("original_max_position_embeddings")
    numbers = {
        "block_count": config["num_hidden_layers"],
        "context_length": config["max_position_embeddings"],
        "embedding_length": config["hidden_size"],
        "feed_forward_length": config["intermediate_size"],
        "attention.head_count": config["num_attention_heads"],
        "attention.head_count_kv": config["num_key_value_heads"],
        "attention.key_length": config.get("head_dim"),
        "attention.value_length": config.get("head_dim"),
        "attention.layer_norm_rms_epsilon": config["rms_norm_eps"],
        "attention.sliding_window": config.get("sliding_window") if config.get("use_sliding_window", True) else None,
        "rope.dimension_count": int(size * config.get("partial_rotary_factor", 1)),
        "rope.freq_base": config["rope_theta"],
    }
    if "factor" in scaling and scaling["rope_type"] != "llama3":
        numbers["rope.scaling.type"], numbers["rope.scaling.factor"] = scaling["rope_type"], scaling["factor"]
        numbers["rope.scaling.original_context_length"] = scaling.get("original_max_position_embeddings")
    if "long_factor" in scaling:
        numbers["rope.scaling.original_context_length"] = original
        numbers["rope.scaling.attn_factor"] = math.sqrt(math.log(config["max_position_embeddings"], original))
    return numbers


def gguf_tensors(config):
    """The weights as llama.cpp's converter names and arranges them."""
    if config["model_type"] in MODEL_TYPES:
        return family_files.tensors(config, weights(config))
    family = gguf_architecture(config)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH[family.upper()], config["num_hidden_layers"])
    size, found = head_size(config), {}
    for name, values in weights(config).items():
        if family in ("llama", "smollm3") and name.endswith(("q_proj.weight", "k_proj.weight")):
            values = values.reshape(-1, 2, size // 2, values.shape[1]).swapaxes(1, 2).reshape(values.shape)
        if family == "gemma3" and name.endswith("norm.weight"):
            values = values + 1
        found[names.get_name(name, try_suffixes=(".weight", ".bias"))] = values
    scaling = config.get("rope_scaling", {})
    if scaling.get("rope_type") == "llama3":
        turns = config["rope_theta"] ** -(np.arange(0, size, 2) / size) * 8192 / math.tau
        kept = np.interp(turns, [scaling["low_freq_factor"], scaling["high_freq_factor"]], [0, 1])
        found["rope_freqs.weight"] = np.float32(1 / ((1 - kept) / scaling["factor"] + kept))
    for length in ("short", "long") if "long_factor" in scaling else ():
        found[f"rope_factors_{length}.weight"] = np.float32(scaling[f"{length}_factor"])
    return found


def write_gguf(path, config=TINY, *, vocabulary=None, kind=Type.F16, metadata=None, tensors=None, split=0):
    """`metadata` and `tensors` add or replace entries, and None removes one. A tensor may be (bytes, type).

    `split` is the tensors in a part.
    """
    values = {"general.architecture": gguf_architecture(config), **gguf_numbers(config)}
    values |= {f"tokenizer.{key}": value for key, value in (vocabulary or tiny_vocabulary()).metadata.items()}
    values |= {"general.file_type": int(getattr(gguf.LlamaFileType, f"MOSTLY_{kind.name}", 0))} | (metadata or {})
    writer = gguf.GGUFWriter(path, values.pop("general.architecture"), split_max_tensors=split)
    for key, value in values.items():
        if value is not None:
            unsigned = type(value) is int and value >= 0
            writer.add_key_value(
                key, value, gguf.GGUFValueType.UINT32 if unsigned else gguf.GGUFValueType.get_type(value)
            )
    for name, array in (gguf_tensors(config) | (tensors or {})).items():
        if isinstance(array, tuple):
            writer.add_tensor(name, array[0], raw_dtype=array[1])
        elif array is not None:
            own = kind if array.ndim > 1 and name.endswith(".weight") and not re.search(KEPT_EXACT, name) else Type.F32
            writer.add_tensor(name, gguf.quants.quantize(array, own), raw_dtype=own)
    path.parent.mkdir(parents=True, exist_ok=True)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return writer.format_shard_names(path)[0]
