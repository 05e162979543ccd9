"""The randomness of sampling: Gumbel noise that depends only on the seed, the position and the token.

The token with the largest log-probability plus noise is a draw from the distribution. As the noise has no state, a
reply that is stopped and continued is the same, and a drafter can see which tokens it favours further ahead.
"""

import math
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

# SplitMix64, written out because numpy does not promise that its generators stay the same.
_STEP, _FIRST_FACTOR, _SECOND_FACTOR = 0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB
_WORD = 2**64 - 1
_FRACTION_BITS = 52  # so that half a step more is still a float below 1
_FEW = 24  # tokens for which Python's integers are quicker than a dozen calls of NumPy

Words = TypeVar("Words", int, NDArray[Any])  # an array is of uint64


def gumbel(seed: int, position: int, tokens: NDArray[np.intp]) -> NDArray[np.float64]:
    start = _splitmix(seed, position)
    if len(tokens) <= _FEW:
        return np.array([-math.log(-math.log(_fraction(_splitmix(start, token)))) for token in tokens.tolist()])
    noise: NDArray[np.float64] = -np.log(-np.log(_fraction(_splitmix(start, tokens.astype(np.uint64)))))
    return noise


def _splitmix(seed: int, index: Words) -> Words:
    """Return the number at this index in the seed's sequence."""
    word = (index * _STEP + (seed + _STEP) % 2**64) & _WORD
    word = (word ^ (word >> 30)) * _FIRST_FACTOR & _WORD
    word = (word ^ (word >> 27)) * _SECOND_FACTOR & _WORD
    mixed: Words = word ^ (word >> 31)
    return mixed


def _fraction(word: Words) -> Any:
    """Return a uniform number strictly between 0 and 1."""
    return ((word >> (64 - _FRACTION_BITS)) + 0.5) / 2**_FRACTION_BITS
