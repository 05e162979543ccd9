"""Each architecture, from each file format and through the engine, against transformers."""

import json
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

import llmchat
from llmchat.core.engine.engine import Engine
from llmchat.core.engine.sequences import Span
from llmchat.core.weights.load import load_network
from tests.support import vectors
from tests.tiny_models import (
    MODELS,
    gguf_tensors,
    llama2_vocabulary,
    llama3_vocabulary,
    weights,
    write_folder,
    write_gguf,
)
from tests.weights.cases import CASES, ROWS, sample, tokens

EXPECTED = {line["name"]: np.array(line["logits"]) for line in vectors("architectures")}
TOLERANCE = 0.03  # the logits spread about 2; the difference is from our F16 cache


def error(name, path, change=lambda mixer: mixer, device=None):
    ids = tokens(name)
    network = load_network(path, quant="none", context=len(ids))
    network = replace(network, layers=tuple(replace(layer, mixer=change(layer.mixer)) for layer in network.layers))
    with closing(Engine(network, context=len(ids), threads=1, device=device)) as engine:
        return np.abs(sample(*engine.run([Span(engine.sequence(), ids, rows=ROWS)])) - EXPECTED[name]).max()


@pytest.mark.parametrize("write", [write_gguf, write_folder])
@pytest.mark.parametrize("name", CASES)
def test_logits_match_transformers(name, write, tmp_path):
    assert error(name, write(tmp_path / "model", CASES[name][0])) < TOLERANCE


@pytest.mark.parametrize(("name", "vocabulary"), [("llama2", llama2_vocabulary), ("llama3", llama3_vocabulary)])
def test_llama_with_its_real_vocabulary_through_the_api(name, vocabulary, tmp_path):
    chat, vocabulary = next(line for line in vectors("chats") if line["format"] == name), vocabulary()
    for write in (write_gguf, write_folder):
        path = write(tmp_path / write.__name__, MODELS[name], vocabulary=vocabulary)
        with llmchat.load(path, quant="none", threads=1) as model:
            assert np.abs(sample(model.logits(tokens(name))) - EXPECTED[name]).max() < TOLERANCE
            reply = model.chat(chat["messages"], max_tokens=2)
            list(reply)
            assert reply.finished.prompt_ids == chat["ids"]


def test_a_stored_output_matrix_wins_over_a_config_that_ties_it(tmp_path):
    config = MODELS["qwen3"]
    path = write_folder(tmp_path, config | {"tie_word_embeddings": True}, tensors=weights(config))
    assert error("qwen3", path) < TOLERANCE


def test_a_gguf_converted_with_fuse_qkv(tmp_path):
    apart, changes = gguf_tensors(MODELS["qwen2"]), {}
    for pattern in (f"blk.{layer}.attn_{{}}.{part}" for layer in range(2) for part in ("weight", "bias")):
        names = [pattern.format(letter) for letter in "qkv"]
        changes |= dict.fromkeys(names) | {pattern.format("qkv"): np.concatenate([apart[name] for name in names])}
    assert error("qwen2", write_gguf(tmp_path / "m.gguf", MODELS["qwen2"], tensors=changes)) < TOLERANCE


@pytest.mark.parametrize(
    ("name", "extra", "windows"),
    [("smollm3", {}, [0, 0, 0, 24, 0]), ("qwen2", {"max_window_layers": 1}, [0, 24])],
)
def test_windows_that_a_config_may_switch_on(name, extra, windows, tmp_path):
    config = MODELS[name] | {"use_sliding_window": True, "sliding_window": 24} | extra
    assert [
        layer.mixer.window for layer in load_network(write_folder(tmp_path, config), quant="none").layers
    ] == windows


@pytest.mark.parametrize("name", ["mistral", "gemma3", "phi3"])
def test_the_cases_notice_a_window_that_is_off_by_one(name, tmp_path):
    path = write_folder(tmp_path, CASES[name][0])
    assert error(name, path, lambda mixer: replace(mixer, window=mixer.window and mixer.window + 1)) > 3 * TOLERANCE


@pytest.mark.parametrize("name", ["llama3.2", "qwen3-yarn", "gemma3", "phi4-mini", "phi4-mini-long"])
def test_the_cases_notice_missing_rope_scaling(name, tmp_path):
    assert error(name, write_folder(tmp_path, CASES[name][0] | {"rope_scaling": None})) > 3 * TOLERANCE


@pytest.mark.parametrize(("dtype", "shards"), [("F32", 1), ("F16", 3)])
def test_other_float_types_and_shards(dtype, shards, tmp_path):
    assert error("qwen2", write_folder(tmp_path, MODELS["qwen2"], dtype=dtype, shards=shards)) < TOLERANCE


def test_a_split_gguf_loads_from_any_part(tmp_path):
    write_gguf(tmp_path / "m.gguf", MODELS["qwen2"], split=10)
    assert [error("qwen2", part) < TOLERANCE for part in tmp_path.glob("m-*-of-00003.gguf")] == [True] * 3


def test_the_config_layout_of_transformers_5(tmp_path):
    config = {key: value for key, value in MODELS["gemma3"].items() if not key.startswith("rope")}
    config["layer_types"] = ["full_attention" if index == 5 else "sliding_attention" for index in range(7)]
    config["rope_parameters"] = {
        "full_attention": {"rope_type": "linear", "factor": 8.0, "rope_theta": 1e6},
        "sliding_attention": {"rope_type": "default", "rope_theta": 1e4},
    }
    assert error("gemma3", write_folder(tmp_path / "gemma", config)) < TOLERANCE
    config = {key: value for key, value in MODELS["qwen3"].items() if key != "rope_theta"}
    config["rope_parameters"] = {"rope_type": "default", "rope_theta": 1e6}
    assert error("qwen3", write_folder(tmp_path / "qwen", config)) < TOLERANCE


@pytest.mark.parametrize("prefix", ["language_model.model.", "model.language_model."])
def test_the_text_model_of_a_gemma_with_an_image_encoder(prefix, tmp_path):
    text = MODELS["gemma3"]
    tensors = {name.replace("model.", prefix): values for name, values in weights(text).items()}
    tensors["vision_tower.vision_model.embeddings.patch_embedding.weight"] = np.ones((2, 3, 2, 2), np.float32)
    write_folder(tmp_path, text, tensors=tensors)
    silent = ("rope_theta", "rope_local_base_freq", "tie_word_embeddings")
    inner = {key: value for key, value in text.items() if key not in silent}
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "gemma3", "text_config": inner}))
    assert error("gemma3", tmp_path) < TOLERANCE


@pytest.mark.parametrize(
    ("layers", "extra", "query_scale", "stretch"),
    [
        (26, {"gemma3.final_logit_softcapping": 30.0}, 64**-0.5, 1),
        (34, {}, 64**-0.5, 8),
        (48, {"gemma3.rope.scaling.factor": 1.0}, 64**-0.5, 8),
        (62, {}, 32**-0.5, 8),
    ],
)
def test_gemma_files_as_ollama_writes_them(layers, extra, query_scale, stretch, tmp_path):
    config = MODELS["gemma3"] | {"num_hidden_layers": layers, "rope_scaling": {}, "intermediate_size": 32}
    image_encoder = {"v.blk.0.attn_q.weight": np.ones((2, 32), np.float32)}
    metadata = {"gemma3.rope.freq_base": None, "gemma3.rope.dimension_count": None, **extra}
    network = load_network(write_gguf(tmp_path / "blob", config, metadata=metadata, tensors=image_encoder))
    assert network.layers[0].mixer.scale == query_scale
    assert network.layers[4].mixer.rope.frequencies[16] == pytest.approx(1e4**-0.5)
    assert network.layers[5].mixer.rope.frequencies[16] == pytest.approx(1e6**-0.5 / stretch)


@pytest.mark.parametrize("write", [write_gguf, write_folder])
def test_long_rope_offers_its_long_context_only_on_request(write, tmp_path):
    path = write(tmp_path / "model", MODELS["phi4-mini"])
    usual, short, long = (load_network(path, quant="none", context=context) for context in (None, 256, 257))
    assert (usual.context, short.context, long.context) == (256, 256, 2048)
    assert usual.identity == short.identity != long.identity
