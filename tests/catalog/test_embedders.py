"""Embedding models are downloaded, listed and described like the others."""

import numpy as np

import llmchat
from tests.cli.shell import refusal, run
from tests.embedding.encoders import write_encoder


def test_the_short_name_fetches_the_model_with_its_modules(hub, tmp_path):
    folder = write_encoder(tmp_path / "source", "bert")
    hub.add("ibm-granite/granite-embedding-107m-multilingual", folder)["onnx/model.onnx"] = b"unwanted"
    snapshot = run("models", "pull", "granite-embedding").out.strip()
    assert not (tmp_path / snapshot / "onnx").exists()
    fetched, original = llmchat.load_embedder("granite-embedding"), llmchat.load_embedder(folder)
    assert np.array_equal(fetched.embed("A text"), original.embed("A text"))
    assert "and reranking: ibm-granite/granite-embedding-107m-multilingual" in run("models").out
    assert "64 numbers, with mean-token pooling" in run("models", "info", "granite-embedding").out
    assert "cannot write text" in refusal("--generate", "Hello", "-m", "granite-embedding")
