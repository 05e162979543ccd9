"""From a GGUF file or a Hugging Face folder to what the engine and the sampler need."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from gguf import GGMLQuantizationType

from llmchat.core.errors import UsageError
from llmchat.core.events import Notice, Report, ignore
from llmchat.core.options import ReplyOptions
from llmchat.core.weights.assemble import assemble, digest
from llmchat.core.weights.convert import converted, matrices, substitute
from llmchat.core.weights.files import read_object, size_text
from llmchat.core.weights.from_gguf import read_gguf
from llmchat.core.weights.from_safetensors import read_safetensors
from llmchat.core.weights.gguf_file import read_metadata
from llmchat.core.weights.quant_cache import quantised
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


def load_network(
    path: Path, *, quant: str | None = None, context: int | None = None, report: Report = ignore
) -> Network:
    """`context` is the one that the user asked for, if any: with LongRoPE, it decides `Network.context`."""
    if not path.is_dir():
        return _runnable(assemble(read_gguf(path), context), report)
    checkpoint = read_safetensors(path)
    network = assemble(checkpoint, context)
    if (quant := quant or "q8_0") != "none":
        network = quantised(network, checkpoint, quant, report)
    return replace(network, identity=digest(network.identity, quant))


def _runnable(network: Network, report: Report) -> Network:
    """Tensor types without a kernel become Q8_0, which loses next to nothing of them."""
    from llmchat.core.kernels.formats import FORMATS

    new = {old: converted(old, GGMLQuantizationType.Q8_0) for old in matrices(network) if old.kind not in FORMATS}
    if new:
        kinds = ", ".join(sorted({old.kind.name for old in new}))
        before, after = sum(map(size_of, new)), sum(map(size_of, new.values()))
        report(
            Notice(f"{kinds} tensors are converted to Q8_0: {size_text(before)} become {size_text(after)} in memory.")
        )
    return substitute(network, new)


def generation_defaults(path: Path) -> ReplyOptions:
    """The sampling that the model's makers advise. A value that we would refuse from the user is left out."""
    if path.is_dir():
        file = path / "generation_config.json"
        stated = read_object(file) if file.exists() else {}
        values = {name: stated.get(key) for name, (key, _) in SAMPLING_KEYS.items()}
    else:
        metadata = read_metadata(path)
        values = {name: metadata.get(f"general.sampling.{key}") for name, (_, key) in SAMPLING_KEYS.items()}
    options = ReplyOptions()
    for name, value in values.items():
        with suppress(UsageError):
            # GGUF's 32-bit floats would show 0.6 as 0.6000000238.
            options = ReplyOptions.parse({name: round(value, 6) if isinstance(value, float) else value}).over(options)
    return options
