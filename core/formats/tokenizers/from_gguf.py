"""The vocabulary in a GGUF file's metadata."""

from collections.abc import Mapping
from typing import Any

from llmchat.core.formats.tokenizers import splits
from llmchat.core.formats.tokenizers.vocabulary import (
    BYTE,
    BYTE_NAMES,
    CONTROL,
    LLAMA3_NORMAL_TOKENS,
    NORMAL,
    SPACE,
    USER_DEFINED,
    DamagedError,
    UnsupportedError,
    Vocabulary,
    expect,
)

_KEY = "tokenizer.ggml."
_NO_TOKEN = (-1, 2**32 - 1)
_INFILL_KEYS = (("fim_pre", "prefix"), ("fim_suf", "suffix"), ("fim_mid", "middle"))  # each with its older name


def _token_id(metadata: Mapping[str, Any], name: str, usual: int | None = None) -> int | None:
    token = metadata.get(f"{_KEY}{name}_token_id", usual)
    return None if token is None or token in _NO_TOKEN else expect(token, int, f"{name} token id")


def gguf_chat_settings(metadata: Mapping[str, Any]) -> tuple[str | None, set[int]]:
    """The chat template, and the ids that end a reply."""
    template = expect(metadata.get("tokenizer.chat_template", ""), str, "chat template")
    ends = (_token_id(metadata, name) for name in ("eos", "eot", "eom"))
    return template or None, {token for token in ends if token is not None}


def read_gguf(metadata: Mapping[str, Any]) -> Vocabulary:
    def listed(name: str, *kinds: type) -> list[Any]:
        values = expect(metadata.get(_KEY + name), list, _KEY + name)
        if values and type(values[0]) not in kinds:  # the items of a GGUF array have one type
            raise DamagedError(f"its {_KEY}{name} is of the wrong type")
        return values

    def flag(name: str, usual: bool) -> bool:
        return expect(metadata.get(_KEY + name, usual), bool, _KEY + name)

    model = expect(metadata.get(_KEY + "model"), str, "vocabulary")
    if model not in ("llama", "gpt2"):
        raise UnsupportedError(f"the tokenizer model {model[:80]!r}")
    tokens = listed("tokens", str)
    if _KEY + "token_type" in metadata:
        kinds = listed("token_type", int)
    else:
        kinds = [BYTE if name in BYTE_NAMES else NORMAL for name in tokens]
    vocabulary = Vocabulary(tokens, kinds)
    pre = expect(metadata.get(_KEY + "pre", "default"), str, _KEY + "pre")

    # Some converters label a byte-fallback vocabulary "gpt2" because it came with merges.
    sentencepiece = model == "llama" or (pre == "default" and "<0x0A>" in tokens and SPACE in tokens)
    if sentencepiece:
        vocabulary.scores = listed("scores", float, int) if _KEY + "scores" in metadata else None
        if model == "gpt2" or (_KEY + "merges" in metadata and len(set(vocabulary.scores or ())) < 3):
            vocabulary.merges = listed("merges", str)
    else:
        if pre == "default":  # llama.cpp guesses, and warns that the replies will be worse
            raise UnsupportedError(f"the pre-tokenizer 'default' (an old file, which names none in {_KEY}pre)")
        if pre not in splits.BY_NAME:
            raise UnsupportedError(f"the pre-tokenizer {pre[:80]!r}")
        vocabulary.splits = splits.BY_NAME[pre]
        vocabulary.whole_pieces, vocabulary.nfc = pre in splits.WHOLE_PIECES, pre in splits.NFC
        # Llama 3's merges were derived from its ids, and reading them would double the time to load.
        if vocabulary.splits != (splits.LLAMA3,) or kinds.count(NORMAL) != LLAMA3_NORMAL_TOKENS:
            vocabulary.merges = listed("merges", str)

    vocabulary.bos = _token_id(metadata, "bos", 1 if sentencepiece else None)
    vocabulary.eos = _token_id(metadata, "eos", 2 if sentencepiece else None)
    vocabulary.add_bos = flag("add_bos_token", sentencepiece or pre in splits.WHOLE_PIECES)
    vocabulary.add_eos = flag("add_eos_token", False)
    vocabulary.add_space_prefix = flag("add_space_prefix", sentencepiece)
    vocabulary.reuse_space = not sentencepiece
    vocabulary.chat_template, vocabulary.end_ids = gguf_chat_settings(metadata)
    infill = (_token_id(metadata, name, _token_id(metadata, older)) for name, older in _INFILL_KEYS)
    # Old converters wrote Code Llama's ids into the files of other models, some of which have no such tokens.
    vocabulary.infill_ids = [token for token in infill if token is not None and 0 <= token < len(tokens)]
    if sentencepiece and {"<|user|>", "<|end|>", "<|placeholder1|>"} <= set(tokens[32000:32011]):
        # Phi-3. GGUF has no field for what its tokenizer.json says with `rstrip`.
        vocabulary.strip_after = {
            token
            for token, (name, kind) in enumerate(zip(tokens, kinds, strict=False))
            if kind in (CONTROL, USER_DEFINED) and name not in ("<s>", "<|endoftext|>")
        }
    return vocabulary
