"""Guesses from common phrases, so that even a first reply has some.

The table comes with llmchat: benchmarks/phrases.py made it from a model's replies to prompts of our own. It is in
words, which are tokens as bytes, so it serves any vocabulary that has the same words.
"""

import math
from collections.abc import Sequence
from functools import cache
from importlib import resources
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from llmchat.core.decode.speculation.evidence import Clue, Evidence

WORD_BITS = 16  # in a key, which holds up to three words' numbers, the last one lowest
UNKNOWN = 0  # the number of any word that the table lacks
ABSENT = -1  # the token of a word that the model lacks
FULL = 255  # the largest byte
ORDERS = (
    (Clue.PHRASE_1, Clue.PHRASE_COUNT_1),
    (Clue.PHRASE_2, Clue.PHRASE_COUNT_2),
    (Clue.PHRASE_3, Clue.PHRASE_COUNT_3),
)


class Table(NamedTuple):
    words: NDArray[np.uint8]  # each ends with a zero byte
    frequencies: NDArray[Any]  # of the words, as logarithms
    keys: NDArray[np.int64]  # of the contexts, sorted
    counts: NDArray[np.uint8]  # how often each was seen, up to `FULL`
    starts: NDArray[np.uint32]  # of each one's entries in the next two, and the end of the last one's
    followers: NDArray[np.uint16]
    roots: NDArray[np.uint8]  # the square roots of their probabilities, of `FULL`


@cache
def _shipped() -> Table:
    with (resources.files("llmchat.assets") / "phrases.npz").open("rb") as file, np.load(file) as arrays:
        return Table(**arrays)


class Phrases:
    def __init__(self, pieces: Sequence[bytes]) -> None:
        """`pieces` spell the model's tokens."""
        self._table = _shipped()
        numbers = {word: number for number, word in enumerate(self._table.words.tobytes().split(b"\0")) if word}
        self._word_of = [numbers.get(piece, UNKNOWN) for piece in pieces]
        token_of = np.full(len(self._table.frequencies), ABSENT)
        token_of[self._word_of] = np.arange(len(pieces))
        self._token_of: list[int] = token_of.tolist()
        self.frequencies = self._table.frequencies[self._word_of].astype(np.float32)  # by token

    def suggest(self, tail: Sequence[int], evidence: Evidence) -> None:
        table, key = self._table, 0
        for back, (token, (clue, count)) in enumerate(zip(reversed(tail), ORDERS, strict=False)):
            word = self._word_of[token]
            key |= word << WORD_BITS * back
            place = int(table.keys.searchsorted(key))
            if word == UNKNOWN or place == len(table.keys) or table.keys.item(place) != key:
                return
            evidence.shared[count] = math.log1p(table.counts.item(place))
            entries = slice(table.starts.item(place), table.starts.item(place + 1))
            for follower, root in zip(table.followers[entries].tolist(), table.roots[entries].tolist(), strict=True):
                if self._token_of[follower] != ABSENT:
                    evidence.tokens[self._token_of[follower]][clue] = root / FULL
