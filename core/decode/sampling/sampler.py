"""The chain from a row of logits to one token, and all the state that a reply's sampling has."""

import math
import random
from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from llmchat.core.base.errors import LlmchatError
from llmchat.core.base.options import ReplyOptions
from llmchat.core.decode.sampling import filters, penalties
from llmchat.core.decode.sampling.filters import Indices, Scores


class Constraint(Protocol):
    """What the sampler knows of a grammar."""

    def allows(self, token: int) -> bool: ...
    def allowed(self) -> NDArray[np.bool_]: ...
    def accept(self, token: int) -> None: ...
    @property
    def satisfied(self) -> bool: ...


class Sampler:
    """For one reply. It only ever sees the tokens that stay, so drafting never has to roll it back."""

    def __init__(
        self,
        options: ReplyOptions,
        prompt: Sequence[int],
        piece: Callable[[int], bytes],
        size: int,
        constraint: Constraint | None = None,
    ) -> None:
        self.seed = random.SystemRandom().getrandbits(32) if options.seed is None else options.seed
        self.constraint = constraint
        self._options = o = options.filled()
        self._biases = options.biases()
        self._size = size  # a model may have spare rows of logits, past its vocabulary
        self._tokens = list(prompt)
        # Python promises this generator's sequence for every version. Each position of the reply owns one draw,
        # so a reply that is stopped and continued is the reply that was never stopped.
        self._random = random.Random(self.seed)
        self._draw = self._random.random()
        self._mu: float = 2 * o.mirostat_ent
        self._dry = penalties.Dry(o.dry_multiplier, o.dry_base, o.dry_allowed_length, o.dry_sequence_breaker, piece)

    def pick(self, logits: Scores) -> int:
        ids, probabilities = self.distribution(logits)
        ladder = np.cumsum(probabilities)
        chosen = np.searchsorted(ladder, self._draw * ladder[-1], side="right")
        if self._options.mirostat:
            self._mu -= self._options.mirostat_lr * (-math.log2(probabilities[chosen]) - self._options.mirostat_ent)
        token = int(ids[chosen])
        self.accept(token)
        return token

    def accept(self, token: int) -> None:
        """Move past a token, whether it was picked here or given."""
        if self.constraint:
            self.constraint.accept(token)
        self._tokens.append(token)
        self._draw = self._random.random()

    def distribution(self, logits: Scores) -> tuple[Indices, Scores]:
        """The tokens that may come next, and their probabilities."""
        o, logits = self._options, self._adjusted(logits)
        greedy = o.temp == 0 and not o.dynatemp_range
        if self.constraint:
            _constrain(logits, self.constraint, 1 if greedy else 0 if o.mirostat else o.top_k)
        best = logits.argmax(0, keepdims=True)
        if logits[best[0]] == -np.inf:
            raise LlmchatError("No token is left to choose. Check --logit-bias, and that the grammar can go on.")
        if greedy:
            return best, np.ones(1)
        if o.mirostat:
            ids = np.flatnonzero(logits > -np.inf)
            scores = np.subtract(logits[ids], logits[best], dtype=np.float64) / max(o.temp, 1e-100)
            if o.mirostat == 1:
                kept = filters.mirostat_1(scores, self._mu, len(logits))
            else:
                kept = filters.mirostat_2(scores, self._mu)
            return ids[kept], filters.softmax(scores[kept])

        ids = filters.top_k(logits, o.top_k) if o.top_k else np.flatnonzero(logits > -np.inf)
        for narrow, value, off in (
            (filters.tail_free, o.tfs, 1),
            (filters.typical, o.typical, 1),
            (filters.top_p, o.top_p, 1),
            (filters.min_p, o.min_p, 0),
        ):
            if value != off:
                ids = ids[narrow(logits[ids], value)]
        scores, temp = logits[ids], o.temp
        if o.dynatemp_range:
            temp = filters.dynamic_temperature(scores, temp, o.dynatemp_range, o.dynatemp_exp)
        return ids, filters.softmax(scores, temp)

    def _adjusted(self, logits: Scores) -> Scores:
        o, logits = self._options, logits[: self._size].copy()
        for token, bias in self._biases.items():
            logits[token] += bias
        if o.repeat_penalty != 1 or o.frequency_penalty or o.presence_penalty:
            recent = penalties.last(self._tokens, o.repeat_last_n)
            penalties.penalise(logits, recent, o.repeat_penalty, o.frequency_penalty, o.presence_penalty)
        if o.dry_multiplier:
            self._dry.penalise(logits, penalties.last(self._tokens, o.dry_penalty_last_n))
        return logits


def _constrain(logits: Scores, constraint: Constraint, needed: int) -> None:
    """Ban what the grammar refuses, at least until the `needed` likeliest are all allowed. 0 is all tokens.

    A whole mask is slowest where nearly everything is allowed, as inside a string. There, asking about the likeliest
    tokens one by one gives the same choice much sooner.
    """
    if 0 < needed <= 100:
        refusals = needed + 8
        for token in filters.top_k(logits, needed + refusals).tolist():
            if constraint.allows(token):
                needed -= 1
            else:
                logits[token] = -np.inf
                refusals -= 1
            if not needed:
                return
            if not refusals:
                break
    np.putmask(logits, ~constraint.allowed()[: len(logits)], -np.inf)
