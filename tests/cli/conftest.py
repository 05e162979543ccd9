"""A folder to work in, and a tiny model on the real engine."""

import pytest

from tests.tiny_models import write_gguf


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (folder := tmp_path / "Zoë's files").mkdir()
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    return write_gguf(tmp_path_factory.mktemp("models") / "tiny.gguf")


@pytest.fixture
def thinks():
    """Where a grammar refuses its script, a model that may think would do that for ever."""
    return False
