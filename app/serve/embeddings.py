"""The paths that embed and rerank texts, in the shapes of OpenAI, Cohere and ollama."""

import base64
import time

import numpy as np

from llmchat.core.catalog.ollama import PARAMETERS
from llmchat.core.embedding.embedder import Embedder
from llmchat.core.weights.spec import Floats
from llmchat.serve.fields import Fields, Json
from llmchat.serve.models import Models
from llmchat.serve.ollama import NANOSECONDS
from llmchat.serve.reply_options import MAX_COUNT, take_keep_alive

MAX_TEXTS = 2048  # in one request, as OpenAI has it
_QUERY_TYPES, _DOCUMENT_TYPES = ("query", "search_query"), ("document", "passage", "search_document")


def openai_embeddings(body: Fields, models: Models) -> Json:
    """Answer POST /v1/embeddings."""
    if not body.rest().get("input"):
        raise body.wrong("input", "is missing or empty")
    in_base64 = body.choice("encoding_format", "float", "base64") == "base64"
    with models.using_embedder(body.take("model", str) or "", take_keep_alive(body)) as embedder:
        vectors, tokens = _embed(body, "input", embedder, truncate=False)
    rows = [base64.b64encode(row.astype("<f4").tobytes()).decode() if in_base64 else row.tolist() for row in vectors]
    return {
        "object": "list",
        "model": embedder.name,
        "data": [{"object": "embedding", "index": index, "embedding": row} for index, row in enumerate(rows)],
        "usage": {"prompt_tokens": tokens, "total_tokens": tokens},
    }


def ollama_embed(body: Fields, models: Models) -> Json:
    """Answer POST /api/embed."""
    name, began = body.take("model", str) or "", time.perf_counter()
    with models.using_embedder(name, take_keep_alive(body)) as embedder:
        loaded = time.perf_counter()
        vectors, tokens = _embed(body, "input", embedder, truncate=True)
    return {
        "model": name or embedder.name,
        "embeddings": vectors.tolist(),
        "total_duration": round((time.perf_counter() - began) * NANOSECONDS),
        "load_duration": round((loaded - began) * NANOSECONDS),
        "prompt_eval_count": tokens,
    }


def ollama_embedding(body: Fields, models: Models) -> Json:
    """Answer the older POST /api/embeddings, which takes one text."""
    if not isinstance(body.rest().get("prompt", ""), str):
        raise body.wrong("prompt", "must be a string")
    with models.using_embedder(body.take("model", str) or "", take_keep_alive(body)) as embedder:
        return {"embedding": _embed(body, "prompt", embedder, truncate=True)[0].ravel().tolist()}


def rerank(body: Fields, models: Models) -> Json:
    """Answer POST /v1/rerank. A reranker's scores run from 0 to 1, and an embedding model's are cosines."""
    query, given = body.need("query", str), body.need("documents", list)
    texts = _checked_texts(body, "documents", [one.get("text") if isinstance(one, dict) else one for one in given])
    top_n, with_texts = body.number("top_n", 1, MAX_COUNT), body.take("return_documents", bool)
    name, truncate, keep_alive = body.take("model", str) or "", body.take("truncate", bool), take_keep_alive(body)
    body.finish()
    with models.using_embedder(name, keep_alive) as embedder:
        scores = embedder.rerank(query, texts, truncate=bool(truncate)).astype(float)
    if embedder.is_reranker:
        scores = np.exp(-np.logaddexp(0, -scores))  # the sigmoid, without overflow
    results = [
        {
            "index": index,
            "relevance_score": scores[index],
            **({"document": {"text": texts[index]}} if with_texts else {}),
        }
        for index in np.argsort(-scores, kind="stable")[:top_n].tolist()
    ]
    return {"object": "list", "model": embedder.name, "results": results}


def _embed(body: Fields, field: str, embedder: Embedder, *, truncate: bool) -> tuple[Floats, int]:
    """Return the vectors of the texts in this field, and their number of tokens. `truncate` is the API's default."""
    given = body.take_any(field) or []
    texts = _checked_texts(body, field, given if isinstance(given, list) else [given])
    query = body.choice("input_type", *_QUERY_TYPES, *_DOCUMENT_TYPES) in _QUERY_TYPES
    dimensions, asked = body.number("dimensions", 0, embedder.dimensions), body.take("truncate", bool)
    body.finish("seed", *PARAMETERS)  # no sampler has a part in a vector
    ids = embedder.tokenize(texts, query=query, truncate=truncate if asked is None else asked)
    vectors = embedder.embed_tokens(ids)
    if dimensions:
        vectors = vectors[:, :dimensions]
        vectors /= np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
    return vectors, sum(map(len, ids))


def _checked_texts(body: Fields, field: str, given: list[object]) -> list[str]:
    """Return the texts. Token ids are refused, since clients make them with the tokenizer of OpenAI."""
    texts = [text for text in given if isinstance(text, str)]
    if len(texts) < len(given):
        raise body.wrong(field, "must be text, not token ids. In LangChain, set check_embedding_ctx_length=False")
    if len(texts) > MAX_TEXTS:
        raise body.wrong(field, f"may hold up to {MAX_TEXTS:,} texts")
    return texts
