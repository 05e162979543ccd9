"""Prompt lookup: drafting what followed earlier, wherever the prompt or the reply ended as the text does now."""

import math
from collections.abc import Sequence

from llmchat.core.decode.speculative.features import Candidates, Feature

LONGEST_MATCH = 16  # tokens; a longer one is no surer
SOUGHT_LENGTHS = (8, 4, 2, 1)  # matches are sought at these lengths in turn, and then extended
MAX_MATCHES = 16  # that vote: the longest, and of those the latest
REACH = 16384  # tokens that are searched


class PromptLookup:
    """An index of one prompt and its reply. Each earlier match votes for the token that followed it."""

    def __init__(self, tokens: Sequence[int]) -> None:
        self._tokens, self._length = tokens, 0
        self._text = ""  # a character for each of the last tokens, since nothing searches faster than `str.rfind`
        self._last_seen: dict[int, int] = {}

    def catch_up(self) -> None:
        """Take in the tokens that have been added to the list."""
        first = max(self._length, len(self._tokens) - REACH)
        new, self._length = self._tokens[first:], len(self._tokens)
        self._text = (self._text + _as_text(new))[-REACH:]
        self._last_seen.update(zip(new, range(first, self._length), strict=True))

    def suggest(self, tail: Sequence[int], candidates: Candidates) -> None:
        """Add the tokens that followed earlier matches of `tail`, the text's last tokens."""
        matches = sorted(self._matches(_as_text(tail))) if tail[-1] in self._last_seen else []
        all_votes = sum(length**2 for length, _ in matches)
        for length, end in matches:  # the best comes last, and overwrites the others
            features = candidates.tokens[ord(self._text[end])]
            features[Feature.MATCH_LENGTH] = candidates.shared[Feature.LONGEST_MATCH] = math.log1p(length)
            features[Feature.MATCH_NEARNESS] = _nearness(len(self._text) + 1 - end)
            features[Feature.MATCH_SHARE] += length**2 / all_votes

    def mark_seen(self, candidates: Candidates) -> None:
        """Note for every candidate, from any source, how lately it stood in the text."""
        for token in candidates.tokens.keys() & self._last_seen.keys():
            candidates.tokens[token][Feature.SEEN] = _nearness(self._length - self._last_seen[token])

    def _matches(self, tail: str) -> list[tuple[int, int]]:
        """Return the length and the end of each match. A token follows each of them."""
        text, lengths = self._text, dict[int, int]()
        for sought in (tail[-length:] for length in SOUGHT_LENGTHS):
            end = len(text)
            while len(lengths) < MAX_MATCHES and (start := text.rfind(sought, 0, end - 1)) >= 0:
                end, length = start + len(sought), len(sought)
                if end not in lengths:
                    while length < min(len(tail), end) and text[end - length - 1] == tail[-length - 1]:
                        length += 1
                    lengths[end] = length
        return [(length, end) for end, length in lengths.items()]


def _as_text(tokens: Sequence[int]) -> str:
    return "".join(map(chr, tokens))


def _nearness(distance: int) -> float:
    """Return 1 for the last token, and less the further back a token is."""
    return 1 / math.log2(1 + distance)
