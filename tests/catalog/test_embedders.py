"""Embedding models are downloaded, listed and described like the others."""

import numpy as np
import pytest
from huggingface_hub import hf_hub_download

import llmchat
from llmchat.core.catalog.listing import found_models
from llmchat.core.values.events import ignore
from tests.cli.shell import refusal, run
from tests.embedding.encoders import write_encoder, write_encoder_gguf
from tests.tiny_models import TINY, write_folder, write_gguf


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


@pytest.mark.parametrize("family", ["bert", "qwen3"])
@pytest.mark.parametrize("write", [write_encoder, lambda folder, name: write_encoder_gguf(folder / "m.gguf", name)])
def test_an_embedder_is_refused_for_writing_before_its_weights_come_and_after(hub, tmp_path, family, write):
    (tmp_path / "source").mkdir()
    write(tmp_path / "source", family)
    hub.add("maker/embedder", tmp_path / "source")
    assert "maker/embedder is an embedding model" in refusal("--generate", "Hello", "-m", "maker/embedder")
    assert hub.sent == 0
    assert llmchat.load_embedder("maker/embedder", report=ignore).embed("A text").shape == (1, 64)
    assert "is an embedding model" in refusal("--generate", "Hello", "-m", "maker/embedder")
    assert found_models() == []


@pytest.mark.parametrize("write", [write_folder, lambda folder: write_gguf(folder / "m.gguf")])
def test_a_language_model_is_refused_for_embedding_before_its_weights_come(hub, tmp_path, write):
    write(tmp_path / "source")
    hub.add("maker/writer", tmp_path / "source")
    with pytest.raises(llmchat.LlmchatError, match="maker/writer is not an embedding model"):
        llmchat.load_embedder("maker/writer")
    assert hub.sent == 0


def test_an_embedder_of_another_family_is_refused_as_an_embedder(hub, tmp_path):
    hub.add("maker/other", write_encoder(tmp_path / "source", files={"config.json": TINY | {"model_type": "mpnet"}}))
    assert "'mpnet', and llmchat embeds with BERT" in refusal("models", "pull", "maker/other") and hub.sent == 0


def test_pull_adds_the_modules_to_a_model_that_transformers_fetched(hub, tmp_path):
    folder = write_encoder(tmp_path / "source")
    hub.add("maker/embedder", folder)
    for name in ("config.json", "tokenizer.json", "model.safetensors"):
        hf_hub_download("maker/embedder", name)
    with pytest.raises(llmchat.LlmchatError, match="Get the rest with `llmchat models pull`"):
        llmchat.load_embedder("maker/embedder")
    hub.sent = 0
    run("models", "pull", "maker/embedder")
    fetched, original = llmchat.load_embedder("maker/embedder"), llmchat.load_embedder(folder)
    assert np.array_equal(fetched.embed("A text"), original.embed("A text")) and hub.sent == 0
