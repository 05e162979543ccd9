"""The chain from a row of logits to one token, and all the state that a reply's sampling has."""

import math
from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from llmchat.core.config.options import ReplyOptions
from llmchat.core.decode.sampling import filters, penalties
from llmchat.core.decode.sampling.filters import Indices, Scores
from llmchat.core.decode.sampling.noise import gumbel
from llmchat.core.errors import LlmchatError, OptionName

MOST_ASKED = 100  # allowed tokens that are found by asking a grammar about one after the other
# Where a grammar refuses more than it allows, by so many or so many in all, its whole mask is likely to be quicker.
SPARE_REFUSALS, MOST_REFUSALS = 8, 48
FEW_RANKED = 200  # up to this top-k, `filters.count_kept` is quicker than the separate filters


class Constraint(Protocol):
    """What the sampler knows of a grammar, or of anything else that limits the next token."""

    @property
    def constrains(self) -> bool: ...
    def allows(self, token: int) -> bool: ...
    def allowed(self) -> NDArray[np.bool_]: ...


class Sampler:
    """Samples one reply. It sees only accepted tokens, so speculative decoding never has to roll it back."""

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
        self.size = size  # a model may have spare rows of logits, past its vocabulary
        self._biases = options.biases()
        self._tokens = list(prompt)
        self._mu: float = 2 * o.mirostat_ent
        self._dry = penalties.Dry(o.dry_multiplier, o.dry_base, o.dry_allowed_length, o.dry_sequence_breaker, piece)
        self._penalises = bool(o.repeat_penalty != 1 or o.frequency_penalty or o.presence_penalty)
        self._greedy = o.temp == 0 and not o.dynatemp_range
        steps = (
            (filters.tail_free, o.tfs, 1),
            (filters.typical, o.typical, 1),
            (filters.top_p, o.top_p, 1),
            (filters.min_p, o.min_p, 0),
        )
        self._steps = [(narrow, value) for narrow, value, off in steps if value != off]
        # Whether the likeliest tokens are kept, in a number that moves only one way as unlikely ones are banned.
        self._keeps_the_top = o.mirostat == 2 or (not o.mirostat and o.tfs == 1 and o.typical == 1)

    def pick(self, logits: Scores, given: int | None = None) -> int:
        """Sample the next token. With a `given` token, go on as if that one had been drawn."""
        ids, scores, temp = self.choices(logits)
        token = ids.item(0) if given is None else given
        if given is None and len(ids) > 1:  # a draw from the softmax, without computing it
            token = ids.item((scores + temp * gumbel(self.seed, len(self._tokens), ids)).argmax())
        if self.learns and (probability := filters.softmax(scores, temp)[ids == token].sum()):
            self._mu -= self._options.mirostat_lr * (-math.log2(probability) - self._options.mirostat_ent)
        self.accept(token)
        return token

    def accept(self, token: int) -> None:
        """Move past a token without its logits."""
        self._tokens.append(token)

    def choices(self, logits: Scores) -> tuple[Indices, Scores, float]:
        """Return the tokens that may come next, their logits, and the temperature of the draw."""
        constraint = self.constraint if self.constraint and self.constraint.constrains else None
        logits = logits[: self.size]
        if constraint or self._penalises or self._biases or self._options.dry_multiplier:
            logits = self._adjusted(logits)
        ids = self._kept_under(constraint, logits) if constraint else self._kept(logits)
        if not len(ids):
            fix = ("Check ", OptionName("logit_bias"), ", and that the grammar can go on.")
            raise LlmchatError("No token is left to choose. ", *fix)
        o, scores = self._options, logits[ids]
        temp = o.temp
        if o.dynatemp_range and not o.mirostat:
            temp = filters.dynamic_temperature(scores, temp, o.dynatemp_range, o.dynatemp_exp)
        return ids, scores, temp

    def _kept(self, logits: Scores) -> Indices:
        """Return the tokens that the filters leave, which is none if all are banned."""
        o = self._options
        if self._greedy:
            best: Indices = logits.argmax(0, keepdims=True)
            return best if logits[best[0]] > -math.inf else best[:0]
        if o.top_k and not o.mirostat:
            ids = filters.top_k(logits, o.top_k)
            scores = logits[ids]
            if 0 < len(ids) <= FEW_RANKED and o.tfs == o.typical == 1:  # as by default
                return ids[: filters.count_kept(scores.tolist(), o.top_p, o.min_p)]
        else:
            [ids] = (logits > -math.inf).nonzero()
            scores = logits if len(ids) == len(logits) else logits[ids]
        if not len(ids):
            return ids
        if o.mirostat == 1:
            return ids[filters.mirostat_1(scores, o.temp, self._mu, len(logits))]
        if o.mirostat == 2:
            return ids[filters.mirostat_2(scores, o.temp, self._mu)]
        for narrow, value in self._steps:
            kept = narrow(scores, value)
            ids, scores = ids[kept], scores[kept]
        return ids

    def _leaves_only_the_first(self, ranked: Scores) -> bool:
        """Return whether min-p is sure to keep only the likeliest token, which is common and saves most of the work."""
        o = self._options
        return len(ranked) > 1 and o.min_p > 0 and o.typical == 1 and ranked[1] < ranked[0] + math.log(o.min_p)

    def _kept_under(self, constraint: Constraint, logits: Scores) -> Indices:
        """Do as `_kept` does, as if all that the constraint refuses were banned first. This changes the logits.

        A whole mask is slowest where nearly everything is allowed, as inside a string. There, asking about the
        likeliest tokens one by one gives the same choice much sooner.
        """
        if not (self._greedy or self._options.mirostat):
            leaders = filters.top_k(logits, 2)
            if self._leaves_only_the_first(logits[leaders]) and constraint.allows(leaders.item(0)):
                return leaders[:1]
        top_k = 0 if self._options.mirostat else self._options.top_k
        needed = 1 if self._greedy else top_k  # 0 is all
        if 0 < needed <= MOST_ASKED:
            if _likeliest_allowed(logits, constraint, needed):
                return self._kept(logits)
        elif not needed and self._keeps_the_top and (allowed := _likeliest_allowed(logits, constraint, MOST_ASKED)):
            # The truth lies between all the other tokens being allowed and none. Often both give the same choice.
            without_others = np.full_like(logits, -math.inf)
            without_others[allowed] = logits[allowed]
            ids = self._kept(without_others)
            if len(ids) < len(allowed) and np.array_equal(ids, self._kept(logits)):
                return ids
        np.putmask(logits, ~constraint.allowed()[: len(logits)], -math.inf)
        return self._kept(logits)

    def _adjusted(self, logits: Scores) -> Scores:
        """Return a copy of the logits with the biases and penalties applied."""
        o, logits = self._options, logits.copy()
        for token, bias in self._biases.items():
            logits[token] += bias
        if self._penalises:
            recent = penalties.last(self._tokens, o.repeat_last_n)
            penalties.penalise(logits, recent, o.repeat_penalty, o.frequency_penalty, o.presence_penalty)
        if o.dry_multiplier:
            self._dry.penalise(logits, penalties.last(self._tokens, o.dry_penalty_last_n))
        return logits


def _likeliest_allowed(logits: Scores, constraint: Constraint, count: int) -> list[int]:
    """Return the `count` likeliest allowed tokens, or none if too many are refused first. Ban the refused ones."""
    allowed: list[int] = []
    refusals = min(count + SPARE_REFUSALS, MOST_REFUSALS)
    for token in filters.top_k(logits, count + refusals).tolist():
        if constraint.allows(token):
            allowed.append(token)
        else:
            logits[token] = -math.inf
            refusals -= 1
        if len(allowed) == count:
            return allowed
        if not refusals:
            break
    return []
