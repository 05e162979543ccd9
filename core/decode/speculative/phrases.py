"""Draft tokens from a table of common phrases, so that even a first reply has some.

The table comes with llmchat: benchmarks/phrases.py made it from a model's replies to prompts of our own. It is in
words, which are tokens as bytes, so it serves any vocabulary that has the same words.
"""

import math
from bisect import bisect_left
from collections.abc import Sequence
from functools import cache
from importlib import resources
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from llmchat.core.decode.sampling.filters import top_k
from llmchat.core.decode.speculative.features import Candidates, Feature

WORD_BITS = 16  # in a key, which holds up to three words' numbers, the last one lowest
UNKNOWN = 0  # the number of any word that the table lacks
ABSENT = -1  # the token of a word that the model lacks
COMMONEST = 12  # tokens that fill in where the sources have fewer candidates than this
FULL = 255  # the largest byte
ORDERS = (
    (Feature.PHRASE_1, Feature.PHRASE_COUNT_1),
    (Feature.PHRASE_2, Feature.PHRASE_COUNT_2),
    (Feature.PHRASE_3, Feature.PHRASE_COUNT_3),
)


class PhraseTable(NamedTuple):
    words: NDArray[np.uint8]  # each ends with a zero byte
    frequencies: NDArray[Any]  # of the words, as logarithms
    keys: NDArray[np.int64]  # of the contexts, sorted
    counts: NDArray[np.uint8]  # how often each was seen, up to `FULL`
    starts: NDArray[np.uint32]  # of each one's entries in the next two, and the end of the last one's
    followers: NDArray[np.uint16]
    roots: NDArray[np.uint8]  # the square roots of their probabilities, of `FULL`


@cache
def _shipped() -> PhraseTable:
    with (resources.files("llmchat.assets") / "phrases.npz").open("rb") as file, np.load(file) as arrays:
        return PhraseTable(**arrays)


class Phrases:
    """The table, mapped to the tokens of one model."""

    def __init__(self, pieces: Sequence[bytes]) -> None:
        """`pieces` are the bytes of the model's tokens."""
        table = _shipped()
        words = table.words.tobytes().split(b"\0")
        numbers = dict(zip(words, range(len(table.frequencies)), strict=False)) | {b"": UNKNOWN}
        word_of = np.fromiter(map(numbers.get, pieces, repeat(UNKNOWN)), np.intp, len(pieces))
        token_of = np.full(len(table.frequencies), ABSENT)
        token_of[word_of] = np.arange(len(pieces))
        self.frequencies = table.frequencies.astype(np.float32)[word_of]  # by token
        self._commonest = top_k(self.frequencies, COMMONEST).tolist()
        # Views give Python's own numbers, and are quicker than NumPy for a few at a time.
        self._word_of, self._token_of = word_of.data, token_of.data
        self._keys, self._counts, self._starts = table.keys.data, table.counts.data, table.starts.data
        self._followers, self._roots = table.followers.data, table.roots.data

    def fill_in(self, candidates: Candidates) -> None:
        if len(candidates.tokens) < COMMONEST:
            candidates.add(self._commonest)

    def suggest(self, tail: Sequence[int], candidates: Candidates) -> None:
        key = 0
        for back, (last, (feature, count)) in enumerate(zip(reversed(tail), ORDERS, strict=False)):
            word = self._word_of[last]
            key |= word << WORD_BITS * back
            place = bisect_left(self._keys, key)
            if word == UNKNOWN or place == len(self._keys) or self._keys[place] != key:
                return
            candidates.shared[count] = math.log1p(self._counts[place])
            entries = slice(self._starts[place], self._starts[place + 1])
            for follower, root in zip(self._followers[entries], self._roots[entries], strict=True):
                if (token := self._token_of[follower]) != ABSENT:
                    candidates.tokens[token][feature] = root / FULL
