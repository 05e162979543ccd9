"""An embedding model's tokenizer, with the special tokens that it puts around a text or a pair of texts."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import tokenizers
from tokenizers import models, normalizers, pre_tokenizers

from llmchat.core.errors import LlmchatError
from llmchat.core.text import one_line
from llmchat.core.tokenizers.load import load_tokenizer
from llmchat.core.tokenizers.vocabulary import CONTROL, SPACE, UNKNOWN
from llmchat.core.weights.files import damaged
from llmchat.core.weights.gguf_file import read_metadata

_KEY = "tokenizer.ggml."


@dataclass(frozen=True)
class EncoderTokenizer:
    encode: Callable[[str], list[int]]  # without special tokens, even where the text spells one
    before: list[int]
    between: list[int]  # the two texts of a pair
    after: list[int]
    has_types: bool = False  # the second text of a pair is of the second token type


def load_encoder_tokenizer(path: Path) -> EncoderTokenizer:
    if path.is_dir():
        return _from_json(path / "tokenizer.json")
    metadata = read_metadata(path)
    if (kind := metadata.get(_KEY + "model")) not in ("bert", "t5"):
        usual = load_tokenizer(path)
        encode = partial(usual.encode, tags=False)
        return EncoderTokenizer(encode, usual.start_ids, 2 * usual.closing_ids, usual.closing_ids)
    own = {key.removeprefix(_KEY): value for key, value in metadata.items()}
    try:
        return _word_piece(own) if kind == "bert" else _unigram(own)
    except Exception as error:  # the library raises nothing more exact
        raise damaged(path, f"its tokenizer cannot be read ({one_line(repr(error), 100)})") from None


def _plain(tokenizer: tokenizers.Tokenizer) -> Callable[[str], list[int]]:
    return lambda text: tokenizer.encode(text, add_special_tokens=False).ids


def _from_json(path: Path) -> EncoderTokenizer:
    if not path.is_file():
        raise LlmchatError(f"{path} is missing. Download it into the same folder.")
    try:
        tokenizer = tokenizers.Tokenizer.from_file(str(path))
    except Exception as error:  # the library raises nothing more exact
        raise damaged(path, f"it is not a tokenizer ({one_line(str(error), 100)})") from None
    tokenizer.no_padding()
    tokenizer.no_truncation()
    tokenizer.encode_special_tokens = True
    # The file's template shows in what it puts around a word, and around a pair of words.
    word, single, pair = _plain(tokenizer)("a"), tokenizer.encode("a"), tokenizer.encode("a", "a")
    start = single.special_tokens_mask.index(0)
    before, after = single.ids[:start], single.ids[start + len(word) :]
    between = pair.ids[start + len(word) : len(pair.ids) - len(after) - len(word)]
    return EncoderTokenizer(_plain(tokenizer), before, between, after, has_types=any(pair.type_ids))


def _word_piece(keys: Mapping[str, Any]) -> EncoderTokenizer:
    """Build BERT's tokenizer. GGUF marks the pieces that start a word, where WordPiece marks those that continue."""
    names = [
        name if kind in (CONTROL, UNKNOWN) else name[1:] if name.startswith(SPACE) else f"##{name}"
        for name, kind in zip(keys["tokens"], keys["token_type"], strict=True)
    ]
    ids = {name: token for token, name in enumerate(names)}
    tokenizer = tokenizers.Tokenizer(models.WordPiece(ids, unk_token=names[keys.get("unknown_token_id", 100)]))
    tokenizer.normalizer = normalizers.BertNormalizer(
        lowercase=keys.get("normalizer.lowercase", True), strip_accents=keys.get("normalizer.strip_accents")
    )
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    start, end = keys.get("cls_token_id", keys.get("bos_token_id", 101)), keys.get("seperator_token_id", 102)  # sic
    return EncoderTokenizer(_plain(tokenizer), [start], [end], [end], has_types=True)


def _unigram(keys: Mapping[str, Any]) -> EncoderTokenizer:
    """Build XLM-RoBERTa's tokenizer."""
    pieces = list(zip(keys["tokens"], keys["scores"], strict=True))
    tokenizer = tokenizers.Tokenizer(models.Unigram(pieces, keys["token_type"].index(UNKNOWN), byte_fallback=False))
    steps: list[normalizers.Normalizer] = []
    if character_map := keys.get("precompiled_charsmap"):
        steps.append(normalizers.Precompiled(bytes(byte & 0xFF for byte in character_map)))
    if keys.get("remove_extra_whitespaces"):
        steps.append(normalizers.Replace(tokenizers.Regex(" {2,}"), " "))
    tokenizer.normalizer = normalizers.Sequence(steps)
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(SPACE, "always" if keys.get("add_space_prefix") else "never")
    start, end = keys.get("bos_token_id", 0), keys.get("eos_token_id", 2)
    return EncoderTokenizer(_plain(tokenizer), [start], [end, end], [end])
