"""A layer's mixer, from its numbers and tensors."""

from collections.abc import Callable

import numpy as np

from llmchat.core.weights.checkpoint import MAX_HEAD_SIZE, MAX_HEADS, MAX_TAPS, Tensors
from llmchat.core.weights.config import Config
from llmchat.core.weights.files import damaged
from llmchat.core.weights.layer_kinds import CONVOLUTION, DELTA_NET, FULL
from llmchat.core.weights.rows import alternating
from llmchat.core.weights.spec import Attention, DeltaNet, Floats, Linear, Matrix, Mixer, Rope, ShortConvolution

RopeFor = Callable[[bool, int], Rope]  # whether the layer slides, and its head size


def mixer(tensors: Tensors, config: Config, width: int, rope_for: RopeFor) -> Mixer:
    if config.get("layer_type") == DELTA_NET:
        return _delta_net(tensors, config, width)
    if config.get("layer_type") == CONVOLUTION:
        return _convolution(tensors, config, width)
    return _attention(tensors, config, width, rope_for)


def _attention(tensors: Tensors, config: Config, width: int, rope_for: RopeFor) -> Attention:
    family, window, has_cache = tensors.family, config.get("window"), config.get("cache_layer") is None
    heads = config.count("num_attention_heads", high=MAX_HEADS)
    kv_heads = config.count("num_key_value_heads", heads)
    size = config.count("head_dim", width // heads, high=MAX_HEAD_SIZE)
    if heads % kv_heads:
        raise damaged(tensors.path, f"{heads} heads cannot share {kv_heads} key/value heads")

    queries, keys = heads * size, kv_heads * size
    query, key, value = _qkv(tensors, config, width, 2 * queries if family.attention_gate else queries, keys)
    gate = None
    if family.attention_gate:  # each head's queries are followed by its gates
        query, gate = alternating(query, size)
    query_bias, key_bias, value_bias = _qkv_biases(tensors, queries, keys) if family.qkv_bias else (None,) * 3
    output = tensors.matrix("attn_output.weight", width, queries)
    return Attention(
        query=Linear(query, query_bias),
        key=Linear(key, key_bias) if key else None,
        value=Linear(value, value_bias) if value else None,
        output=Linear(output, tensors.vector("attn_output.bias", width) if family.other_biases else None),
        heads=heads,
        kv_heads=kv_heads,
        head_size=size,
        scale=config.number("attention_multiplier", config.number("query_pre_attn_scalar", size) ** -0.5),
        rope=rope_for(window > 0, size) if config.get("rotates") else None,
        window=window,
        cache_layer=config.get("cache_layer"),
        query_norm=tensors.norm("attn_q_norm.weight", size) if family.head_norms else None,
        key_norm=tensors.norm("attn_k_norm.weight", size) if family.head_norms and has_cache else None,
        value_norm=tensors.norm_of(np.ones(size, np.float32)) if family.value_norm and has_cache else None,
        sinks=tensors.vector("attn_sinks.weight", heads) if family.sinks else None,
        gate=Linear(gate) if gate else None,
        two_way=family.two_way or (window > 0 and config.get("use_bidirectional_attention") == "vision"),
    )


def _qkv_biases(tensors: Tensors, queries: int, keys: int) -> list[Floats]:
    if "attn_qkv.bias" in tensors:
        return np.split(tensors.vector("attn_qkv.bias", queries + 2 * keys), [queries, queries + keys])
    return [tensors.vector(f"attn_{part}.bias", rows) for part, rows in zip("qkv", (queries, keys, keys), strict=True)]


def _qkv(
    tensors: Tensors, config: Config, width: int, queries: int, keys: int
) -> tuple[Matrix, Matrix | None, Matrix | None]:
    rows = {"attn_q.weight": queries, "attn_k.weight": keys, "attn_v.weight": keys}
    shares_cache, fused = config.get("cache_layer") is not None, "attn_qkv.weight" in tensors
    if shares_cache:  # checkpoints may still hold what such a layer never uses
        tensors.discard("attn_k.weight", "attn_v.weight", "attn_k_norm.weight")
        if not fused:
            return tensors.matrix("attn_q.weight", queries, width), None, None
    elif config.get("attention_k_eq_v") and config.get("layer_type") == FULL and not fused:
        key = tensors.matrix("attn_k.weight", keys, width)
        return tensors.matrix("attn_q.weight", queries, width), key, key
    query, key, value = tensors.side_by_side(rows, width, fused="attn_qkv.weight")
    return (query, None, None) if shares_cache else (query, key, value)


def _delta_net(tensors: Tensors, config: Config, width: int) -> DeltaNet:
    key_heads, value_heads = (config.count(f"linear_num_{kind}_heads", high=MAX_HEADS) for kind in ("key", "value"))
    key_size, value_size = (config.count(f"linear_{kind}_head_dim", high=MAX_HEAD_SIZE) for kind in ("key", "value"))
    if value_heads % key_heads:
        raise damaged(tensors.path, f"{value_heads} value heads cannot share {key_heads} key heads")
    values = value_heads * value_size
    channels = 2 * key_heads * key_size + values
    wide = {"attn_qkv.weight": channels, "attn_gate.weight": values}
    qkv, gate = tensors.side_by_side(wide, width, fused="attn_qkv_gate.weight")
    narrow = {"ssm_beta.weight": value_heads, "ssm_alpha.weight": value_heads}
    strength, decay = tensors.side_by_side(narrow, width, fused="ssm_beta_alpha.weight")
    rate = tensors.vector("ssm_a", value_heads)
    if not tensors.checkpoint.from_gguf:
        with np.errstate(over="ignore"):
            rate = tensors.finite("ssm_a", -np.exp(rate))
    return DeltaNet(
        qkv=Linear(qkv),
        gate=Linear(gate),
        strength=Linear(strength),
        decay=Linear(decay),
        output=Linear(tensors.matrix("ssm_out.weight", width, values)),
        taps=_taps(tensors, "ssm_conv1d.weight", channels, config.count("linear_conv_kernel_dim", high=MAX_TAPS)),
        decay_rate=rate,
        decay_bias=tensors.vector("ssm_dt.bias", value_heads),
        norm=tensors.norm_of(tensors.vector("ssm_norm.weight", value_size)),  # the one norm that has no offset
        key_heads=key_heads,
        key_size=key_size,
        value_heads=value_heads,
        value_size=value_size,
        tiled=tensors.checkpoint.from_gguf,
    )


def _convolution(tensors: Tensors, config: Config, width: int) -> ShortConvolution:
    return ShortConvolution(
        input=Linear(tensors.matrix("shortconv.in_proj.weight", 3 * width, width)),
        output=Linear(tensors.matrix("shortconv.out_proj.weight", width, width)),
        taps=_taps(tensors, "shortconv.conv.weight", width, config.count("conv_L_cache", high=MAX_TAPS)),
    )


def _taps(tensors: Tensors, name: str, channels: int, tokens: int) -> Floats:
    return np.ascontiguousarray(tensors.floats(name, channels, tokens).T)
