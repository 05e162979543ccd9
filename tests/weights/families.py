"""Small models of the families that go beyond attention and one feed-forward block: configs, and random weights.

Names and shapes are those of the published checkpoints. tests/tiny_models.py writes them to files.
"""

import math

import numpy as np

FULL, SLIDING, LINEAR, CONV = "full_attention", "sliding_attention", "linear_attention", "conv"
BASE = {
    "vocab_size": 288,
    "hidden_size": 128,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 2048,
    "rms_norm_eps": 1e-5,
    "rope_parameters": {"rope_type": "default", "rope_theta": 1e5},
    "tie_word_embeddings": False,
    "pad_token_id": None,
}
EXPERTS = {"num_experts": 6, "num_experts_per_tok": 3, "moe_intermediate_size": 64}
QWEN35 = BASE | {
    "model_type": "qwen3_5_text",
    "num_hidden_layers": 4,
    "layer_types": [LINEAR, LINEAR, FULL, LINEAR],
    "head_dim": 64,
    "rope_parameters": {
        "rope_type": "default",
        "rope_theta": 1e5,
        "partial_rotary_factor": 0.25,
        "mrope_section": [3, 3, 2],
    },
    "linear_conv_kernel_dim": 4,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 6,
    "linear_key_head_dim": 32,
    "linear_value_head_dim": 32,
}
GEMMA4 = BASE | {
    "model_type": "gemma4_text",
    "num_hidden_layers": 3,
    "layer_types": [SLIDING, SLIDING, FULL],
    "head_dim": 32,
    "global_head_dim": 64,
    "num_global_key_value_heads": 1,
    "attention_k_eq_v": True,
    "sliding_window": 24,
    "num_kv_shared_layers": 0,
    "hidden_size_per_layer_input": 0,
    "final_logit_softcapping": 8.0,
    "tie_word_embeddings": True,
    "rope_parameters": {
        SLIDING: {"rope_type": "default", "rope_theta": 1e3},
        FULL: {"rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": 1e5},
    },
}
LFM2 = {key: value for key, value in BASE.items() if key != "rms_norm_eps"} | {
    "model_type": "lfm2",
    "num_hidden_layers": 3,
    "layer_types": [CONV, FULL, CONV],
    "norm_eps": 1e-5,
    "conv_L_cache": 3,
    "tie_word_embeddings": True,
}
GRANITE = BASE | {
    "model_type": "granite",
    "embedding_multiplier": 3.0,
    "residual_multiplier": 0.6,
    "attention_multiplier": 0.125,
    "logits_scaling": 1.5,
}
YARN = {"rope_type": "yarn", "rope_theta": 1e3, "factor": 8.0, "beta_fast": 32.0, "beta_slow": 1.0}
FAMILIES = {
    "qwen3-moe": BASE | EXPERTS | {"model_type": "qwen3_moe", "head_dim": 32, "norm_topk_prob": True},
    "mixtral": BASE | {"model_type": "mixtral", "num_local_experts": 4, "num_experts_per_tok": 2},
    "qwen3.5": QWEN35,
    "qwen3.5-moe": QWEN35 | EXPERTS | {"model_type": "qwen3_5_moe_text", "shared_expert_intermediate_size": 96},
    "gemma4": GEMMA4,
    "gemma4-unified": GEMMA4 | {"model_type": "gemma4_unified_text"},
    "gemma4-e2b": GEMMA4
    | {
        "num_hidden_layers": 6,
        "layer_types": [SLIDING, FULL, SLIDING, FULL, SLIDING, FULL],
        "num_global_key_value_heads": None,
        "attention_k_eq_v": False,
        "num_kv_shared_layers": 2,
        "use_double_wide_mlp": True,
        "hidden_size_per_layer_input": 32,
        "vocab_size_per_layer_input": 288,
    },
    "gemma4-moe": GEMMA4
    | {"enable_moe_block": True, "num_experts": 6, "top_k_experts": 3, "moe_intermediate_size": 64},
    "gpt-oss": BASE
    | {
        "model_type": "gpt_oss",
        "head_dim": 32,
        "layer_types": [SLIDING, FULL],
        "sliding_window": 24,
        "num_local_experts": 5,
        "num_experts_per_tok": 2,
        "rope_parameters": YARN | {"original_max_position_embeddings": 256, "truncate": False},
    },
    "lfm2": LFM2
    | {
        "intermediate_size": 130,
        "block_multiple_of": 32,
        "block_ffn_dim_multiplier": 1.0,
        "block_auto_adjust_ff_dim": True,
    },
    "lfm2-moe": LFM2 | EXPERTS | {"model_type": "lfm2_moe", "num_dense_layers": 1},
    "granite": GRANITE,
    "granite-4.0": GRANITE
    | {
        "model_type": "granitemoehybrid",
        "layer_types": ["attention"] * 2,
        "position_embedding_type": "rope",
        "num_local_experts": 0,
        "num_experts_per_tok": 0,
        "shared_intermediate_size": 96,
        "mamba_n_groups": 1,
        "mamba_expand": 2,
        "mamba_n_heads": 8,
        "mamba_d_conv": 4,
        "mamba_d_state": 16,
        "mamba_d_head": 32,  # the published configs have all these, though no layer uses them
    },
    "ministral3": BASE
    | {
        "model_type": "ministral3",
        "head_dim": 32,
        "max_position_embeddings": 128,
        "rope_parameters": YARN
        | {"original_max_position_embeddings": 16, "mscale": 1.0, "mscale_all_dim": 1.0, "llama_4_scaling_beta": 0.3},
    },
}
MODEL_TYPES = {config["model_type"] for config in FAMILIES.values()} | {"qwen3_vl_text", "qwen3_vl_moe_text"}


class Shapes:
    """Each tensor's name, with the shape, the spread and the middle of its values."""

    def __init__(self, config):
        self.config, self.family, self.width = config, config["model_type"], config["hidden_size"]
        self.gemma, self.qwen35, self.lfm = (self.family.startswith(name) for name in ("gemma4", "qwen3_5", "lfm2"))
        self.found, self.prefix = {}, ""
        layers, extra = config["num_hidden_layers"], config.get("hidden_size_per_layer_input")
        self.matrix("model.embed_tokens", config["vocab_size"], self.width, 2)
        if not config["tie_word_embeddings"]:
            self.matrix("lm_head", config["vocab_size"], self.width, 2)
        self.norm("model.embedding_norm" if self.lfm else "model.norm")
        if extra:
            self.matrix("model.embed_tokens_per_layer", config["vocab_size"], layers * extra, 2)
            self.matrix("model.per_layer_model_projection", layers * extra, self.width)
            self.norm("model.per_layer_projection_norm", extra)
        for index, kind in enumerate(config.get("layer_types", [FULL] * layers)):
            self.prefix = f"model.layers.{index}."
            shares_cache = index >= layers - config.get("num_kv_shared_layers", 0)
            self.norm("operator_norm" if self.lfm else "input_layernorm")
            self.norm("ffn_norm" if self.lfm else "post_attention_layernorm")
            {LINEAR: self.delta_net, CONV: self.convolution}.get(kind, self.attention)(kind, shares_cache)
            self.feed_forward(index, shares_cache)
            if self.gemma:
                self.norm("pre_feedforward_layernorm")
                self.norm("post_feedforward_layernorm")
                self.add("layer_scalar", (1,), 0.14, 0.75)
            if extra:
                self.matrix("per_layer_input_gate", extra, self.width)
                self.matrix("per_layer_projection", self.width, extra)
                self.norm("post_per_layer_input_norm")

    def add(self, name, shape, spread, middle=0):
        self.found[self.prefix + name] = (shape, spread, middle)

    def matrix(self, name, rows, columns, gain=1, *, bias=False):
        self.add(f"{name}.weight", (rows, columns), gain / math.sqrt(columns))
        if bias:
            self.add(f"{name}.bias", (rows,), 0.3)

    def norm(self, name, size=None, scale=1):
        self.add(f"{name}.weight", (size or self.width,), 0.28 * scale, 0 if self.qwen35 else scale)

    def attention(self, kind, shares_cache):
        config, biased = self.config, self.family == "gpt_oss"
        heads, kv_heads = config["num_attention_heads"], config["num_key_value_heads"]
        size = config.get("head_dim") or self.width // heads
        if self.gemma and kind == FULL:
            size, kv_heads = config["global_head_dim"], config["num_global_key_value_heads"] or kv_heads
        self.matrix("self_attn.q_proj", heads * size * (2 if self.qwen35 else 1), self.width, 1.5, bias=biased)
        for letter in "" if shares_cache else "k" if config.get("attention_k_eq_v") and kind == FULL else "kv":
            self.matrix(f"self_attn.{letter}_proj", kv_heads * size, self.width, 1.5, bias=biased)
        self.matrix(
            "self_attn.out_proj" if self.lfm else "self_attn.o_proj", self.width, heads * size, 0.5, bias=biased
        )
        if self.gemma or self.lfm or self.family.startswith("qwen3"):
            for letter in "q" if shares_cache else "qk":  # Gemma 4 does not scale its scores, so its norms are small
                self.norm(f"self_attn.{letter}_{'layernorm' if self.lfm else 'norm'}", size, 0.5 if self.gemma else 1)
        if biased:
            self.add("self_attn.sinks", (heads,), 2, 4)

    def delta_net(self, *_):
        config = self.config
        heads, size = config["linear_num_value_heads"], config["linear_value_head_dim"]
        channels = 2 * config["linear_num_key_heads"] * config["linear_key_head_dim"] + heads * size
        for name, rows in (("qkv", channels), ("z", heads * size), ("b", heads), ("a", heads)):
            self.matrix(f"linear_attn.in_proj_{name}", rows, self.width)
        self.matrix("linear_attn.out_proj", self.width, heads * size, 0.5)
        self.add("linear_attn.conv1d.weight", (channels, 1, config["linear_conv_kernel_dim"]), 0.5)
        self.add("linear_attn.A_log", (heads,), 1, -2)
        self.add("linear_attn.dt_bias", (heads,), 0.5)
        self.add("linear_attn.norm.weight", (size,), 0.28, 1)

    def convolution(self, *_):
        self.matrix("conv.in_proj", 3 * self.width, self.width)
        self.matrix("conv.out_proj", self.width, self.width, 0.5)
        self.add("conv.conv.weight", (self.width, 1, self.config["conv_L_cache"]), 0.5)

    def dense(self, name, hidden):
        gate, up, down = (
            ("w1", "w3", "w2") if self.lfm or self.family == "mixtral" else ("gate_proj", "up_proj", "down_proj")
        )
        self.matrix(f"{name}.{gate}", hidden, self.width)
        self.matrix(f"{name}.{up}", hidden, self.width)
        self.matrix(f"{name}.{down}", self.width, hidden, 0.5)

    def feed_forward(self, index, shares_cache):
        config, hidden = self.config, self.config["intermediate_size"]
        name = "feed_forward" if self.lfm else "block_sparse_moe" if self.family == "mixtral" else "mlp"
        count = config.get("num_experts", config.get("num_local_experts"))
        if self.family == "granitemoehybrid":
            self.matrix("shared_mlp.input_linear", 2 * hidden, self.width)
            self.matrix("shared_mlp.output_linear", self.width, hidden, 0.5)
        elif self.family == "lfm2":
            self.dense(name, -(-(2 * hidden // 3) // 32) * 32)
        elif self.gemma or not count or index < config.get("num_dense_layers", 0):
            self.dense(name, 2 * hidden if shares_cache and config["use_double_wide_mlp"] else hidden)
        if count and index >= config.get("num_dense_layers", 0):
            self.experts(name, count, config.get("moe_intermediate_size", hidden))

    def experts(self, name, count, hidden):
        width = self.width
        if self.family == "gpt_oss":  # the gain takes some gates past their limit
            self.matrix("mlp.router", count, width, 2, bias=True)
            self.add("mlp.experts.gate_up_proj", (count, width, 2 * hidden), 4 / math.sqrt(width))
            self.add("mlp.experts.down_proj", (count, hidden, width), 0.06 / math.sqrt(hidden))
            self.add("mlp.experts.gate_up_proj_bias", (count, 2 * hidden), 1)
            self.add("mlp.experts.down_proj_bias", (count, width), 0.3)
            return
        self.matrix("router.proj" if self.gemma else f"{name}.gate", count, width, 16 if self.gemma else 2)
        if self.gemma or self.qwen35 or self.family == "qwen3_vl_moe_text":
            together = "experts" if self.gemma else "mlp.experts"
            self.add(f"{together}.gate_up_proj", (count, 2 * hidden, width), 1 / math.sqrt(width))
            self.add(f"{together}.down_proj", (count, width, hidden), 0.5 / math.sqrt(hidden))
        else:
            for expert in range(count):
                self.dense(f"{name}.experts.{expert}", hidden)
        if self.qwen35:
            self.dense("mlp.shared_expert", self.config["shared_expert_intermediate_size"])
            self.matrix("mlp.shared_expert_gate", 1, width)
        if self.lfm:
            self.add("feed_forward.expert_bias", (count,), 0.3)
        if self.gemma:
            self.add("router.scale", (width,), 0.28, 1)
            self.add("router.per_expert_scale", (count,), 0.28, 1)
            for norm in ("pre_feedforward_layernorm_2", "post_feedforward_layernorm_1", "post_feedforward_layernorm_2"):
                self.norm(norm)


def random_values(random, shape, spread, middle=0):
    """Every float type holds them exactly."""
    step = 2.0 ** round(math.log2(spread / 36))
    return (random.randint(-63, 64, shape, np.int8) * np.float32(step) + middle).astype(np.float32)


def family_weights(config):
    random = np.random.RandomState(0)
    return {name: random_values(random, *how) for name, how in Shapes(config).found.items()}
