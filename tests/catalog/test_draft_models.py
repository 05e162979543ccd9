"""Fetching the draft model that a suggested model names, and finding those that are on the machine."""

import pytest

from llmchat.core.catalog.draft_models import draft_models
from llmchat.core.catalog.listing import suggested_models
from llmchat.core.catalog.names import DEFAULT_MODEL, suggestions
from llmchat.core.catalog.resolve import find_here, locate
from llmchat.core.values.events import Notice
from llmchat.core.weights.load import load_network
from tests.catalog.test_finding import settings_folder
from tests.tiny_models import TINY, Type, write_folder, write_gguf
from tests.weights.doors import run

SMALL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture
def both(hub, tmp_path):
    for name in (DEFAULT_MODEL, SMALL, "maker/tiny"):
        hub.add(name, write_folder(tmp_path / "source"))


def notices(name, **options):
    events = []
    locate(name, events.append, **options)
    return [event.text for event in events if isinstance(event, Notice)]


def test_every_draft_model_is_a_much_smaller_suggestion():
    pairs = [(model, suggestions()[model.draft_model]) for model in suggestions().values() if model.draft_model]
    assert pairs and all(small.size < model.size / 3 for model, small in pairs)


@pytest.mark.parametrize("name", ["smollm2-1.7b", DEFAULT_MODEL])
def test_both_sizes_are_told_before_anything_comes(name, hub, both):
    assert "smollm2-135m (271 MB)" in next(one.note for one in suggested_models() if one.name == "smollm2-1.7b")
    assert notices(name, with_draft_model=True)[0].startswith("smollm2-1.7b (3.4 GB) comes with smollm2-135m (271 MB)")
    assert find_here(SMALL) and all(DEFAULT_MODEL in path or SMALL in path for _, _, path, _ in hub.requests)


def test_only_a_download_or_a_pull_brings_the_draft_model(hub, both):
    locate("maker/tiny", with_draft_model=True)
    locate(DEFAULT_MODEL)
    locate(DEFAULT_MODEL, with_draft_model=True)
    assert not any(SMALL in path for _, _, path, _ in hub.requests)
    assert run("models", "pull", "smollm2-1.7b")[0] == 0 and find_here(SMALL)


def test_a_draft_model_comes_without_its_encoder_of_pictures(hub, tmp_path):
    data = write_gguf(tmp_path / "m.gguf").read_bytes()
    hub.repositories["unsloth/Qwen3.5-4B-GGUF"] = {"m-Q4_K_M.gguf": data}
    hub.repositories["unsloth/Qwen3.5-0.8B-GGUF"] = {"m-Q4_K_M.gguf": data, "mmproj-F16.gguf": data}
    locate("qwen3.5-4b", with_draft_model=True)
    assert find_here("qwen3.5-0.8b") and not any("mmproj" in path for _, _, path, _ in hub.requests)


def test_the_model_is_kept_when_its_draft_model_fails(hub, both):
    del hub.repositories[SMALL]
    assert "The model runs without it" in notices(DEFAULT_MODEL, with_draft_model=True)[-1]
    assert find_here(DEFAULT_MODEL)


def test_candidates_are_much_smaller_and_have_about_as_many_tokens(home):
    folder, small = settings_folder(home), TINY | {"hidden_size": 64, "num_hidden_layers": 1}
    large = write_gguf(folder / "large.gguf", TINY | {"num_hidden_layers": 12})
    write_gguf(folder / "same-but-coarser.gguf", TINY | {"num_hidden_layers": 12}, kind=Type.Q4_0)
    write_gguf(folder / "other-tokens.gguf", small | {"vocab_size": 2000})
    write_gguf(folder / "bert.gguf", small, metadata={"general.architecture": "bert"})
    write_gguf(folder / "padded.gguf", TINY | {"vocab_size": 320})
    write_folder(folder / "smallest", small)
    assert [model.name for model in draft_models(large, load_network(large))] == ["smallest", "padded"]
