"""Byte-level BPE, on tiktoken."""

import re
import threading
from collections.abc import Iterator, Sequence
from functools import cache

import tiktoken

from llmchat.core.tokenizers.alphabet import spell
from llmchat.core.tokenizers.merges import Merger, with_word_cache
from llmchat.core.tokenizers.splits import IN_ONE_PATTERN, cut
from llmchat.core.tokenizers.vocabulary import BYTE, Vocabulary

# tiktoken's pattern matcher overflows its stack on a million spaces. Meta's code cuts at the same length.
MAX_RUN = 25_000
_LONG_RUN = re.compile(rf"(?<!\s)\s{{{MAX_RUN + 1},}}")
_SHORT_TEXTS = 1024  # bytes in all


def _cut_long_runs(text: str) -> Iterator[str]:
    done = 0
    for run in _LONG_RUN.finditer(text) if len(text) > MAX_RUN else ():
        for end in range(run.start() + MAX_RUN, run.end(), MAX_RUN):
            yield text[done:end]
            done = end
    yield text[done:]


class _Tiktoken:
    """tiktoken needs 0.1 s to index a large vocabulary, and the first token of a reply would wait for that.

    So while the texts are few and short, it is given only the tokens that occur in them. The ids are the same.
    """

    def __init__(self, ranks: dict[bytes, int], pattern: str) -> None:
        self._ranks, self._pattern = ranks, pattern
        self._longest = max(map(len, ranks))
        self._seen: bytes | None = b""  # None once tiktoken has every token
        self._given = {bytes([byte]) for byte in range(256)}
        self._encoding: tiktoken.Encoding | None = None
        self._lock = threading.Lock()

    def encode(self, text: str) -> list[int]:
        with self._lock:
            if self._seen is not None:
                self._seen = self._cover(text.encode(), self._seen)
            encoding = self._encoding
        assert encoding is not None
        return encoding.encode_ordinary(text)

    def _cover(self, data: bytes, seen: bytes) -> bytes | None:
        """Give tiktoken every token that occurs in `data`. Returns all the texts that are covered now, end to end."""
        if seen and data in seen:
            return seen
        if len(seen) + len(data) > _SHORT_TEXTS:
            self._index(self._ranks)
            return None
        parts = (
            data[start:stop]
            for start in range(len(data))
            for stop in range(start + 2, min(start + self._longest, len(data)) + 1)
        )
        given = self._given.union(filter(self._ranks.__contains__, parts))
        if not seen or given != self._given:
            self._index({piece: self._ranks[piece] for piece in given})
            self._given = given
        return seen + b"\xff" + data  # no text has that byte

    def _index(self, ranks: dict[bytes, int]) -> None:
        self._encoding = tiktoken.Encoding("", pat_str=self._pattern, mergeable_ranks=ranks, special_tokens={})


class ByteLevelBpe:
    """tiktoken knows no merges: it joins whichever neighbours make the lowest id.

    In a trained vocabulary that comes to the same. Where it does not, as in one extended by hand, `Merger` steps in.
    """

    def __init__(self, vocabulary: Vocabulary, pieces: list[bytes], left_out: Sequence[int]) -> None:
        """Encodes to any token but those `left_out`; to a byte token among them only where no other has its byte."""
        self._size, self._splits = len(pieces), vocabulary.splits or ()
        usable = list(pieces)
        for token in left_out:
            usable[token] = b""
        ranks = dict(zip(usable, range(self._size), strict=True))
        ranks.pop(b"", None)
        names = list(vocabulary.tokens)
        for token in left_out:
            if vocabulary.kinds[token] == BYTE and pieces[token] and ranks.setdefault(pieces[token], token) == token:
                names[token] = spell(pieces[token])

        self._merger = None
        if vocabulary.merges is not None:
            self._names = names
            ids = {names[token]: token for token in ranks.values()}
            self._merger = merger = Merger(ids, vocabulary.merges, whole_pieces=vocabulary.whole_pieces)
            self._agrees = cache(merger.agrees_with_ids)
            self._merge = with_word_cache(lambda piece: merger.encode(spell(piece.encode())))
        self._in_order = self._merger is None or self._merger.in_order_of_ids()

        # tiktoken panics on a byte without a rank, so the bytes that have no token get spare ones.
        missing = [bytes([byte]) for byte in range(256) if bytes([byte]) not in ranks]
        ranks.update((byte, self._size + spare) for spare, byte in enumerate(missing))
        self._tiktoken = _Tiktoken(ranks, IN_ONE_PATTERN.get(self._splits, r"(?s:.+)"))

    def encode(self, text: str) -> list[int]:
        return [token for part in _cut_long_runs(text) for token in self._encode_part(part)]

    def _encode_part(self, text: str) -> list[int]:
        if self._merger is None:
            return self._by_ids(text)
        if self._in_order:
            ids = self._by_ids(text)
            # Checking every token at load would take seconds, so each is checked when it first comes up.
            if all(self._agrees(self._names[token]) for token in set(ids)):
                return ids
        return [token for piece in cut(text, self._splits) for token in self._merge(piece)]

    def _by_ids(self, text: str) -> list[int]:
        encode = cache(self._tiktoken.encode)
        pieces = [text] if self._splits in IN_ONE_PATTERN else cut(text, self._splits)
        return [token for piece in pieces for token in encode(piece) if token < self._size]
