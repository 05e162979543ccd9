"""Files that are damaged, incomplete, past a limit or not what they seem: one line with the cause and the fix."""

import json
import os
import random
import struct

import numpy as np
import pytest

from llmchat.core.weights.gguf_file import read_header
from tests.tiny_models import (
    MODELS,
    TINY,
    UNTIED,
    Vocabulary,
    gguf_architecture,
    gguf_numbers,
    weights,
    write_folder,
    write_gguf,
)
from tests.weights.doors import refusal, run
from tests.weights.families import FAMILIES
from tests.weights.probe import SEEDS, probe


def text(value):
    return struct.pack("<Q", len(value)) + value


def header(*, version=3, tensors=0, keys=0):
    return struct.pack("<4sIQQ", b"GGUF", version, tensors, keys)


def array(kind, count):
    return header(keys=1) + text(b"k") + struct.pack("<IIQ", 9, kind, count)


def safetensors(table):
    return text(json.dumps(table).encode()) + bytes(64)


FILES = {
    "is empty": b"",
    "git lfs pull": b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n",
    "saved web page": b"\xef\xbb\xbf\r\n<!DOCTYPE html><html>",
    "old GGML format": b"tjgg\3\0\0\0",
    "PyTorch checkpoint": b"PK\3\4" + bytes(40),
    "still under way": bytes(5000),
    "not a GGUF file": b"Entry not found",
    "ends too early": b"GGUF\3",
    "GGUF version 1": header(version=1),
    "big-endian": header(version=3 << 24),
    "names no architecture": header(),
    "65,537 tensors, and the limit is 65,536": header(tensors=65_537),
    "65,537 metadata keys, and the limit is 65,536": header(keys=65_537),
    "4,194,305 array items, and the limit is 4,194,304": array(0, 2**22 + 1),
    "arrays are nested": array(9, 1),
    "13 is not a metadata type": array(13, 1),
    "incomplete or damaged": array(8, 2) + struct.pack("<Q", 2**64 - 1) + bytes(8),
    "5 dimensions": header(tensors=1) + text(b"t") + struct.pack("<I", 5),
    "appears twice": header(keys=2) + (text(b"k") + bytes(5)) * 2,
    "general.alignment": header(keys=1) + text(b"general.alignment") + bytes(5),
}


@pytest.mark.parametrize("words", FILES)
def test_a_file_that_is_no_sound_gguf(words, tmp_path):
    (tmp_path / "m.gguf").write_bytes(FILES[words])
    assert words in refusal(tmp_path / "m.gguf")


def test_things_that_are_no_model_file(tmp_path):
    assert "There is no model" in refusal(tmp_path / "absent.gguf")
    assert "is a folder without a config.json" in refusal(tmp_path)
    write_gguf(tmp_path / "inside.gguf")
    assert "such as inside.gguf" in refusal(tmp_path)
    if hasattr(os, "mkfifo"):
        os.mkfifo(tmp_path / "pipe")
        assert "is empty" in refusal(tmp_path / "pipe")
    folder = write_folder(tmp_path / "folder")
    (folder / "adapter_model.safetensors").write_bytes(b"x")
    assert "not what config.json goes with" in refusal(folder / "adapter_model.safetensors")
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")
    assert "only safetensors weights load" in refusal(folder)


def test_metadata_past_the_limit(tmp_path):
    (tmp_path / "m.gguf").write_bytes(header(keys=1) + struct.pack("<Q", 128 * 2**20))
    os.truncate(tmp_path / "m.gguf", 200 * 2**20)
    assert "bytes of metadata, and the limit is 134,217,728" in refusal(tmp_path / "m.gguf")


@pytest.mark.parametrize("write", [write_gguf, write_folder])
def test_a_download_cut_anywhere(write, tmp_path):
    model = write(tmp_path / "model")
    file = model / "model.safetensors" if model.is_dir() else model
    size = file.stat().st_size
    for length in (size - 1, size // 2, *range(9000, 4, -499)):
        os.truncate(file, length)
        assert refusal(model) == f"{file} is incomplete or damaged: it ends too early. Download it again."


def test_a_missing_part_is_named(tmp_path):
    write_gguf(tmp_path / "m.gguf", split=8)
    (tmp_path / "m-00003-of-00003.gguf").rename(tmp_path / "renamed.gguf")
    assert refusal(tmp_path / "m-00002-of-00003.gguf").startswith(f"{tmp_path / 'm-00003-of-00003.gguf'} is missing")
    assert "one part of a split model" in refusal(tmp_path / "renamed.gguf")
    (tmp_path / "m-00003-of-00003.gguf").write_bytes((tmp_path / "m-00002-of-00003.gguf").read_bytes())
    assert "repeats tensors of another part" in refusal(tmp_path / "m-00001-of-00003.gguf")
    (tmp_path / "m-00001-of-01000.gguf").write_bytes(header(keys=1) + text(b"split.count") + b"\2\0\0\0\xe8\3")
    assert "in 1,000 parts, and the limit is 999" in refusal(tmp_path / "m-00001-of-01000.gguf")
    shard = write_folder(tmp_path / "folder", shards=3) / "model-00003-of-00003.safetensors"
    shard.unlink()
    assert refusal(shard.with_name("model-00002-of-00003.safetensors")).startswith(f"{shard} is missing")


def test_no_lm_head_is_an_error_unless_tied(tmp_path):
    assert "'lm_head.weight' is missing" in refusal(write_folder(tmp_path / "a", UNTIED, tensors=weights(TINY)))
    assert probe(write_folder(tmp_path / "b", TINY, tensors=weights(TINY)))


@pytest.mark.parametrize(
    ("words", "metadata", "tensors"),
    [
        ("the architecture 'mamba'", {"general.architecture": "mamba"}, {}),
        ("the type 'adapter'", {"general.type": "adapter"}, {}),
        ("a Hadamard rotation", {"prism.hadamard.version": 1}, {}),
        ("embedding model", {"llama.attention.causal": False}, {}),
        ("expert_count is 1025, but must be a whole number from 0 to 1,024", {"llama.expert_count": 1025}, {}),
        ("RoPE scaling of the kind 'ntk'", {"llama.rope.scaling.type": "ntk"}, {}),
        ("llama.block_count is missing", {"llama.block_count": None}, {}),
        ("block_count is 1025, but must be a whole number from 1 to 1,024", {"llama.block_count": 1025}, {}),
        ("key_length is 520, but must be a whole number from 1 to 512", {"llama.attention.key_length": 520}, {}),
        ("cannot share 3 key/value heads", {"llama.attention.head_count_kv": 3}, {}),
        ("rope.dimension_count is 64", {"llama.rope.dimension_count": 64}, {}),
        ("rope.freq_base is nan", {"llama.rope.freq_base": float("nan")}, {}),
        ("'blk.2.attn_q.weight' is missing", {"llama.block_count": 3}, {}),
        ("needs the tensor 'blk.1.", {"llama.block_count": 1}, {}),
        ("is 192 x 128, not 262144 x 128", {"llama.feed_forward_length": 2**18}, {}),
        ("from 1 to 262,144", {"llama.feed_forward_length": 2**18 + 1}, {}),
        ("embedding_length is 262145", {"llama.embedding_length": 2**18 + 1}, {}),
        ("head_count is 1025", {"llama.attention.head_count": 1025}, {}),
        ("'blk.1.ffn_down.weight' is missing", {}, {"blk.1.ffn_down.weight": None}),
        ("needs the tensor 'blk.0.ffn_up.bias'", {}, {"blk.0.ffn_up.bias": np.ones(192, np.float32)}),
        ("rope_freqs.weight is [0.0", {}, {"rope_freqs.weight": np.zeros(16, np.float32)}),
        ("not numbers", {}, {"output_norm.weight": np.full(128, np.inf, np.float32)}),
    ],
)
def test_a_gguf_that_we_cannot_run(words, metadata, tensors, tmp_path):
    assert words in refusal(write_gguf(tmp_path / "m.gguf", metadata=metadata, tensors=tensors))


@pytest.mark.parametrize(
    ("name", "key", "value", "words"),
    [
        ("qwen3", "expert_count", 8, "needs a mixture of experts"),
        ("mixtral", "expert_count", 5, "'blk.0.ffn_gate_inp.weight' is 4 x 128, not 5 x 128"),
        ("mixtral", "expert_count", None, "'blk.0.ffn_gate.weight' is missing"),
        ("mixtral", "expert_used_count", 5, "expert_used_count is 5, but must be a whole number from 1 to 4"),
        ("qwen3-moe", "expert_feed_forward_length", 32, "is 384 x 128, not 192 x 128"),
        ("qwen3.5", "ssm.group_count", 4, "6 value heads cannot share 4 key heads"),
        ("qwen3.5", "ssm.inner_size", 100, "must be a whole number from 1 to 512"),
        ("qwen3.5", "ssm.conv_kernel", 17, "conv_kernel is 17, but must be a whole number from 1 to 16"),
        ("qwen3.5", "nextn_predict_layers", 4, "from 0 to 3"),
        ("qwen3.5", "attention.recurrent_layers", [True], "a list of 4 valid values"),
        ("gemma4-e2b", "attention.shared_kv_layers", 6, "from 0 to 5"),
        ("gemma4-e2b", "attention.shared_kv_layers", 5, "no earlier layer is of its kind"),
        ("gemma4-e2b", "feed_forward_length", [96] * 5, "a list of 6 valid values"),
        ("lfm2", "attention.head_count_kv", [2, 0, 2], "'blk.0.attn_q.weight' is missing"),
    ],
)
def test_numbers_of_the_newer_families_that_do_not_fit_their_tensors(name, key, value, words, tmp_path):
    metadata = {f"{gguf_architecture(MODELS[name])}.{key}": value}
    assert words in refusal(write_gguf(tmp_path / "m.gguf", MODELS[name], metadata=metadata))


@pytest.mark.parametrize(
    ("name", "change", "words"),
    [
        ("granite-4.0", {"layer_types": ["mamba", "attention"]}, "layers of the kind 'mamba'"),
        ("gpt-oss", {"swiglu_limit": 5.0}, "other constants in gpt-oss's activation"),
        ("gemma4", {"use_bidirectional_attention": "all"}, "bidirectional attention"),
        ("mixtral", {"num_local_experts": 3}, "'model.layers.0.block_sparse_moe.gate.weight' is 4 x 128, not 3 x 128"),
    ],
)
def test_a_folder_of_a_newer_family_that_we_cannot_run(name, change, words, tmp_path):
    assert words in refusal(write_folder(tmp_path, MODELS[name] | change, tensors=weights(MODELS[name])))


@pytest.mark.parametrize(
    ("words", "kind", "offset"),
    [
        ("type 99", 99, None),
        ("type Q8_1", 9, None),
        ("cannot have the shape", 12, None),
        ("overlaps", 1, 0),
        ("ends too early", 1, 2**64 - 32),
    ],
)
def test_a_tensor_with_a_wrong_type_or_place(words, kind, offset, tmp_path):
    path = write_gguf(tmp_path / "m.gguf")
    data = bytearray(path.read_bytes())
    at = data.index(b"blk.1.attn_q.weight") + len("blk.1.attn_q.weight") + 4 + 2 * 8
    struct.pack_into("<IQ", data, at, kind, struct.unpack_from("<IQ", data, at)[1] if offset is None else offset)
    (tmp_path / "changed.gguf").write_bytes(data)
    assert words in refusal(tmp_path / "changed.gguf")


def tensor(**changes):
    return safetensors({"t": {"dtype": "F32", "shape": [2], "data_offsets": [0, 8]} | changes})


FOLDERS = {
    "the architecture 'gpt2'": {"model_type": "gpt2"},
    "RoPE scaling of the kind 'dynamic'": {"rope_scaling": {"type": "dynamic", "factor": 2.0}},
    "the activation 'relu'": {"hidden_act": "relu"},
    "quantised for another engine": {"quantization_config": {"quant_method": "awq"}},
    "a Hadamard rotation": ("hadamard_packing.json", lambda: b"{}"),
    "hidden_size is '128'": {"hidden_size": "128"},
    "nested more than 32 deep": {"x": json.loads("[" * 32 + "]" * 32)},
    "it is larger than 16 MiB": ("config.json", lambda: b"{}" + b" " * 2**24),
    "line 1 column 2": ("config.json", lambda: b"{,}"),
    "not valid JSON": ("generation_config.json", lambda: b"[" * 10**6),
    "git lfs pull": ("model.safetensors", lambda: FILES["git lfs pull"]),
    "not a safetensors file": ("model.safetensors", header),
    "header is larger than 16 MiB": ("model.safetensors", lambda: text(b"{}" + b" " * 2**24)),
    "65,537 tensors": ("model.safetensors", lambda: safetensors(dict.fromkeys(range(65_537)))),
    "the type 'F8_E4M3'": ("model.safetensors", lambda: tensor(dtype="F8_E4M3")),
    "do not agree": ("model.safetensors", lambda: tensor(shape=[-1, -2])),
    "ends too early": ("model.safetensors", lambda: tensor(shape=[2**60], data_offsets=[0, 2**62])),
}


@pytest.mark.parametrize("words", FOLDERS)
def test_a_folder_that_we_cannot_run(words, tmp_path):
    change = FOLDERS[words]
    name, make = change if isinstance(change, tuple) else ("config.json", lambda: json.dumps(TINY | change).encode())
    (write_folder(tmp_path) / name).write_bytes(make())
    assert words in refusal(tmp_path)


@pytest.mark.parametrize("name", ["../other/model.safetensors", "..", "C:x.safetensors", 7])
def test_an_index_cannot_point_out_of_its_folder(name, tmp_path):
    (write_folder(tmp_path, shards=2) / "model.safetensors.index.json").write_text(
        json.dumps({"weight_map": {"t": name}})
    )
    assert "in the same folder" in refusal(tmp_path)


@pytest.mark.parametrize("quant", ["none", "q8_0", "q4_0"])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_one_weight_that_is_no_number(quant, value, tmp_path):
    tensors = weights(TINY)
    tensors["model.layers.0.mlp.up_proj.weight"][3, 5] = value
    status, out, err = run("--generate", "Hi", "-m", write_folder(tmp_path, tensors=tensors), "--quant", quant, "-t", 1)
    assert (status, out) == (1, "") and "is damaged" in err


ODD = [0, 1, 2, 3, 8, 31, 1024, 2**31 - 1, 2**32 - 1, -1, 0.5, 1e-29, 1e29, float("inf"), True, "yarn", [1], [0.5] * 12]


@pytest.mark.parametrize("name", SEEDS)
def test_any_setting_with_any_value_runs_or_is_refused(name, tmp_path):
    chance, config, none = random.Random(name), SEEDS[name], Vocabulary({}, {})
    folder = write_folder(tmp_path / "folder", config)
    ran = []
    for number in range(15 if name in FAMILIES else 60):
        changed = json.loads(json.dumps(config))
        table = chance.choice([changed, changed.get("rope_scaling", changed.get("rope_parameters", changed))])
        table[chance.choice(sorted(table))] = chance.choice([*ODD, None, {}, [[]]])
        (folder / "config.json").write_text(json.dumps(changed))
        metadata = {chance.choice(sorted(gguf_numbers(config))): chance.choice(ODD)}
        ran += [probe(folder), probe(write_gguf(tmp_path / f"{number}", config, vocabulary=none, metadata=metadata))]
    assert 0 < sum(ran) < len(ran)


def test_any_changed_byte_of_a_header_runs_or_is_refused(tmp_path):
    chance = random.Random(0)
    path = write_gguf(tmp_path / "m.gguf", MODELS["phi4-mini"] | SEEDS["phi4-mini"], vocabulary=Vocabulary({}, {}))
    ran = []
    for at in range(read_header(path).entries[0].offset):
        data = bytearray(path.read_bytes())
        data[at] ^= 1 << chance.randrange(8)
        (tmp_path / f"{at}").write_bytes(data)
        ran.append(probe(tmp_path / f"{at}"))
        (tmp_path / f"{at}").unlink()
    assert 0 < sum(ran) < len(ran)


@pytest.mark.parametrize(
    ("change", "words"),
    [({"head_dim": 12}, "not a multiple of 8"), ({"intermediate_size": 40}, "not a multiple of 32")],
)
def test_sizes_that_the_kernels_cannot_take(change, words, tmp_path):
    assert words in refusal(write_folder(tmp_path, TINY | change | {"num_attention_heads": 8}))
