"""The candidates for the next token, and their features. Every source of guesses fills in its own columns."""

from collections import defaultdict
from collections.abc import Iterable
from enum import IntEnum


class Feature(IntEnum):
    """A column. Zero always means that a source knows nothing."""

    # The text so far, where it ended as it does now
    MATCH_LENGTH = 0  # of the longest such place that this token followed
    MATCH_SHARE = 1  # of the votes of all such places
    MATCH_NEARNESS = 2  # of the last one
    SEEN = 3  # how lately the token stood in the text at all
    # What the model has predicted in this process, after the same one or two tokens
    PREDICTED_1 = 4
    PREDICTED_2 = 5
    WISHED = 6  # how much it has wanted the token in this reply, after anything
    # Common phrases, after the same one, two or three tokens
    PHRASE_1 = 7
    PHRASE_2 = 8
    PHRASE_3 = 9
    FREQUENCY = 10
    # Logits
    LAST_LOGIT = 11  # in the row that gave the last token; it already leans to the one after
    SIBLING_LOGIT = 12  # after a wrong guess that stood in the last token's place
    DRAFT_MODEL_LOGIT = 13
    DRAFT_MODEL_LEAD = 14  # the same with the noise added, against the draft model's own pick
    NOISE = 15  # that the sampler will add
    # The same for all tokens
    DEPTH = 16
    TEMPERATURE = 17
    LONGEST_MATCH = 18
    LAST_CHANCE = 19  # that the model gave the last token
    SIBLING_FIT = 20  # the wrong guess's own logit: the higher, the more it was like the right token
    PHRASE_COUNT_1 = 21  # how often those tokens were seen
    PHRASE_COUNT_2 = 22
    PHRASE_COUNT_3 = 23


_NOTHING = [0.0] * len(Feature)


class Candidates:
    """A row of features for each token in question, and one that applies to them all."""

    def __init__(self) -> None:
        self.tokens: defaultdict[int, list[float]] = defaultdict(_NOTHING.copy)
        self.shared = _NOTHING.copy()

    def add(self, tokens: Iterable[int]) -> None:
        """Bring them into question, though only their logits speak for them."""
        for token in tokens:
            self.tokens.setdefault(token, _NOTHING.copy())
