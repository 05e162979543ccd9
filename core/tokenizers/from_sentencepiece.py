"""The vocabulary in SentencePiece's tokenizer.model."""

import struct

from llmchat.core.tokenizers.protobuf import BPE, ModelField, NormalizerField, PieceField, TrainerField, read_fields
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
    """Recognise the model by its first two protobuf keys, a piece and its text, which are both the byte 0x0A."""
    return data[:1] == data[2:3] == b"\n"


def read_sentencepiece(data: bytes) -> Vocabulary:
    tokens, kinds, scores = [], [], []
    settings: dict[int, int | bytes] = {}
    for index, (number, value) in enumerate(read_fields(data)):
        check_count(index)
        if number != ModelField.PIECE:
            settings[number] = value
            continue
        piece = dict(read_fields(value))
        score = expect(piece.get(PieceField.SCORE, bytes(4)), bytes, "score")
        if len(score) != 4:
            raise DamagedError("its score is of the wrong type")
        tokens.append(expect(piece.get(PieceField.TEXT), bytes, "token text").decode(errors="replace"))
        scores.append(struct.unpack("<f", score)[0])
        kinds.append(expect(piece.get(PieceField.TYPE, NORMAL), int, "token type"))
    if ModelField.TRAINER not in settings or ModelField.NORMALIZER not in settings:
        raise DamagedError("it ends before its settings")
    trainer = dict(read_fields(settings[ModelField.TRAINER]))
    normalizer = dict(read_fields(settings[ModelField.NORMALIZER]))
    if trainer.get(TrainerField.MODEL_TYPE) != BPE:
        raise UnsupportedError("a SentencePiece model type other than BPE, such as Unigram")
    if (
        normalizer.get(NormalizerField.CHARACTER_MAP)
        or normalizer.get(NormalizerField.REMOVE_EXTRA_WHITESPACE, True)
        or not normalizer.get(NormalizerField.ESCAPE_WHITESPACE, True)
        or trainer.get(TrainerField.WHITESPACE_AS_SUFFIX)
    ):
        raise UnsupportedError("a SentencePiece normalizer that rewrites the text")

    def token_id(number: int, default: int) -> int | None:
        token = expect(trainer.get(number, default), int, "BOS or EOS id")
        return token if token < _NEGATIVE else None

    return Vocabulary(
        tokens,
        kinds,
        scores=scores,
        bos=token_id(TrainerField.BOS, 1),
        eos=token_id(TrainerField.EOS, 2),
        add_bos=True,
        add_space_prefix=bool(normalizer.get(NormalizerField.ADD_DUMMY_PREFIX, True)),
    )
