"""The steps that narrow a choice. Each takes finite logits, and returns the indices of those that stay.

A pass leaves nothing of NumPy in the CPU's caches, so each distinct function costs more than its arithmetic. The steps
that run for every token therefore use few, and arrays' methods rather than the functions that wrap them.
"""

import math
from bisect import bisect_left
from itertools import accumulate
from typing import Literal

import numpy as np
from numpy.typing import NDArray

Scores = NDArray[np.floating]
Indices = NDArray[np.intp]

_LANES = 1024  # columns into which a vocabulary is folded, to find its best tokens
_FIRST_SORTED = 256  # tokens that top-p and typical sampling look at first
_ZIPF_TOKENS = 100  # that Mirostat 1 fits its law to
_LEAST_BENDING = 1e-6  # with less in all, tail-free sampling takes the curve for straight
LEAST_TEMP = 1e-100  # which is as good as greedy, and cannot overflow


def softmax(scores: Scores, temp: float = 1.0) -> NDArray[np.float64]:
    weights: NDArray[np.float64] = np.subtract(scores, scores.max(), dtype=np.float64)
    if temp != 1:
        weights /= max(temp, LEAST_TEMP)
    np.exp(weights, out=weights)
    weights /= weights.sum()
    return weights


def entropy(probabilities: Scores) -> float:
    possible = probabilities[probabilities > 0]
    return float(-(possible * np.log(possible)).sum())


def top_k(scores: Scores, k: int) -> Indices:
    """Return the k likeliest, in order, and of equals the lowest index. Unlike the others, it takes minus infinity."""
    floor = -math.inf
    if 4 * k <= _LANES <= len(scores):
        # The k-th best of some maxima is a floor for the best k, and several times quicker to find than they are.
        maxima = np.maximum.reduce(scores[: len(scores) // _LANES * _LANES].reshape(-1, _LANES))
        maxima.sort()
        floor = maxima.item(-k)
    elif k < len(scores):
        floor = np.partition(scores, -k).item(-k)
    [near] = (scores > floor if floor == -math.inf else scores >= floor).nonzero()
    return near[(-scores[near]).argsort(kind="stable")[:k]]


def top_p(scores: Scores, p: float) -> Indices:
    """Keep the fewest likeliest tokens whose probabilities reach p."""
    return _first_to(p, scores, softmax(scores), "left")


def min_p(scores: Scores, p: float) -> Indices:
    kept: Indices = (scores >= scores.max() + math.log(p)).nonzero()[0]
    return kept


def count_kept(ranked: list[float], top_p: float, min_p: float) -> int:
    """Count what `top_p` and then `min_p` keep of a few logits in falling order. Python is quicker here than NumPy."""
    if len(ranked) > 1 and math.exp(ranked[1] - ranked[0]) < min_p:  # the model is sure, as it often is
        return 1
    weights = [math.exp(logit - ranked[0]) for logit in ranked]
    sums = list(accumulate(weights))
    nucleus = weights if top_p == 1 else weights[: bisect_left(sums, top_p * sums[-1]) + 1]
    return sum(weight >= min_p for weight in nucleus)


def typical(scores: Scores, p: float) -> Indices:
    """Keep the tokens whose surprise is nearest to the entropy, until their probabilities pass p."""
    probabilities = softmax(scores)
    with np.errstate(divide="ignore"):
        nearness = -np.abs(np.log(probabilities) + entropy(probabilities))
    return _first_to(p, nearness, probabilities, "right")


def _first_to(p: float, ranks: Scores, probabilities: Scores, side: Literal["left", "right"]) -> Indices:
    """Keep the tokens of the highest ranks, until their probabilities reach p, or with "right" pass it."""
    k = _FIRST_SORTED
    while True:  # they are usually few, and sorting a whole vocabulary is slow
        order = top_k(ranks, k)
        last = probabilities[order].cumsum().searchsorted(p, side)
        if last < k:
            return order[: last + 1]
        k *= 8


def tail_free(scores: Scores, z: float) -> Indices:
    """Cut where the sorted probabilities have done a share z of their bending."""
    if len(scores) <= 2:
        return top_k(scores, len(scores))
    bends = np.abs(np.diff(softmax(-np.sort(-scores)), 2))
    shares = bends / bends.sum() if bends.sum() > _LEAST_BENDING else np.full(len(bends), 1 / len(bends))
    past = np.flatnonzero(np.cumsum(shares)[1:] > z)
    return top_k(scores, past.item(0) + 1 if len(past) else len(scores))


def dynamic_temperature(scores: Scores, temp: float, spread: float, exponent: float) -> float:
    """Return from temp - spread, when the model is sure, to temp + spread, when all tokens are equally likely."""
    if len(scores) == 1:
        return temp
    low = max(0.0, temp - spread)
    return low + (temp + spread - low) * math.pow(entropy(softmax(scores)) / math.log(len(scores)), exponent)


def mirostat_1(scores: Scores, temp: float, mu: float, vocabulary: int) -> Indices:
    """Fit Zipf's law to the first tokens, and keep as many as give a surprise of mu bits under it."""
    best = scores[top_k(scores, _ZIPF_TOKENS)].astype(np.float64)
    best = (best - best[0]) / max(temp, LEAST_TEMP)
    steps = np.diff(np.log(np.arange(1, len(best) + 1)))
    with np.errstate(all="ignore"):  # a flat or one-token distribution has no such fit
        slope = steps @ -np.diff(best) / (steps @ steps)
        k = ((slope - 1) * np.exp2(mu) / (1 - vocabulary ** (1 - slope))) ** (1 / slope)
    return top_k(scores, int(min(k, len(scores))) if k >= 1 else 1)


def mirostat_2(scores: Scores, temp: float, mu: float) -> Indices:
    """Keep the tokens whose surprise is at most mu bits, or else the likeliest."""
    probabilities = softmax(scores, temp)
    return np.flatnonzero(probabilities >= min(2 ** -max(mu, 0), probabilities.max()))
