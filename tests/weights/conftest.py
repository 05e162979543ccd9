"""Each test starts without quantised copies, but shares the compiled kernels."""

import pytest

from llmchat.core.weights import quant_cache


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setattr(quant_cache, "cache_folder", lambda: folder)
    return folder
