"""The scorer: a small network from each candidate's features to the chance that the sampler picks it."""

import math
from functools import cache
from importlib import resources
from typing import Literal, NamedTuple

import numpy as np

from llmchat.core.weights.spec import Floats

LEARNING_RATE, DOUBT_RATE = 0.01, 0.03


class ScorerWeights(NamedTuple):
    """Of a network with one hidden layer, which benchmarks/scorers.py fitted to real replies."""

    inner: Floats  # (features, hidden)
    bias: Floats  # (hidden,)
    outer: Floats  # (hidden,)


@cache
def shipped(name: Literal["alone", "with_draft_model"]) -> ScorerWeights:
    with (resources.files("llmchat.assets") / "scorers.npz").open("rb") as file, np.load(file) as arrays:
        return ScorerWeights(*(arrays[f"{name}_{part}"] for part in ScorerWeights._fields))


class Scorer:
    """It goes on learning in its last layer, and so follows the model, the draft model and the text at hand."""

    def __init__(self, weights: ScorerWeights) -> None:
        self._inner, self._bias, self._outer = weights.inner, weights.bias, weights.outer.copy()
        self._doubt = 0.0  # the score of "none of these"

    def score(self, tokens: list[int], features: Floats) -> "CandidateScores":
        """There is a row of features for each token."""
        hidden = np.maximum(features @ self._inner + self._bias, 0)
        scores = hidden @ self._outer
        highest = max(self._doubt, *scores.tolist())
        odds = np.exp(scores - highest)
        odds /= math.fsum(odds.tolist()) + math.exp(self._doubt - highest)
        return CandidateScores(self, tokens, odds, hidden)

    def learn(self, scores: "CandidateScores", picked: int) -> None:
        """One step of gradient descent, once the sampler has picked."""
        errors = scores.chances.copy()
        if picked in scores.tokens:
            errors[scores.tokens.index(picked)] -= 1
        slope = errors @ scores.hidden
        self._outer -= slope * (LEARNING_RATE / max(1, math.hypot(*slope.tolist())))
        self._doubt += DOUBT_RATE * sum(errors.tolist())


class CandidateScores(NamedTuple):
    scorer: Scorer
    tokens: list[int]
    chances: Floats  # what is missing from a sum of 1 is the chance of any other token
    hidden: Floats
