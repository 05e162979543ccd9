"""The vectors of the texts that are searched. Each text is embedded once: later it comes from memory or the disk."""

import hashlib
import threading
from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np

from llmchat.core.embedding.embedder import Embedder
from llmchat.core.embedding.vector_cache import VectorCache
from llmchat.core.errors import LlmchatError, OptionName
from llmchat.core.system.folders import data_folder
from llmchat.core.values.events import Progress
from llmchat.core.weights.spec import Floats

STEP = 16  # texts that each thread embeds between two reports
MOST_REMEMBERED = 100_000  # vectors in memory


class SearchModel:
    """An embedder that stays loaded, with the vectors that it has made lately, as 16-bit floats by their keys."""

    def __init__(self, name: str, path: Path) -> None:
        self.embedder = Embedder(name, path)
        self.remembered: dict[bytes, bytes] = {}
        self.lock = threading.Lock()  # so that two searches at once do not both embed a text
        if self.embedder.is_reranker:
            self.embedder.close()
            raise LlmchatError(f"{name} is a reranker. For search, name another ", OptionName("embedder"), ".")

    def key(self, text: str) -> bytes:
        return hashlib.sha256(f"{self.embedder.version} {text}".encode()).digest()[:16]


search_model = lru_cache(maxsize=1)(SearchModel)


class TextVectors:
    """A row for each of a list of texts. Any thread may use it."""

    def __init__(self, model: SearchModel, texts: Sequence[str]) -> None:
        self.model, self._texts, self._keys = model, texts, list(map(model.key, texts))
        self._rows = np.zeros((len(texts), model.embedder.dimensions), np.float32)
        self._has_row = np.zeros(len(texts), bool)
        self._kept_for: Sequence[int] = ()

    @property
    def missing(self) -> int:
        return len(self._texts) - int(self._has_row.sum())

    def fill(self, most_new: int, cancel: threading.Event, users: Sequence[int] | None) -> Iterator[Progress]:
        """Find the rows that are missing, and embed the first `most_new` texts that have none anywhere.

        `users` has the conversation for which each text's vector is kept on the disk. With None, nothing is written.
        """
        cache, missing_before = VectorCache(data_folder()), self.missing
        try:
            yield from self._fill(cache, most_new, cancel)
        finally:  # what was done before a stop need not be done again
            if users and (self.missing != missing_before or users != self._kept_for):
                present = np.flatnonzero(self._has_row).tolist()
                halves = {self._keys[number]: self._rows[number].astype(np.float16).tobytes() for number in present}
                cache.write([(users[number], self._keys[number]) for number in present], halves)
                self._kept_for = users

    def closeness(self, question: str) -> Floats:
        """Return each text's cosine to the question, in standard deviations above the mean; without a row, 0.

        Models differ widely in the cosines that they give unrelated texts, and this takes that difference out.
        """
        cosines: Floats = self._rows @ self.model.embedder.embed([question], query=True, truncate=True)[0]
        known = cosines[self._has_row]
        if not known.size or not known.std():
            return np.zeros_like(cosines)
        deviations: Floats = np.where(self._has_row, (cosines - known.mean()) / known.std(), np.float32(0))
        return deviations

    def _fill(self, cache: VectorCache, most_new: int, cancel: threading.Event) -> Iterator[Progress]:
        remembered, places = self.model.remembered, dict[bytes, list[int]]()
        for number in np.flatnonzero(~self._has_row).tolist():
            places.setdefault(self._keys[number], []).append(number)
        if not places:
            return

        def take(found: dict[bytes, bytes]) -> None:
            for key, halves in found.items():
                for number in places.pop(key):
                    self._rows[number], self._has_row[number] = np.frombuffer(halves, np.float16), True
            if len(remembered) > MOST_REMEMBERED:
                remembered.clear()
            remembered.update(found)

        take({key: halves for key in places if (halves := remembered.get(key))})
        take(cache.read(list(places)))
        new, step = list(places)[:most_new], STEP * self.model.embedder.threads
        for start in range(0, len(new), step):
            yield Progress("embed", start, len(new))
            if cancel.is_set():
                return
            keys = new[start : start + step]
            with self.model.lock:
                take({key: halves for key in keys if (halves := remembered.get(key))})
                keys = [key for key in keys if key in places]
                vectors = self.model.embedder.embed([self._texts[places[key][0]] for key in keys], truncate=True)
                take({key: vector.astype(np.float16).tobytes() for key, vector in zip(keys, vectors, strict=True)})
