"""Prompt lookup and an n-gram cache: guesses from what this process has seen. Neither is written to the disk."""

import math
from collections.abc import Sequence

import numpy as np

from llmchat.core.decode.speculative.features import Candidates, Feature

LONGEST_MATCH = 16  # tokens; a longer one is no surer
REACH = 16384  # tokens that are searched
MOST_PLACES = 24  # that vote: the longest matches, and of those the latest
FOLLOWERS = 8  # that are remembered after each token or pair
MOST_CONTEXTS = 50_000  # tokens and pairs; about 30 MB
FADING = 0.7  # what is left of earlier predictions with each new one


class PromptLookup:
    """A prompt and its reply. Each earlier place that ended as the text does now votes for what followed it."""

    def __init__(self, tokens: Sequence[int]) -> None:
        self._tokens, self.length = tokens, 0
        self._array = np.zeros(0, np.int32)
        self._last_seen: dict[int, int] = {}

    def catch_up(self) -> None:
        """With the tokens that were added to the list."""
        first = max(self.length, len(self._tokens) - REACH)
        new, self.length = self._tokens[first:], len(self._tokens)
        self._array = np.concatenate([self._array, new], dtype=np.int32)[-REACH:]
        self._last_seen.update(zip(new, range(first, self.length), strict=True))

    def suggest(self, tail: Sequence[int], candidates: Candidates) -> None:
        text = self._array
        places = np.flatnonzero(text[:-1] == tail[-1])
        if not len(places):
            return
        before = places[:, None] - np.arange(len(tail))  # (places, tail), going backwards
        same = (text.take(before, mode="clip") == tail[::-1]) & (before >= 0)
        lengths = same.cumprod(axis=1).sum(axis=1)
        best = lengths.argsort(kind="stable")[-MOST_PLACES:]
        places, lengths = places[best], lengths[best]
        votes = lengths**2 / (lengths @ lengths)
        for place, length, vote in zip(places.tolist(), lengths.tolist(), votes.tolist(), strict=True):
            features = candidates.tokens[text.item(place + 1)]  # the best place comes last, and has the last word
            features[Feature.MATCH_LENGTH] = candidates.shared[Feature.LONGEST_MATCH] = math.log1p(length)
            features[Feature.MATCH_NEARNESS] = _nearness(len(text) - place)
            features[Feature.MATCH_SHARE] += vote

    def comment(self, candidates: Candidates) -> None:
        """On the tokens that any source has suggested."""
        for token, features in candidates.tokens.items():
            if token in self._last_seen:
                features[Feature.SEEN] = _nearness(self.length - self._last_seen[token])


class NgramCache:
    """The model's likeliest tokens after each token and each pair, also after guesses that were wrong."""

    def __init__(self) -> None:
        self._followers: dict[tuple[int, ...], dict[int, float]] = {}  # the one that was updated last comes last

    def learn(self, pair: tuple[int, ...], likely: dict[int, float]) -> None:
        for context in {pair[-1:], pair}:
            old = self._followers.pop(context, None)
            self._followers[context] = blend(old, likely, FADING, FOLLOWERS) if old else likely
        if len(self._followers) > MOST_CONTEXTS:
            self._followers = dict(list(self._followers.items())[MOST_CONTEXTS // 4 :])

    def suggest(self, tail: Sequence[int], candidates: Candidates) -> None:
        for feature, length in ((Feature.PREDICTED_1, 1), (Feature.PREDICTED_2, 2)):
            for token, weight in self._followers.get(tuple(tail[-length:]), {}).items():
                candidates.tokens[token][feature] = math.sqrt(weight)


def blend(old: dict[int, float], new: dict[int, float], fading: float, most: int) -> dict[int, float]:
    """The heaviest of both, after the old have faded."""
    both = new | {token: fading * weight + new.get(token, 0) for token, weight in old.items()}
    return {token: both[token] for token in sorted(both, key=both.__getitem__, reverse=True)[:most]}


def _nearness(distance: int) -> float:
    """From 1, for the last token, towards 0."""
    return 1 / math.log2(1 + distance)
