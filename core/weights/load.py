"""From a GGUF file or a Hugging Face folder to what the engine and the sampler need."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from llmchat.core.config.options import ReplyOptions
from llmchat.core.errors import OptionName, UsageError
from llmchat.core.values.events import Notice, Report, ignore
from llmchat.core.weights.assemble import assemble
from llmchat.core.weights.checkpoint import Checkpoint
from llmchat.core.weights.convert import conversions
from llmchat.core.weights.files import digest, read_optional, size_text
from llmchat.core.weights.from_gguf import read_gguf
from llmchat.core.weights.from_safetensors import read_safetensors
from llmchat.core.weights.gguf_file import part_names, read_metadata
from llmchat.core.weights.lock import size_now
from llmchat.core.weights.quant_cache import drop_copies, with_copies
from llmchat.core.weights.safetensors_file import shards
from llmchat.core.weights.spec import Network
from llmchat.core.weights.tensors import size_of

SAMPLING_KEYS = {  # our option -> its key in generation_config.json, and after `general.sampling.` in GGUF
    "temp": ("temperature", "temp"),
    "top_k": ("top_k", "top_k"),
    "top_p": ("top_p", "top_p"),
    "min_p": ("min_p", "min_p"),
    "repeat_penalty": ("repetition_penalty", "penalty_repeat"),
    "repeat_last_n": ("penalty_last_n", "penalty_last_n"),
    "mirostat": ("mirostat", "mirostat"),
    "mirostat_ent": ("mirostat_tau", "mirostat_tau"),
    "mirostat_lr": ("mirostat_eta", "mirostat_eta"),
}
DEFAULT_QUANT = "q8_0"


def read_checkpoint(path: Path) -> Checkpoint:
    return read_safetensors(path) if os.path.isdir(path) else read_gguf(path)


def size_on_disk(path: Path) -> int:
    """Return the size of all the weight files. They are found by name, so no header is read."""
    files = shards(path) if os.path.isdir(path) else map(path.with_name, part_names(path.name))
    return sum(map(size_now, files))


def applied_quant(path: Path, quant: str | None = None) -> str:
    return (quant or DEFAULT_QUANT) if os.path.isdir(path) else "none"


def load_network(
    path: Path,
    *,
    quant: str | None = None,
    context: int | None = None,
    adapters: Sequence[tuple[Path, float]] = (),
    report: Report = ignore,
) -> Network:
    """Load a model, with LoRA adapters at their scales. With LongRoPE, `context` decides `Network.context`."""
    checkpoint = read_checkpoint(path)
    network, family = assemble(checkpoint, context), checkpoint.architecture
    if not adapters:
        return _quantised(network, checkpoint, quant, report)
    from llmchat.core.weights.lora import with_adapters  # most starts need neither
    from llmchat.core.weights.lora_files import read_lora

    loras = [(read_lora(file, family), scale) for file, scale in adapters]
    attach = partial(with_adapters, adapters=loras, permuted=checkpoint.from_gguf and family.permuted)
    attach(network)  # an adapter that does not fit is refused before a long conversion
    return attach(_quantised(network, checkpoint, quant, report))


def _quantised(network: Network, checkpoint: Checkpoint, quant: str | None, report: Report) -> Network:
    applied = applied_quant(checkpoint.path, quant)
    if quant not in (None, applied):
        report(
            Notice(OptionName("quant"), f" {quant} is for safetensors only. This GGUF file keeps its own tensor types.")
        )
    new = conversions(network, applied)
    if not new:
        drop_copies(checkpoint.path, applied)  # made when its tensor types had no kernel
        return network
    if applied == "none":
        kinds = ", ".join(sorted({old.kind.name for old in new}))
        before, after = (size_text(sum(map(size_of, side))) for side in (new, new.values()))
        report(Notice(f"{kinds} tensors run as Q8_0: {before} become {after}, in memory and in llmchat's cache."))
    converted = with_copies(network, new, checkpoint, applied, report)
    return replace(converted, identity=digest(network.identity, applied))


def generation_defaults(path: Path) -> ReplyOptions:
    """Return the sampling settings that the model's files recommend."""
    if os.path.isdir(path):
        stated = read_optional(path / "generation_config.json")
        values = {name: stated.get(key) for name, (key, _) in SAMPLING_KEYS.items()}
        banned = stated.get("suppress_tokens")
    else:
        metadata = read_metadata(path)
        values = {name: metadata.get(f"general.sampling.{key}") for name, (_, key) in SAMPLING_KEYS.items()}
        banned = metadata.get("tokenizer.ggml.suppress_tokens")
    if isinstance(banned, list) and banned:  # as Gemma 4 12B bans its markers of pictures and sound
        values["logit_bias"] = [f"{token}-inf" for token in banned]
    return valid_options(values)


def valid_options(values: Mapping[str, Any]) -> ReplyOptions:
    """Parse options, leaving out any value that we would refuse from the user."""
    options = ReplyOptions()
    for name, value in values.items():
        with suppress(UsageError):
            # GGUF's 32-bit floats would show 0.6 as 0.6000000238.
            options = ReplyOptions.parse({name: round(value, 6) if isinstance(value, float) else value}).over(options)
    return options
