"""Models for the command line: one that says what it is told, and a tiny one on the real engine."""

import pytest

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

    monkeypatch.setattr("llmchat.core.backends.open.open_model", open_model)
    return model


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    return write_gguf(tmp_path_factory.mktemp("models") / "tiny.gguf")
