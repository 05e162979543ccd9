import pytest

from llmchat.core.engine.cpu.encoder import Encoder


@pytest.fixture
def encoded(monkeypatch):
    """The tiles that have been encoded."""
    tiles, encode = [], Encoder.encode
    monkeypatch.setattr(Encoder, "encode", lambda self, tile: tiles.append(tile) or encode(self, tile))
    return tiles
