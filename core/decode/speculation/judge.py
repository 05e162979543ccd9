"""From the evidence for some tokens to the chance that the sampler picks each of them."""

import math
from functools import cache
from importlib import resources
from typing import Literal, NamedTuple

import numpy as np

from llmchat.core.weights.spec import Floats

LEARNING_RATE = 0.03


class Weights(NamedTuple):
    """Of a network with one hidden layer, which benchmarks/judges.py fitted to real replies."""

    inner: Floats  # (clues, hidden)
    bias: Floats  # (hidden,)
    outer: Floats  # (hidden,)


@cache
def shipped(name: Literal["alone", "with_companion"]) -> Weights:
    with (resources.files("llmchat.assets") / "judges.npz").open("rb") as file, np.load(file) as arrays:
        return Weights(*(arrays[f"{name}_{part}"] for part in Weights._fields))


class Judge:
    def __init__(self, weights: Weights) -> None:
        self._weights = weights
        self._doubt = 0.0  # the score of "none of these". It follows the model and the text at hand.

    def chances(self, clues: Floats) -> Floats:
        """For (tokens, clues). What is missing from a sum of 1 is the chance of any other token."""
        inner, bias, outer = self._weights
        scores = np.maximum(clues @ inner + bias, 0) @ outer
        highest = max(float(scores.max()), self._doubt)
        odds: Floats = np.exp(scores - highest)
        return odds / (float(odds.sum()) + math.exp(self._doubt - highest))

    def note(self, chance: float, right: bool) -> None:
        """How a best guess turned out."""
        self._doubt += LEARNING_RATE * (chance - right)
