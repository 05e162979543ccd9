"""The other ways in which converters, ollama and publishers lay the same models out."""

import json

import numpy as np
import pytest

from llmchat.core.weights.assemble import assemble
from llmchat.core.weights.convert import resident
from llmchat.core.weights.layer_kinds import layer_configs
from llmchat.core.weights.load import load_network, read_checkpoint
from tests.tiny_models import (
    MODELS,
    TINY,
    Type,
    gguf_architecture,
    gguf_numbers,
    gguf_tensors,
    weights,
    write_folder,
    write_gguf,
)
from tests.weights.doors import logits, refusal
from tests.weights.test_architectures import TOLERANCE, error

BYTES = np.ones(3, np.uint8)  # of a type that no weights may have
FOREIGN = np.ones((2, 32), np.float32)  # a tensor of an encoder, or of another part that we do not run


def renamed(tensors, *pairs):
    changes = {}
    for name, values in tensors.items():
        for old, new in pairs:
            if old in name:
                changes |= {name: None, name.replace(old, new): values}
    return changes


def joined(tensors, parts, whole, axis=0):
    changes = {}
    for name in tensors:
        if name.endswith(parts[0]):
            names = [name.replace(parts[0], part) for part in parts]
            changes |= dict.fromkeys(names)
            changes[name.replace(parts[0], whole)] = np.concatenate([tensors[one] for one in names], axis)
    return changes


def ollama_qwen(tensors):
    keys = {"attention.head_count_kv": [0, 0, 2, 0], "attention.recurrent_layers": None, "full_attention_interval": 3}
    extra = {"mtp.fc.weight": FOREIGN, "v.blk.0.attn_q.weight": FOREIGN}
    return keys, renamed(tensors, ("ssm_dt.bias", "ssm_dt")) | extra


def qwen_fused_with_an_mtp_layer(tensors):
    keys = {"block_count": 5, "nextn_predict_layers": 1, "attention.recurrent_layers": [True, True, False, True, False]}
    wide = joined(tensors, ("attn_qkv.weight", "attn_gate.weight"), "attn_qkv_gate.weight")
    narrow = joined(tensors, ("ssm_beta.weight", "ssm_alpha.weight"), "ssm_beta_alpha.weight")
    return keys, wide | narrow | {"blk.4.nextn.eh_proj.weight": FOREIGN, "blk.4.attn_q.weight": FOREIGN}


def qwen_before_layers_were_listed(tensors):
    experts = joined(tensors, ("gate_exps.weight", "up_exps.weight"), "gate_up_exps.weight", axis=1)
    return {"attention.recurrent_layers": None, "full_attention_interval": 3}, experts


def ollama_gemma(tensors):
    changes = renamed(tensors, ("ffn_down_exps.scale", "ffn_gate_inp.per_expert_scale"))
    for name in (name for name in tensors if "gate_up" in name):
        gate, up = (np.ascontiguousarray(half) for half in np.split(tensors[name], 2, axis=1))
        changes |= {name: None, name.replace("gate_up", "gate"): gate, name.replace("gate_up", "up"): up}
    return {}, changes | {"a.conv1d.0.weight": FOREIGN, "mm.input_projection.weight": FOREIGN}


def gemma_with_keys_that_no_layer_reads(tensors):
    return {}, {f"blk.5.attn_{name}.weight": tensors[f"blk.3.attn_{name}.weight"] for name in ("k", "v", "k_norm")}


def ollama_lfm(tensors):
    return {"feed_forward_length": 12_288}, renamed(tensors, ("token_embd_norm", "output_norm"))


def ollama_mistral(tensors):
    keys = {"attention.temperature_scale": None, "rope.scaling.yarn_log_multiplier": None}
    return keys | {"rope.scaling_beta": 0.3, "rope.scaling.mscale_all_dim": 1.0, "rope.scaling.beta_slow": 1.0}, {}


def mixtral_with_a_tensor_for_each_expert(tensors):
    stacks = [name for name in tensors if "_exps" in name]
    apart = {name.replace("_exps", f".{index}"): one for name in stacks for index, one in enumerate(tensors[name])}
    return {}, dict.fromkeys(stacks) | apart


@pytest.mark.parametrize(
    ("name", "dialect"),
    [
        ("qwen3.5", ollama_qwen),
        ("qwen3.5", qwen_fused_with_an_mtp_layer),
        ("qwen3.5-moe", qwen_before_layers_were_listed),
        ("gemma4-moe", ollama_gemma),
        ("gemma4-e2b", gemma_with_keys_that_no_layer_reads),
        ("lfm2", ollama_lfm),
        ("ministral3", ollama_mistral),
        ("mixtral", mixtral_with_a_tensor_for_each_expert),
    ],
)
def test_gguf_dialects(name, dialect, tmp_path):
    keys, tensors = dialect(gguf_tensors(MODELS[name]))
    metadata = {f"{gguf_architecture(MODELS[name])}.{key}": value for key, value in keys.items()}
    assert error(name, write_gguf(tmp_path / "blob", MODELS[name], metadata=metadata, tensors=tensors)) < TOLERANCE


def test_gpt_oss_as_ollama_writes_it(tmp_path):
    config = MODELS["gpt-oss"]
    numbers = gguf_numbers(config)
    metadata = dict.fromkeys(numbers) | {key.replace("gpt-oss", "gptoss"): value for key, value in numbers.items()}
    metadata |= dict.fromkeys(("gptoss.rope.scaling.type", "gptoss.expert_feed_forward_length"))
    names = (("attn_output", "attn_out"), ("sinks.weight", "sinks"), ("post_attention_norm", "ffn_norm"))
    tensors = renamed(gguf_tensors(config), *names)
    path = write_gguf(
        tmp_path / "blob", config, metadata=metadata | {"general.architecture": "gptoss"}, tensors=tensors
    )
    assert error("gpt-oss", path) < TOLERANCE


def write_mxfp4(folder):
    """In the published files, a byte holds two neighbours, the first in its low half; a scale is a power of two."""
    values = np.float32([0, 0.5, 1, 1.5, 2, 3, 4, 6, 0, -0.5, -1, -1.5, -2, -3, -4, -6])
    config, rng, expected = MODELS["gpt-oss"], np.random.default_rng(0), {}
    tensors = weights(config)
    for name in [name for name in tensors if name.endswith("_proj")]:
        count, columns, rows = tensors.pop(name).shape
        codes = rng.integers(16, size=(count, rows, columns // 32, 32), dtype=np.uint8)
        scales = rng.integers(118, 124, size=codes.shape[:3], dtype=np.uint8)
        tensors |= {f"{name}_blocks": codes[..., 0::2] | codes[..., 1::2] << 4, f"{name}_scales": scales}
        expected[name] = (values[codes] * 2.0 ** (scales[..., None] - 127.0)).reshape(-1, columns)
    write_folder(folder, config | {"quantization_config": {"quant_method": "mxfp4"}}, tensors=tensors)
    return expected


def test_gpt_oss_with_its_experts_in_mxfp4(tmp_path):
    folder, expected = tmp_path, write_mxfp4(tmp_path)
    part = assemble(read_checkpoint(folder), None).layers[1].ffn
    gate_up, down = (expected[f"model.layers.1.mlp.experts.{name}_proj"] for name in ("gate_up", "down"))
    for matrix, numbers in (
        (part.gate.matrix, gate_up[0::2]),
        (part.up.matrix, gate_up[1::2]),
        (part.down.matrix, down),
    ):
        assert matrix.kind == Type.MXFP4 and np.array_equal(matrix.floats(7, 300), numbers[7:300])
    assert np.isfinite(logits(folder)).all()


# From the table in "FP8 Formats for Deep Learning" (Micikevicius et al., 2022): the largest and the smallest normal and
# subnormal numbers. Then a few in between.
E4M3 = {0x7E: 448, 0x08: 2**-6, 0x07: 0.875 * 2**-6, 0x01: 2**-9, 0x00: 0, 0x38: 1, 0xBC: -1.5, 0xC2: -2.5}


def write_fp8(folder, config, block, shards=2, names=("weight_scale_inv", "activation_scale")):
    rng, tensors, expected = np.random.default_rng(0), weights(config), {}
    for name in [name for name in tensors if name.endswith("_proj.weight")]:
        shape = tensors[name].shape
        picks = rng.integers(len(E4M3), size=shape)
        grid = np.ceil(np.divide(shape, block)).astype(int) if block else ()
        scales = np.float32(2.0 ** rng.integers(-14, -10, size=grid))
        spread = np.kron(scales, np.ones(block))[: shape[0], : shape[1]] if block else scales
        expected[name] = np.float32(list(E4M3.values()))[picks] * spread
        tensors |= {name: np.int8(np.uint8(list(E4M3))[picks]), name.replace("weight", names[0]): scales}
        tensors[name.replace("weight", names[1])] = np.float32(3)
    settings = {"quant_method": "fp8", "activation_scheme": "static", "weight_block_size": block}
    write_folder(folder, config | {"quantization_config": settings}, tensors=tensors, shards=shards)
    return weights(config) | expected


@pytest.mark.parametrize(
    ("block", "names"), [(None, ("weight_scale", "input_scale")), ([40, 128], ("weight_scale_inv", "activation_scale"))]
)
def test_fp8_runs_as_the_numbers_that_it_stands_for(block, names, tmp_path):
    config = MODELS["ministral3"]
    plain = write_folder(tmp_path / "plain", config, tensors=write_fp8(tmp_path / "fp8", config, block, names=names))
    for quant in ("none", "q8_0"):
        assert np.array_equal(logits(tmp_path / "fp8", quant=quant), logits(plain, quant=quant))


def test_fp8_with_scales_for_other_blocks(tmp_path):
    write_fp8(tmp_path, TINY, [64, 64])
    (tmp_path / "config.json").write_text(json.dumps(TINY | {"quantization_config": {"quant_method": "fp8"}}))
    assert "needs FP8 without the usual 1 x 1 scales" in refusal(tmp_path)


@pytest.mark.parametrize(
    ("name", "outer", "prefix", "others"),
    [
        ("qwen3.5-moe", "qwen3_5_moe", "model.language_model.", ["model.visual.pos_embed.weight", "mtp.fc.weight"]),
        ("gemma4-e2b", "gemma4", "model.language_model.", ["model.audio_tower.a", "model.embed_vision.a"]),
        ("ministral3", "mistral3", "language_model.model.", ["vision_tower.ln_pre.weight", "multi_modal_projector.a"]),
        ("lfm2", "lfm2_vl", "model.language_model.", ["model.vision_tower.a"]),
        ("mistral", "idefics3", "model.text_model.", ["model.vision_model.a", "model.connector.a"]),
    ],
)
def test_the_text_part_of_a_multimodal_checkpoint(name, outer, prefix, others, tmp_path):
    tensors = {
        key.replace("model.", prefix, key.startswith("model.")): one for key, one in weights(MODELS[name]).items()
    }
    write_folder(
        tmp_path,
        {"model_type": outer, "text_config": MODELS[name]},
        tensors=tensors | dict.fromkeys(others, FOREIGN) | {"model.vision_tower.ids": BYTES},
    )
    assert error(name, tmp_path) < TOLERANCE


def test_gemma_with_its_global_heads_listed_by_layer(tmp_path):
    config = {key: value for key, value in MODELS["gemma4"].items() if "global" not in key}
    config["per_layer_config"] = {"02": {"head_dim": 64, "num_key_value_heads": 1}}
    assert error("gemma4", write_folder(tmp_path, config, tensors=weights(MODELS["gemma4"]))) < TOLERANCE


@pytest.mark.parametrize(
    ("change", "window"),
    [
        ({}, 4096),
        ({"max_position_embeddings": 8192}, 4096),  # OpenChat 3.5
        ({"num_hidden_layers": 48}, 4096),  # a merge
        ({"rope_theta": 1e6}, 0),  # v0.2
        ({"rope_scaling": {"rope_type": "yarn", "factor": 16.0, "original_max_position_embeddings": 8192}}, 0),
    ],
)
def test_the_window_that_a_gguf_of_mistral_v01_leaves_out(change, window, tmp_path):
    sizes = {"hidden_size": 4096, "intermediate_size": 14_336, "num_attention_heads": 32, "num_key_value_heads": 8}
    config = TINY | sizes | {"num_hidden_layers": 32, "max_position_embeddings": 32_768} | change
    checkpoint = read_checkpoint(write_gguf(tmp_path / "m.gguf", metadata=gguf_numbers(config)))
    assert {layer.get("window") for layer in layer_configs(checkpoint.config, checkpoint.architecture)} == {window}


def test_what_decides_is_not_quantised_and_tables_stay_on_disk(tmp_path):
    layer = load_network(write_folder(tmp_path / "qwen", MODELS["qwen3.5-moe"]), quant="q4_0").layers[0]
    exact = (layer.ffn.router, layer.ffn.shared_gate, layer.mixer.strength, layer.mixer.decay)
    assert {one.matrix.kind for one in exact} == {Type.BF16}
    assert layer.ffn.up.matrix.kind == layer.mixer.qkv.matrix.kind == Type.Q4_0
    network = load_network(write_folder(tmp_path / "gemma", MODELS["gemma4-e2b"]))
    assert network.layer_inputs.table.kind == Type.BF16 and network.layer_inputs.table not in resident(network)


@pytest.mark.parametrize("name", ["qwen3-moe", "qwen3.5-moe", "gemma4-moe", "gemma4-e2b", "gpt-oss", "lfm2-moe"])
def test_the_default_quant_stays_close(name, tmp_path):
    folder = write_folder(tmp_path, MODELS[name])
    assert np.corrcoef(logits(folder).ravel(), logits(folder, quant="none").ravel())[0, 1] > 0.99
