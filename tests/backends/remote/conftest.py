import pytest

from tests.backends.remote.mock import MockServer


@pytest.fixture(autouse=True)
def no_key(monkeypatch):
    monkeypatch.delenv("LLMCHAT_API_KEY", raising=False)


@pytest.fixture
def server():
    with MockServer() as server:
        yield server
