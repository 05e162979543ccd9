"""Finding the passages that share words with a question, by BM25."""

import math
import re
import sqlite3
import threading
import unicodedata
import weakref
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from llmchat.core.documents.passages import FIRST_LINE
from llmchat.core.values.messages import Passage

MAX_TERMS = 200  # words and phrases of one question that are searched for
MOST_MATCHES = 200
RARE = 6  # passages; a name in no more than these singles them out
COMMON = 2000  # passages; a word in more of them takes long to rank, and says little beside a rarer one

_WORD = r"[\p{L}\p{M}\p{N}]+"
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}ー]+"
_HAN = r"\p{Han}"
_RUN = rf"[\w--{_UNSPACED[:-1]}]+(?:[-./:@]+[\w--{_UNSPACED[:-1]}]+)*"  # words that punctuation joins, as in v1.2
_NAME_MARK = r"[\p{Lu}\p{N}_./:@-]"  # a capital counts, unless it only starts the question
# BM25 weighs rare words most, and the words that frame a question are rare in most files.
_STOP_WORDS = re.compile(
    "a|about|according|an|and|are|be|can|could|did|do|document|does|file|for|how|i|in|is|it|me|mention(ed)?|my|of|on"
    "|please|s|says?|summari[sz]e|tell|that|the|there|this|to|was|were|what|when|where|which|who|why|with|you"
)


class WordMatches(NamedTuple):
    scores: dict[int, float]  # of the passages that share a word, by their indexes, best first
    whole: float  # about what a passage would score that had each of the question's words once
    named: list[int]  # the passages that have one of the question's rare names, numbers or identifiers, best first


class WordIndex:
    """A full-text index of passages, in memory. Any thread may use it."""

    def __init__(self, passages: Sequence[Passage]) -> None:
        self._size, self._lock = len(passages), threading.Lock()
        self._db = sqlite3.connect(":memory:", check_same_thread=False)
        weakref.finalize(self, self._db.close)
        self._db.execute("CREATE VIRTUAL TABLE words USING fts5(place, text, content='', tokenize='porter unicode61')")
        rows = ((number, _place(passage), _searchable(passage.text)) for number, passage in enumerate(passages))
        self._db.executemany("INSERT INTO words (rowid, place, text) VALUES (?, ?, ?)", rows)

    def match(self, question: str) -> WordMatches:
        """Score the passages that have any of the question's words. Each pair of neighbours counts again."""
        words = words_of(question)
        pages = [f'place: "page {number}"' for number in re.findall(r"\bpage (\d+)", question.lower())[:MAX_TERMS]]
        with self._lock:
            counts = {word: self._count(word) for word in list(dict.fromkeys(content_words(words)))[:MAX_TERMS]}
            found = {word for word, count in counts.items() if count}
            wanted = {word for word in found if counts[word] <= COMMON} or found
            phrases = [word for word in counts if word in wanted]
            phrases += [f"{a} {b}" for a, b in pairwise(words) if {a, b} <= found and {a, b} & wanted]
            terms = [f'"{phrase}"' for phrase in dict.fromkeys(phrases)][:MAX_TERMS]
            search = "SELECT rowid, -rank FROM words WHERE words MATCH ? ORDER BY rank, rowid LIMIT ?"
            scores = dict(self._db.execute(search, (" OR ".join(terms + pages) or '""', MOST_MATCHES)))
            holders = [self._holders(name) for name in _names(question)[:MAX_TERMS]]
            named = {number for numbers in holders if len(numbers) <= RARE for number in numbers}
            named.update(number for page in pages for number in self._holders(page))
        best_named = sorted(named, key=lambda number: (-scores.get(number, 0), number))
        return WordMatches(scores, sum(map(self._rarity, counts.values())), best_named)

    def _count(self, word: str) -> int:
        return int(self._db.execute("SELECT count(*) FROM words WHERE words MATCH ?", [f'"{word}"']).fetchone()[0])

    def _holders(self, query: str) -> list[int]:
        """Return the passages that match, but only enough of them to tell that they are not rare."""
        found = self._db.execute("SELECT rowid FROM words WHERE words MATCH ? LIMIT ?", (query, RARE + 1))
        return [number for (number,) in found]

    def _rarity(self, count: int) -> float:
        """Return the inverse document frequency of a word that this many passages have, as FTS5 reckons it."""
        count = max(count, 1)
        return max(math.log((max(self._size - count, 0) + 0.5) / (count + 0.5)), 1e-6)


def words_of(text: str) -> list[str]:
    import regex  # late, since the app's first paint does not wait for it

    words: list[str] = regex.findall(_WORD, _searchable(text).lower())
    return words


def content_words(words: Sequence[str]) -> list[str]:
    """Return the words that do more than frame a question."""
    return [word for word in words if not _STOP_WORDS.fullmatch(word)]


def _names(question: str) -> list[str]:
    """Return an FTS5 phrase for each name, number or identifier, such as Müller, 4711 or max_retries."""
    import regex

    runs = regex.findall(_RUN, unicodedata.normalize("NFKC", question), regex.VERSION1)
    names = [run for index, run in enumerate(runs) if regex.search(_NAME_MARK, run if index else run[1:])]
    return [f'"{" ".join(words)}"' for words in map(words_of, dict.fromkeys(names)) if content_words(words)]


def _place(passage: Passage) -> str:
    """Return the passage's file and label for the index, so that a question can name a file, a page or a sheet."""
    return _searchable(passage.file if FIRST_LINE.match(passage.label) else f"{passage.file} {passage.label}")


def _searchable(text: str) -> str:
    """Return the text without ligatures or wide letters, and with words made in scripts that put no spaces."""
    if text.isascii():
        return text
    import regex

    def as_words(run: regex.Match[str]) -> str:
        """Return each pair of characters, and then each Chinese character, since one alone may be a word."""
        pairs = [a + b for a, b in pairwise(run[0])]
        return f" {' '.join([*pairs, *regex.findall(_HAN, run[0])] if pairs else run[0])} "

    return regex.sub(_UNSPACED, as_words, unicodedata.normalize("NFKC", text))
