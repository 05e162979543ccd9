"""Models for the command line: one that says what it is told, and a tiny one on the real engine."""

import pytest

from llmchat import api
from llmchat.cli import generate
from llmchat.core.backends import local as model_module
from tests.scripted import ScriptedModel
from tests.tiny_models import write_gguf


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (folder := tmp_path / "Zoë's files").mkdir()
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture
def scripted(monkeypatch):
    """Whatever model is opened, it is this one. `opened` has the options of each time."""
    model = ScriptedModel()
    model.opened, model.close = [], lambda: None

    def open_model(options, *_, **__):
        model.opened.append(options)
        return model

    for module in (api, generate, model_module):
        monkeypatch.setattr(module, "open_model", open_model)
    return model


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    return write_gguf(tmp_path_factory.mktemp("models") / "tiny.gguf")
