"""Byte-level BPE, on tiktoken."""

import re
import threading
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import pairwise

import tiktoken

from llmchat.core.tokenizers.alphabet import spell
from llmchat.core.tokenizers.merges import MergeListBpe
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
        """Give tiktoken every token that occurs in `data`, and return all the texts covered so far, end to end."""
        if seen and data in seen:
            return seen
        if len(seen) + len(data) > _SHORT_TEXTS:
            self._index(self._ranks)
            return None
        sizes = range(2, self._longest + 1)
        parts = (data[at : at + size] for size in sizes for at in range(len(data) - size + 1))
        given = self._given.union(filter(self._ranks.__contains__, parts))
        if not seen or given != self._given:
            self._index({piece: self._ranks[piece] for piece in given})
            self._given = given
        return seen + b"\xff" + data  # no text has that byte

    def _index(self, ranks: dict[bytes, int]) -> None:
        self._encoding = tiktoken.Encoding("", pat_str=self._pattern, mergeable_ranks=ranks, special_tokens={})


class ByteLevelBpe:
    """Byte-level BPE. tiktoken takes no merges: it joins whichever neighbours make the lowest id.

    In a trained vocabulary that comes to the same. Where it does not, as in one extended by hand, `MergeListBpe` is
    used.
    """

    def __init__(self, vocabulary: Vocabulary, pieces: list[bytes], left_out: Sequence[int]) -> None:
        """Tokens in `left_out` are never produced, except a byte token whose byte no other token has."""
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

        self._names, self._whole_pieces = names, vocabulary.whole_pieces
        merges, self._has_merges = vocabulary.merges or (), vocabulary.merges is not None
        self._ids = {names[token]: token for token in ranks.values()} if self._has_merges else {}
        self._by_merges = MergeListBpe(self._ids, merges, whole_pieces=self._whole_pieces, byte_level=True)
        made = [id for merge in self._by_merges.ranks if (id := self._ids.get(merge.replace(" ", ""))) is not None]
        self._merges_follow_ids = made == sorted(made)
        self._is_built_by_merges = cache(self._check_merges_of)

        # tiktoken panics on a byte without a rank, so the bytes that have no token get spare ones.
        missing = [bytes([byte]) for byte in range(256) if bytes([byte]) not in ranks]
        ranks.update((byte, self._size + spare) for spare, byte in enumerate(missing))
        self._tiktoken = _Tiktoken(ranks, IN_ONE_PATTERN.get(self._splits, r"(?s:.+)"))

    def encode(self, text: str) -> list[int]:
        return [token for part in _cut_long_runs(text) for token in self._encode_part(part)]

    def _encode_part(self, text: str) -> list[int]:
        if self._merges_follow_ids:
            ids = self._by_ids(text)
            # Checking every token at load would take seconds, so each is checked when it first comes up.
            if not self._has_merges or all(map(self._is_built_by_merges, set(ids))):
                return ids
        return self._by_merges.encode(cut(text, self._splits))

    def _check_merges_of(self, token: int) -> bool:
        """Return whether tiktoken's rule builds this token from its bytes by listed merges alone."""
        symbols = list(self._names[token])
        while joins := [(self._ids[a + b], at) for at, (a, b) in enumerate(pairwise(symbols)) if a + b in self._ids]:
            at = min(joins)[1]
            if f"{symbols[at]} {symbols[at + 1]}" not in self._by_merges.ranks:
                return False
            symbols[at : at + 2] = [symbols[at] + symbols[at + 1]]
        return len(symbols) == 1 or self._whole_pieces

    def _by_ids(self, text: str) -> list[int]:
        encode = cache(self._tiktoken.encode)
        pieces = [text] if self._splits in IN_ONE_PATTERN else cut(text, self._splits)
        return [token for piece in pieces for token in encode(piece) if token < self._size]
