"""The vocabulary in SentencePiece's tokenizer.model."""

import struct

from llmchat.core.tokenizers.protobuf import BPE, Model, Normalizer, Piece, Trainer, read_fields
from llmchat.core.tokenizers.vocabulary import (
    NORMAL,
    DamagedError,
    UnsupportedError,
    Vocabulary,
    check_count,
    expect,
)

_NEGATIVE = 2**31  # ids from here on are negative numbers, which stand for none


def is_sentencepiece(data: bytes) -> bool:
    """It opens with a piece, which opens with its text. The key of each is the byte of a line break."""
    return data[:1] == data[2:3] == b"\n"


def read_sentencepiece(data: bytes) -> Vocabulary:
    tokens, kinds, scores = [], [], []
    settings: dict[int, int | bytes] = {}
    for index, (number, value) in enumerate(read_fields(data)):
        check_count(index)
        if number != Model.PIECE:
            settings[number] = value
            continue
        piece = dict(read_fields(value))
        score = expect(piece.get(Piece.SCORE, bytes(4)), bytes, "score")
        if len(score) != 4:
            raise DamagedError("its score is of the wrong type")
        tokens.append(expect(piece.get(Piece.TEXT), bytes, "token text").decode(errors="replace"))
        scores.append(struct.unpack("<f", score)[0])
        kinds.append(expect(piece.get(Piece.TYPE, NORMAL), int, "token type"))
    if Model.TRAINER not in settings or Model.NORMALIZER not in settings:
        raise DamagedError("it ends before its settings")
    trainer, normalizer = dict(read_fields(settings[Model.TRAINER])), dict(read_fields(settings[Model.NORMALIZER]))
    if trainer.get(Trainer.MODEL_TYPE) != BPE:
        raise UnsupportedError("a SentencePiece model type other than BPE, such as Unigram")
    if (
        normalizer.get(Normalizer.CHARACTER_MAP)
        or normalizer.get(Normalizer.REMOVE_EXTRA_WHITESPACE, True)
        or not normalizer.get(Normalizer.ESCAPE_WHITESPACE, True)
        or trainer.get(Trainer.WHITESPACE_AS_SUFFIX)
    ):
        raise UnsupportedError("a SentencePiece normalizer that rewrites the text")

    def token_id(number: int, usual: int) -> int | None:
        token = expect(trainer.get(number, usual), int, "BOS or EOS id")
        return token if token < _NEGATIVE else None

    return Vocabulary(
        tokens,
        kinds,
        scores=scores,
        bos=token_id(Trainer.BOS, 1),
        eos=token_id(Trainer.EOS, 2),
        add_bos=True,
        add_space_prefix=bool(normalizer.get(Normalizer.ADD_DUMMY_PREFIX, True)),
    )
