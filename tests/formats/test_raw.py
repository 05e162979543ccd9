"""Prompts for --raw and --suffix."""

import pytest

from llmchat.core.errors import LlmchatError
from llmchat.core.formats.raw import infill_prompt, raw_prompt
from llmchat.core.tokenizers.load import load_tokenizer
from tests.formats.byte_vocabulary import with_markers
from tests.support import public
from tests.tokenizers.samples import write_vocabulary


def test_raw_text_has_bos_where_the_model_wants_it_and_no_typed_marker():
    assert raw_prompt("<s>", with_markers("<s>", bos="<s>", add_bos=True)).ids == [256, *b"<s>"]
    assert raw_prompt("a", with_markers("<s>", bos="<s>")).ids == [97]


def test_an_empty_text_starts_a_document():
    assert raw_prompt("", with_markers("<s>", "<|endoftext|>", bos="<s>")).ids == [257]
    with pytest.raises(LlmchatError, match="empty"):
        raw_prompt("", with_markers())


@pytest.mark.parametrize(
    ("name", "start", "markers"), [("starcoder", [], (1, 3, 2)), ("deepseek-coder", [32013], (32016, 32015, 32017))]
)
def test_infill_with_real_vocabularies(name, start, markers):
    tokenizer = load_tokenizer(public(f"vocab/ggml-vocab-{name}.gguf"))
    prefix, suffix = "def f(<fim_middle>", "):\n"
    prompt = infill_prompt(prefix, suffix, tokenizer)
    assert prompt.ids == [
        *start,
        markers[0],
        *tokenizer.encode(prefix),
        markers[1],
        *tokenizer.encode(suffix),
        markers[2],
    ]
    assert prompt.ids.count(markers[2]) == 1 and tokenizer.eos in prompt.stop_ids


@pytest.mark.parametrize("keys", [("fim_pre", "fim_suf", "fim_mid"), ("prefix", "suffix", "middle")])
def test_infill_tokens_that_a_gguf_file_names(tmp_path, keys):
    def prompt(*ids):
        tokens = ["<unk>", "<s>", "</s>", "▁", "a", "b", "<P>", "<S>", "<M>"]
        named = {f"{key}_token_id": token for key, token in zip(keys, ids, strict=True)}
        path = write_vocabulary(tmp_path / f"{ids[0]}.gguf", model="llama", tokens=tokens, **named)
        return infill_prompt("a", "b", load_tokenizer(path)).ids

    assert prompt(6, 7, 8) == [1, 6, 3, 4, 7, 5, 8]
    for mistaken in [(3, 4, 5), (32007, 32008, 32009)]:
        with pytest.raises(LlmchatError, match="no fill-in-the-middle tokens"):
            prompt(*mistaken)


def test_codestral_reads_the_suffix_first():
    tokenizer = with_markers("<s>", "[PREFIX]", "[SUFFIX]", bos="<s>", add_bos=True)
    assert infill_prompt("a", "b", tokenizer).ids == [256, 258, 98, 257, 97]


def test_a_prompt_that_a_client_has_laid_out_gets_its_markers_and_one_bos():
    tokenizer = with_markers("<s>", "<fim_prefix>", "<fim_suffix>", "<fim_middle>", bos="<s>", add_bos=True)
    for start in ("", "<s>"):
        prompt = raw_prompt(f"{start}<fim_prefix>a<fim_suffix>b<fim_middle>", tokenizer, markup=True)
        assert prompt.ids == [256, 257, 97, 258, 98, 259] and 257 in prompt.stop_ids
