"""The chain from a row of logits to one token, and all the state that a reply's sampling has."""

import math
from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from llmchat.core.base.errors import LlmchatError, OptionName
from llmchat.core.base.options import ReplyOptions
from llmchat.core.decode.sampling import filters, penalties
from llmchat.core.decode.sampling.filters import Indices, Scores
from llmchat.core.decode.sampling.noise import gumbel


class Constraint(Protocol):
    """What the sampler knows of a grammar, or of anything else that limits the next token."""

    @property
    def constrains(self) -> bool: ...
    def allows(self, token: int) -> bool: ...
    def allowed(self) -> NDArray[np.bool_]: ...


class Sampler:
    """For one reply. It only ever sees the tokens that stay, so drafting never has to roll it back."""

    def __init__(
        self,
        options: ReplyOptions,
        seed: int,
        prompt: Sequence[int],
        piece: Callable[[int], bytes],
        size: int,
        constraint: Constraint | None = None,
    ) -> None:
        self._options = o = options.filled()
        self.seed, self.constraint = seed, constraint
        self.temp: float = o.temp
        self.learns = bool(o.mirostat)  # its state depends on the logits behind earlier tokens
        self._biases = options.biases()
        self.size = size  # a model may have spare rows of logits, past its vocabulary
        self._tokens = list(prompt)
        self._mu: float = 2 * o.mirostat_ent
        self._dry = penalties.Dry(o.dry_multiplier, o.dry_base, o.dry_allowed_length, o.dry_sequence_breaker, piece)

    def pick(self, logits: Scores, given: int | None = None) -> int:
        """With a `given` token, go on as if that one had been drawn."""
        ids, probabilities = self.distribution(logits)
        token = int(ids[self._draw(ids, probabilities)]) if given is None else given
        if self.learns and (probability := probabilities[ids == token].sum()):
            self._mu -= self._options.mirostat_lr * (-math.log2(probability) - self._options.mirostat_ent)
        self.accept(token)
        return token

    def accept(self, token: int) -> None:
        """Move past a token without its logits."""
        self._tokens.append(token)

    def distribution(self, logits: Scores) -> tuple[Indices, Scores]:
        """The tokens that may come next, and their probabilities."""
        o, logits = self._options, self._adjusted(logits)
        greedy = o.temp == 0 and not o.dynatemp_range
        if self.constraint and self.constraint.constrains:
            _constrain(logits, self.constraint, 1 if greedy else 0 if o.mirostat else o.top_k)
        best = logits.argmax(0, keepdims=True)
        if logits[best[0]] == -np.inf:
            fix = ("Check ", OptionName("logit_bias"), ", and that the grammar can go on.")
            raise LlmchatError("No token is left to choose. ", *fix)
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

    def _draw(self, ids: Indices, probabilities: Scores) -> int:
        if len(ids) == 1:
            return 0
        with np.errstate(divide="ignore"):
            return int(np.argmax(np.log(probabilities) + gumbel(self.seed, len(self._tokens), ids)))

    def _adjusted(self, logits: Scores) -> Scores:
        """A copy, if anything is going to be changed in it."""
        o, logits = self._options, logits[: self.size]
        penalises = o.repeat_penalty != 1 or o.frequency_penalty or o.presence_penalty
        if penalises or self._biases or o.dry_multiplier or (self.constraint and self.constraint.constrains):
            logits = logits.copy()
        for token, bias in self._biases.items():
            logits[token] += bias
        if penalises:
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
