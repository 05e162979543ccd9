"""A model with a LoRA adapter must equal the model that has the adapter merged into its weights."""

import json
import re
from unittest.mock import patch

import gguf
import numpy as np
import pytest

import llmchat
from llmchat.core.config.options import ModelOptions
from llmchat.core.weights.load import load_network
from tests import tiny_models
from tests.tiny_models import MODELS, TINY, Type, Vocabulary, gguf_architecture, weights, write_folder, write_gguf
from tests.weights.doors import logits, run

RANK, ALPHA = 4, 8
# Between them they have permuted, fused, gated, shared and absent matrices, delta nets, convolutions and routers.
NAMES = ["mistral", "smollm3", "phi3", "qwen3.5-moe", "gemma4", "gemma4-e2b", "lfm2", "granite-4.0"]
NOT_ADAPTED = re.compile(r"embed|lm_head|\.experts\.|per_layer_model")


def updates(config, seed=0):
    """The two matrices for each linear layer, by transformers' name for it."""
    rng = np.random.default_rng(seed)
    shapes = {name: values.shape for name, values in weights(config).items() if not NOT_ADAPTED.search(name)}
    return {
        name.removesuffix(".weight"): (
            np.float32(rng.standard_normal((RANK, shape[1])) / shape[1] ** 0.5),
            np.float32(rng.standard_normal((shape[0], RANK)) * 0.03),
        )
        for name, shape in shapes.items()
        if len(shape) == 2
    }


def merged(config, scale=1.0):
    changes = {f"{name}.weight": scale * ALPHA / RANK * b @ a for name, (a, b) in updates(config).items()}
    return {name: values + changes.get(name, 0) for name, values in weights(config).items()}


def as_gguf(config, tensors):
    with patch.object(tiny_models, "weights", lambda _: tensors):
        return tiny_models.gguf_tensors(config)


def write_peft(folder, config=TINY, more=None, seed=0, **settings):
    tensors = {
        f"base_model.model.{name}.lora_{letter}.weight": half
        for name, pair in updates(config, seed).items()
        for letter, half in zip("AB", pair, strict=True)
    }
    write_folder(folder, vocabulary=Vocabulary({}, {}), tensors=tensors | (more or {}), dtype="F32")
    (folder / "config.json").unlink()
    (folder / "model.safetensors").rename(folder / "adapter_model.safetensors")
    (folder / "adapter_config.json").write_text(json.dumps({"peft_type": "LORA", "lora_alpha": ALPHA} | settings))
    return folder


def write_gguf_adapter(path, config=TINY):
    """The change of each converted matrix, factored anew, so that the test needs to know no order of rows."""
    before, after = as_gguf(config, weights(config)), as_gguf(config, merged(config))
    writer = gguf.GGUFWriter(path, gguf_architecture(config))
    writer.add_string("general.type", "adapter")
    writer.add_string("adapter.type", "lora")
    writer.add_float32("adapter.lora.alpha", ALPHA)
    for name in (name for name in before if not np.array_equal(before[name], after[name])):
        left, sizes, right = np.linalg.svd(after[name] - before[name], full_matrices=False)
        rank = min(RANK, len(sizes))
        writer.add_tensor(f"{name}.lora_a", np.ascontiguousarray(right[:rank]))
        writer.add_tensor(f"{name}.lora_b", np.ascontiguousarray(left[:, :rank] * sizes[:rank] * (rank / ALPHA)))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def exact(model, **options):
    return logits(model, quant="none", draft_model="none", **options)


@pytest.mark.parametrize("name", NAMES)
def test_either_kind_of_adapter_on_either_kind_of_model_equals_the_merged_model(name, tmp_path):
    config = MODELS[name]
    expected = exact(write_folder(tmp_path / "merged", config, tensors=merged(config), dtype="F32"))
    models = (
        write_folder(tmp_path / "base", config, dtype="F32"),
        write_gguf(tmp_path / "m.gguf", config, kind=Type.F32),
    )
    assert np.abs(exact(models[0]) - expected).max() > 0.3
    for adapter in write_peft(tmp_path / "peft", config), write_gguf_adapter(tmp_path / "a.gguf", config):
        for model in models:
            assert np.abs(exact(model, lora=adapter) - expected).max() < 0.02, (adapter.name, model.name)


@pytest.mark.parametrize(
    ("suffix", "settings", "scale"),
    [(":0.5", {}, 0.5), (":-1", {}, -1), ("", {"use_rslora": True}, RANK**0.5), (":0", {}, 0)],
)
def test_scales(tmp_path, suffix, settings, scale):
    expected = exact(write_folder(tmp_path / "merged", tensors=merged(TINY, scale), dtype="F32"))
    adapter = f"{write_peft(tmp_path / 'a:b' if tmp_path.drive == '' else tmp_path / 'a', **settings)}{suffix}"
    assert np.abs(exact(write_folder(tmp_path / "base", dtype="F32"), lora=adapter) - expected).max() < 0.02


def test_an_alpha_for_some_modules_and_modules_that_were_never_trained(tmp_path):
    model, tower = write_gguf(tmp_path / "m.gguf"), "base_model.model.vision_tower.q_proj"
    untrained = {f"{tower}.lora_A.weight": np.ones((4, 8), "f"), f"{tower}.lora_B.weight": np.zeros((8, 4), "f")}
    doubled = {name.rpartition(".")[2]: 2 * ALPHA for name in updates(TINY)}
    adapter = write_peft(tmp_path / "a", more=untrained, alpha_pattern=doubled)
    assert np.array_equal(exact(model, lora=adapter), exact(model, lora=f"{write_peft(tmp_path / 'b')}:2"))


def test_the_caches_fingerprint_changes_with_the_adapter_and_its_scale(tmp_path):
    model, one, other = write_gguf(tmp_path / "m.gguf"), write_peft(tmp_path / "a"), write_peft(tmp_path / "b", seed=1)
    choices = [[], [(one, 1.0)], [(one, 0.5)], [(other, 1.0)], [(one, 1.0), (other, 1.0)], [(one, 1.0)]]
    assert len({load_network(model, adapters=adapters).identity for adapters in choices}) == 5


@pytest.mark.parametrize(
    ("words", "config", "settings"),
    [
        (r"another model: its 'model.layers.0.mlp.\w+' is (96 x 128|128 x 96), and", {"intermediate_size": 96}, {}),
        ("another model: it has 'model.layers.2.* and the model has 2 layers", {"num_hidden_layers": 3}, {}),
        ("the setting use_dora.* Merge it", {}, {"use_dora": True}),
        ("the type 'IA3'", {}, {"peft_type": "IA3"}),
        ("the initialisation 'pissa'", {}, {"init_lora_weights": "pissa"}),
        ("too large or not a number", {}, {"lora_alpha": 1e20}),
        ("the tensor 'lm_head.weight'", {}, {"more": {"lm_head.weight": np.ones((2, 32), "f")}}),
        ("do not fit together", {}, {"more": {"x.lora_A.weight": np.ones((2, 32), "f")}}),
    ],
)
def test_refusals(tmp_path, words, config, settings):
    model, adapter = write_gguf(tmp_path / "m.gguf"), write_peft(tmp_path / "a", TINY | config, **settings)
    status, out, err = run("--generate", "Hi", "-m", model, "--lora", adapter)
    assert (status, out, err.count("\n")) == (1, "", 1) and re.search(words, err), err


def test_what_is_no_adapter(tmp_path):
    model = write_gguf(tmp_path / "m.gguf")
    for lora, words in [(model, "not a LoRA adapter"), (tmp_path, "no adapter_config"), (tmp_path / "x", "no adapter")]:
        with pytest.raises(llmchat.LlmchatError, match=words):
            logits(model, lora=lora)


def test_a_stored_adapter_is_found_from_another_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert ModelOptions(lora="a:0.5").anchored().lora == "a:0.5"
    assert ModelOptions(lora=f"{write_peft(tmp_path / 'a').name}:0.5").anchored().lora == f"{tmp_path / 'a'}:0.5"
