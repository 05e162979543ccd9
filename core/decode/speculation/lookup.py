"""Guessing the next tokens at next to no cost, from the text so far and from what the model has predicted before."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from llmchat.core.weights.spec import Floats

LONGEST = 16  # a longer match is no surer
REACH = 16384  # tokens that are searched
RECENT = 512  # tokens that get a small vote even without a match
MEMORY = 32768  # predictions


class Guess(NamedTuple):
    token: int
    match: int  # the length of the longest match that voted for it
    clear: bool  # it had most of the votes


class Lookup:
    """The weights here were fitted to real replies; benchmarks/drafting.py shows what they earn."""

    def __init__(self) -> None:
        self._predicted = np.full((3, MEMORY), -1, np.int32)  # a ring of: two tokens, and one that was likely next
        self._weights, self._count = np.zeros(MEMORY), 0
        self._hint: Floats | None = None

    def learn(self, tokens: Sequence[int], logits: Floats, used: int) -> None:
        """The logits after each of the last tokens. Row `used` gave the reply's newest token."""
        for end, row in enumerate(logits, len(tokens) - len(logits)):
            likely = np.flatnonzero(row > row.max() - 6)
            likely = likely[np.argsort(row[likely])[-10:]]
            places = (self._count + np.arange(len(likely))) % MEMORY
            self._predicted[:, places] = np.broadcast_arrays(tokens[end - 1], tokens[end], likely)
            self._weights[places] = np.exp(0.3 * (row[likely] - row[likely[-1]]))
            self._count += len(likely)
        self._hint = logits[used]

    def guesses(self, tokens: Sequence[int]) -> Iterator[Guess]:
        """Each goes on from the one before, and is the winner of a vote."""
        text, hint, self._hint = np.array(tokens[-REACH:]), self._hint, None
        while len(text) > 1:
            # Each earlier place that ended as the text does now votes for the token that followed it.
            places, back = np.flatnonzero(text[:-1] == text[-1]), np.arange(min(LONGEST, len(text)))
            same = (places[:, None] >= back) & (text[places[:, None] - back] == text[-1 - back])
            followers, matches = text[places + 1], same.cumprod(axis=1).sum(axis=1)
            # So does each prediction that the model made after this token.
            known = np.flatnonzero(self._predicted[1] == text[-1])
            known_votes = self._weights[known] * np.where(self._predicted[0, known] == text[-2], 4, 1)
            recent = text[-1:] if hint is None else text[-RECENT:]
            voted = np.concatenate([followers, self._predicted[2, known], recent])
            candidates, which = np.unique(voted, return_inverse=True)
            votes = np.bincount(which, np.concatenate([matches**2.5, known_votes, 0.01 * (recent != text[-1])]))
            if hint is not None:
                # Logits already lean to the token after the next. Only the picked token's rivals stand higher.
                leaning = np.minimum(hint[candidates], hint[text[-1]] - 6)
                votes *= np.exp(0.3 * (leaning - leaning.max()))
            token, clear = int(candidates[votes.argmax()]), bool(votes.max() > 0.5 * votes.sum())
            yield Guess(token, int(matches[followers == token].max(initial=0)), clear)
            text, hint = np.append(text, token), None
