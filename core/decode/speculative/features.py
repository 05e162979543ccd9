"""The candidates for the next token, and their features. Each source of draft tokens fills in its own columns."""

from collections import defaultdict
from enum import IntEnum

import numpy as np

from llmchat.core.weights.spec import Floats

LOGIT_RANGE = 14  # a logit that is further below the best one says nothing more


class Feature(IntEnum):
    """A column of the scorer's input. Zero always means that a source knows nothing."""

    # Prompt lookup: the earlier places where the text ended as it does now
    MATCH_LENGTH = 0  # of the longest such place that this token followed
    MATCH_SHARE = 1  # of the votes of all such places
    MATCH_NEARNESS = 2  # of the last one
    SEEN = 3  # how lately the token stood in the text at all
    # The phrase table, after the same one, two or three tokens
    PHRASE_1 = 4
    PHRASE_2 = 5
    PHRASE_3 = 6
    FREQUENCY = 7
    # Logits
    LAST_LOGIT = 8  # in the row that gave the reply's last token, which already leans to the token after that
    DRAFT_MODEL_LOGIT = 9
    DRAFT_MODEL_LEAD = 10  # that logit with the noise added, less that of the draft model's own pick
    DRAFT_MODEL_UNSCORED = 11  # 1 if the token is too rare for the draft model to score it
    NOISE = 12  # that the sampler will add to this token's logit
    # The same for all candidates
    DEPTH = 13
    TEMPERATURE = 14
    LONGEST_MATCH = 15
    PHRASE_COUNT_1 = 16  # how often the table saw the last one, two and three tokens
    PHRASE_COUNT_2 = 17
    PHRASE_COUNT_3 = 18


class Candidates:
    """A row of features for each token that a source has suggested, and one row that is added to them all."""

    def __init__(self) -> None:
        self.tokens: defaultdict[int, list[float]] = defaultdict(_NOTHING.copy)
        self.shared = _NOTHING.copy()

    def add(self, tokens: list[int]) -> None:
        """Make these tokens candidates, without a feature of the source that suggests them."""
        for token in tokens:
            self.tokens.setdefault(token, _NOTHING.copy())


_NOTHING = [0.0] * len(Feature)


def heights(logits: Floats, best: float) -> Floats:
    """Return logits as features: 0 for a token that is out of the question, and `LOGIT_RANGE` for the best."""
    raised: Floats = np.maximum(logits - (best - LOGIT_RANGE), 0)
    return raised
