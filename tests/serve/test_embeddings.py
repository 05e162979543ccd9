"""The paths that embed and rerank, against what transformers gives for the same tiny models."""

import json
import random

import numpy as np
import pytest
from openai import BadRequestError, OpenAI

from llmchat.core.catalog.stores import FoundModel
from tests.embedding.encoders import QUESTION, TEXTS, write_encoder
from tests.embedding.test_embedder import EXPECTED
from tests.serve.bodies import EMBEDDING, spoiled
from tests.serve.conftest import serving
from tests.serve.test_openai import HI


@pytest.fixture
def post(scripted, tmp_path, monkeypatch):
    found = [FoundModel(name, write_encoder(tmp_path / name, name), "") for name in ("bert", "bert-reranker")]
    monkeypatch.setattr("llmchat.serve.models.find_models", lambda: found)
    monkeypatch.setattr("llmchat.serve.models.open_backend", lambda *_, **__: scripted)
    with serving(embedder=str(found[0].path)) as service:

        def post(path, **body):
            return service.http.post(path, json=body).json()

        post.http, post.url = service.http, service.url
        yield post


def test_each_api_gives_the_models_vectors(post):
    openai = OpenAI(base_url=f"{post.url}/v1", api_key="none")
    answer = openai.embeddings.create(model="default", input=list(TEXTS))  # it asks for base64
    vectors = np.array([one.embedding for one in answer.data])
    assert (vectors * EXPECTED["bert"]).sum(axis=1).min() > 0.998
    ollama = post("/api/embed", model="bert:latest", input=list(TEXTS))
    assert (ollama["embeddings"], ollama["prompt_eval_count"]) == (vectors.tolist(), answer.usage.total_tokens)
    assert post("/api/embeddings", model="bert", prompt=TEXTS[0])["embedding"] == vectors[0].tolist()
    [short] = post("/embeddings", input=TEXTS[0], dimensions=8)["data"]
    assert short["embedding"] == pytest.approx(vectors[0, :8] / np.linalg.norm(vectors[0, :8]), abs=1e-6)
    assert [one["name"] for one in post.http.get("/api/ps").json()["models"]] == ["scripted:latest", "bert:latest"]
    with pytest.raises(BadRequestError, match="not token ids"):
        openai.embeddings.create(model="bert", input=[[1, 2]])
    with pytest.raises(BadRequestError, match="empty"):
        openai.embeddings.create(model="bert", input="")


def test_only_ollamas_api_cuts_a_long_text_unasked(post):
    long = "a b " * 2000
    assert "truncate" in post("/v1/embeddings", input=long)["error"]["message"]
    assert "truncate" in post("/api/embed", input=long, truncate=False)["error"]
    assert post("/api/embed", input=long)["embeddings"] == [
        post("/v1/embeddings", input=long, truncate=True)["data"][0]["embedding"]
    ]


def test_reranking(post):
    logits = np.ravel(EXPECTED["bert-reranker"])
    body = {"model": "bert-reranker", "query": QUESTION, "documents": list(TEXTS)}
    results = post("/v1/rerank", **body)["results"]
    scores = [one["relevance_score"] for one in results]
    assert scores == sorted(scores, reverse=True)
    assert scores == pytest.approx(1 / (1 + np.exp(-logits[[one["index"] for one in results]])), abs=0.02)
    [best] = post("/rerank", **body, top_n=1, return_documents=True)["results"]
    assert best["document"]["text"] == TEXTS[results[0]["index"]]


def test_a_model_does_only_its_own_job(post):
    assert post("/api/show", model="bert")["capabilities"] == ["embedding"]
    assert "only embeds" in post("/api/chat", model="bert", messages=HI)["error"]
    assert "no embedding model" in post("/api/embed", model="scripted", input="a")["error"]
    assert post("/v1/embeddings", model="text-embedding-3-small", input="a")["error"]["code"] == "model_not_found"


def test_no_spoiled_body_is_a_500(post):
    rng = random.Random(0)
    for _ in range(100):
        path, body = spoiled(rng, EMBEDDING)
        assert post.http.post(path, content=json.dumps(body)).status_code in (200, 400), body
