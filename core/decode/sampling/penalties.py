"""Lower the logits of tokens that would repeat what came before."""

from collections.abc import Callable, Sequence
from functools import cache

import numpy as np

from llmchat.core.decode.sampling.filters import Scores

LARGEST_PENALTY = 1e30  # far above any logit, and far below the largest float32


def last(tokens: list[int], count: int) -> list[int]:
    """Return the last `count` tokens, or all of them for -1."""
    return tokens if count < 0 else tokens[max(0, len(tokens) - count) :]


def penalise(logits: Scores, recent: list[int], repeat: float, frequency: float, presence: float) -> None:
    ids, counts = np.unique(np.array(recent, np.intp), return_counts=True)
    seen = logits[ids]
    logits[ids] = np.where(seen > 0, seen / repeat, seen * repeat) - counts * frequency - presence


class Dry:
    """Do not repeat yourself: a token pays for extending a run that came before, and more for a longer one."""

    def __init__(
        self, multiplier: float, base: float, allowed: int, breakers: Sequence[str], piece: Callable[[int], bytes]
    ) -> None:
        self._multiplier, self._base, self._allowed = multiplier, base, allowed
        self._breakers = [text.encode() for text in breakers if text != "none"]
        self._piece = cache(piece)

    def penalise(self, logits: Scores, recent: list[int]) -> None:
        longest = self._since_breaker(recent)
        if longest < self._allowed:
            return
        runs: dict[int, int] = {}
        backwards = recent[::-1]
        for shift, length in enumerate(_overlaps(backwards)):
            if length >= self._allowed:
                follower = backwards[shift - 1]
                runs[follower] = max(runs.get(follower, 0), min(length, longest))
        for token, length in runs.items():
            if not any(breaker in self._piece(token) for breaker in self._breakers):
                with np.errstate(over="ignore"):
                    penalty = self._multiplier * np.float64(self._base) ** (length - self._allowed)
                logits[token] -= min(penalty, LARGEST_PENALTY)

    def _since_breaker(self, recent: list[int]) -> int:
        """Count the tokens after the last sequence breaker, which may itself span several."""
        text = b"".join(map(self._piece, recent))
        end = max((text.rfind(breaker) + len(breaker) for breaker in self._breakers if breaker in text), default=0)
        start = len(text)
        for count, token in enumerate(reversed(recent)):
            start -= len(self._piece(token))
            if start < end:
                return count
        return len(recent)


def _overlaps(items: list[int]) -> list[int]:
    """Return, for each shift but 0, how far `items[shift:]` agrees with `items`. This is the Z algorithm."""
    lengths, left, right = [0] * len(items), 0, 0
    for shift in range(1, len(items)):
        length = min(right - shift, lengths[shift - left]) if shift < right else 0
        while shift + length < len(items) and items[length] == items[shift + length]:
            length += 1
        lengths[shift] = length
        if shift + length > right:
            left, right = shift, shift + length
    return lengths
