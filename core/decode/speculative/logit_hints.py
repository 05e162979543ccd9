"""Guesses from the logits of a reply's last passes, which say more than the one token that each row was for."""

import math
from collections.abc import Sequence

import numpy as np

from llmchat.core.decode.sampling.filters import Indices, top_k
from llmchat.core.decode.speculative.features import Candidates, Feature
from llmchat.core.decode.speculative.prompt_lookup import FOLLOWERS, blend
from llmchat.core.decode.speculative.tree import DraftTree
from llmchat.core.weights.spec import Floats

LOGIT_RANGE = 14  # a logit further below the highest says nothing more
WISHES, WISH_FADING = 24, 0.9  # tokens that the model has wanted, and what is left of that after each token


class LogitsRow:
    """A row of logits."""

    def __init__(self, logits: Floats) -> None:
        self._logits = logits
        best = top_k(logits, FOLLOWERS)
        highest = logits[best].tolist()
        self._floor = highest[0] - LOGIT_RANGE
        odds = [math.exp(logit - highest[0]) for logit in highest]
        total = sum(odds)
        self.likely = {token: one / total for token, one in zip(best.tolist(), odds, strict=True)}

    def heights(self, tokens: Sequence[int] | Indices) -> Floats:
        """From 0, for a token that is out of the question, up to `LOGIT_RANGE`. A draft model's row may be short."""
        heights: Floats = np.maximum(self._logits.take(tokens, mode="clip") - self._floor, 0)
        return heights


class LogitHints:
    """The last token's siblings are the wrong guesses that stood in its place."""

    def __init__(self) -> None:
        self.rows: dict[Feature, LogitsRow] = {}
        self._wishes: dict[int, float] = {}
        self._sibling_fit = self._last_chance = 0.0

    def take(self, draft: DraftTree, rows: list[LogitsRow], path: list[int], picked: int) -> None:
        """After a pass, whose last row on that path gave the token `picked`."""
        for node in path:
            self._wishes = blend(self._wishes, rows[node].likely, WISH_FADING, WISHES)
        last = rows[path[-1]]
        self.rows, self._last_chance, self._sibling_fit = {Feature.LAST_LOGIT: last}, last.likely.get(picked, 0.0), 0.0
        if siblings := draft.children(path[-1]):
            fits = last.heights([draft.tokens[sibling] for sibling in siblings]).tolist()
            self._sibling_fit = max(fits)
            self.rows[Feature.SIBLING_LOGIT] = rows[siblings[fits.index(self._sibling_fit)]]

    def suggest(self, depth: int, candidates: Candidates) -> None:
        for token, weight in self._wishes.items():
            candidates.tokens[token][Feature.WISHED] = math.sqrt(weight)
        if depth == 0 and Feature.SIBLING_LOGIT in self.rows:
            candidates.add(self.rows[Feature.SIBLING_LOGIT].likely)
        candidates.shared[Feature.SIBLING_FIT], candidates.shared[Feature.LAST_CHANCE] = (
            self._sibling_fit,
            self._last_chance,
        )
