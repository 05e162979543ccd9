"""An embedding model or a reranker that is loaded: texts in, vectors or scores out."""

import threading
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Self

import numpy as np

from llmchat.core.embedding.tokenizer import load_encoder_tokenizer
from llmchat.core.engine.cpu.text_encoder import EncoderInput, groups
from llmchat.core.engine.cpu.text_encoder_threads import ThreadedTextEncoder
from llmchat.core.errors import LlmchatError, OptionName, UsageError
from llmchat.core.system.limits import default_threads
from llmchat.core.text import check_unicode
from llmchat.core.tokenizers.tokenizer import check_length
from llmchat.core.values.events import Report, ignore
from llmchat.core.weights.encoder.load import StoredEncoder
from llmchat.core.weights.spec import Floats

GROUPS_AT_ONCE = 12  # for each thread; after them, a long job lets other callers in

Texts = str | Iterable[str]  # a text alone is a list of one


class TextTooLongError(LlmchatError):
    def __init__(self, tokens: int, most: int) -> None:
        problem = f"A text has {tokens:,} tokens, but the model reads at most {most:,}. Split it, or set "
        super().__init__(problem, OptionName("truncate"), " to use only its beginning.")


class Embedder:
    """Threads may share it. A text's vector or score is the same, bit for bit, whatever other texts come with it."""

    def __init__(
        self, name: str, path: Path, *, threads: int | None = None, quantised: bool = True, report: Report = ignore
    ) -> None:
        stored = StoredEncoder(path)
        self._net, self._tokenizer = stored.net, load_encoder_tokenizer(path)
        self.name, self.version = name, stored.version
        self.dimensions, self.max_tokens = self._net.dimensions, self._net.max_tokens
        self.is_reranker = self._net.is_reranker
        self.threads, self._lock = threads or default_threads(), threading.Lock()
        net = stored.runnable(quantised=quantised, report=report)
        self._runner: ThreadedTextEncoder | None = ThreadedTextEncoder(net, self.threads, report)

    def embed(self, texts: Texts, *, query: bool = False, truncate: bool = False) -> Floats:
        """Return a row of length 1 for each text. With `query`, they get the model's prefix for questions."""
        return self.embed_tokens(self.tokenize(texts, query=query, truncate=truncate))

    def rerank(self, query: str, texts: Texts, *, truncate: bool = False) -> Floats:
        """Return for each text how well it answers the query: a reranker's logit, or else the vectors' cosine."""
        if not self.is_reranker:
            asked = self.embed([query], query=True, truncate=truncate)
            cosines: Floats = (self.embed(texts, truncate=truncate) * asked).sum(axis=1)
            return cosines
        first = self._encode(query)
        return self._run([self._pair(first, self._encode(text), truncate) for text in _listed(texts)])[:, 0]

    def tokenize(self, texts: Texts, *, query: bool = False, truncate: bool = False) -> list[list[int]]:
        """Return the ids that the model reads for each text, with its prefix and special tokens."""
        prefix = self._net.query_prefix if query else self._net.document_prefix
        before, after = self._tokenizer.before, self._tokenizer.after
        result = []
        for text in _listed(texts):
            ids = self._encode(text, prefix)
            excess = self._excess(len(before) + len(ids) + len(after), truncate)
            result.append([*before, *ids[: len(ids) - excess], *after])
        return result

    def embed_tokens(self, texts: Sequence[Sequence[int]]) -> Floats:
        """Return a row of length 1 for each list of ids from `tokenize`."""
        if self.is_reranker:
            raise LlmchatError(f"{self.name} is a reranker, which gives no vectors. Choose an embedding model.")
        for ids in texts:
            self._excess(len(ids), truncate=False)
        vectors = self._run([EncoderInput(ids) for ids in texts])
        lengths = np.sqrt((vectors * vectors).sum(axis=1, keepdims=True))
        normalised: Floats = vectors / np.maximum(lengths, np.float32(1e-12))
        return normalised

    def close(self) -> None:
        """Give the memory and the threads back."""
        with self._lock:
            if self._runner:
                self._runner.close()
            self._runner = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _encode(self, text: str, prefix: str = "") -> list[int]:
        if not isinstance(text, str):
            raise UsageError(f"An embedder takes texts, not {type(text).__name__}.")
        check_length(len(text))
        text = prefix + check_unicode(text).strip()  # sentence-transformers strips too
        return self._tokenizer.encode(text.lower() if self._net.lower_case else text)

    def _excess(self, tokens: int, truncate: bool) -> int:
        """Return how many tokens have to go, or raise if none may."""
        if tokens > self.max_tokens and not truncate:
            raise TextTooLongError(tokens, self.max_tokens)
        return max(0, tokens - self.max_tokens)

    def _pair(self, query: list[int], text: list[int], truncate: bool) -> EncoderInput:
        """Join a query and a text. Where they must be cut, the longer one loses its end."""
        before, between, after = self._tokenizer.before, self._tokenizer.between, self._tokenizer.after
        both = len(query) + len(text)
        room = both - self._excess(both + len(before) + len(between) + len(after), truncate)
        query = query[: max(room // 2, room - len(text))]
        start = [*before, *query, *between]
        ids = [*start, *text[: room - len(query)], *after]
        return EncoderInput(ids, len(start) if self._tokenizer.has_types else None)

    def _run(self, texts: Sequence[EncoderInput]) -> Floats:
        """Return the output of the model's head for each text."""
        size = self._net.embedding.rows
        if not all(text.ids and min(text.ids) >= 0 and max(text.ids) < size for text in texts):
            raise LlmchatError(f"Each text needs at least one token, and the model's ids run from 0 to {size - 1}.")
        rows: list[Floats] = []
        every, at_once = list(groups(texts)), GROUPS_AT_ONCE * self.threads
        with np.errstate(all="ignore"):  # damage is reported once, from the result
            for start in range(0, len(every), at_once):
                with self._lock:
                    if not self._runner:
                        raise LlmchatError("The embedder is closed. Load it again.")
                    pooled = self._runner.run(every[start : start + at_once])
                rows += map(self._through_head, np.concatenate(pooled))
        result = np.array(rows, np.float32).reshape(len(texts), self.dimensions)
        if not np.isfinite(result).all():
            raise LlmchatError(f"{self.name} is damaged: it gives no numbers. Download it again.")
        return result

    def _through_head(self, row: Floats) -> Floats:
        """Apply the dense layers to one text, since a product of many rows would round by their number."""
        for dense in self._net.head:
            row = dense.weight @ row + (0 if dense.bias is None else dense.bias)
            row = np.tanh(row) if dense.tanh else row
        return row


def _listed(texts: Texts) -> Iterable[str]:
    return texts if isinstance(texts, Iterable) and not isinstance(texts, str) else [texts]
