"""Drafts: guesses of the next tokens that one pass checks together, as many as are likely to pay for themselves."""

from collections.abc import Sequence
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np

from llmchat.core.decode.sampling.filters import softmax
from llmchat.core.decode.speculation.lookup import LONGEST, Guess, Lookup
from llmchat.core.weights.spec import Floats

if TYPE_CHECKING:
    from llmchat.core.decode.generate import Engine

MOST = 15  # tokens in a draft
CATCH_UP = 64  # tokens that a draft model reads between two passes, so that a long prompt never stalls the reply


class Chances:
    """How often each kind of guess has been right of late: a logistic regression that learns as it goes."""

    def __init__(self) -> None:
        by_match = [-1.4, -0.9, -0.3, 0.1, *np.linspace(0.5, 2.2, LONGEST - 3)]
        self._odds = np.array([[odds - 0.7, odds] for odds in by_match])  # their logarithms

    def of(self, guess: Guess) -> float:
        return float(1 / (1 + np.exp(-self._odds[guess.match, int(guess.clear)])))

    def note(self, guess: Guess, right: bool) -> None:
        error = right - self.of(guess)
        self._odds[guess.match, int(guess.clear)] += 0.15 * error
        self._odds += 0.1 * error  # a text that defies one kind of guess defies the others too


class Costs:
    """What a pass takes for each length of draft, in plain passes. It depends on the model, the CPU and its load."""

    HOPED = np.log(np.maximum(1 + 0.05 * np.arange(MOST + 1), 0.4 + 0.25 * np.arange(MOST + 1)))

    def __init__(self) -> None:
        self._logs = self.HOPED.copy()
        self._plain = 0.0  # the logarithm of its seconds
        self._trust = 0.7  # in the next measurement, against all before it
        self.since_plain: float = np.inf  # passes

    def of(self, drafted: int) -> float:
        return float(np.exp(max(0.0, self._logs[: drafted + 1].max())))

    def note(self, drafted: int, seconds: float) -> None:
        error = np.log(max(seconds, 1e-9)) - self._plain - self._logs[drafted]
        if self.since_plain == np.inf:
            self._plain += error
        elif drafted:  # clipped, since any pass may be held up by something else
            self._logs += self._trust * np.clip(error, -0.3, 0.3) * np.minimum(np.arange(MOST + 1) / drafted, 1)
            self._plain += 0.1 * np.clip(error, -0.3, 0.3)
            self._trust = max(0.1, 0.7 * self._trust)
        else:
            self._plain += 0.6 * np.clip(error, -0.5, 0.5)
        self._logs += (self.HOPED - self._logs) / 500  # or a length that once looked dear would never be tried again
        self.since_plain = self.since_plain + 1 if drafted else 0


def predict(small: "Engine", tokens: Sequence[int]) -> list[int]:
    """What a smaller model would write, for as long as it is fairly sure."""
    if max(tokens) >= small.vocabulary:
        return []
    cached = small.rewind(tokens)
    if len(tokens) - cached > CATCH_UP:
        small.feed(tokens[cached : cached + CATCH_UP], rows=0)
        return []
    draft, unread, sure = list[int](), tokens[cached:], 1.0
    while len(draft) < min(3, small.context - len(tokens)) and sure > 0.4:
        chances = softmax(small.feed(unread)[0])
        unread = [int(chances.argmax())]
        draft, sure = [*draft, *unread], sure * chances.max()
    return draft


class Drafter:
    def __init__(self, small: "Engine | None" = None) -> None:
        """`small` is a draft model with the same tokens."""
        self._small = small
        self._lookup, self._chances, self._costs = Lookup(), Chances(), Costs()
        self._guesses: list[Guess] = []  # the last ones, drafted or not
        self._position = 0  # of the first of them

    def guess(self, tokens: Sequence[int]) -> list[int]:
        """The draft with the most tokens to expect for its time."""
        for guess, actual in zip(self._guesses, tokens[self._position :], strict=False):
            self._chances.note(guess, guess.token == actual)
            if guess.token != actual:
                break
        self._guesses, self._position = [], len(tokens)
        chance, expected, gains = 1.0, 1.0, [1.0]
        for guess in islice(self._lookup.guesses(tokens), MOST):
            self._guesses.append(guess)
            chance *= self._chances.of(guess)
            expected += chance
            gains.append(expected / self._costs.of(len(self._guesses)))
            if chance < 0.25:
                break
        # Costs are known only beside plain passes, so now and then one takes the place of a draft that promises little.
        if self._costs.since_plain > (8 if max(gains) < 1.15 else 64):
            return []
        if self._small and max(gains) < 1.7 and (draft := predict(self._small, tokens)):
            return draft
        return [guess.token for guess in self._guesses[: np.argmax(gains)]]

    def learn(self, tokens: Sequence[int], logits: Floats, drafted: int, accepted: int, seconds: float) -> None:
        """After a pass, which left `tokens` in the cache and gave these logits."""
        self._lookup.learn(tokens, logits, accepted)
        self._costs.note(drafted, seconds)

    def close(self) -> None:
        if self._small:
            self._small.close()
