"""A very small tokenizer file of every kind, and what must hold however one is damaged."""

import base64
import io
import json
import struct
from contextlib import suppress

import gguf

from llmchat.core.errors import LlmchatError
from llmchat.core.formats.load import load_format
from llmchat.core.formats.raw import infill_prompt, raw_prompt
from llmchat.core.tokenizers import splits
from llmchat.core.tokenizers.load import load_tokenizer
from llmchat.core.tokenizers.vocabulary import CONTROL
from llmchat.core.weights import gguf_file

BYTE_LEVEL = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}
SPACES = [{"type": "Prepend", "prepend": "▁"}, {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}]
_ODD_VALUES = [None, True, -1, 0, 3, 2**20 - 1, 2**70, 0.5, "", "a", " ", "▁", "<s>", "\ud800", "\0", "]^\\", [], {}]


def added(token, content, special=True, **flags):
    usual = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": False}
    return {"id": token, "content": content, "special": special, **usual, **flags}


def tokenizer_json(tokens, merges, *, model=None, **parts):
    """Byte-level with GPT-2's pattern, unless `parts` say otherwise."""
    vocab = {name: token for token, name in enumerate(tokens)}
    usual = {"version": "1.0", "added_tokens": [], "normalizer": None, "pre_tokenizer": BYTE_LEVEL}
    return {**usual, **parts, "model": {"type": "BPE", "vocab": vocab, "merges": merges, **(model or {})}}


def byte_fallback_json(tokens, merges, **parts):
    """As ELYZA's and Llama 2's are written."""
    parts = {"normalizer": {"type": "Sequence", "normalizers": SPACES}, "pre_tokenizer": None, **parts}
    specials = [added(token, name) for token, name in enumerate(tokens[:3])]
    model = {"byte_fallback": True, "unk_token": "<unk>"}
    return tokenizer_json(tokens, merges, model=model, added_tokens=specials, **parts)


def write_json(path, document):
    path.write_text(json.dumps(document), encoding="utf-8")
    return path


def write_vocabulary(path, **values):
    """A GGUF file without tensors. The keys are those under `tokenizer.ggml`."""
    writer = gguf.GGUFWriter(path, "llama")
    for key, value in values.items():
        kind = gguf.GGUFValueType.UINT32 if type(value) is int else gguf.GGUFValueType.get_type(value)
        writer.add_key_value(f"tokenizer.ggml.{key}", value, kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    return path


def tokenizer_bin(pieces, scores, header=()):
    rows = (struct.pack("<fI", score, len(piece)) + piece for piece, score in zip(pieces, scores, strict=True))
    return struct.pack(f"<{len(header) + 1}I", *header, max(map(len, pieces))) + b"".join(rows)


def sentencepiece_model(**settings):
    from sentencepiece import SentencePieceTrainer

    file, usual = io.BytesIO(), {"normalization_rule_name": "identity", "remove_extra_whitespaces": False}
    usual |= {"model_type": "bpe", "vocab_size": 20, "hard_vocab_limit": False, "minloglevel": 2, "num_threads": 1}
    SentencePieceTrainer.train(sentence_iterator=iter(["ab abc ba", "cab a"]), model_writer=file, **usual | settings)
    return file.getvalue()


def samples(folder):
    """The content of each, by a name."""
    letters, merges = ["a", "b", "Ġ", "ab", "Ġab", "<|im_start|>", "<|im_end|>"], ["a b", "Ġ ab"]
    spaced, scores = ["<unk>", "<s>", "</s>", "<0x0A>", "▁", "a", "b", "ab", "▁ab"], [-float(n) for n in range(9)]
    split = {"type": "Split", "pattern": {"Regex": splits.QWEN2}, "behavior": "Isolated", "invert": False}
    around = {"type": "TemplateProcessing", "single": [{"SpecialToken": {"id": "<s>"}}, {"Sequence": {"id": "A"}}]}
    ranks = [base64.b64encode(piece).decode() for piece in (b"a", b"b", b" ", b"ab")]
    documents = {
        "byte-level": tokenizer_json(
            letters,
            merges,
            added_tokens=[added(5, letters[5]), added(6, letters[6], rstrip=True), added(7, "<think>", False)],
            normalizer={"type": "NFC"},
            pre_tokenizer={"type": "Sequence", "pretokenizers": [{"type": "Digits"}, split, BYTE_LEVEL]},
        ),
        "byte-fallback": byte_fallback_json(spaced, [["a", "b"], ["▁", "ab"]], post_processor=around),
        "tekken": {
            "config": {"pattern": splits.TEKKEN, "default_vocab_size": 9, "default_num_special_tokens": 5},
            "vocab": [{"token_bytes": rank} for rank in ranks],
        },
        "settings": {
            "added_tokens_decoder": {"9": added(9, "<|im_end|>")},
            "bos_token": {"content": "<s>"},
            "eos_token": "</s>",
            "eos_token_id": [2],
            "add_bos_token": True,
            "chat_template": [{"name": "default", "template": "Hi"}],
        },
    }
    bpe = {"model": "gpt2", "pre": "falcon", "tokens": letters, "merges": merges, "eos_token_id": 6}
    spm = {"model": "llama", "tokens": spaced, "scores": scores, "token_type": [2, 3, 3, 6, 1, 1, 1, 4, 1]}
    return {
        **{name: json.dumps(document).encode() for name, document in documents.items()},
        "gguf-bpe": write_vocabulary(folder / "bpe.gguf", **bpe).read_bytes(),
        "gguf-spm": write_vocabulary(folder / "spm.gguf", **spm, fim_pre_token_id=1).read_bytes(),
        "tiktoken": "".join(f"{rank} {line}\n" for line, rank in enumerate(ranks)).encode(),
        "sentencepiece": sentencepiece_model(),
        "bin": tokenizer_bin([name.replace("▁", " ").encode() for name in spaced], scores),
    }


def mutated_json(value, dice):
    """With one value, at any depth, replaced or removed."""
    if not value or not isinstance(value, list | dict) or dice.random() < 0.1:
        return dice.choice(_ODD_VALUES)
    changed, key = value.copy(), dice.choice(list(value) if isinstance(value, dict) else range(len(value)))
    changed[key] = mutated_json(value[key], dice)
    if (luck := dice.random()) < 0.1:
        moved = changed.pop(key)
        if isinstance(changed, dict) and luck < 0.05:
            changed[str(dice.choice(_ODD_VALUES))] = moved
    return changed


def probe(data, folder):
    """Open `data` as a tokenizer, and as the files beside one. Only an `LlmchatError` may come of it."""
    (beside := folder / "beside").mkdir(parents=True, exist_ok=True)
    (folder / "file").write_bytes(data)
    gguf_file._parse.cache_clear()  # the file changes faster than its time stamp
    paths = [folder / "file"]
    if data.startswith(b"{") and b'"vocab"' not in data:
        (beside / "tokenizer.bin").write_bytes(tokenizer_bin([b"<unk>", b"<s>", b"</s>", b"a"], [0] * 4))
        for name in ("tokenizer_config.json", "config.json"):
            (beside / name).write_bytes(data)
        paths.append(beside)
    for path in paths:
        with suppress(LlmchatError):
            _use(load_tokenizer(path))


def _use(tokenizer):
    text = "ab abc  ü\n篇<s></s><|im_end|><think>12\0"
    ids = tokenizer.encode(text)
    assert all(0 <= token < tokenizer.size and tokenizer.kinds[token] != CONTROL for token in ids)
    for token in [*ids, *range(min(tokenizer.size, 300))]:
        tokenizer.label(token).encode()
    tokenizer.decode(ids).encode()
    assert all(0 <= token < tokenizer.size for token in raw_prompt(text, tokenizer).ids)
    with suppress(LlmchatError):
        infill_prompt(text, text, tokenizer)
    _CHATML.encode([{"role": "user", "content": text}], tokenizer)


_CHATML = load_format("chatml")
