"""The server on a thread of this process, on loopback, with the vendors' own clients."""

import threading
import time
from contextlib import closing, contextmanager

import httpx2
import pytest

from llmchat.core.config.options import ModelOptions, ReplyOptions
from llmchat.core.values.events import ignore
from llmchat.serve.models import Models
from llmchat.serve.routes import Service
from llmchat.serve.server import Server, listen


@contextmanager
def serving(options=None, defaults=None, prompt_cache_gb=0, embedder=None, **guard):
    models = Models(options or ModelOptions(), ignore, embedder=embedder, prompt_cache_gb=prompt_cache_gb)
    with listen("127.0.0.1", 0) as listener, closing(models):
        service = Service(models, defaults or ReplyOptions(temp=0), **guard)
        service.url, server = f"http://127.0.0.1:{listener.getsockname()[1]}", Server(service)
        (thread := threading.Thread(target=server.run, args=[[listener]])).start()
        try:
            with httpx2.Client(base_url=service.url, trust_env=False, timeout=120) as service.http:
                yield service
        finally:
            service.stop()
            server.should_exit = True
            thread.join()


def until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


@pytest.fixture(autouse=True)
def no_other_models(tmp_path, monkeypatch):
    monkeypatch.delenv("LLMCHAT_API_KEY", raising=False)
    monkeypatch.setattr("llmchat.serve.models.find_models", list)


@pytest.fixture
def service(scripted, monkeypatch):
    monkeypatch.setattr("llmchat.serve.models.open_backend", lambda *_, **__: scripted)
    with serving() as service:
        yield service


@pytest.fixture
def openai(service):
    from openai import OpenAI

    return OpenAI(base_url=f"{service.url}/v1", api_key="none", max_retries=0, _strict_response_validation=True)


@pytest.fixture
def anthropic(service):
    from anthropic import Anthropic

    return Anthropic(base_url=service.url, api_key="none", max_retries=0, _strict_response_validation=True)
