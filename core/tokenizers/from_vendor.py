"""The vocabulary in a vendor's own file: tiktoken's ranks, Mistral's tekken.json or a tokenizer.bin."""

import binascii
import re
import struct
from typing import Any

from llmchat.core.tokenizers import splits
from llmchat.core.tokenizers.alphabet import spell
from llmchat.core.tokenizers.vocabulary import (
    BYTE,
    BYTE_NAMES,
    CONTROL,
    CUT_SHORT,
    LLAMA3_NORMAL_TOKENS,
    MAX_GAPS,
    MAX_TOKENS,
    NORMAL,
    SPACE,
    UNKNOWN,
    DamagedError,
    UnsupportedError,
    Vocabulary,
    check_count,
    expect,
    expect_list,
)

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
_TEKKEN_V3_SPECIAL = 14  # that version has only the first of them
_FIRST_SPECIAL = 3  # <unk>, <s> and </s>, which come first in Llama 2's and Mistral's vocabularies
_BYTE_TOKENS = slice(_FIRST_SPECIAL, _FIRST_SPECIAL + 256)
_BIN_LONG_HEADER, _BIN_SHORT_HEADER = struct.Struct("<4I"), struct.Struct("<I")
_BIN_TOKEN = struct.Struct("<fI")  # its score, and the length of the bytes that follow


def is_tiktoken(data: bytes) -> bool:
    return re.match(rb"\s*[A-Za-z0-9+/]+=* \d+\r?\n", data[:100]) is not None


def is_bin(data: bytes) -> bool:
    """Recognise a tokenizer.bin by its small first number: the longest token's length, or the count of tokens."""
    return len(data) >= _BIN_LONG_HEADER.size and 0 < int.from_bytes(data[:4], "little") <= MAX_TOKENS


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
    """Read a file with a line for each token: its bytes in base64, and its rank."""
    check_count(data.count(b" "))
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
    check_count(size)
    if not _FIRST_SPECIAL <= special <= MAX_GAPS or not special <= size <= special + len(entries):
        raise DamagedError("its sizes do not fit its tokens")
    listed = expect_list(document.get("special_tokens") or [], dict, "special_tokens")
    names = [expect(entry.get("token_str"), str, "special token") for entry in listed]
    usual = _TEKKEN_SPECIAL[:_TEKKEN_V3_SPECIAL] if config.get("version") == "v3" else _TEKKEN_SPECIAL
    names = (names or usual)[:special]
    names += [f"<SPECIAL_{token}>" for token in range(len(names), special)]
    names += [spell(_base64(expect(entry.get("token_bytes"), str, "token"))) for entry in entries[: size - special]]
    kinds = [CONTROL] * special + [NORMAL] * (size - special)
    return Vocabulary(names, kinds, (splits.TEKKEN,), whole_pieces=True, bos=1, eos=2, add_bos=True)


def read_bin(data: bytes) -> Vocabulary:
    """Read a tokenizer.bin: a header, then each token's score, length and bytes.

    In llama2.c and torchchat the header is the longest token's length. ExecuTorch puts the count, BOS and EOS first.
    """
    count, bos, eos, _ = _BIN_LONG_HEADER.unpack_from(data)
    long_header = 0 < bos < count and 0 < eos < count  # otherwise `bos` is the first token's score
    position = (_BIN_LONG_HEADER if long_header else _BIN_SHORT_HEADER).size
    pieces, scores = [], []
    while position < len(data):
        if position + _BIN_TOKEN.size > len(data):
            raise DamagedError(CUT_SHORT)
        score, length = _BIN_TOKEN.unpack_from(data, position)
        position += _BIN_TOKEN.size + length
        pieces.append(data[position - length : position])
        scores.append(score)
        check_count(len(pieces))
    if position > len(data) or (long_header and len(pieces) != count):
        raise DamagedError(CUT_SHORT)
    if b"<0x0A>" not in pieces and len(pieces) >= LLAMA3_NORMAL_TOKENS:
        return _llama3(pieces[: -len(_LLAMA3_SPECIAL)] if len(pieces) > LLAMA3_NORMAL_TOKENS else pieces)

    tokens = [piece.decode(errors="replace").replace(" ", SPACE) for piece in pieces]
    if pieces[_BYTE_TOKENS] == [chr(byte).encode() for byte in range(256)]:  # as llama2.c first wrote the byte tokens
        tokens[_BYTE_TOKENS] = BYTE_NAMES
    kinds = [BYTE if name in BYTE_NAMES else NORMAL for name in tokens]
    vocabulary = Vocabulary(tokens, kinds, scores=scores, add_bos=True, add_space_prefix=True)
    vocabulary.bos, vocabulary.eos = (bos, eos) if long_header else (1, 2)
    vocabulary.put(0, "<unk>", UNKNOWN)
    vocabulary.put(vocabulary.bos, "<s>", CONTROL)  # the file has line breaks around these two
    vocabulary.put(vocabulary.eos, "</s>", CONTROL)
    return vocabulary
