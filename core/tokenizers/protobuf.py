"""As much of protobuf's wire format as a SentencePiece model needs, and the fields of sentencepiece_model.proto."""

import struct
from collections.abc import Iterator
from enum import IntEnum

from llmchat.core.tokenizers.vocabulary import CUT_SHORT, DamagedError, expect

VARINT, FIXED64, BYTES, FIXED32 = 0, 1, 2, 5  # how a field's value is written
MAX_VARINT_BYTES = 10
BPE = 2  # a value of `TrainerField.MODEL_TYPE`


class ModelField(IntEnum):
    PIECE = 1
    TRAINER = 2
    NORMALIZER = 3


class PieceField(IntEnum):
    TEXT = 1
    SCORE = 2
    TYPE = 3


class TrainerField(IntEnum):
    MODEL_TYPE = 3
    WHITESPACE_AS_SUFFIX = 24
    BYTE_FALLBACK = 35
    BOS = 41
    EOS = 42


class NormalizerField(IntEnum):
    NAME = 1
    CHARACTER_MAP = 2
    ADD_DUMMY_PREFIX = 3
    REMOVE_EXTRA_WHITESPACE = 4
    ESCAPE_WHITESPACE = 5


_PIECE_START, _PIECE_END = struct.Struct("<6B"), struct.Struct("<BfBB")
_PIECE_KEY, _TEXT_KEY = ModelField.PIECE * 8 + BYTES, PieceField.TEXT * 8 + BYTES
_SCORE_KEY, _TYPE_KEY = PieceField.SCORE * 8 + FIXED32, PieceField.TYPE * 8 + VARINT


def _read_varint(data: bytes, position: int) -> tuple[int, int]:
    """Return a varint and the position after it. Each byte holds seven bits, the lowest first."""
    value = 0
    for index, byte in enumerate(data[position : position + MAX_VARINT_BYTES]):
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, position + index + 1
    raise DamagedError(CUT_SHORT)


def read_fields(message: int | bytes) -> Iterator[tuple[int, int | bytes]]:
    """Yield each field's number and value."""
    data, position = expect(message, bytes, "SentencePiece model"), 0
    while position < len(data):
        key, position = _read_varint(data, position)
        number, wire_type = divmod(key, 8)
        if wire_type == VARINT:
            value, position = _read_varint(data, position)
            yield number, value
            continue
        if wire_type == BYTES:
            size, position = _read_varint(data, position)
        elif wire_type in (FIXED32, FIXED64):
            size = 4 if wire_type == FIXED32 else 8
        else:
            raise DamagedError("it is not a SentencePiece model")
        position += size
        if position > len(data):
            raise DamagedError(CUT_SHORT)
        yield number, data[position - size : position]


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _varint(value >> 7)


def number_field(number: int, value: int) -> bytes:
    return _varint(number * 8 + VARINT) + _varint(value)


def bytes_field(number: int, data: bytes) -> bytes:
    return _varint(number * 8 + BYTES) + _varint(len(data)) + data


def piece_field(text: bytes, score: float, kind: int) -> bytes:
    """Encode one piece. This is unrolled, since the first reply waits for a quarter of a million of them.

    A varint may be longer than it needs to be, so each length has two bytes, which hold that of any token.
    """
    inner = len(text)
    outer = inner + _PIECE_END.size + 3  # the key of the text, and its length
    start = _PIECE_START.pack(_PIECE_KEY, outer & 0x7F | 0x80, outer >> 7, _TEXT_KEY, inner & 0x7F | 0x80, inner >> 7)
    return start + text + _PIECE_END.pack(_SCORE_KEY, score, _TYPE_KEY, kind)
