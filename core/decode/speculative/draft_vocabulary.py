"""The tokens that a draft model scores. Most tokens are rare, and their rows are up to a third of what it reads."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from llmchat.core.decode.sampling.filters import Indices, top_k
from llmchat.core.decode.speculative.features import heights
from llmchat.core.weights.spec import Floats

COMMON_TOKENS = 2**15  # a vocabulary starts with its commonest tokens, since they were merged first
TOKENS_OF_A_SCRIPT = 1024  # for each lead byte of UTF-8: scripts other than Latin often come after all of English
SUGGESTED = 8  # of its likeliest tokens become candidates
UNSCORED = -1
LOWEST = -1e30  # stands in for the best logit, if no candidate is scored

_LEAD_BYTE = re.compile(rb"[\xc2-\xf4]")


def common_tokens(pieces: Sequence[bytes]) -> Indices:
    """Return the first tokens of a vocabulary, and the first further ones of each script."""
    tokens, counts = list(range(min(COMMON_TOKENS, len(pieces)))), Counter[bytes]()
    for token, piece in enumerate(pieces[COMMON_TOKENS:], COMMON_TOKENS):
        if not piece.isascii() and (lead := _LEAD_BYTE.search(piece)) and counts[lead[0]] < TOKENS_OF_A_SCRIPT:
            counts[lead[0]] += 1
            tokens.append(token)
    return np.array(tokens, np.intp)


class DraftVocabulary:
    """Maps between token ids and the columns of a draft model's logits. `tokens` has the id of each column."""

    def __init__(self, tokens: Indices) -> None:
        self.tokens = tokens
        self._columns = np.full(tokens.max() + 2, UNSCORED)  # the last entry stands for all higher ids
        self._columns[tokens] = np.arange(len(tokens))

    def columns(self, tokens: Indices) -> Indices:
        return self._columns.take(tokens, mode="clip")


class DraftLogits(NamedTuple):
    """A draft model's logits for one position."""

    row: Floats
    vocabulary: DraftVocabulary

    def likeliest(self) -> list[int]:
        tokens: list[int] = self.vocabulary.tokens[top_k(self.row, SUGGESTED)].tolist()
        return tokens

    def heights(self, tokens: Indices) -> tuple[Floats, Indices]:
        """Return the tokens' logits as features, and the indices of the unscored ones. One token must be its best."""
        columns = self.vocabulary.columns(tokens)
        logits, [unscored] = self.row[columns], (columns == UNSCORED).nonzero()
        logits[unscored] = -np.inf
        return heights(logits, logits.max(initial=LOWEST)), unscored
