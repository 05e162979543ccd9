"""BPE that follows a list of merges to the letter, for vocabularies that tiktoken and sentencepiece would get wrong."""

import heapq
import re
from collections.abc import Mapping, Sequence
from functools import cache

from llmchat.core.tokenizers.vocabulary import BYTE_NAMES, SPACE


class Merger:
    def __init__(self, ids: Mapping[str, int], merges: Sequence[str]) -> None:
        self._ids = ids
        self._ranks = {merge: rank for rank, merge in enumerate(merges)}

    def merge(self, symbols: list[str]) -> list[str]:
        """Join neighbours, the earliest merge first and the leftmost among equals."""
        end = len(symbols)
        before, after = list(range(-1, end)), list(range(1, end + 1))
        queue: list[tuple[int, int]] = []

        def rank_at(left: int) -> int | None:
            if left < 0 or after[left] == end or symbols[left] + symbols[after[left]] not in self._ids:
                return None
            return self._ranks.get(f"{symbols[left]} {symbols[after[left]]}")

        def offer(left: int) -> None:
            if (rank := rank_at(left)) is not None:
                heapq.heappush(queue, (rank, left))

        for left in range(end):
            offer(left)
        while queue:
            rank, left = heapq.heappop(queue)
            if symbols[left] and rank_at(left) == rank:
                right = after[left]
                symbols[left], symbols[right] = symbols[left] + symbols[right], ""
                after[left], before[after[right]] = after[right], left
                offer(before[left])
                offer(left)
        return list(filter(None, symbols))


class ByteFallbackBpe:
    """SentencePiece's spelling with merges instead of scores, as in a tokenizer.json with `byte_fallback`."""

    def __init__(self, ids: Mapping[str, int], merges: Sequence[str], *, whole_pieces: bool, unknown: list[int]):
        self._ids, self._whole_pieces, self._unknown = ids, whole_pieces, unknown
        self._merger = Merger(ids, merges)
        self._byte_names = list(BYTE_NAMES)
        # No merge crosses a space unless some token has that space inside, so words can be merged one by one.
        inside = "".join(set(re.findall(f"(?s)(.)(?={SPACE})", " ".join(ids))))
        self._word_start = re.compile(f"(?<=[^ {re.escape(inside)}])(?={SPACE})")

    def encode(self, text: str) -> list[int]:
        text = text.replace(" ", SPACE)
        if self._whole_pieces and text in self._ids and text not in BYTE_NAMES:
            return [self._ids[text]]
        encode_word = cache(self._encode_word)
        return [token for word in self._word_start.split(text) for token in encode_word(word)]

    def _encode_word(self, word: str) -> list[int]:
        symbols = []
        for letter in word:
            symbols += [letter] if letter in self._ids else [self._byte_names[byte] for byte in letter.encode()]
        ids = []
        for symbol in self._merger.merge(symbols):
            ids += [self._ids[symbol]] if symbol in self._ids else self._unknown
        return ids
