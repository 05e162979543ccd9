"""SentencePiece BPE, on the sentencepiece library. Its model is a protobuf message, which we write by hand."""

from collections.abc import Sequence

from sentencepiece import SentencePieceProcessor

from llmchat.core.tokenizers.protobuf import (
    BPE,
    ModelField,
    NormalizerField,
    TrainerField,
    bytes_field,
    number_field,
    piece_field,
)
from llmchat.core.tokenizers.vocabulary import BYTE, BYTE_NAMES, CONTROL, SPACE, UNKNOWN, DamagedError

_SETTINGS = bytes_field(
    ModelField.TRAINER, number_field(TrainerField.MODEL_TYPE, BPE) + number_field(TrainerField.BYTE_FALLBACK, True)
) + bytes_field(
    ModelField.NORMALIZER,
    bytes_field(NormalizerField.NAME, b"identity")
    + number_field(NormalizerField.ADD_DUMMY_PREFIX, False)  # `Tokenizer` adds that space where it belongs
    + number_field(NormalizerField.REMOVE_EXTRA_WHITESPACE, False),
)


class SentencePieceBpe:
    def __init__(
        self,
        tokens: Sequence[str],
        scores: Sequence[float],
        kinds: Sequence[int],
        markers: set[int],
        unknown: list[int],
    ) -> None:
        """The `markers` are never produced. A byte without a token becomes `unknown`."""
        self._size, self._unknown = len(tokens), unknown
        pieces, seen = [], set()
        for token, (name, score, kind) in enumerate(zip(tokens, scores, kinds, strict=True)):
            name = name.replace(" ", SPACE)
            # The library refuses such pieces. A space, which it never sees in text, makes a name that is free.
            if token in markers or not name or name in seen or "\0" in name or (kind == BYTE) != (name in BYTE_NAMES):
                name, kind = f" {token}", CONTROL
            seen.add(name)
            pieces.append(piece_field(name.encode(), score, kind))
        pieces += [piece_field(name.encode(), 0, BYTE) for name in BYTE_NAMES if name not in seen]
        pieces.append(piece_field(b" unknown", 0, UNKNOWN))
        try:
            self._processor = SentencePieceProcessor(model_proto=b"".join([*pieces, _SETTINGS]))
        except RuntimeError:
            raise DamagedError("sentencepiece refuses its tokens") from None

    def encode(self, text: str) -> list[int]:
        ids: list[int] = self._processor.encode(text)
        if max(ids, default=0) < self._size:
            return ids
        return [known for token in ids for known in ([token] if token < self._size else self._unknown)]
