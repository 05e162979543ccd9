"""Finding the passages that answer a question, by their meaning and their words together."""

import re
import threading
from collections import deque
from collections.abc import Generator, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

from llmchat.core.documents.passages import passages
from llmchat.core.documents.words import WordIndex
from llmchat.core.embedding.open import DEFAULT_EMBEDDER, DEFAULT_EMBEDDER_SIZE, find_embedder
from llmchat.core.embedding.vector_cache import UNSAVED
from llmchat.core.errors import LlmchatError
from llmchat.core.values.events import Notice, Progress
from llmchat.core.values.messages import File, Passage
from llmchat.core.values.request import Request

if TYPE_CHECKING:  # it brings in the engine
    from llmchat.core.embedding.vectors import TextVectors

PASSAGE = 1000  # bytes
MOST_NEW = 10_000  # passages that one question waits for to be embedded: a minute or two on a laptop
MOST_NEW_FOR_TOOL = 2000  # a tool shows no progress
# A passage's score is its closeness in meaning, in standard deviations, plus this times the square of the share of the
# question that its words cover, where rare words count most. So a few common words in common add next to nothing.
WORD_WEIGHT = 2.0
# An embedder can hardly tell one name or number from another. So the passages that have a rare one, and then the best
# match by words, get these ranks at least.
WORD_PLACES = (1, 2, 4, 6)
# The dots in a table of contents mean nothing, but can be a quarter of a manual's tokens.
_LEADER, _SHORT_LEADER = re.compile(r"\.(?: ?\.){3,}"), "..."

ONLY_BY_WORDS = Notice(
    "Search goes by words only. To search by meaning too, get its model with "
    f"`llmchat models pull {DEFAULT_EMBEDDER}` ({DEFAULT_EMBEDDER_SIZE})."
)


class Found(NamedTuple):
    numbers: list[int]  # of passages, best first
    has_words: bool  # whether any passage has a word of the question


class _Index:
    """What is known of some files' passages. It is kept for the next question about the same files."""

    def __init__(self, files: tuple[File, ...], size: int) -> None:
        self.passages = passages(files, size)
        self.words = WordIndex(self.passages)
        self.vectors: TextVectors | None = None
        self.has_told_of_embedder = False


_index_of = lru_cache(maxsize=2)(_Index)  # the conversation's files, and those of a tool
_making = threading.Lock()  # so that searches which begin together share an index and an embedder


class Search:
    """A search of some files for one request. Until it has been `prepare`d, it goes by words alone."""

    def __init__(self, files: Sequence[File], request: Request, size: int = PASSAGE) -> None:
        with _making:
            self._index, self._request = _index_of(tuple(files), size), request
        self._vectors: TextVectors | None = None
        self.passages = self._index.passages

    def prepare(
        self, cancel: threading.Event, most_new: int = MOST_NEW, users: Sequence[int] = ()
    ) -> Generator[Progress | Notice]:
        """Get the passages' vectors. `users` names a conversation for each passage, if it is not the request's own."""
        index, request = self._index, self._request
        try:
            with _making:
                self._vectors = self._find_vectors()
        except LlmchatError as error:
            if request.options.embedder:
                raise
            yield Notice(*error.args, " Until then, search goes by words only.")
            return
        if not self._vectors:
            if not request.options.embedder and not index.has_told_of_embedder:
                index.has_told_of_embedder = True
                yield ONLY_BY_WORDS
            return
        users = users or [request.conversation or UNSAVED] * len(self.passages)
        yield from self._vectors.fill(most_new, cancel, users if request.keeps_vectors else None)
        if (missing := self._vectors.missing) and not cancel.is_set():
            share = f"{missing:,} of {len(self.passages):,} passages"
            yield Notice(f"{share} are searched by words only so far. Each question embeds {most_new:,} more.")

    def for_tool(self, question: str, most: int, cancel: threading.Event, users: Sequence[int] = ()) -> list[Passage]:
        """Prepare without a word to the user, and return the best passages."""
        deque(self.prepare(cancel, MOST_NEW_FOR_TOOL, users), maxlen=0)
        return [self.passages[number] for number in self.best(question, most).numbers]

    @property
    def by_meaning(self) -> bool:
        return self._vectors is not None

    def best(self, question: str, most: int) -> Found:
        matches = self._index.words.match(question)
        by_words = list(matches.scores)
        if not self._vectors or not question.strip():
            return Found(by_words[:most], bool(by_words))
        scores = self._vectors.closeness(question)
        for number, score in matches.scores.items():
            scores[number] += WORD_WEIGHT * (score / matches.whole) ** 2
        ranked: list[int] = (-scores).argsort(kind="stable")[:most].tolist()
        for place, number in zip(WORD_PLACES, dict.fromkeys(matches.named + by_words[:1]), strict=False):
            if number not in ranked[:place]:
                ranked.insert(place, number)
        return Found(list(dict.fromkeys(ranked))[:most], bool(by_words))

    def _find_vectors(self) -> "TextVectors | None":
        if not (found := find_embedder(self._request.options.embedder)):
            return None
        from llmchat.core.embedding.vectors import TextVectors, search_model

        index, model = self._index, search_model(*found)
        if not index.vectors or index.vectors.model is not model:
            index.vectors = TextVectors(model, [_LEADER.sub(_SHORT_LEADER, passage.text) for passage in self.passages])
        return index.vectors
