"""BPE that follows a list of merges to the letter, for vocabularies that tiktoken and sentencepiece would get wrong."""

import heapq
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import pairwise

from llmchat.core.tokenizers.vocabulary import BYTE_NAMES, SPACE

_BYTE_NAME = list(BYTE_NAMES)
CACHED_WORDS, LONGEST_CACHED = 2**15, 64


def with_word_cache(encode: Callable[[str], list[int]]) -> Callable[[str], list[int]]:
    """Merging in Python is slow, and each turn of a chat encodes the earlier ones again. Results are shared."""
    cached = lru_cache(CACHED_WORDS)(encode)
    return lambda word: cached(word) if len(word) <= LONGEST_CACHED else encode(word)


class Merger:
    def __init__(self, ids: Mapping[str, int], merges: Sequence[str], *, whole_pieces: bool = False) -> None:
        self._ids, self._whole_pieces = ids, whole_pieces
        self._ranks = dict(zip(merges, range(len(merges)), strict=True))

    def encode(self, piece: str) -> list[int]:
        """A letter without a token is left out."""
        symbols = [piece] if self._whole_pieces and piece in self._ids else self.merge(piece)
        return [self._ids[symbol] for symbol in symbols if symbol in self._ids]

    def merge(self, start: Iterable[str]) -> list[str]:
        """Join neighbours, the earliest merge first and the leftmost among equals."""
        symbols = list(start)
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

    def in_order_of_ids(self) -> bool:
        """Whether a later merge never makes a lower id."""
        made = [token for merge in self._ranks if (token := self._ids.get(merge.replace(" ", ""))) is not None]
        return made == sorted(made)

    def agrees_with_ids(self, token: str) -> bool:
        """Whether always joining the neighbours that make the lowest id builds this token by listed merges alone."""
        symbols = list(token)
        while joins := [(self._ids[a + b], at) for at, (a, b) in enumerate(pairwise(symbols)) if a + b in self._ids]:
            at = min(joins)[1]
            if f"{symbols[at]} {symbols[at + 1]}" not in self._ranks:
                return False
            symbols[at : at + 2] = [symbols[at] + symbols[at + 1]]
        return len(symbols) == 1 or self._whole_pieces


class ByteFallbackBpe:
    """SentencePiece's spelling with merges instead of scores, as in a tokenizer.json with `byte_fallback`."""

    def __init__(self, ids: Mapping[str, int], merges: Sequence[str], *, whole_pieces: bool, unknown: list[int]):
        self._ids, self._whole_pieces, self._unknown = ids, whole_pieces, unknown
        self._merger = Merger(ids, merges)
        self._encode_word = with_word_cache(self._merge_word)
        # No merge crosses a space unless some token has that space inside, so words can be merged one by one.
        inside = "".join(set(re.findall(f"(?s)(.)(?={SPACE})", " ".join(ids))))
        self._word_start = re.compile(f"(?<=[^ {re.escape(inside)}])(?={SPACE})")

    def encode(self, text: str) -> list[int]:
        text = text.replace(" ", SPACE)
        if self._whole_pieces and text in self._ids and text not in BYTE_NAMES:
            return [self._ids[text]]
        return [token for word in self._word_start.split(text) for token in self._encode_word(word)]

    def _merge_word(self, word: str) -> list[int]:
        symbols = []
        for letter in word:
            symbols += [letter] if letter in self._ids else [_BYTE_NAME[byte] for byte in letter.encode()]
        ids = []
        for symbol in self._merger.merge(symbols):
            ids += [self._ids[symbol]] if symbol in self._ids else self._unknown
        return ids
