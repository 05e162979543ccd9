"""The scorer: a small network from each candidate's features to the chance that the sampler picks it."""

from functools import cache
from importlib import resources
from typing import Literal, NamedTuple

import numpy as np

from llmchat.core.weights.spec import Floats

HIGHEST_SCORE = 30  # far above any real one, and safe from overflow


class Scorer(NamedTuple):
    """A network with one hidden layer, which benchmarks/scorers.py fitted to real replies."""

    inner: Floats  # (features, hidden)
    bias: Floats  # (hidden,)
    outer: Floats  # (hidden,)

    def chances(self, features: Floats) -> Floats:
        """Return a chance for each row of features. What their sum lacks of 1 is the chance of any other token."""
        weights: Floats = np.exp(
            np.minimum(np.maximum(features @ self.inner + self.bias, 0) @ self.outer, HIGHEST_SCORE)
        )
        weights /= 1 + sum(weights.tolist())
        return weights


@cache
def shipped(name: Literal["alone", "with_draft_model"]) -> Scorer:
    with (resources.files("llmchat.assets") / "scorers.npz").open("rb") as file, np.load(file) as arrays:
        return Scorer(*(arrays[f"{name}_{part}"] for part in Scorer._fields))
