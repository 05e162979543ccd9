"""BPE that follows a list of merges, on the `tokenizers` library.

tiktoken and sentencepiece take no merges, so they would get wrong a vocabulary whose ids or scores do not imply them.
"""

import threading
from collections.abc import Iterable, Sequence

from tokenizers.models import BPE

from llmchat.core.tokenizers.vocabulary import BYTE_NAMES

MAX_LOOKUPS = 2_000_000  # substrings to look up in all, which takes about as long as indexing every merge
_UNKNOWN = " unknown"  # pieces hold no spaces, so no text can spell this name


def substrings(text: Sequence[object], longest: int) -> Iterable[slice]:
    """Return the place of each part of a text that could be a token."""
    return (slice(at, stop) for at in range(len(text)) for stop in range(at + 1, min(at + longest, len(text)) + 1))


class MergeListBpe:
    """Indexing Gemma's merges takes `tokenizers` most of a second, and the first reply would wait for that.

    So until much text has come, each call gives it only the tokens that occur in the text. The ids are the same.
    """

    def __init__(
        self, ids: dict[str, int], merges: Sequence[str], *, whole_pieces: bool, unknown: Sequence[int] = ()
    ) -> None:
        self._ids, self._whole_pieces = ids, whole_pieces
        self._unknown = {_UNKNOWN: unknown[0]} if unknown else {}
        self._ranks = dict(zip(merges, range(len(merges)), strict=True))
        self._longest = max(map(len, ids), default=0)
        self._lookups = 0
        self._full_model: BPE | None = None
        self._lock = threading.Lock()

    def encode(self, pieces: Sequence[str]) -> list[int]:
        """Merge within each piece. A letter without a token becomes byte tokens, else the unknown one, else nothing."""
        distinct = set(pieces)
        model = self._model_for(distinct)
        encoded = {piece: self._whole(piece) or [token.id for token in model.tokenize(piece)] for piece in distinct}
        return [token for piece in pieces for token in encoded[piece]]

    def _whole(self, piece: str) -> list[int]:
        return [self._ids[piece]] if self._whole_pieces and piece in self._ids and piece not in BYTE_NAMES else []

    def _model_for(self, pieces: set[str]) -> BPE:
        with self._lock:
            self._lookups += sum(len(piece) * min(len(piece), self._longest) + len(BYTE_NAMES) for piece in pieces)
            if self._lookups > MAX_LOOKUPS:
                self._full_model = self._full_model or self._model(self._ids, self._ranks)
                return self._full_model
        parts = {piece[place] for piece in pieces for place in substrings(piece, self._longest)}
        ids = {name: self._ids[name] for name in (*parts, *BYTE_NAMES) if name in self._ids}
        halves = (f"{name[:at]} {name[at:]}" for name in ids for at in range(1, len(name)))
        return self._model(ids, filter(self._ranks.__contains__, halves))

    def _model(self, ids: dict[str, int], merges: Iterable[str]) -> BPE:
        pairs = (merge.partition(" ")[::2] for merge in sorted(merges, key=self._ranks.__getitem__))
        usable = [(left, right) for left, right in pairs if left in ids and right in ids and left + right in ids]
        return BPE(ids | self._unknown, usable, unk_token=_UNKNOWN if self._unknown else None, byte_fallback=True)
