import pytest

from tests.remote.mock import MockServer


@pytest.fixture
def server(monkeypatch):
    monkeypatch.delenv("LLMCHAT_API_KEY", raising=False)
    with MockServer() as server:
        yield server


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """An empty working directory."""
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    return tmp_path / "work"
