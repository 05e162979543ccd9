"""What the picker says of each model, and which one it recommends."""

from functools import cache

import pytest

from llmchat.core.catalog import advice, speed
from llmchat.core.catalog.listing import Offer, found_models
from tests.catalog.test_finding import ollama, settings_folder
from tests.pictures.tiny_vision import write_mmproj
from tests.tiny_models import tiny_vocabulary, write_gguf


@pytest.mark.parametrize(("bytes_a_second", "best"), [(1e9, None), (1e10, "gemma3-1b"), (1e12, "qwen3-4b")])
def test_the_largest_suggestion_that_fits_and_is_quick_enough_suits_best(monkeypatch, bytes_a_second, best):
    monkeypatch.setattr(speed, "measured_bandwidth", cache(lambda: bytes_a_second))
    monkeypatch.setattr(Offer, "fits", property(lambda offer: offer.memory < 5e9))
    sizes = {"gemma3-1b": 1e9, "qwen3-4b": 3e9, "a stranger": 4e9, "gpt-oss-20b": 12e9}
    found = advice.best_suited(
        [Offer(name, name, "suggested", size, "", size, read=size) for name, size in sizes.items()]
    )
    assert (found and found.name) == best


def test_a_model_that_is_not_suggested_is_described_by_its_files(tmp_path):
    for name in ("plain", "seeing"):
        (tmp_path / "config" / "models" / name).mkdir(parents=True)
        write_gguf(tmp_path / "config" / "models" / name / f"{name}.gguf")
    write_mmproj(tmp_path / "config" / "models" / "seeing" / "mmproj-F16.gguf")
    (tmp_path / "config" / "settings.toml").write_text('model_folders = ["models"]')
    offers = found_models()
    described = advice.descriptions(offers)
    assert {offer.name: described[offer.model] for offer in offers} == {"plain": "Text only", "seeing": "Sees pictures"}


@pytest.mark.parametrize(
    ("special", "description"),
    [
        (["<start_of_turn>", "<end_of_turn>"], "Text only"),  # Gemma 3
        (["<tool_call>", "</tool_call>"], "Calls tools"),  # Qwen2.5
        (["<tool_call>", "<think>", "</think>"], "Thinks, calls tools"),  # Qwen3.5
        (["<|channel>", "<channel|>", "<|tool_call>"], "Thinks, calls tools"),  # Gemma 4
        (["<|channel|>", "<|call|>"], "Thinks, calls tools"),  # gpt-oss
    ],
)
def test_a_model_of_ollama_without_a_template_is_described_by_its_special_tokens(home, special, description):
    path = ollama(home / ".ollama" / "models", "registry.ollama.ai/library/tiny/latest")
    tokens = tiny_vocabulary().metadata["ggml.tokens"][: -len(special)] + special
    write_gguf(path, metadata={"tokenizer.chat_template": None, "tokenizer.ggml.tokens": tokens})
    assert advice.descriptions(found_models()) == {"tiny:latest": description}


def test_a_model_with_a_damaged_template_gets_no_description(home):
    path = write_gguf(settings_folder(home) / "odd.gguf", metadata={"tokenizer.chat_template": 7})
    assert advice.descriptions(found_models()) == {str(path): ""}
