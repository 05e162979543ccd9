"""The frequencies of rotary positions, for each kind of scaling."""

import math

import numpy as np
from numpy.typing import NDArray

from llmchat.core.weights.config import Config, is_positive
from llmchat.core.weights.files import damaged, unsupported
from llmchat.core.weights.spec import Rope

Frequencies = NDArray[np.float64]
ORIGINAL = "original_max_position_embeddings"
MAX_STRETCHED = 2**24  # positions
STILL = 1e-20  # GGUF stops a pair by dividing its frequency by 1e30, which would leave slow, denormal sines


def rope_config(config: Config, *, sliding: bool) -> Config:
    """Return `config` with one kind of layer's RoPE settings at its top level, and their kind in `rope_type`."""
    settings = config.table("rope_scaling") or config.table("rope_parameters")
    if "full_attention" in settings:
        settings = config.updated(settings).table("sliding_attention" if sliding else "full_attention")
    elif sliding and config.get("rope_local_base_freq") is not None:
        settings = {"rope_theta": config.number("rope_local_base_freq")}
    kind = settings.get("rope_type") or settings.get("type") or "default"
    if kind in ("su", "yarn") and "long_factor" in settings:  # Phi-3's early names
        kind = "longrope"
    return config.updated({**settings, "rope_type": kind, ORIGINAL: config.get(ORIGINAL) or settings.get(ORIGINAL)})


def usable_context(config: Config, context: int | None) -> int:
    """Return the context that the model's RoPE allows.

    LongRoPE has one set of frequencies for short contexts and one for long. Switching midway would make a reply depend
    on the cache, so the long set is used only on request, and throughout.
    """
    trained = config.count("max_position_embeddings")
    if config.get("rope_type") == "longrope" and (context or 0) <= config.count(ORIGINAL):
        return min(trained, config.count(ORIGINAL))
    if config.get("rope_type") == "yarn":  # Qwen's instructions add the factor and leave the context as it was
        return max(trained, int(min(config.count(ORIGINAL, trained) * config.number("factor"), MAX_STRETCHED)))
    return trained


def make_rope(config: Config, head_size: int, *, context: int, neighbours: bool) -> Rope:
    kind, share = config.text("rope_type"), config.number("partial_rotary_factor", 1)
    size = config.count(
        "rotary_dim", head_size if kind == "proportional" else int(head_size * share), low=2, high=head_size
    )
    if size % 2:
        raise damaged(config.path, f"RoPE cannot turn an odd number of values ({size})")
    frequencies = config.number("rope_theta") ** -(np.arange(0, size, 2) / size)
    magnitude = 1.0
    match kind:
        case "default":
            pass
        case "linear":
            frequencies /= config.number("factor")
        case "llama3":
            frequencies = _llama3(config, frequencies)
        case "yarn":
            frequencies, magnitude = _yarn(config, frequencies)
        case "longrope":
            original = config.count(ORIGINAL, low=2)
            frequencies /= config.items("long_factor" if context > original else "short_factor", size // 2, is_positive)
            stretch = config.number("factor", config.count("max_position_embeddings") / original)
            magnitude = math.sqrt(1 + math.log(max(stretch, 1)) / math.log(original))
        case "proportional":  # the pairs span the whole head, but only the first turn
            frequencies[int(share * size // 2) :] = 0
            frequencies /= config.number("factor", 1)
        case _:
            raise unsupported(config.path, f"RoPE scaling of the kind {kind[:80]!r}")
    frequencies /= config.items("rope_divisors", size // 2, is_positive, [1.0] * (size // 2))
    magnitude = config.number("attention_factor", magnitude) * config.number("attention_gain", 1)
    frequencies[frequencies < STILL] = 0
    if not config.get("llama_4_scaling_beta"):
        return Rope(frequencies, neighbours, magnitude, axes=_axes(config, len(frequencies)))
    return Rope(frequencies, neighbours, magnitude, config.number("llama_4_scaling_beta"), config.count(ORIGINAL))


def _axes(config: Config, pairs: int) -> tuple[int, ...]:
    """Return each pair's axis in Qwen's M-RoPE: time, row and column in turn, and time once an axis has its share."""
    if config.get("mrope_section") is None:
        return ()

    def fits(value: object) -> bool:  # GGUF adds a fourth, unused axis
        return isinstance(value, list) and len(value) in (3, 4) and all(type(share) is int for share in value)

    shares = config.checked("mrope_section", None, "a list of 3 whole numbers", fits)
    return tuple(pair % 3 if pair // 3 < shares[pair % 3] else 0 for pair in range(pairs))


def _stretch(frequencies: Frequencies, factor: float, share: Frequencies) -> Frequencies:
    share = share.clip(0, 1)
    return frequencies * (1 - share) + frequencies / factor * share


def _llama3(config: Config, frequencies: Frequencies) -> Frequencies:
    """Stretch the pairs that turn less than `low` times in the original context, and keep those above `high`."""
    low, high = config.number("low_freq_factor"), config.number("high_freq_factor")
    turns = frequencies * config.count(ORIGINAL) / math.tau
    return _stretch(frequencies, config.number("factor"), (high - turns) / max(high - low, 1e-9))


def _yarn(config: Config, frequencies: Frequencies) -> tuple[Frequencies, float]:
    """Return YaRN's frequencies and magnitude. Its ramp is linear in the pair's index."""
    factor, pairs = config.number("factor"), len(frequencies)
    original = config.count(ORIGINAL, config.count("max_position_embeddings"))

    def pair_turning(times: float) -> float:
        return pairs * math.log(original / (times * math.tau)) / (math.log(config.number("rope_theta")) or 1)

    def sharpening(weight: float) -> float:
        return 1 + 0.1 * weight * math.log(max(factor, 1))

    first, last = pair_turning(config.number("beta_fast", 32)), pair_turning(config.number("beta_slow", 1))
    if config.get("truncate") is not False:
        first, last = float(math.floor(first)), float(math.ceil(last))
    first, last = max(first, 0), min(last, 2 * pairs - 1)
    share = (np.arange(pairs, dtype=np.float64) - first) / (last - first or 0.001)
    magnitude = sharpening(1)
    if config.get("mscale") and config.get("mscale_all_dim"):
        magnitude = sharpening(config.number("mscale")) / sharpening(config.number("mscale_all_dim"))
    return _stretch(frequencies, factor, share), magnitude
