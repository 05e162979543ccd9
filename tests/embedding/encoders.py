"""Small text encoders with random weights, as Hugging Face folders and as GGUF files."""

import json
import re
import string
import zlib

import gguf
import numpy as np
import tokenizers
from tokenizers import models, normalizers, pre_tokenizers, processors

QUESTION = "Can I keep a dog?"
_LEASE = "Animals are not permitted in the flat, and the rent is due on the first day of each month. "
TEXTS = ["A", "The Café opens at 9.", "Tiere sind nicht erlaubt.", _LEASE.strip(), (_LEASE * 4).strip()]
WIDTH, INNER, LAYERS, VOCABULARY, LONGEST = 64, 96, 3, 192, 512

_SIZES = {"hidden_size": WIDTH, "intermediate_size": INNER, "num_hidden_layers": LAYERS, "vocab_size": VOCABULARY}
_BERT = _SIZES | {"model_type": "bert", "num_attention_heads": 2, "max_position_embeddings": LONGEST}
_XLM = _BERT | {"model_type": "xlm-roberta", "max_position_embeddings": LONGEST + 2, "type_vocab_size": 1}
_DECODER = _BERT | {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 32, "rope_theta": 1e6}
_GEMMA = {"use_bidirectional_attention": True, "sliding_window": 40, "sliding_window_pattern": 2}
ENCODERS = {  # each with its config.json and its pooling; a reranker has none
    "bert": (_BERT, "mean_tokens"),
    "xlm-roberta": (_XLM, "cls_token"),
    "roberta": (_XLM | {"model_type": "roberta"}, "mean_tokens"),
    "nomic-bert": (_BERT | {"model_type": "nomic_bert"}, "mean_tokens"),
    "qwen3": (_DECODER | {"model_type": "qwen3"}, "lasttoken"),
    "qwen2": (_DECODER | {"model_type": "qwen2"}, "lasttoken"),
    "llama": (_DECODER | {"model_type": "llama"}, "mean_tokens"),
    "mistral": (_DECODER | {"model_type": "mistral", "sliding_window": 40}, "lasttoken"),
    "gemma": (_DECODER | _GEMMA | {"model_type": "gemma3_text", "query_pre_attn_scalar": 32}, "mean_tokens"),
    "bert-reranker": (_BERT | {"id2label": {"0": "score"}}, None),
    "xlm-reranker": (_XLM | {"id2label": {"0": "score"}}, None),
}
_LETTERS = string.ascii_lowercase + string.digits + ".,?"
_WORDS = ("the", "and", "in", "is", "dog", "rent")


def _random(name, *shape):
    values = np.random.default_rng(zlib.crc32(name.encode())).normal(size=shape)
    is_norm = name.endswith("weight") and len(shape) == 1
    return np.float32(1 + values / 5 if is_norm else values / shape[-1] ** 0.5)


def dense_layers(name):
    return [_random("first", 128, WIDTH), _random("second", 48, 128)] if name == "gemma" else []


def _bert_shapes(config, *, reranks):
    shapes = {"embeddings.word_embeddings.weight": (VOCABULARY, WIDTH)}
    shapes["embeddings.token_type_embeddings.weight"] = (config.get("type_vocab_size", 2), WIDTH)
    if config["model_type"] == "nomic_bert":
        linear = {"attn.Wqkv": (3 * WIDTH, WIDTH), "attn.out_proj": (WIDTH, WIDTH), "mlp.fc2": (WIDTH, INNER)}
        linear |= dict.fromkeys(("mlp.fc11", "mlp.fc12"), (INNER, WIDTH))
        shapes |= {f"encoder.layers.{i}.{part}.weight": shape for i in range(LAYERS) for part, shape in linear.items()}
        biased = {f"encoder.layers.{i}.norm{n}": (WIDTH,) for i in range(LAYERS) for n in (1, 2)} | {"emb_ln": (WIDTH,)}
    else:
        shapes["embeddings.position_embeddings.weight"] = (config["max_position_embeddings"], WIDTH)
        layer = {f"attention.{part}": (WIDTH, WIDTH) for part in ("self.query", "self.key", "self.value")}
        layer |= {"attention.output.dense": (WIDTH, WIDTH), "attention.output.LayerNorm": (WIDTH,)}
        layer |= {"intermediate.dense": (INNER, WIDTH), "output.dense": (WIDTH, INNER), "output.LayerNorm": (WIDTH,)}
        biased = {f"encoder.layer.{i}.{part}": shape for i in range(LAYERS) for part, shape in layer.items()}
        biased["embeddings.LayerNorm"] = (WIDTH,)
    if reranks:
        is_bert = config["model_type"] == "bert"
        biased["pooler.dense" if is_bert else "classifier.dense"] = (WIDTH, WIDTH)
        biased["classifier" if is_bert else "classifier.out_proj"] = (1, WIDTH)
    for module, shape in biased.items():
        shapes |= {f"{module}.weight": shape, f"{module}.bias": shape[:1]}
    prefix = ("bert." if config["model_type"] == "bert" else "roberta.") if reranks else ""
    return {name if name.startswith("classifier") else prefix + name: shape for name, shape in shapes.items()}


def _decoder_shapes(config):
    layer = {"self_attn.q_proj": (128, WIDTH), "self_attn.o_proj": (WIDTH, 128), "mlp.down_proj": (WIDTH, INNER)}
    layer |= dict.fromkeys(("self_attn.k_proj", "self_attn.v_proj"), (64, WIDTH))
    layer |= dict.fromkeys(("mlp.gate_proj", "mlp.up_proj"), (INNER, WIDTH))
    if config["model_type"] in ("qwen3", "gemma3_text"):
        layer |= dict.fromkeys(("self_attn.q_norm", "self_attn.k_norm"), (32,))
    gemmas = ("pre_feedforward", "post_feedforward") if config["model_type"] == "gemma3_text" else ()
    layer |= {f"{norm}_layernorm": (WIDTH,) for norm in ("input", "post_attention", *gemmas)}
    shapes = {f"layers.{i}.{part}.weight": shape for i in range(LAYERS) for part, shape in layer.items()}
    if config["model_type"] == "qwen2":
        shapes |= {key.replace("weight", "bias"): shapes[key][:1] for key in shapes if re.search("[qkv]_proj", key)}
    return shapes | {"embed_tokens.weight": (VOCABULARY, WIDTH), "norm.weight": (WIDTH,)}


def _weights(name):
    config, pooling = ENCODERS[name]
    shapes = _decoder_shapes(config) if "head_dim" in config else _bert_shapes(config, reranks=not pooling)
    offset = 1 if name == "gemma" else 0  # it stores its norms without the 1
    return {key: _random(key, *shape) - (offset if len(shape) == 1 else 0) for key, shape in shapes.items()}


def _tokenizer(name):
    """Return a Unigram tokenizer as XLM-RoBERTa has, or for the other families a WordPiece one as BERT has."""
    if name.startswith("xlm"):
        pieces = ["<s>", "<pad>", "</s>", "<unk>", "▁", *_LETTERS, *string.ascii_uppercase, *(f"▁{w}" for w in _WORDS)]
        tokenizer = tokenizers.Tokenizer(models.Unigram([(piece, -2.0) for piece in pieces], 3))
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
        template = ("<s> $A </s>", "<s> $A </s> </s> $B </s>", [("<s>", 0), ("</s>", 2)])
    else:
        pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", *_LETTERS, *(f"##{letter}" for letter in _LETTERS), *_WORDS]
        tokenizer = tokenizers.Tokenizer(models.WordPiece({piece: i for i, piece in enumerate(pieces)}))
        tokenizer.normalizer, tokenizer.pre_tokenizer = normalizers.BertNormalizer(), pre_tokenizers.BertPreTokenizer()
        template = ("[CLS] $A [SEP]", "[CLS] $A [SEP] $B:1 [SEP]:1", [("[CLS]", 2), ("[SEP]", 3)])
    tokenizer.post_processor = processors.TemplateProcessing(*template)
    tokenizer.add_special_tokens(pieces[:4])
    return tokenizer, pieces


def _write_safetensors(path, tensors):
    header, end = {"__metadata__": {"format": "pt"}}, 0
    for name, values in tensors.items():
        header[name] = {"dtype": "F32", "shape": values.shape, "data_offsets": [end, end := end + values.nbytes]}
    text = json.dumps(header).encode()
    path.write_bytes(len(text).to_bytes(8, "little") + text + b"".join(each.tobytes() for each in tensors.values()))


def write_encoder(folder, name="bert", files=None):
    """Write the model's folder. `files` adds or replaces JSON files."""
    config, pooling = ENCODERS[name]
    written, modules = {"config.json": config}, {"": "Transformer", "1_Pooling": "Pooling"}
    tensors = {"model.safetensors": _weights(name)}
    for number, weight in enumerate(dense_layers(name), 2):
        modules[f"{number}_Dense"] = "Dense"
        written[f"{number}_Dense/config.json"] = {"activation_function": "torch.nn.modules.linear.Identity"}
        tensors[f"{number}_Dense/model.safetensors"] = {"linear.weight": weight}
    if pooling:
        written["modules.json"] = [{"path": path, "type": f"models.{kind}"} for path, kind in modules.items()]
        written["1_Pooling/config.json"] = {f"pooling_mode_{pooling}": True}
        written["sentence_bert_config.json"] = {"max_seq_length": LONGEST}
    for file, content in (written | (files or {})).items():
        (folder / file).parent.mkdir(parents=True, exist_ok=True)
        (folder / file).write_text(json.dumps(content))
    for file, content in tensors.items():
        _write_safetensors(folder / file, content)
    _tokenizer(name)[0].save(str(folder / "tokenizer.json"))
    return folder


def write_encoder_gguf(path, name):
    """Write the model under the tensor names and keys that the `gguf` package gives llama.cpp's converter."""
    config, pooling = ENCODERS[name]
    kinds = {"nomic-bert": "NOMIC_BERT", "qwen3": "QWEN3", "qwen2": "QWEN2", "gemma": "GEMMA_EMBEDDING"}
    architecture = gguf.MODEL_ARCH[kinds.get(name, "BERT")]
    writer = gguf.GGUFWriter(path, gguf.MODEL_ARCH_NAMES[architecture])
    writer.add_block_count(LAYERS)
    writer.add_context_length(LONGEST)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(INNER)
    writer.add_head_count(config["num_attention_heads"])
    if "head_dim" in config:
        writer.add_head_count_kv(2)
        writer.add_key_length(32)
        writer.add_rope_freq_base(config["rope_theta"])
    if "sliding_window" in config:
        writer.add_sliding_window(config["sliding_window"])
        writer.add_uint32(f"{writer.arch}.attention.sliding_window_pattern", config["sliding_window_pattern"])
    if pooling:
        kind = {"mean_tokens": "MEAN", "cls_token": "CLS", "lasttoken": "LAST"}[pooling]
        writer.add_pooling_type(gguf.PoolingType[kind])
    _add_vocabulary(writer, name)

    names = gguf.get_tensor_name_map(architecture, LAYERS)
    for key, values in _weights(name).items():
        key = f"model.{key}" if "head_dim" in config else key.removeprefix("roberta.")
        values = values[2:] if "position_emb" in key and "roberta" in config["model_type"] else values
        values = values + 1 if name == "gemma" and values.ndim == 1 else values
        writer.add_tensor(names.get_name(key, try_suffixes=(".weight", ".bias")), values)
    for number, weight in enumerate(dense_layers(name), 2):
        writer.add_tensor(f"dense_{number}.weight", weight)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def _add_vocabulary(writer, name):
    pieces = _tokenizer(name)[1]
    if name.startswith("xlm"):
        writer.add_tokenizer_model("t5")
        writer.add_token_list(pieces)
        writer.add_token_scores([-2.0] * len(pieces))
        writer.add_token_types([3, 3, 3, 2] + [1] * (len(pieces) - 4))
        writer.add_add_space_prefix(True)
    else:
        writer.add_tokenizer_model("bert")
        writer.add_token_list(pieces[:4] + [one[2:] if one.startswith("##") else f"▁{one}" for one in pieces[4:]])
        writer.add_token_types([3] * 4 + [1] * (len(pieces) - 4))
        writer.add_unk_token_id(1)
        writer.add_bos_token_id(2)
        writer.add_sep_token_id(3)
