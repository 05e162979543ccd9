"""BERT and its relatives RoBERTa, XLM-RoBERTa and nomic-bert: reading their files, and assembling their network."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from llmchat.core.weights.architectures import NOMIC, ROBERTAS, Architecture
from llmchat.core.weights.checkpoint import MAX_HEAD_SIZE, MAX_HEADS, MAX_LAYERS, MAX_WIDTH, Checkpoint, Tensors
from llmchat.core.weights.config import Config
from llmchat.core.weights.encoder.spec import Dense, EncoderLayer, TextEncoder
from llmchat.core.weights.files import damaged, digest, unsupported
from llmchat.core.weights.from_gguf import KEYS
from llmchat.core.weights.gguf_file import read_header
from llmchat.core.weights.rope import make_rope, rope_config
from llmchat.core.weights.safetensors_file import SINGLE, read_entries
from llmchat.core.weights.spec import Activation, Attention, FeedForward, Floats, Linear, Norm, Rope
from llmchat.core.weights.tensors import TensorFile

_NOMIC_DEFAULTS = {"hidden_act": "silu", "rope_theta": 1000.0}
_NOMIC_KEYS = {  # those of its makers' own code -> those of transformers; of two for one, the later wins
    "n_embd": "hidden_size",
    "n_layer": "num_hidden_layers",
    "n_head": "num_attention_heads",
    "n_inner": "intermediate_size",
    "n_positions": "max_position_embeddings",
    "max_trained_positions": "max_position_embeddings",
    "layer_norm_epsilon": "layer_norm_eps",
    "rotary_emb_base": "rope_theta",
}
# Any other value of one of these keys means another network with the same tensors.
_ASSUMED = {
    "is_decoder": False,
    "position_embedding_type": "absolute",
    "causal": False,
    "prenorm": False,
    "parallel_block": False,
    "activation_function": "swiglu",
    "rotary_emb_fraction": 1.0,
    "rotary_emb_interleaved": False,
}
_GGUF_KEYS = KEYS | {"attention.layer_norm_epsilon": "layer_norm_eps"}
_ACTIVATIONS: dict[str, Activation] = {
    "gelu": "exact gelu",
    "gelu_new": "gelu",
    "gelu_pytorch_tanh": "gelu",
    "silu": "silu",
}
_MODULES = {  # in safetensors -> in GGUF, before .weight or .bias
    "embeddings.word_embeddings": "token_embd",
    "embeddings.position_embeddings": "position_embd",
    "embeddings.token_type_embeddings": "token_types",
    "embeddings.LayerNorm": "token_embd_norm",
    "emb_ln": "token_embd_norm",
    "pooler.dense": "cls",
    "classifier.dense": "cls",
    "classifier": "cls.output",
    "classifier.out_proj": "cls.output",
    # Within a layer of BERT.
    "attention.self.query": "attn_q",
    "attention.self.key": "attn_k",
    "attention.self.value": "attn_v",
    "attention.output.dense": "attn_output",
    "attention.output.LayerNorm": "attn_output_norm",
    "intermediate.dense": "ffn_up",
    "output.dense": "ffn_down",
    "output.LayerNorm": "layer_output_norm",
    # Within a layer of nomic-bert.
    "attn.Wqkv": "attn_qkv",
    "attn.out_proj": "attn_output",
    "norm1": "attn_output_norm",
    "mlp.fc11": "ffn_up",
    "mlp.fc12": "ffn_gate",
    "mlp.fc2": "ffn_down",
    "norm2": "layer_output_norm",
}
_TENSOR = re.compile(r"(?:bert\.|roberta\.)?(?:encoder\.layers?\.(\d+)\.)?(.+)\.(weight|bias)")
# Lists of indexes, and the heads that predict masked words in training.
_IGNORED = re.compile(r".*\.(position_ids|token_type_ids|inv_freq)$|cls\.|lm_head\.")


def read_bert_folder(folder: Path, config: Config) -> Checkpoint:
    for key, assumed in _ASSUMED.items():
        if config.get(key) not in (None, assumed):
            raise unsupported(folder, f"{key} set to {str(config.get(key))[:80]!r}")
    if config.get("model_type") in NOMIC:
        renamed = {ours: config.get(theirs) for theirs, ours in _NOMIC_KEYS.items() if config.get(theirs) is not None}
        config = Config(_NOMIC_DEFAULTS | dict(config.values) | renamed, config.path)
    file = TensorFile(folder / SINGLE)
    stored = file.matrices(read_entries(file.path, _IGNORED))
    spellings = {_gguf_name(name): name for name in stored}
    tensors = {ours: stored[theirs] for ours, theirs in spellings.items()}
    return Checkpoint(folder, Architecture(), config, tensors, spellings, digest(file.version), from_gguf=False)


def read_bert_gguf(path: Path, metadata: Mapping[str, Any]) -> Checkpoint:
    name, file = metadata["general.architecture"], TensorFile(path)
    values = {ours: metadata[f"{name}.{key}"] for key, ours in _GGUF_KEYS.items() if f"{name}.{key}" in metadata}
    values = (_NOMIC_DEFAULTS if name in NOMIC else {}) | values | {"model_type": name}
    config = Config(values, path, {ours: f"{name}.{key}" for key, ours in _GGUF_KEYS.items()})
    tensors = file.matrices(read_header(path).entries)
    return Checkpoint(path, Architecture(), config, tensors, {}, digest(file.version), from_gguf=True)


def _gguf_name(name: str) -> str:
    """Return the tensor's name in GGUF. One that we do not know keeps its name, and is refused by it."""
    match = _TENSOR.fullmatch(name)
    if not match or match[2] not in _MODULES:
        return name
    layer, module, part = match.groups()
    return f"{f'blk.{layer}.' if layer else ''}{_MODULES[module]}.{part}"


def assemble_bert(checkpoint: Checkpoint) -> TextEncoder:
    config, tensors = checkpoint.config, Tensors(checkpoint)
    width, heads = config.count("hidden_size", high=MAX_WIDTH), config.count("num_attention_heads", high=MAX_HEADS)
    if width % heads or width // heads > MAX_HEAD_SIZE:
        raise damaged(checkpoint.path, f"{heads} heads cannot share a width of {width}")
    if (activation := config.text("hidden_act", "gelu")) not in _ACTIVATIONS:
        raise unsupported(checkpoint.path, f"the activation {activation[:80]!r}")
    max_tokens, rope, positions = config.count("max_position_embeddings"), None, None
    if config.get("model_type") in NOMIC:
        rope = make_rope(rope_config(config, sliding=False), width // heads, context=max_tokens, neighbours=False)
    else:
        # RoBERTa's positions start after the id of its padding token. GGUF converters drop the rows before.
        first = config.count("pad_token_id", 1, low=0) + 1 if config.get("model_type") in ROBERTAS else 0
        positions = _table(tensors, "position_embd.weight", width)[first:]
        max_tokens = min(max_tokens, len(positions))

    layers = []
    for index in range(config.count("num_hidden_layers", high=MAX_LAYERS)):
        tensors.prefix = f"blk.{index}."
        layers.append(_layer(tensors, width, heads, rope))
    tensors.prefix = ""
    head = _classifier(tensors, width)
    encoder = TextEncoder(
        embedding=tensors.matrix("token_embd.weight", None, width),
        layers=tuple(layers),
        activation=_ACTIVATIONS[activation],
        max_tokens=max_tokens,
        positions=positions,
        token_types=_table(tensors, "token_types.weight", width) if "token_types.weight" in tensors else None,
        embedding_norm=_layer_norm(tensors, "token_embd_norm", width),
        head=head,
        is_reranker=bool(head),
    )
    tensors.finish()
    return encoder


def _layer(tensors: Tensors, width: int, heads: int, rope: Rope | None) -> EncoderLayer:
    names, size = ("attn_q", "attn_k", "attn_v"), width // heads
    matrices = tensors.side_by_side({f"{name}.weight": width for name in names}, width, fused="attn_qkv.weight")
    query, key, value = (Linear(one, _bias(tensors, name, width)) for name, one in zip(names, matrices, strict=True))
    output = _linear(tensors, "attn_output", width, width)
    inner = tensors.checkpoint.config.count("intermediate_size", high=MAX_WIDTH)
    gate = _linear(tensors, "ffn_gate", inner, width) if rope else None  # only nomic-bert has either
    return EncoderLayer(
        Attention(query, key, value, output, heads, heads, size, size**-0.5, rope, two_way=True),
        FeedForward(gate, _linear(tensors, "ffn_up", inner, width), _linear(tensors, "ffn_down", width, inner)),
        attention_sum_norm=_layer_norm(tensors, "attn_output_norm", width),
        ffn_sum_norm=_layer_norm(tensors, "layer_output_norm", width),
    )


def _classifier(tensors: Tensors, width: int) -> tuple[Dense, ...]:
    """Return a reranker's head. An embedding model has none, though its file may hold the first layer unused."""
    if "cls.output.weight" not in tensors:
        tensors.discard("cls.weight", "cls.bias")
        return ()
    if "cls.weight" not in tensors:  # llama.cpp's converter drops it from BERT, and the scores are wrong without
        raise unsupported(tensors.path, "a pooler layer that is not in the file")
    hidden = Dense(tensors.floats("cls.weight", width, width), _bias(tensors, "cls", width), tanh=True)
    return hidden, Dense(tensors.floats("cls.output.weight", 1, width), _bias(tensors, "cls.output", 1))


def _table(tensors: Tensors, name: str, width: int) -> Floats:
    matrix = tensors.matrix(name, None, width)
    return matrix.floats(0, matrix.rows)


def _bias(tensors: Tensors, name: str, size: int) -> Floats | None:
    return tensors.vector(f"{name}.bias", size) if f"{name}.bias" in tensors else None


def _linear(tensors: Tensors, name: str, rows: int, columns: int) -> Linear:
    return Linear(tensors.matrix(f"{name}.weight", rows, columns), _bias(tensors, name, rows))


def _layer_norm(tensors: Tensors, name: str, width: int) -> Norm:
    return tensors.layer_norm(name, width, tensors.checkpoint.config.number("layer_norm_eps", 1e-12))
