"""A layer's feed-forward part, dense or a mixture of experts, from its numbers and tensors."""

from dataclasses import replace

import numpy as np

from llmchat.core.weights.checkpoint import MAX_CHOSEN, MAX_EXPERTS, MAX_WIDTH, Tensors
from llmchat.core.weights.config import Config
from llmchat.core.weights.files import unsupported
from llmchat.core.weights.rows import alternating, each_transposed, stacked
from llmchat.core.weights.spec import BranchNorms, Experts, FeedForward, Floats, Linear, Matrix


def feed_forward(tensors: Tensors, config: Config, width: int) -> FeedForward | Experts:
    count = config.count("num_local_experts", 0, low=0, high=MAX_EXPERTS)
    if count and not tensors.family.experts:
        raise unsupported(tensors.path, "a mixture of experts in this architecture")
    is_dense = "ffn_down.weight" in tensors and "ffn_gate_inp.weight" not in tensors  # as a mixture's first may be
    if not count or is_dense:
        return _dense(tensors, config, width)
    experts = _experts(tensors, config, width, count)
    if tensors.family.experts == "beside dense":
        norms = BranchNorms(
            router=tensors.norm_of(tensors.vector("ffn_gate_inp.scale", width) * np.float32(width**-0.5)),
            experts_input=tensors.norm("pre_ffw_norm_2.weight", width),
            experts_output=tensors.norm("post_ffw_norm_2.weight", width),
            shared_output=tensors.norm("post_ffw_norm_1.weight", width),
        )
        scales = tensors.vector("ffn_down_exps.scale", count)
        return replace(experts, shared=_dense(tensors, config, width), norms=norms, scales=scales)
    if tensors.family.experts == "with shared":
        hidden = config.count("shared_expert_intermediate_size", high=MAX_WIDTH)
        gate, up = (tensors.matrix(f"ffn_{name}_shexp.weight", hidden, width) for name in ("gate", "up"))
        shared = FeedForward(Linear(gate), Linear(up), Linear(tensors.matrix("ffn_down_shexp.weight", width, hidden)))
        shared_gate = Linear(tensors.matrix("ffn_gate_inp_shexp.weight", 1, width))
        return replace(experts, shared=shared, shared_gate=shared_gate)
    return experts


def _dense(tensors: Tensors, config: Config, width: int) -> FeedForward:
    if not tensors.family.states_ffn_width:
        gate = tensors.matrix("ffn_gate.weight", None, width)
        up = tensors.matrix("ffn_up.weight", gate.rows, width)
    else:
        hidden = config.count("intermediate_size", high=MAX_WIDTH)
        fused = "ffn_up.weight" if tensors.family.fused_ffn else None
        gate, up = tensors.side_by_side({"ffn_gate.weight": hidden, "ffn_up.weight": hidden}, width, fused=fused)
    return FeedForward(Linear(gate), Linear(up), Linear(tensors.matrix("ffn_down.weight", width, gate.rows)))


def _experts(tensors: Tensors, config: Config, width: int, count: int) -> Experts:
    size_key = "moe_intermediate_size" if config.get("moe_intermediate_size") else "intermediate_size"
    hidden, biased = config.count(size_key, high=MAX_WIDTH), tensors.family.other_biases
    router = tensors.matrix("ffn_gate_inp.weight", count, width)
    if "ffn_gate_up_exps.weight" in tensors:
        gate, up = alternating(_stack(tensors, "gate_up", count, 2 * hidden, width), hidden)
    else:
        gate, up = (_stack(tensors, name, count, hidden, width) for name in ("gate", "up"))

    def bias(name: str, size: int) -> Floats | None:
        return tensors.floats(f"ffn_{name}_exps.bias", count, size).reshape(-1) if biased else None

    scale = config.number("routed_scaling_factor", 1)
    return Experts(
        router=Linear(router, tensors.vector("ffn_gate_inp.bias", count) if biased else None),
        gate=Linear(gate, bias("gate", hidden)),
        up=Linear(up, bias("up", hidden)),
        down=Linear(_stack(tensors, "down", count, width, hidden), bias("down", width)),
        chosen=config.count("num_experts_per_tok", high=min(count, MAX_CHOSEN)),
        scoring=tensors.family.scoring,
        normalised=config.get("norm_topk_prob") is not False,
        choice_bias=tensors.vector("exp_probs_b.bias", count) if "exp_probs_b.bias" in tensors else None,
        scales=None if scale == 1 else np.full(count, scale, np.float32),
    )


def _stack(tensors: Tensors, name: str, count: int, rows: int, columns: int) -> Matrix:
    """Take all the experts' matrices as one. Most safetensors, and the oldest GGUF files, have a tensor for each."""
    if f"ffn_{name}.0.weight" not in tensors:
        stored = tensors.left.get(f"{tensors.prefix}ffn_{name}_exps.weight")
        if stored and not tensors.checkpoint.from_gguf and stored.columns == rows != columns:  # as Qwen3-VL's are
            return each_transposed(tensors.matrix(f"ffn_{name}_exps.weight", count * columns, rows), count)
        return tensors.matrix(f"ffn_{name}_exps.weight", count * rows, columns)
    parts = [tensors.matrix(f"ffn_{name}.{expert}.weight", rows, columns) for expert in range(count)]
    if len({part.kind for part in parts}) > 1:
        raise unsupported(tensors.path, "experts of different tensor types in one layer")
    return stacked(parts)
