"""Byte-level BPE, on tiktoken."""

import re
import threading
from collections.abc import Iterator, Sequence
from functools import cache

import tiktoken

from llmchat.core.tokenizers.alphabet import spell
from llmchat.core.tokenizers.merges import Merger
from llmchat.core.tokenizers.splits import IN_ONE_PATTERN, QUICKER
from llmchat.core.tokenizers.vocabulary import Vocabulary

# tiktoken's pattern matcher overflows its stack on a million spaces. Meta's code cuts at the same length.
MAX_RUN = 25_000
_LONG_RUN = re.compile(rf"(?<!\s)\s{{{MAX_RUN + 1},}}")
_SHORT_TEXTS = 1024  # bytes in all


def _cut_long_runs(text: str) -> Iterator[str]:
    done = 0
    for run in _LONG_RUN.finditer(text) if len(text) > MAX_RUN else ():
        for cut in range(run.start() + MAX_RUN, run.end(), MAX_RUN):
            yield text[done:cut]
            done = cut
    yield text[done:]


def _split(text: str, patterns: Sequence[str]) -> list[str]:
    import regex  # slow to import, and most vocabularies do without

    pieces = [text]
    for pattern in patterns:
        split = regex.compile(f"({QUICKER.get(pattern, pattern)})").split
        pieces = [part for piece in pieces for part in split(piece) if part]
    return pieces


class _Tiktoken:
    """tiktoken needs 0.1 s to index a large vocabulary, and the first token of a reply would wait for that.

    So while the texts are few and short, it is given only the tokens that occur in them. The ids are the same.
    """

    def __init__(self, ranks: dict[bytes, int], pattern: str) -> None:
        self._ranks, self._pattern = ranks, pattern
        self._longest = max(map(len, ranks))
        self._seen = b""
        self._given = {bytes([byte]) for byte in range(256)}
        self._encoding: tiktoken.Encoding | None = None
        self._complete = False
        self._lock = threading.Lock()

    def encode(self, text: str) -> list[int]:
        with self._lock:
            if not self._complete:
                self._cover(text.encode())
            encoding = self._encoding
        assert encoding is not None
        return encoding.encode_ordinary(text)

    def _cover(self, data: bytes) -> None:
        if self._encoding is not None and data in self._seen:
            return
        if len(self._seen) + len(data) > _SHORT_TEXTS:
            self._index(self._ranks)
            self._complete = True
            return
        ends = len(data) + 1
        parts = {data[a:b] for a in range(ends) for b in range(a + 2, min(a + self._longest + 1, ends))}
        given = self._given | (self._ranks.keys() & parts)
        if self._encoding is None or given != self._given:
            self._index({piece: self._ranks[piece] for piece in given})
        self._given, self._seen = given, self._seen + b"\xff" + data  # no text has that byte

    def _index(self, ranks: dict[bytes, int]) -> None:
        self._encoding = tiktoken.Encoding("", pat_str=self._pattern, mergeable_ranks=ranks, special_tokens={})


class ByteLevelBpe:
    def __init__(self, vocabulary: Vocabulary, pieces: list[bytes], left_out: Sequence[int]) -> None:
        """Encodes to any token but those `left_out`."""
        self._size, self._splits = len(pieces), vocabulary.splits or ()
        self._whole_pieces = vocabulary.whole_pieces
        usable = list(pieces)
        for token in left_out:
            usable[token] = b""
        self._ranks = dict(zip(usable, range(self._size), strict=True))
        self._ranks.pop(b"", None)

        self._merger = None
        if vocabulary.merges is not None:
            self._ids = {vocabulary.tokens[token]: token for token in self._ranks.values()}
            if not self._ids_follow(vocabulary.merges):
                self._merger = Merger(self._ids, vocabulary.merges)
                return

        # tiktoken panics on a byte without a rank, so the bytes that have no token get spare ones.
        missing = [bytes([byte]) for byte in range(256) if bytes([byte]) not in self._ranks]
        self._ranks.update((byte, self._size + spare) for spare, byte in enumerate(missing))
        self._tiktoken = _Tiktoken(self._ranks, IN_ONE_PATTERN.get(self._splits, r"(?s:.+)"))

    def _ids_follow(self, merges: list[str]) -> bool:
        """tiktoken knows no merges: it joins whichever pair gives the lowest id."""
        made = dict.fromkeys([merge.replace(" ", "") for merge in merges])
        return list(made) == [name for name in self._ids if len(name) > 1]

    def encode(self, text: str) -> list[int]:
        ids = []
        encode_piece = cache(self._encode_piece)
        for part in _cut_long_runs(text):
            if self._merger is None and self._splits in IN_ONE_PATTERN:
                ids += self._tiktoken.encode(part)
            else:
                ids += [token for piece in _split(part, self._splits) for token in encode_piece(piece)]
        return [token for token in ids if token < self._size]

    def _encode_piece(self, piece: str) -> list[int]:
        if self._merger is None:
            return self._tiktoken.encode(piece)
        name = spell(piece.encode())
        symbols = [name] if self._whole_pieces and name in self._ids else self._merger.merge(list(name))
        return [self._ids[symbol] for symbol in symbols if symbol in self._ids]
