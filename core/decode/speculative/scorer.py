"""From the evidence for some tokens to the chance that the sampler picks each of them."""

import math
from functools import cache
from importlib import resources
from typing import Literal, NamedTuple

import numpy as np

from llmchat.core.weights.spec import Floats

LEARNING_RATE, DOUBT_RATE = 0.01, 0.03


class Weights(NamedTuple):
    """Of a network with one hidden layer, which benchmarks/scorers.py fitted to real replies."""

    inner: Floats  # (clues, hidden)
    bias: Floats  # (hidden,)
    outer: Floats  # (hidden,)


@cache
def shipped(name: Literal["alone", "with_companion"]) -> Weights:
    with (resources.files("llmchat.assets") / "scorers.npz").open("rb") as file, np.load(file) as arrays:
        return Weights(*(arrays[f"{name}_{part}"] for part in Weights._fields))


class Judge:
    """It goes on learning in its last layer, and so follows the model, the companion and the text at hand."""

    def __init__(self, weights: Weights) -> None:
        self._inner, self._bias, self._outer = weights.inner, weights.bias, weights.outer.copy()
        self._doubt = 0.0  # the score of "none of these"

    def weigh(self, tokens: list[int], clues: Floats) -> "Verdict":
        """There is a row of clues for each token."""
        hidden = np.maximum(clues @ self._inner + self._bias, 0)
        scores = hidden @ self._outer
        highest = max(self._doubt, *scores.tolist())
        odds = np.exp(scores - highest)
        odds /= math.fsum(odds.tolist()) + math.exp(self._doubt - highest)
        return Verdict(self, tokens, odds, hidden)

    def learn(self, verdict: "Verdict", picked: int) -> None:
        """One step of gradient descent, once the sampler has picked."""
        errors = verdict.chances.copy()
        if picked in verdict.tokens:
            errors[verdict.tokens.index(picked)] -= 1
        slope = errors @ verdict.hidden
        self._outer -= slope * (LEARNING_RATE / max(1, math.hypot(*slope.tolist())))
        self._doubt += DOUBT_RATE * sum(errors.tolist())


class Verdict(NamedTuple):
    judge: Judge
    tokens: list[int]
    chances: Floats  # what is missing from a sum of 1 is the chance of any other token
    hidden: Floats
