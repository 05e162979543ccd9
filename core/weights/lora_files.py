"""Reading a LoRA adapter from a PEFT folder or a GGUF file."""

import math
import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from llmchat.core.errors import LlmchatError
from llmchat.core.weights.architectures import Architecture, architecture
from llmchat.core.weights.config import Config
from llmchat.core.weights.files import damaged, read_object
from llmchat.core.weights.from_safetensors import gguf_name
from llmchat.core.weights.gguf_file import TensorEntry, read_header
from llmchat.core.weights.safetensors_file import read_entries
from llmchat.core.weights.spec import Floats
from llmchat.core.weights.tensors import TensorFile

PEFT_CONFIG, PEFT_WEIGHTS = PEFT_FILES = ("adapter_config.json", "adapter_model.safetensors")

_HALF = re.compile(r"(?:base_model\.model\.)?(.+?)(?:\.lora_([AB])\.weight|\.weight\.lora_([ab]))")
# PEFT's variants whose result is not the base model's plus B @ A @ x.
_VARIANTS = ("use_dora", "use_qalora", "use_bdlora", "alora_invocation_tokens", "layer_replication", "arrow_config")
_CHANGES_THE_BASE = ("pissa", "olora", "corda", "loftq", "lora_ga")  # values of `init_lora_weights`


@dataclass(frozen=True)
class Update:
    """What an adapter adds to one matrix: up @ down."""

    module: str  # as the adapter's file names it
    down: Floats  # (rank, the matrix's columns)
    up: Floats  # (the matrix's rows, rank), with the adapter's own scale multiplied in


@dataclass(frozen=True)
class Lora:
    path: Path
    updates: dict[str, Update]  # by the matrix's GGUF name, without ".weight"
    from_gguf: bool  # its converters reorder the heads of a delta net
    permuted: bool  # and the rows of Q and K, for some architectures


def not_plain(path: Path, what: str) -> LlmchatError:
    return LlmchatError(
        f"The adapter {path} has {what}, which llmchat cannot apply. Merge it into its model, and run that."
    )


def read_lora(path: Path, family: Architecture) -> Lora:
    """Read an adapter for a model of this family, which says what PEFT's names mean."""
    return _read_peft(path, family) if os.path.isdir(path) else _read_gguf(path)


def _read_peft(folder: Path, family: Architecture) -> Lora:
    for name in PEFT_FILES:
        if not os.path.exists(folder / name):
            raise LlmchatError(f"{folder} has no {name}. Give a PEFT adapter's folder, or a GGUF adapter.")
    config = Config(read_object(folder / PEFT_CONFIG), folder / PEFT_CONFIG)
    if (kind := config.text("peft_type", "LORA")) != "LORA":
        raise not_plain(folder, f"the type {kind[:40]!r}")
    if variant := next(filter(config.get, _VARIANTS), None):
        raise not_plain(folder, f"the setting {variant}")
    if (start := str(config.get("init_lora_weights"))).startswith(_CHANGES_THE_BASE):
        raise not_plain(folder, f"the initialisation {start[:40]!r}")
    alphas = Config(config.table("alpha_pattern"), config.path)
    if not all(re.fullmatch(r"[\w.]+", ending) for ending in alphas.values):
        raise not_plain(folder, "regular expressions in alpha_pattern")

    def scale(module: str, rank: int) -> float:
        own = next((ending for ending in alphas.values if f".{module}".endswith(f".{ending}")), None)
        alpha = alphas.number(own) if own else config.number("lora_alpha", 8)
        return alpha / (math.sqrt(rank) if config.get("use_rslora") else rank)

    updates = _updates(folder / PEFT_WEIGHTS, read_entries(folder / PEFT_WEIGHTS), scale)
    names = (gguf_name(f"{update.module}.weight", post_norms=family.post_norms) for update in updates)
    named = {name.removesuffix(".weight"): update for name, update in zip(names, updates, strict=True)}
    return Lora(folder, named, from_gguf=False, permuted=False)


def _read_gguf(path: Path) -> Lora:
    header = read_header(path)
    if header.metadata.get("adapter.type") != "lora":
        raise LlmchatError(f"{path} is not a LoRA adapter. Give a PEFT adapter's folder, or a GGUF adapter.")
    if "adapter.alora.invocation_tokens" in header.metadata:
        raise not_plain(path, "invocation tokens")
    family = architecture(header.metadata.get("general.architecture"), path)
    config = Config(header.metadata, path)

    def scale(module: str, rank: int) -> float:
        """Return alpha over the rank or, as llama.cpp does, 1 if the file states no alpha."""
        return config.number("adapter.lora.alpha") / rank if config.get("adapter.lora.alpha") else 1

    updates = _updates(path, list(header.entries), scale)
    return Lora(path, {update.module: update for update in updates}, from_gguf=True, permuted=family.permuted)


def _updates(path: Path, entries: list[TensorEntry], scale: Callable[[str, int], float]) -> list[Update]:
    """Pair each module's two matrices. Modules that were never trained, such as a vision encoder's, are left out."""
    halves: dict[str, dict[str, Floats]] = {}
    for name, matrix in TensorFile(path).matrices(entries).items():
        if not (half := _HALF.fullmatch(name)):
            raise not_plain(path, f"the tensor {name[:200]!r}")
        with np.errstate(all="ignore"):
            halves.setdefault(half[1], {})[(half[2] or half[3]).lower()] = matrix.floats(0, matrix.rows)
    if not halves:
        raise damaged(path, "it has no tensors")
    updates = []
    for module, pair in halves.items():
        if module == "token_embd":  # its two matrices are stored the other way round
            raise not_plain(path, "an update of the embedding")
        if len(pair) != 2 or len(pair["a"]) != pair["b"].shape[1]:
            raise damaged(path, f"the two matrices of {module[:200]!r} do not fit together")
        if pair["b"].any():
            with np.errstate(all="ignore"):
                updates.append(Update(module, pair["a"], pair["b"] * np.float32(scale(module, len(pair["a"])))))
    return updates
