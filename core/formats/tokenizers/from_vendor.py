"""The vocabulary in a vendor's own file: SentencePiece's, tiktoken's, Mistral's tekken.json or a tokenizer.bin."""

import binascii
import re
import struct
from collections.abc import Iterator
from typing import Any

from llmchat.core.formats.tokenizers import splits
from llmchat.core.formats.tokenizers.alphabet import spell
from llmchat.core.formats.tokenizers.vocabulary import (
    BYTE,
    BYTE_NAMES,
    CONTROL,
    LLAMA3_NORMAL_TOKENS,
    MAX_GAPS,
    MAX_TOKENS,
    NORMAL,
    SPACE,
    UNKNOWN,
    DamagedError,
    UnsupportedError,
    Vocabulary,
    expect,
    expect_list,
)

_CUT_SHORT = "it ends in the middle of a token"

# Neither file lists its special tokens; the vendor's code does.
_LLAMA3_SPECIAL = [
    *("begin_of_text", "end_of_text", "reserved_special_token_0", "reserved_special_token_1", "finetune_right_pad_id"),
    *("step_id", "start_header_id", "end_header_id", "eom_id", "eot_id", "python_tag", "image"),
    *(f"reserved_special_token_{number}" for number in range(2, 246)),
]
_TEKKEN_SPECIAL = [
    *("<unk>", "<s>", "</s>", "[INST]", "[/INST]", "[AVAILABLE_TOOLS]", "[/AVAILABLE_TOOLS]", "[TOOL_RESULTS]"),
    *("[/TOOL_RESULTS]", "[TOOL_CALLS]", "[IMG]", "<pad>", "[IMG_BREAK]", "[IMG_END]", "[PREFIX]", "[MIDDLE]"),
    *("[SUFFIX]", "[SYSTEM_PROMPT]", "[/SYSTEM_PROMPT]", "[TOOL_CONTENT]"),
]


def is_tiktoken(data: bytes) -> bool:
    return re.match(rb"\s*[A-Za-z0-9+/]+=* \d+\r?\n", data[:100]) is not None


def is_sentencepiece(data: bytes) -> bool:
    """It opens with a piece (field 1), which opens with its text (field 1)."""
    return data[:1] == data[2:3] == b"\n"


def is_bin(data: bytes) -> bool:
    """It opens with a small 32-bit number: the longest token's length, or the count of tokens."""
    return len(data) >= 16 and 0 < int.from_bytes(data[:4], "little") <= MAX_TOKENS


def _limit(count: int) -> None:
    if count > MAX_TOKENS:
        raise DamagedError(f"it has more than the limit of {MAX_TOKENS:,} tokens")


def _base64(text: bytes | str) -> bytes:
    try:
        return binascii.a2b_base64(text, strict_mode=True)
    except ValueError:
        raise DamagedError(f"its token {text!r:.40} is not base64") from None


def _llama3(pieces: list[bytes]) -> Vocabulary:
    count = len(pieces)
    if count > LLAMA3_NORMAL_TOKENS:
        raise UnsupportedError(f"a list of {count:,} ranks that is not Llama 3's and names no split pattern")
    tokens = [*map(spell, pieces), *(f"<|{name}|>" for name in _LLAMA3_SPECIAL)]
    kinds = [NORMAL] * count + [CONTROL] * len(_LLAMA3_SPECIAL)
    return Vocabulary(tokens, kinds, (splits.LLAMA3,), whole_pieces=True, bos=count, eos=count + 1, add_bos=True)


def read_tiktoken(data: bytes) -> Vocabulary:
    """A line for each token: its bytes in base64, and its rank."""
    _limit(data.count(b" "))
    words = data.split(maxsplit=2 * MAX_TOKENS)
    if len(words) % 2 or any(rank != b"%d" % line for line, rank in enumerate(words[1::2])):
        raise DamagedError("its ranks do not count up from 0, one on each line")
    return _llama3([_base64(word) for word in words[::2]])


def read_tekken(document: dict[str, Any]) -> Vocabulary:
    config = expect(document.get("config"), dict, "config")
    if config.get("pattern") != splits.TEKKEN:
        raise UnsupportedError(f"the split pattern {config.get('pattern')!r:.200}")
    size = expect(config.get("default_vocab_size"), int, "vocabulary size")
    special = expect(config.get("default_num_special_tokens"), int, "count of special tokens")
    entries = expect_list(document.get("vocab"), dict, "vocab")
    _limit(size)
    if not 3 <= special <= MAX_GAPS or not special <= size <= special + len(entries):
        raise DamagedError("its sizes do not fit its tokens")
    listed = expect_list(document.get("special_tokens") or [], dict, "special_tokens")
    names = [expect(entry.get("token_str"), str, "special token") for entry in listed]
    names = (names or _TEKKEN_SPECIAL[: 14 if config.get("version") == "v3" else None])[:special]
    names += [f"<SPECIAL_{token}>" for token in range(len(names), special)]
    names += [spell(_base64(expect(entry.get("token_bytes"), str, "token"))) for entry in entries[: size - special]]
    kinds = [CONTROL] * special + [NORMAL] * (size - special)
    return Vocabulary(names, kinds, (splits.TEKKEN,), whole_pieces=True, bos=1, eos=2, add_bos=True)


def read_bin(data: bytes) -> Vocabulary:
    """A header, then each token's score, length and bytes.

    In llama2.c and torchchat the header is the longest token's length. ExecuTorch puts the count, BOS and EOS first.
    """
    count, bos, eos, _ = struct.unpack_from("<4I", data)
    long_header = 0 < bos < count and 0 < eos < count  # otherwise `bos` is the first token's score
    position = 16 if long_header else 4
    pieces, scores = [], []
    while position < len(data):
        if position + 8 > len(data):
            raise DamagedError(_CUT_SHORT)
        score, length = struct.unpack_from("<fI", data, position)
        position += 8 + length
        pieces.append(data[position - length : position])
        scores.append(score)
        _limit(len(pieces))
    if position > len(data) or (long_header and len(pieces) != count):
        raise DamagedError(_CUT_SHORT)
    if b"<0x0A>" not in pieces and len(pieces) >= LLAMA3_NORMAL_TOKENS:
        return _llama3(pieces[: -len(_LLAMA3_SPECIAL)] if len(pieces) > LLAMA3_NORMAL_TOKENS else pieces)

    tokens = [piece.decode(errors="replace").replace(" ", SPACE) for piece in pieces]
    if pieces[3:259] == [chr(byte).encode() for byte in range(256)]:  # as llama2.c first wrote the byte tokens
        tokens[3:259] = BYTE_NAMES
    kinds = [BYTE if name in BYTE_NAMES else NORMAL for name in tokens]
    vocabulary = Vocabulary(tokens, kinds, scores=scores, add_bos=True, add_space_prefix=True)
    vocabulary.bos, vocabulary.eos = (bos, eos) if long_header else (1, 2)
    vocabulary.put(0, "<unk>", UNKNOWN)
    vocabulary.put(vocabulary.bos, "<s>", CONTROL)  # the file has line breaks around these two
    vocabulary.put(vocabulary.eos, "</s>", CONTROL)
    return vocabulary


def _varint(data: bytes, position: int) -> tuple[int, int]:
    value = 0
    for index, byte in enumerate(data[position : position + 10]):
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, position + index + 1
    raise DamagedError(_CUT_SHORT)


def _fields(message: int | bytes) -> Iterator[tuple[int, int | bytes]]:
    """A protobuf message's fields, by number."""
    data, position = expect(message, bytes, "SentencePiece model"), 0
    while position < len(data):
        key, position = _varint(data, position)
        if key & 7 in (0, 2):
            value, position = _varint(data, position)
        elif key & 7 in (1, 5):
            value = 8 if key & 7 == 1 else 4
        else:
            raise DamagedError("it is not a SentencePiece model")
        if key & 7 == 0:
            yield key >> 3, value
            continue
        position += value
        if position > len(data):
            raise DamagedError(_CUT_SHORT)
        yield key >> 3, data[position - value : position]


def read_sentencepiece(data: bytes) -> Vocabulary:
    """The field numbers are those of sentencepiece_model.proto."""
    tokens, kinds, scores = [], [], []
    specs: dict[int, int | bytes] = {}
    for index, (number, value) in enumerate(_fields(data)):
        _limit(index)
        if number != 1:
            specs[number] = value
            continue
        piece = dict(_fields(value))
        tokens.append(expect(piece.get(1), bytes, "token text").decode(errors="replace"))
        scores.append(struct.unpack("<f", expect(piece.get(2, b""), bytes, "score").ljust(4, b"\0")[:4])[0])
        kinds.append(expect(piece.get(3, NORMAL), int, "token type"))
    if not {2, 3} <= specs.keys():
        raise DamagedError("it ends before its settings")
    trainer, normalizer = dict(_fields(specs[2])), dict(_fields(specs[3]))
    if trainer.get(3) != 2:
        raise UnsupportedError("a SentencePiece model type other than BPE, such as Unigram")
    if normalizer.get(2) or normalizer.get(4, 1) or not normalizer.get(5, 1) or trainer.get(24):
        raise UnsupportedError("a SentencePiece normalizer that rewrites the text")
    bos, eos = (expect(trainer.get(number, usual), int, "BOS or EOS id") for number, usual in ((41, 1), (42, 2)))
    vocabulary = Vocabulary(tokens, kinds, scores=scores, add_bos=True, add_space_prefix=bool(normalizer.get(3, 1)))
    vocabulary.bos, vocabulary.eos = (token if token < 2**31 else None for token in (bos, eos))  # -1 is none
    return vocabulary
