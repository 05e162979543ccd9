"""The vocabulary in a GGUF file's metadata."""

from collections.abc import Mapping
from typing import Any

from llmchat.core.tokenizers import splits
from llmchat.core.tokenizers.vocabulary import (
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
_USUAL_PRE = {
    "mistral3": "tekken",
    "qwen35": "qwen35",
    "qwen35moe": "qwen35",
    "qwen3vl": "qwen2",
    "qwen3vlmoe": "qwen2",
}
_OLLAMA_KEYS = ("add_padding_token", "add_unknown_token", "eos_token_ids")  # llama.cpp's converter writes none of them
_LLAMA3_END_OF_TURN = 128_009
_SMOLLM_FIRST_TOKENS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>", "<repo_name>", "<reponame>", "<file_sep>"]
_PHI3_MARKERS = slice(32_000, 32_011)
# The normal tokens of vocabularies that their makers run on tiktoken. Converters derive their merges from their ids,
# and reading those would double the time to load.
_RANKED: dict[tuple[str, ...], int] = {
    (splits.LLAMA3,): LLAMA3_NORMAL_TOKENS,
    (splits.GPT4O,): 199_998,
    (splits.TEKKEN,): 130_072,
}


def _token_id(metadata: Mapping[str, Any], name: str, default: int | None = None) -> int | None:
    token = metadata.get(f"{_KEY}{name}_token_id", default)
    return None if token is None or token in _NO_TOKEN else expect(token, int, f"{name} token id")


def gguf_chat_settings(metadata: Mapping[str, Any]) -> tuple[str | None, set[int]]:
    """Return the chat template, and the ids that end a reply."""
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
    if tokens[: len(_SMOLLM_FIRST_TOKENS)] == _SMOLLM_FIRST_TOKENS:
        return "smollm"  # `ollama create` knows a pre-tokenizer only by its pattern, and SmolLM's files have none
    is_llama3 = tokens[_LLAMA3_END_OF_TURN : _LLAMA3_END_OF_TURN + 1] == ["<|eot_id|>"]
    return "llama-bpe" if is_llama3 else _USUAL_PRE.get(architecture, named)


def _listed(metadata: Mapping[str, Any], name: str, *kinds: type) -> list[Any]:
    values = expect(metadata.get(_KEY + name), list, _KEY + name)
    if values and type(values[0]) not in kinds:  # the items of a GGUF array have one type
        raise DamagedError(f"its {_KEY}{name} is of the wrong type")
    return values


def _flag(metadata: Mapping[str, Any], name: str, default: bool) -> bool:
    return expect(metadata.get(_KEY + name, default), bool, _KEY + name)


def read_gguf(metadata: Mapping[str, Any]) -> Vocabulary:
    model = expect(metadata.get(_KEY + "model"), str, "vocabulary")
    if model not in ("llama", "gpt2", "gemma4"):
        raise UnsupportedError(f"the tokenizer model {model[:80]!r}")
    tokens = _listed(metadata, "tokens", str)
    kinds = _listed(metadata, "token_type", int) if _KEY + "token_type" in metadata else [NORMAL] * len(tokens)
    spells_bytes = "<0x0A>" in tokens
    if spells_bytes and len(kinds) == len(tokens) and BYTE not in kinds:  # as in some of ollama's files
        kinds = [BYTE if name in BYTE_NAMES else kind for name, kind in zip(tokens, kinds, strict=True)]
    vocabulary = Vocabulary(tokens, kinds)
    vocabulary.template_elsewhere = any(_KEY + key in metadata for key in _OLLAMA_KEYS)
    architecture = str(metadata.get("general.architecture"))
    # The two small sizes of Gemma 4 are those with an input for each layer.
    is_gemma4 = architecture == "gemma4" and "gemma4.block_count" in metadata
    vocabulary.needs_empty_thought = is_gemma4 and not metadata.get("gemma4.embedding_length_per_layer_input")
    named = expect(metadata.get(_KEY + "pre", "default"), str, _KEY + "pre")

    # Some converters label a byte-fallback vocabulary "gpt2" because it came with merges.
    if model != "gpt2" or (named == "default" and spells_bytes and SPACE in tokens):
        _add_sentencepiece_settings(vocabulary, metadata, model, architecture)
    else:
        _add_byte_level_settings(vocabulary, metadata, named, architecture)
    vocabulary.add_eos = _flag(metadata, "add_eos_token", False)
    vocabulary.chat_template, vocabulary.end_ids = gguf_chat_settings(metadata)
    infill = (_token_id(metadata, name, _token_id(metadata, older)) for name, older in _INFILL_KEYS)
    # Old converters wrote Code Llama's ids into the files of other models, some of which have no such tokens.
    vocabulary.infill_ids = [token for token in infill if token is not None and 0 <= token < len(tokens)]
    return vocabulary


def _add_sentencepiece_settings(
    vocabulary: Vocabulary, metadata: Mapping[str, Any], model: str, architecture: str
) -> None:
    is_gemma4 = model == "gemma4" or (architecture, model) == ("gemma4", "llama")  # the second is ollama's
    vocabulary.scores = _listed(metadata, "scores", float, int) if _KEY + "scores" in metadata else None
    # A converter without scores fills in one or two values. Gemma 4's say nothing, even where they differ.
    unscored = is_gemma4 or len(set(vocabulary.scores or ())) <= 2
    if model != "llama" or (_KEY + "merges" in metadata and unscored):
        vocabulary.merges = _listed(metadata, "merges", str)
    vocabulary.bos, vocabulary.eos = _token_id(metadata, "bos", 1), _token_id(metadata, "eos", 2)
    vocabulary.add_bos = _flag(metadata, "add_bos_token", True) or is_gemma4  # it needs one, whatever early files say
    is_gemma = is_gemma4 or architecture.startswith("gemma")
    vocabulary.add_space_prefix = _flag(metadata, "add_space_prefix", not is_gemma)
    if {"<|user|>", "<|end|>", "<|placeholder1|>"} <= set(vocabulary.tokens[_PHI3_MARKERS]):
        # GGUF has no field for what Phi-3's tokenizer.json says with `rstrip`.
        vocabulary.strip_after = {
            token
            for token, (name, kind) in enumerate(zip(vocabulary.tokens, vocabulary.kinds, strict=False))
            if kind in (CONTROL, USER_DEFINED) and name not in ("<s>", "<|endoftext|>")
        }


def _add_byte_level_settings(
    vocabulary: Vocabulary, metadata: Mapping[str, Any], named: str, architecture: str
) -> None:
    pre = _pre_tokenizer(architecture, named, vocabulary.tokens)
    if pre == "default":  # llama.cpp guesses, and warns that the replies will be worse
        raise UnsupportedError(f"the pre-tokenizer 'default' (an old file, which names none in {_KEY}pre)")
    if pre not in splits.BY_NAME:
        raise UnsupportedError(f"the pre-tokenizer {pre[:80]!r}")
    vocabulary.splits = splits.BY_NAME[pre]
    vocabulary.whole_pieces, vocabulary.nfc = pre in splits.WHOLE_PIECES, pre in splits.NFC
    if _RANKED.get(vocabulary.splits) != vocabulary.kinds.count(NORMAL):
        vocabulary.merges = _listed(metadata, "merges", str)
    vocabulary.bos, vocabulary.eos = _token_id(metadata, "bos"), _token_id(metadata, "eos")
    vocabulary.add_bos = _flag(metadata, "add_bos_token", pre in splits.WHOLE_PIECES)  # as llama.cpp assumes
    vocabulary.add_space_prefix, vocabulary.reuse_space = _flag(metadata, "add_space_prefix", False), True
    if (named, pre) == ("default", "llama-bpe"):  # an old Llama 3, which ollama still serves
        vocabulary.template_elsewhere = True
