"""An empty home folder, and a mock in place of the Hub."""

from contextlib import closing
from functools import cache

import pytest
from huggingface_hub import constants
from huggingface_hub.utils import httpx

from llmchat.core.catalog import ollama, speed, transfer
from llmchat.core.weights import quant_cache
from tests.catalog.hub import Hub


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    home = tmp_path / "Zoë at home"
    home.mkdir()
    monkeypatch.chdir(home)
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(home))
    for name in ("OLLAMA_MODELS", "HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(ollama, "SYSTEM_STORE", home / "service")
    monkeypatch.setattr(transfer, "WAITS", (0, 0))
    monkeypatch.setattr(speed, "measured_bandwidth", cache(lambda: 20e9))
    monkeypatch.setattr(quant_cache, "cache_folder", lambda: home / "cache")
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(home / "hub"))
    monkeypatch.setattr(constants, "HF_TOKEN_PATH", str(home / "token"))
    monkeypatch.setattr(constants, "AGENT_HARNESSES_PATH", str(home / "harnesses"))
    return home


@pytest.fixture(autouse=True)
def hub(monkeypatch):
    send = httpx.HTTPTransport.handle_request

    def only_to_the_mock(transport, request):
        if not str(request.url).startswith((f"{hub.url}/", f"{hub.storage}/")):
            pytest.fail(f"a request for {request.url} would have left the mock")
        return send(transport, request)

    with closing(Hub()) as hub:
        monkeypatch.setattr(httpx.HTTPTransport, "handle_request", only_to_the_mock)
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, hub.url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(constants, "ENDPOINT", hub.url)
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", False)
        yield hub
