"""Vocabularies as ollama's converter and transformers 5 leave them, and the patterns of the newer families."""

import json
import unicodedata

import pytest
from tokenizers import Regex, pre_tokenizers
from tokenizers import Tokenizer as Library

from llmchat.core.errors import LlmchatError
from llmchat.core.formats.load import choose_format
from llmchat.core.formats.prompt_format import encode_markup
from llmchat.core.tokenizers import splits
from llmchat.core.tokenizers.alphabet import ALPHABET
from llmchat.core.tokenizers.from_gguf import read_gguf
from llmchat.core.tokenizers.from_json import read_tokenizer_json
from llmchat.core.tokenizers.load import load_tokenizer
from llmchat.core.tokenizers.tokenizer import Tokenizer
from llmchat.core.tokenizers.vocabulary import BYTE_NAMES, CONTROL, NORMAL
from tests.formats.byte_vocabulary import chat
from tests.tokenizers.samples import BYTE_LEVEL, added, byte_fallback_json, tokenizer_json, write_json
from tests.tokenizers.vendors import random_texts

WORDS = ["▁", "u", "s", "us", "▁u", "▁us", "\n"]
MERGES = ["u s", "▁ u", "▁ us"]
OLLAMA = {"add_padding_token": False}


def from_gguf(architecture, normal, control=(), **values):
    values |= {"tokens": [*control, *normal], "token_type": [CONTROL] * len(control) + [NORMAL] * len(normal)}
    metadata = {f"tokenizer.ggml.{key}": value for key, value in values.items()}
    return Tokenizer(read_gguf(metadata | {"general.architecture": architecture}))


def labels(tokenizer, ids):
    return list(map(tokenizer.label, ids))


def test_ollamas_gemma_3_has_its_format_and_no_space_before_a_text():
    control, scores = ["<pad>", "<eos>", "<bos>"], [-float(rank) for rank in range(268)]
    normal = ["<start_of_turn>", "<end_of_turn>", *WORDS, *BYTE_NAMES]
    values = {"model": "llama", "scores": scores, "eos_token_id": 1, "bos_token_id": 2}
    tokenizer = from_gguf("gemma3", normal, control, **values, **OLLAMA)
    prompt = choose_format(tokenizer).encode(chat("us"), tokenizer)
    assert labels(tokenizer, prompt.ids[:8]) == [
        "<bos>",
        "<start_of_turn>",
        "us",
        "e",
        "r",
        "\n",
        "us",
        "<end_of_turn>",
    ]
    assert set(labels(tokenizer, prompt.stop_ids)) == {"<eos>", "<end_of_turn>"}
    with pytest.raises(LlmchatError, match="base model"):  # llama.cpp's converter keeps a chat model's template
        choose_format(from_gguf("gemma3", normal, control, **values))


@pytest.mark.parametrize("model", ["gemma4", "llama"])
def test_gemma_4_follows_its_merges_and_always_has_bos(model):
    control = ["<pad>", "<eos>", "<bos>", "<|turn>", "<turn|>", "<|think|>"]
    values = {"model": model, "merges": MERGES, "scores": list(map(float, range(269))), "add_bos_token": False}
    tokenizer = from_gguf("gemma4", [*WORDS, *BYTE_NAMES], control, bos_token_id=2, eos_token_ids=[1, 4], **values)
    assert labels(tokenizer, tokenizer.encode("us usé")) == ["us", " us", "\\xc3", "\\xa9"]
    assert tokenizer.start_ids == [2] and choose_format(tokenizer).name == "gemma4"


@pytest.mark.parametrize(
    ("architecture", "pre", "pattern"),
    [
        ("gptoss", "default", splits.GPT4O),
        ("gptoss", "gpt-2", splits.GPT4O),
        ("lfm2", "default", splits.LLAMA3),
        ("mistral3", "default", splits.TEKKEN),
        ("qwen35", "default", splits.QWEN35),
        ("granite", "dbrx", splits.LLAMA3),
        ("granite", "granite-docling", splits.LLAMA3),  # what the converter writes for granite-4.0-350m
        ("llama", "granite-docling", splits.GPT2),
    ],
)
def test_the_pre_tokenizer_that_a_file_should_have_named(architecture, pre, pattern):
    metadata = {"model": "gpt2", "pre": pre, "tokens": list(ALPHABET), "merges": []}
    metadata = {f"tokenizer.ggml.{key}": value for key, value in metadata.items()}
    assert read_gguf(metadata | {"general.architecture": architecture}).splits == (pattern,)


def test_a_smollm_that_ollama_converted_splits_off_each_digit():
    control = ["<|endoftext|>", "<|im_start|>", "<|im_end|>", "<repo_name>", "<reponame>", "<file_sep>"]
    tokenizer = from_gguf("llama", [*ALPHABET, "ĠĠ"], control, model="gpt2", pre="default", merges=["Ġ Ġ"])
    assert labels(tokenizer, tokenizer.encode("a  1  b")) == ["a", "  ", "1", " ", " ", "b"]


def test_an_old_llama_3_without_a_pre_tokenizer():
    normal = [*ALPHABET, *(f"Ġ{number}" for number in range(128_000 - 256))]
    names = {0: "begin_of_text", 1: "end_of_text", 6: "start_header_id", 7: "end_header_id", 9: "eot_id"}
    tokens = normal + [f"<|{names.get(number, f'reserved_{number}')}|>" for number in range(10)]
    values = {"model": "gpt2", "tokens": tokens, "token_type": [NORMAL] * 128_000 + [CONTROL] * 10}
    vocabulary = read_gguf({f"tokenizer.ggml.{k}": v for k, v in (values | {"eos_token_id": 128_001}).items()})
    assert vocabulary.splits == (splits.LLAMA3,) and choose_format(Tokenizer(vocabulary)).name == "llama3"


def test_ollamas_ministral_takes_the_newest_of_mistrals_formats():
    control = ["<unk>", "<s>", "</s>", "[INST]", "[/INST]", "[SYSTEM_PROMPT]", "[/SYSTEM_PROMPT]"]
    tokenizer = from_gguf("mistral3", ALPHABET, control, model="gpt2", merges=[], eos_token_id=2, **OLLAMA)
    assert choose_format(tokenizer).name == "mistral"


@pytest.mark.parametrize(("legacy", "after"), [(None, ["\n", "us"]), (False, ["\n", "us"]), (True, [" ", "\n", "us"])])
def test_a_space_follows_a_marker_only_where_transformers_5_puts_one(tmp_path, legacy, after):
    write_json(tmp_path / "tokenizer.json", byte_fallback_json(["<unk>", "<s>", "</s>", *WORDS], MERGES))
    config = {"tokenizer_class": "LlamaTokenizer", "eos_token": "</s>", "add_bos_token": False}
    config["chat_template"] = "{% for m in messages %}{{ m.content }}{{ eos_token }}\n{% endfor %}us"
    write_json(tmp_path / "tokenizer_config.json", config if legacy is None else config | {"legacy": legacy})
    tokenizer = load_tokenizer(tmp_path)
    assert labels(tokenizer, choose_format(tokenizer).encode(chat("us"), tokenizer).ids) == [" us", "</s>", *after]


@pytest.mark.parametrize("pattern", [splits.QWEN35, splits.GPT4O, splits.TEKKEN], ids=["qwen35", "gpt-4o", "tekken"])
def test_the_newer_patterns_cut_as_the_tokenizers_library_does(pattern):
    theirs = pre_tokenizers.Split(Regex(pattern), "isolated")
    for text in ["नमस्ते e\u0301'S 12345", *random_texts(300, seed=5)]:
        if "Cn" not in map(unicodedata.category, text):  # the two know different versions of Unicode
            assert splits.cut(text, (pattern,)) == [piece for piece, _ in theirs.pre_tokenize_str(text)]


@pytest.mark.parametrize("spelling", splits.SPELLINGS)
def test_another_spelling_of_a_pattern_opens_and_makes_the_same_cuts(spelling):
    split = {"type": "Split", "pattern": {"Regex": spelling}, "behavior": "Isolated", "invert": False}
    steps = {"type": "Sequence", "pretokenizers": [split, BYTE_LEVEL | {"use_regex": False}]}
    patterns = read_tokenizer_json(tokenizer_json(ALPHABET, [], pre_tokenizer=steps)).splits
    theirs = pre_tokenizers.Split(Regex(spelling), "isolated")
    for text in ["I'LL  go \r\n\n  x\t 12345 ", *random_texts(300, seed=6)]:
        if "Cn" not in map(unicodedata.category, text):
            assert splits.cut(text, patterns) == [piece for piece, _ in theirs.pre_tokenize_str(text)]


def test_markers_swallow_the_whitespace_that_their_file_says(tmp_path):
    """As Phi-4's do, on both sides."""
    markers = [added(256, "<|im_start|>", rstrip=True), added(257, "<|im_end|>", lstrip=True, rstrip=True)]
    document = tokenizer_json(ALPHABET, [], added_tokens=markers)
    tokenizer, theirs = (
        load_tokenizer(write_json(tmp_path / "t.json", document)),
        Library.from_str(json.dumps(document)),
    )
    text = " <|im_start|> a \n<|im_end|>\n<|im_start|>b <|im_start|> <|im_end|>"
    assert encode_markup(text, tokenizer) == theirs.encode(text).ids


def test_tokens_that_only_the_config_beside_a_tokenizer_json_lists(tmp_path):
    """transformers adds them, and a template may use them."""
    write_json(tmp_path / "tokenizer.json", tokenizer_json(ALPHABET, [], added_tokens=[added(256, "<|im_end|>")]))
    listed = {"256": added(256, "<|stale|>"), "257": added(257, "<think>", special=False)}
    write_json(tmp_path / "tokenizer_config.json", {"added_tokens_decoder": listed})
    assert load_tokenizer(tmp_path).markers == {"<|im_end|>": 256, "<think>": 257}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_tokenizer_json_after_a_blank_line_is_no_binary_file(encoding, tmp_path):
    text = "\n" + json.dumps(tokenizer_json(ALPHABET, []), indent=1)
    (tmp_path / "tokenizer.json").write_bytes(text.encode(encoding))
    assert load_tokenizer(tmp_path).encode("Hi") == list(b"Hi")
