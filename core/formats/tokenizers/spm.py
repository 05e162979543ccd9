"""SentencePiece BPE, on the sentencepiece library. Its model is a protobuf message, which we write by hand."""

import struct
from collections.abc import Sequence

from sentencepiece import SentencePieceProcessor

from llmchat.core.formats.tokenizers.vocabulary import BYTE, BYTE_NAMES, CONTROL, SPACE, UNKNOWN, DamagedError


def _field(number: int, data: bytes) -> bytes:
    size = len(data)  # two bytes of seven bits hold any token's length
    return bytes([number << 3 | 2, size & 0x7F | 0x80, size >> 7]) + data


def _piece(name: str, score: float, kind: int) -> bytes:
    return _field(1, _field(1, name.encode()) + struct.pack("<BfBB", 2 << 3 | 5, score, 3 << 3, kind))


_TRAINER = _field(2, b"\x18\x02\x98\x02\x01")  # model_type: BPE, byte_fallback: true
_NORMALIZER = _field(3, _field(1, b"identity") + b"\x18\x00\x20\x00")  # no dummy prefix; whitespace stays


class SentencePieceBpe:
    def __init__(
        self,
        tokens: Sequence[str],
        scores: Sequence[float],
        kinds: Sequence[int],
        markers: set[int],
        unknown: list[int],
    ) -> None:
        """Encodes to any token but the `markers`; to `unknown` where a byte has no token."""
        self._size, self._unknown = len(tokens), unknown
        pieces, seen = [], set()
        for token, (name, score, kind) in enumerate(zip(tokens, scores, kinds, strict=True)):
            name = name.replace(" ", SPACE)
            # The library refuses such pieces. A space, which it never sees in text, makes a name that is free.
            if token in markers or not name or name in seen or "\0" in name or (kind == BYTE) != (name in BYTE_NAMES):
                name, kind = f" {token}", CONTROL
            seen.add(name)
            pieces.append(_piece(name, score, kind))
        pieces += [_piece(name, 0, BYTE) for name in BYTE_NAMES if name not in seen]
        pieces.append(_piece(" unknown", 0, UNKNOWN))
        try:
            self._processor = SentencePieceProcessor(model_proto=b"".join([*pieces, _TRAINER, _NORMALIZER]))
        except RuntimeError:
            raise DamagedError("sentencepiece refuses its tokens") from None

    def encode(self, text: str) -> list[int]:
        ids: list[int] = self._processor.encode(text)
        if max(ids, default=0) < self._size:
            return ids
        return [known for token in ids for known in ([token] if token < self._size else self._unknown)]
