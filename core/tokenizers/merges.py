"""BPE that follows a list of merges, on the `tokenizers` library.

tiktoken and sentencepiece take no merges, so they would get wrong a vocabulary whose ids or scores do not imply them.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property

from tokenizers.models import BPE

from llmchat.core.tokenizers.vocabulary import BYTE_NAMES, SPACE

CACHED_PIECES, LONGEST_CACHED = 2**15, 256
MAX_LOOKUPS = 4_000_000  # substrings to look up for one text, which takes about as long as indexing every merge
_UNKNOWN = " unknown"  # pieces hold no spaces, so no text can spell this name


def substrings(text: Sequence[object], longest: int) -> Iterable[slice]:
    """Return the place of each part of a text that could be a token."""
    return (slice(at, stop) for at in range(len(text)) for stop in range(at + 1, min(at + longest, len(text)) + 1))


class MergeListBpe:
    """Indexing all of Gemma's merges takes `tokenizers` a second and 200 MB, and the first reply would wait for that.

    So each call gives it only the tokens that occur in the new words, unless those are very many. The ids are the same.
    """

    def __init__(
        self, ids: dict[str, int], merges: Sequence[str], *, whole_pieces: bool, unknown: Sequence[int] = ()
    ) -> None:
        self._ids, self._whole_pieces = ids, whole_pieces
        self._unknown = {_UNKNOWN: unknown[0]} if unknown else {}
        self._ranks = dict(zip(merges, range(len(merges)), strict=True))
        self._longest = max(map(len, ids), default=0)
        self._cache: dict[str, list[int]] = {}  # each turn of a chat encodes the earlier ones again

    def encode(self, pieces: Sequence[str]) -> list[int]:
        """Merge within each piece. A letter without a token becomes byte tokens, else the unknown one, else nothing."""
        encoded = {piece: self._cache.get(piece) or self._whole(piece) for piece in set(pieces)}
        if new := [piece for piece, ids in encoded.items() if not ids]:
            model = self._model_for(new)
            encoded |= {piece: [token.id for token in model.tokenize(piece)] for piece in new}
            if len(self._cache) > CACHED_PIECES:
                self._cache = {}
            self._cache |= {piece: encoded[piece] for piece in new[:CACHED_PIECES] if len(piece) <= LONGEST_CACHED}
        return [token for piece in pieces for token in encoded[piece]]

    def _whole(self, piece: str) -> list[int]:
        return [self._ids[piece]] if self._whole_pieces and piece in self._ids and piece not in BYTE_NAMES else []

    @cached_property
    def _full_model(self) -> BPE:
        return self._model(self._ids, self._ranks)

    def _model_for(self, pieces: list[str]) -> BPE:
        if sum(len(piece) * min(len(piece), self._longest) for piece in pieces) > MAX_LOOKUPS:
            return self._full_model
        parts = {piece[place] for piece in pieces for place in substrings(piece, self._longest)}
        ids = {name: self._ids[name] for name in (*parts, *BYTE_NAMES) if name in self._ids}
        halves = (f"{name[:at]} {name[at:]}" for name in parts & ids.keys() for at in range(1, len(name)))
        return self._model(ids, filter(self._ranks.__contains__, halves))

    def _model(self, ids: dict[str, int], merges: Iterable[str]) -> BPE:
        pairs = (merge.partition(" ")[::2] for merge in sorted(merges, key=self._ranks.__getitem__))
        usable = [(left, right) for left, right in pairs if left in ids and right in ids and left + right in ids]
        return BPE(ids | self._unknown, usable, unk_token=_UNKNOWN if self._unknown else None, byte_fallback=True)

    def text_encoder(self) -> Callable[[str], list[int]]:
        """Return an encoder of whole texts, for a vocabulary in SentencePiece's spelling."""
        # No merge crosses a space unless some token has that space inside, so words can be merged one by one.
        inside = "".join(set(re.findall(f"(?s)(.)(?={SPACE})", " ".join(self._ids))))
        word_start = re.compile(f"(?<=[^ {re.escape(inside)}])(?={SPACE})")
        split = (lambda text: [text]) if self._whole_pieces else word_start.split  # the file's one piece is the text
        return lambda text: self.encode(split(text.replace(" ", SPACE)))
