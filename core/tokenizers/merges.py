"""BPE that follows a list of merges.

tiktoken and sentencepiece take no merges, so they would get wrong a vocabulary whose ids or scores do not imply them.
The `tokenizers` library needs a second and 200 MB to index Gemma's, and the first reply would wait for that.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from heapq import heapify, heappop, heappush
from itertools import count, pairwise

from llmchat.core.tokenizers.alphabet import spell
from llmchat.core.tokenizers.vocabulary import BYTE_NAMES, SPACE

CACHED_PIECES, LONGEST_CACHED = 2**15, 256
_BYTE_NAME = list(BYTE_NAMES)


class MergeListBpe:
    def __init__(
        self,
        ids: dict[str, int],
        merges: Iterable[str],
        *,
        whole_pieces: bool,
        byte_level: bool = False,
        unknown: Sequence[int] = (),
    ) -> None:
        self._ids, self._whole_pieces, self._byte_level, self._unknown = ids, whole_pieces, byte_level, unknown
        self.ranks = dict(zip(merges, count(), strict=False))
        self._cached = lru_cache(CACHED_PIECES)(self._encode_piece)  # each turn encodes the earlier ones again

    def encode(self, pieces: Iterable[str]) -> list[int]:
        """Merge within each piece. A letter without a token becomes byte tokens, else the unknown one, else nothing."""
        ids = []
        for piece in pieces:
            ids += self._cached(piece) if len(piece) <= LONGEST_CACHED else self._encode_piece(piece)
        return ids

    def _encode_piece(self, piece: str) -> list[int]:
        if self._byte_level:
            piece = spell(piece.encode())
        if self._whole_pieces and piece in self._ids and piece not in BYTE_NAMES:
            return [self._ids[piece]]
        symbols = []
        for letter in piece:
            symbols += [letter] if letter in self._ids else [_BYTE_NAME[byte] for byte in letter.encode()]
        ids: list[int] = []
        for symbol in self._merge(symbols):
            ids += [self._ids[symbol]] if symbol in self._ids else self._unknown
        return ids

    def _merge(self, symbols: list[str]) -> Iterable[str]:
        """Join neighbours, the earliest merge first and the leftmost among equals."""
        rank_of = self.ranks.get
        symbols.append("")  # so that the last symbol has a neighbour too
        before, after = list(range(-1, len(symbols))), list(range(1, len(symbols) + 1))
        ranks = [*map(rank_of, map(" ".join, pairwise(symbols))), None]  # of joining each symbol with the next
        queue = [(rank, left) for left, rank in enumerate(ranks) if rank is not None]
        heapify(queue)
        while queue:
            rank, left = heappop(queue)
            right = after[left]
            if ranks[left] != rank or not symbols[right] or (joined := symbols[left] + symbols[right]) not in self._ids:
                continue
            symbols[left], symbols[right], ranks[right] = joined, "", None
            after[left], before[after[right]] = after[right], left
            for changed in (before[left], left) if left else (left,):
                ranks[changed] = new_rank = rank_of(f"{symbols[changed]} {symbols[after[changed]]}")
                if new_rank is not None:
                    heappush(queue, (new_rank, changed))
        return filter(None, symbols)

    def text_encoder(self) -> Callable[[str], list[int]]:
        """Return an encoder of whole texts, for a vocabulary in SentencePiece's spelling."""
        # No merge crosses a space unless some token has that space inside, so words can be merged one by one.
        inside = "".join(set(re.findall(f"(?s)(.)(?={SPACE})", " ".join(self._ids))))
        word_start = re.compile(f"(?<=[^ {re.escape(inside)}])(?={SPACE})")
        split = (lambda text: [text]) if self._whole_pieces else word_start.split  # the file's one piece is the text
        return lambda text: self.encode(split(text.replace(" ", SPACE)))
