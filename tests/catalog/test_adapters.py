"""Adapters from the Hub, and in ollama's models."""

import numpy as np
import pytest

from tests.catalog.test_finding import ollama
from tests.tiny_models import write_gguf
from tests.weights.doors import logits, run
from tests.weights.test_lora import write_gguf_adapter, write_peft


@pytest.mark.parametrize("write", [write_peft, lambda folder: write_gguf_adapter(folder / "pirate-f16.gguf")])
def test_a_repository_is_downloaded_once_and_can_be_removed(hub, tmp_path, write):
    (tmp_path / "source").mkdir()
    model, adapter = write_gguf(tmp_path / "m.gguf"), write(tmp_path / "source")
    hub.add("maker/pirate", tmp_path / "source")
    expected = logits(model, lora=f"{adapter}:0.5")
    assert np.array_equal(logits(model, lora="maker/pirate:0.5"), expected)
    hub.requests.clear()
    assert np.array_equal(logits(model, lora="maker/pirate:0.5"), expected) and not hub.requests
    assert run("models", "remove", "maker/pirate")[0] == 0


def test_an_ollama_model_runs_with_its_adapter(home):
    store = home / ".ollama" / "models"
    base = ollama(store, "registry.ollama.ai/library/pirate/latest", "adapter")
    adapter = write_gguf_adapter(store / "blobs" / "sha256-0")
    assert "pirate:latest" in run("models")[1]
    assert np.array_equal(logits("pirate"), logits(base, lora=adapter))
    assert not np.allclose(logits("pirate"), logits(base), atol=0.1)
    assert np.allclose(logits("pirate", lora=f"{adapter}:-1"), logits(base), atol=0.1)
