"""Fixtures for every test: throwaway user folders, and the real 135M model."""

import os
import signal
from importlib import import_module

import pytest

from llmchat.core.engine.gpu.cards import hardware_signs
from llmchat.core.engine.gpu.choice import Survey
from tests.support import SMALL_MODEL

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # tests run side by side, and its idle threads spin
signal.signal(signal.SIGINT, signal.default_int_handler)  # a script's background job ignores Ctrl-C, and tests send it


@pytest.fixture(scope="session", autouse=True)
def shared_cache(request):
    """Compiled kernels and quantised models are slow to make, so test runs share them."""
    os.environ["LLMCHAT_CACHE"] = str(request.config.cache.mkdir("llmchat"))
    if hardware_signs():  # so that `auto` finds no card, and tests run on the CPU unless they name one
        survey = Survey()
        survey.cards, survey.verdicts = [], {}
        survey.save()


@pytest.fixture(autouse=True)
def user_folders(tmp_path, monkeypatch):
    monkeypatch.setenv("LLMCHAT_DATA", str(tmp_path / "data"))
    monkeypatch.setenv("LLMCHAT_CONFIG", str(tmp_path / "config"))
    import_module("llmchat.core.documents.search")  # first, since its notice must name the real default
    monkeypatch.setattr("llmchat.core.embedding.open.DEFAULT_EMBEDDER", "absent")  # whatever this machine has


@pytest.fixture(scope="session")
def small_model_folder():
    from pathlib import Path

    from huggingface_hub import snapshot_download

    return Path(snapshot_download(SMALL_MODEL, allow_patterns=["*.json", "model.safetensors"], ignore_patterns="*/*"))


@pytest.fixture
def thinks():
    return True


@pytest.fixture
def scripted(monkeypatch, thinks):
    """Whatever model is opened, it is this one. `opened` has the options of each time."""
    from tests.scripted import ScriptedModel

    model = ScriptedModel(thinks=thinks)
    model.opened, model.close = [], lambda: None

    def open_model(options, *_, **__):
        model.opened.append(options)
        return model

    monkeypatch.setattr("llmchat.core.backends.open.open_model", open_model)
    return model


@pytest.fixture
def server(monkeypatch):
    from tests.backends.remote.mock import MockServer

    monkeypatch.delenv("LLMCHAT_API_KEY", raising=False)
    with MockServer() as server:
        yield server
