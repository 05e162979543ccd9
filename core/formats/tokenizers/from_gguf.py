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
    expect_list,
)

_KEY = "tokenizer.ggml."
_NO_TOKEN = (-1, 2**32 - 1)
_INFILL_KEYS = (("fim_pre", "prefix"), ("fim_suf", "suffix"), ("fim_mid", "middle"))  # each with its older name
# ollama's converter names the wrong pre-tokenizer for the first of these architectures, and may name none for the rest.
_ONLY_PRE = {"gptoss": "gpt-4o", "gpt-oss": "gpt-4o", "lfm2": "lfm2", "lfm2moe": "lfm2"}
_USUAL_PRE = {"mistral3": "tekken", "qwen35": "qwen35", "qwen35moe": "qwen35"}
_OLLAMA_KEYS = ("add_padding_token", "add_unknown_token", "eos_token_ids")  # llama.cpp's converter writes none of them
_LLAMA3_END_OF_TURN = 128_009


def _token_id(metadata: Mapping[str, Any], name: str, usual: int | None = None) -> int | None:
    token = metadata.get(f"{_KEY}{name}_token_id", usual)
    return None if token is None or token in _NO_TOKEN else expect(token, int, f"{name} token id")


def gguf_chat_settings(metadata: Mapping[str, Any]) -> tuple[str | None, set[int]]:
    """The chat template, and the ids that end a reply."""
    template = expect(metadata.get("tokenizer.chat_template", ""), str, "chat template")
    ends = (_token_id(metadata, name) for name in ("eos", "eot", "eom"))
    listed = expect_list(metadata.get(_KEY + "eos_token_ids", []), int, "list of end tokens")
    return template or None, {token for token in (*ends, *listed) if token is not None}


def _pre_tokenizer(architecture: str, named: str, tokens: list[str]) -> str:
    if architecture in _ONLY_PRE:
        return _ONLY_PRE[architecture]
    if (architecture, named) == ("granite", "granite-docling"):
        return "dbrx"  # transformers 5 drops Granite 4's pattern, and so the converter takes it for Docling's
    if named != "default":
        return named
    is_llama3 = tokens[_LLAMA3_END_OF_TURN : _LLAMA3_END_OF_TURN + 1] == ["<|eot_id|>"]
    return "llama-bpe" if is_llama3 else _USUAL_PRE.get(architecture, named)


def read_gguf(metadata: Mapping[str, Any]) -> Vocabulary:
    def listed(name: str, *kinds: type) -> list[Any]:
        values = expect(metadata.get(_KEY + name), list, _KEY + name)
        if values and type(values[0]) not in kinds:  # the items of a GGUF array have one type
            raise DamagedError(f"its {_KEY}{name} is of the wrong type")
        return values

    def flag(name: str, usual: bool) -> bool:
        return expect(metadata.get(_KEY + name, usual), bool, _KEY + name)

    model = expect(metadata.get(_KEY + "model"), str, "vocabulary")
    if model not in ("llama", "gpt2", "gemma4"):
        raise UnsupportedError(f"the tokenizer model {model[:80]!r}")
    tokens = listed("tokens", str)
    kinds = listed("token_type", int) if _KEY + "token_type" in metadata else [NORMAL] * len(tokens)
    if len(kinds) == len(tokens) and BYTE not in kinds and "<0x0A>" in tokens:  # as in some of ollama's files
        kinds = [BYTE if name in BYTE_NAMES else kind for name, kind in zip(tokens, kinds, strict=True)]
    vocabulary = Vocabulary(tokens, kinds)
    architecture = str(metadata.get("general.architecture"))
    named = expect(metadata.get(_KEY + "pre", "default"), str, _KEY + "pre")
    is_gemma4 = model == "gemma4" or (architecture, model) == ("gemma4", "llama")  # the second is ollama's
    pre = "gemma4" if is_gemma4 else _pre_tokenizer(architecture, named, tokens)

    # Some converters label a byte-fallback vocabulary "gpt2" because it came with merges.
    sentencepiece = model != "gpt2" or (named == "default" and "<0x0A>" in tokens and SPACE in tokens)
    if sentencepiece:
        vocabulary.scores = listed("scores", float, int) if _KEY + "scores" in metadata else None
        # Gemma 4's scores say nothing, even where they differ.
        unscored = is_gemma4 or len(set(vocabulary.scores or ())) < 3
        if model != "llama" or (_KEY + "merges" in metadata and unscored):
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
    vocabulary.add_bos |= is_gemma4  # it cannot do without, though early files say so
    vocabulary.add_eos = flag("add_eos_token", False)
    is_gemma = is_gemma4 or architecture.startswith("gemma")
    vocabulary.add_space_prefix = flag("add_space_prefix", sentencepiece and not is_gemma)
    vocabulary.reuse_space = not sentencepiece
    vocabulary.chat_template, vocabulary.end_ids = gguf_chat_settings(metadata)
    old_llama3 = named == "default" and pre == "llama-bpe"  # which ollama still serves
    vocabulary.template_elsewhere = old_llama3 or any(_KEY + key in metadata for key in _OLLAMA_KEYS)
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
