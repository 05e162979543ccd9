"""Write a GGUF with the true shapes of a recent model and random weights, for timing with peers.py.

    synthetic_families.py qwen3.5-4b|gemma4-e2b|gpt-oss-20b|qwen3-30b-a3b OUT.gguf [LAYERS]

Tensor types are those of a Q4_K_M file, or of gpt-oss's MXFP4 one. A token's embedding outweighs what the layers add,
so tokens choose their experts independently; and some experts are several times as popular as others.
"""

import sys

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type
from synthetic_gguf import SCALES, add_vocabulary

MXFP4_EXPONENT = 119  # weights of about 0.01
POPULARITY = 0.15  # the spread of the logarithm of the length of a router's rows


class File:
    def __init__(self, path: str, architecture: str, *, width: int, layers: int, tokens: int) -> None:
        self.writer, self.architecture = gguf.GGUFWriter(path, architecture, use_temp_file=True), architecture
        self.width, self.tokens, self.prefix = width, tokens, ""
        self.rng = np.random.default_rng(0)
        self.keys(block_count=layers, embedding_length=width, context_length=32768)
        self.keys("attention", layer_norm_rms_epsilon=1e-6)
        add_vocabulary(self.writer, tokens)
        self.norms("output_norm")

    def keys(self, group: str = "", **values: object) -> None:
        for name, value in values.items():
            kind = gguf.GGUFValueType.UINT32 if type(value) is int else gguf.GGUFValueType.get_type(value)
            self.writer.add_key_value(".".join(filter(None, (self.architecture, group, name))), value, kind)

    def matrix(self, name: str, *shape: int, kind: Type = Type.Q4_K, gain: float = 1) -> None:
        block, size = gguf.GGML_QUANT_SIZES[kind]
        words = self.rng.bit_generator.random_raw(np.prod(shape) // block * size // 8)
        data = words.view(np.uint8).reshape(-1, size)
        if kind == Type.MXFP4:
            data[:, 0] = MXFP4_EXPONENT
        for offset, scale in SCALES.get(kind, {}).items():
            data[:, offset : offset + 2] = np.array([scale * gain], np.float16).view(np.uint8)
        self.writer.add_tensor(f"{self.prefix}{name}.weight", data.reshape(*shape[:-1], -1), raw_dtype=kind)

    def floats(self, name: str, *shape: int, middle: float = 0, spread: float = 0.02) -> None:
        self.writer.add_tensor(self.prefix + name, self.rng.normal(middle, spread, shape).astype(np.float32))

    def norms(self, *names: str, size: int = 0) -> None:
        for name in names:
            self.floats(f"{name}.weight", size or self.width, middle=1)

    def layer(self, index: int) -> Type:
        """Start it. Returns the type of its value and down matrices."""
        self.prefix = f"blk.{index}."
        self.norms("attn_norm")
        return Type.Q6_K if index % 2 else Type.Q4_K

    def attention(self, queries: int, keys: int, finer: Type, *, gated: bool = False, kind: Type = Type.Q4_K) -> None:
        self.matrix("attn_q", 2 * queries if gated else queries, self.width, kind=kind)
        self.matrix("attn_k", keys, self.width, kind=kind)
        self.matrix("attn_v", keys, self.width, kind=finer)
        self.matrix("attn_output", self.width, queries, kind=kind)

    def feed_forward(self, hidden: int, finer: Type, *, experts: int = 0, kind: Type = Type.Q4_K) -> None:
        stack, ending = ([experts], "_exps") if experts else ([], "")
        self.matrix(f"ffn_gate{ending}", *stack, hidden, self.width, kind=kind)
        self.matrix(f"ffn_up{ending}", *stack, hidden, self.width, kind=kind)
        self.matrix(f"ffn_down{ending}", *stack, self.width, hidden, kind=finer)
        if experts:
            router = self.rng.normal(0, 0.02, (experts, self.width)) * self.rng.lognormal(0, POPULARITY, (experts, 1))
            self.writer.add_tensor(f"{self.prefix}ffn_gate_inp.weight", router.astype(np.float32))


def qwen35_4b(path: str, layers: int = 32) -> File:
    file = File(path, "qwen35", width=2560, layers=layers, tokens=248_320)
    file.keys(feed_forward_length=9216, full_attention_interval=4)
    file.keys("attention", head_count=16, head_count_kv=4, key_length=256, value_length=256)
    file.keys("rope", freq_base=1e7, dimension_count=64, dimension_sections=[11, 11, 10, 0])
    file.keys("ssm", conv_kernel=4, state_size=128, group_count=16, time_step_rank=32, inner_size=4096)
    file.matrix("token_embd", file.tokens, file.width, kind=Type.Q6_K)
    for index in range(layers):
        finer = file.layer(index)
        file.norms("post_attention_norm")
        file.feed_forward(9216, finer)
        if index % 4 == 3:
            file.attention(4096, 1024, finer, gated=True)
            file.norms("attn_q_norm", "attn_k_norm", size=256)
            continue
        file.matrix("attn_qkv", 8192, file.width, kind=finer)
        for name, rows in (("attn_gate", 4096), ("ssm_alpha", 32), ("ssm_beta", 32)):
            file.matrix(name, rows, file.width)
        file.matrix("ssm_out", file.width, 4096)
        file.floats("ssm_conv1d.weight", 8192, 4, spread=0.5)
        file.floats("ssm_a", 32, middle=-0.2)
        file.floats("ssm_dt.bias", 32)
        file.norms("ssm_norm", size=128)
    return file


def gemma4_e2b(path: str, layers: int = 35) -> File:
    file = File(path, "gemma4", width=1536, layers=layers, tokens=262_144)
    own_caches, sliding = min(15, layers), [index % 5 != 4 for index in range(layers)]
    hidden = [6144 if index < own_caches else 12_288 for index in range(layers)]
    file.keys(feed_forward_length=hidden, embedding_length_per_layer_input=256, final_logit_softcapping=30.0)
    file.keys("attention", head_count=8, head_count_kv=1, shared_kv_layers=layers - own_caches)
    file.keys("attention", key_length=512, value_length=512, key_length_swa=256, value_length_swa=256)
    file.keys("attention", sliding_window=512, sliding_window_pattern=sliding)
    file.keys("rope", freq_base=1e6, freq_base_swa=1e4, dimension_count=512, dimension_count_swa=256)
    file.writer.add_tensor("rope_freqs.weight", np.array([1, 1e30, 1e30, 1e30], np.float32).repeat(64))
    file.matrix("token_embd", file.tokens, file.width, kind=Type.Q6_K)
    file.matrix("per_layer_token_embd", file.tokens, layers * 256)
    file.matrix("per_layer_model_proj", layers * 256, file.width)
    file.norms("per_layer_proj_norm", size=256)
    for index in range(layers):
        finer, size = file.layer(index), 256 if sliding[index] else 512
        file.attention(8 * size, size, finer)
        file.feed_forward(hidden[index], finer)
        file.norms("attn_q_norm", "attn_k_norm", size=size)
        file.norms("post_attention_norm", "ffn_norm", "post_ffw_norm", "post_norm")
        file.norms("layer_output_scale", size=1)
        file.matrix("inp_gate", 256, file.width)
        file.matrix("proj", file.width, 256)
    return file


def gpt_oss_20b(path: str, layers: int = 24) -> File:
    file = File(path, "gpt-oss", width=2880, layers=layers, tokens=201_088)
    file.keys(feed_forward_length=2880, expert_feed_forward_length=2880, expert_count=32, expert_used_count=4)
    file.keys("attention", head_count=64, head_count_kv=8, key_length=64, value_length=64, sliding_window=128)
    file.keys("rope", freq_base=150_000.0)
    file.keys("rope.scaling", type="yarn", factor=32.0, original_context_length=4096)
    file.matrix("token_embd", file.tokens, file.width, kind=Type.Q8_0, gain=1000)
    file.matrix("output", file.tokens, file.width, kind=Type.Q8_0)
    for index in range(layers):
        file.layer(index)
        file.norms("post_attention_norm")
        file.attention(4096, 512, Type.Q8_0, kind=Type.Q8_0)
        file.feed_forward(2880, Type.MXFP4, experts=32, kind=Type.MXFP4)
        file.floats("attn_sinks.weight", 64)
        for name, size in {"attn_q": 4096, "attn_k": 512, "attn_v": 512, "attn_output": 2880}.items():
            file.floats(f"{name}.bias", size)
        file.floats("ffn_gate_inp.bias", 32)
        for name in ("gate", "up", "down"):
            file.floats(f"ffn_{name}_exps.bias", 32, 2880)
    return file


def qwen3_30b_a3b(path: str, layers: int = 48) -> File:
    file = File(path, "qwen3moe", width=2048, layers=layers, tokens=151_936)
    file.keys(feed_forward_length=6144, expert_feed_forward_length=768, expert_count=128, expert_used_count=8)
    file.keys("attention", head_count=32, head_count_kv=4, key_length=128, value_length=128)
    file.keys("rope", freq_base=1e7)
    file.matrix("token_embd", file.tokens, file.width, gain=1000)
    file.matrix("output", file.tokens, file.width, kind=Type.Q6_K)
    for index in range(layers):
        finer = file.layer(index)
        file.norms("ffn_norm")
        file.norms("attn_q_norm", "attn_k_norm", size=128)
        file.attention(4096, 512, finer)
        file.feed_forward(768, finer, experts=128)
    return file


MODELS = {"qwen3.5-4b": qwen35_4b, "gemma4-e2b": gemma4_e2b, "gpt-oss-20b": gpt_oss_20b, "qwen3-30b-a3b": qwen3_30b_a3b}

if __name__ == "__main__":
    if len(sys.argv) not in (3, 4) or sys.argv[1] not in MODELS:
        sys.exit(__doc__)
    writer = MODELS[sys.argv[1]](sys.argv[2], *map(int, sys.argv[3:])).writer
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
