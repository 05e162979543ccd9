"""What sentence-transformers keeps beside a model's weights: its pooling, dense layers, prefixes and length."""

import json
import re
from dataclasses import replace
from pathlib import Path

from llmchat.core.errors import LlmchatError
from llmchat.core.text import read_text
from llmchat.core.weights.config import Config
from llmchat.core.weights.encoder.spec import Dense, Pooling, TextEncoder
from llmchat.core.weights.files import damaged, read_object, read_optional, unsupported
from llmchat.core.weights.from_safetensors import MODULES_FILE
from llmchat.core.weights.safetensors_file import SINGLE, read_entries
from llmchat.core.weights.tensors import TensorFile

# The files that a download must bring along.
MODULE_FILES = re.compile(
    r"(modules|sentence_bert_config|config_sentence_transformers)\.json|\d+_\w+/(config\.json|model\.safetensors)"
)
# Older files have a flag pooling_mode_NAME for each, and newer ones the shorter name as pooling_mode.
_POOLINGS: dict[str, Pooling] = {
    "cls_token": "first",
    "cls": "first",
    "mean_tokens": "mean",
    "mean": "mean",
    "lasttoken": "last",
}


def with_modules(encoder: TextEncoder, folder: Path) -> TextEncoder:
    """Return the encoder with what the folder's modules add to it."""
    reading = _optional(folder / "sentence_bert_config.json")
    max_tokens = min(encoder.max_tokens, reading.count("max_seq_length", encoder.max_tokens))
    encoder = replace(encoder, max_tokens=max_tokens, lower_case=reading.get("do_lower_case") is True)
    if encoder.is_reranker:
        return encoder
    modules = _modules(folder)
    for kind, place in modules:
        if kind == "Pooling":
            encoder = replace(encoder, pooling=_pooling(place / "config.json"))
        elif kind == "Dense":
            encoder = replace(encoder, head=(*encoder.head, _dense(place)))
        elif kind not in ("Transformer", "Normalize"):
            raise unsupported(folder, f"the module {kind[:80]!r}")
    if "Pooling" not in dict(modules):
        raise damaged(folder / MODULES_FILE, "it names no pooling")
    settings = _optional(folder / "config_sentence_transformers.json")
    prompts = Config(settings.table("prompts"), settings.path)
    usual = prompts.text(settings.text("default_prompt_name", ""), "")
    document = prompts.text("document", "") or prompts.text("passage", "") or usual
    return replace(encoder, query_prefix=prompts.text("query", usual), document_prefix=document)


def _optional(path: Path) -> Config:
    return Config(read_optional(path), path)


def _modules(folder: Path) -> list[tuple[str, Path]]:
    """Return the kind and the folder of each module, in the order in which a text passes them."""
    path = folder / MODULES_FILE
    if not path.is_file():
        raise LlmchatError(
            f"{folder} has no {MODULES_FILE}, so it is not an embedding model, or not all of one. "
            "Get the rest with `llmchat models pull`, or choose another, such as granite-embedding."
        )
    try:
        return [(entry["type"].rpartition(".")[2], folder / entry["path"]) for entry in json.loads(read_text(path))]
    except (ValueError, TypeError, LookupError, AttributeError):
        raise damaged(path, "it is not a list of modules") from None


def _pooling(path: Path) -> Pooling:
    config = read_object(path)
    flags = [key.removeprefix("pooling_mode_") for key, on in config.items() if key.startswith("pooling_mode_") and on]
    mode = str(config.get("pooling_mode") or " and ".join(flags))
    if mode not in _POOLINGS:
        raise unsupported(path, f"the pooling {mode[:80]!r}")
    if config.get("include_prompt") is False:
        raise unsupported(path, "pooling that leaves the prefix out")
    return _POOLINGS[mode]


def _dense(folder: Path) -> Dense:
    config = Config(read_object(folder / "config.json"), folder / "config.json")
    activation = config.text("activation_function").rpartition(".")[2]
    if activation not in ("Identity", "Tanh"):
        raise unsupported(folder, f"the activation {activation[:80]!r}")
    stored = TensorFile(folder / SINGLE).matrices(read_entries(folder / SINGLE))
    weight, bias = stored.get("linear.weight"), stored.get("linear.bias")
    if not weight or (bias and (bias.rows, bias.columns) != (1, weight.rows)):
        raise damaged(folder / SINGLE, "it does not hold a linear layer")
    return Dense(weight.floats(0, weight.rows), bias.floats(0, 1)[0] if bias else None, tanh=activation == "Tanh")
